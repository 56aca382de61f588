"""Tuning the rules, and training the network that starts from one of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from hrpm_jax.config import MARKET_SETTINGS, ExecutionSettings, Settings
from hrpm_jax.errors import DataError
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.own_code import behaviour
from hrpm_jax.execution.own_parts import TapeLayout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import tuned_rules
from hrpm_jax.import_paths import Behaviour, require_same_code
from hrpm_jax.report.console import progress_bar, say
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import check_stage, checkpoint_path, claim_stage, has_first_network, read_stages
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.deployment import write_deployment
from hrpm_jax.workflows.look_ahead import check_own_features
from hrpm_jax.workflows.loop import Course, Curve, train_cohort
from hrpm_jax.workflows.samples import Sample, Samples
from hrpm_jax.workflows.saved_executor import executor_course, first_networks, policy_of, saved_rules
from hrpm_jax.workflows.study import Study

_MOST_TUNING_TAPES = 256


def _validated(samples: Samples) -> Sample:
    """The stock-days on which checkpoints are scored."""
    return samples.validation.spread_out(len(samples.validation))


def tune_rules(samples: Samples, execution: ExecutionSettings) -> dict[str, Any]:
    """On the training and validation days."""
    tuning, study = (samples.train + samples.validation).spread_out(_MOST_TUNING_TAPES), samples.train.study
    with progress_bar("Tuning the rules", 1):
        tapes = jax.device_put(tuning.tapes())
        return jax.device_get(tuned_rules(tapes, study.sizes, study.execution_params, Schedule.of(execution)))


def executor_learners(
    study: Study, samples: Samples, variants: Sequence[tuple[Settings, dict[str, Any]]]
) -> Callable[[int], list[Any]]:
    """For a shard's number, a learner for each variant of the study's settings, which starts from its tuned rules."""
    settings, symbols, validation = study.settings, study.dataset.symbols, _validated(samples)
    for shard in map(samples.train.shard, range(samples.train.shard_count if settings.execution.per_stock else 0)):
        if missing := sorted(set(range(len(symbols))) - set(shard.stocks)):
            raise DataError(
                f"execution.per_stock needs training days of every stock, and {symbols[missing[0]]} has too few; "
                "leave it out, share one network, or raise execution.simulated_days or execution.shard_steps"
            )

    def learners(number: int) -> list[Any]:
        train = samples.train.shard(number)
        training_set = TrainingSet.of(
            settings, train.dealt, validation.dealt, study.execution_params, len(symbols), (len(train), len(validation))
        )
        sets = [
            (own, training_set.under(policy_of(own, rules, study.history.levels), own.execution.discount))
            for own, rules in variants
        ]
        return [
            ReplayLearner.of(own.replay, each)
            if own.execution.learner == "replay"
            else GridLearner.of(own.execution, each)
            for own, each in sets
        ]

    return functools.lru_cache(1)(learners)


def training_course(settings: Settings, identity: dict[str, Any], samples: Samples) -> Course:
    course = executor_course(settings, identity)
    return course._replace(shards=samples.train.shard_count, trials=Trials(_validated(samples).days))


def executor_identity(study: Study) -> dict[str, Any]:
    market = {f"market.{name}": getattr(study.settings.market, name) for name in MARKET_SETTINGS}
    return study.identity("execution", "replay") | market | {"seeds": len(study.settings.seed_range())}


def check_own_parts(study: Study, samples: Samples) -> Behaviour:
    """Refuse parts of the wrong shape and features that look ahead. Returns the parts' `behaviour`."""
    sums = behaviour(study.settings.execution, TapeLayout(study.history.levels, study.settings.data.book_columns))
    check_own_features(samples.train + samples.validation + samples.test)
    return sums


def train_executor(study: Study, samples: Samples) -> Curve:
    """Train in the study's folder, or resume. A training that has finished is left as it is."""
    settings, dataset, identity = study.settings, study.dataset, executor_identity(study)
    check_stage(settings.out, "executor", identity)
    stage, path = read_stages(settings.out).get("executor", {}), checkpoint_path(settings.out, "rules")
    own_parts = check_own_parts(study, samples)
    if stage:
        say(f"{settings.out} holds this executor already, so only training that is left undone is done.")
        require_same_code(settings.out, "execution", settings.execution, stage.get("own_parts", {}), own_parts)
    rules = saved_rules(settings, identity) or tune_rules(samples, settings.execution)
    if has_first_network(stage):
        _, curve = first_networks(executor_course(settings, identity), [settings], len(dataset.symbols))
        checkpoints.save(path, rules, identity)
        return curve
    learners = executor_learners(study, samples, [(settings, rules)])
    episodes = learners(0)[0].footprint.episodes  # what it refuses is refused before the folder is claimed
    fitted = slice(study.split.train.start, study.split.validation.stop)
    real = (dataset.book_index >= 0)[fitted]
    claim_stage(
        settings.out,
        "executor",
        identity,
        settings=study.saved_settings(),
        provenance=study.provenance,
        symbols=dataset.symbols,
        steps=study.history.steps,
        levels=study.history.levels,
        own_parts=own_parts,
        real_books={
            symbol: dataset.dates[fitted][own].astype(str).tolist()
            for symbol, own in zip(dataset.symbols, real.T, strict=True)
        },
    )
    checkpoints.save(path, rules, identity)
    course = training_course(settings, identity, samples)
    training = train_cohort(learners, course)
    write_deployment(training, course, bool(settings.execution.reward), float(_validated(samples).real.mean()))
    seconds, scores = training.curve.seconds[-1], ", ".join(f"{-score:.2f}" for score in training.curve.chosen_score)
    rate, measure = (
        episodes * course.marks[-1] * len(course.seeds) / seconds,
        "cost" if settings.execution.reward else "markout",
    )
    say(f"The updates took {seconds:.1f} s without compiling and validation, at {rate:,.0f} episodes a second.")
    say(f"Validation {measure} by seed: {scores} bp.")
    return training.curve
