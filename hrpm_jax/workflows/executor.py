"""A run's executor: training it, and loading it back."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.errors import DataError, RunError
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.report.console import say
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import check_stage, checkpoint_path, claim_stage, read_stages
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.loop import Course, Training, check_updates, load_best, train_cohort
from hrpm_jax.workflows.samples import Sample, Samples
from hrpm_jax.workflows.study import Study

_MARKET_SETTINGS = ("lot", "pace_charge", "maker_fee", "taker_fee", "tick", "session_minutes", "price_limit")
"""Those that an executor's training depends on."""


class SavedExecutor(NamedTuple):
    executor: Bdq
    """The seed with the best validation markout."""
    stage: dict[str, Any]
    """Its entry in the manifest."""

    @property
    def fingerprint(self) -> str:
        return checkpoints.fingerprint(self.executor)

    def seen_test_books(self, study: Study) -> np.ndarray:
        """A [day, stock] mask of the test days' real books on which it was trained or chosen."""
        dataset, seen = study.dataset, self.stage["real_books"]
        mask = np.column_stack([np.isin(dataset.dates.astype(str), seen.get(symbol, [])) for symbol in dataset.symbols])
        return mask & (dataset.book_index >= 0) & np.isin(np.arange(len(mask)), study.split.test)[:, None]

    def note(self, study: Study) -> str:
        """What a reader must know of an executor from another run."""
        if not study.settings.executor:
            return ""
        days = self.stage["identity"]
        return (
            f"The executor comes from another run. It was trained on {days['training days']} and chosen on "
            f"{days['validation days']}. Simulated books stand in for the {self.seen_test_books(study).sum()} real "
            "ones of the test days that it has seen."
        )


def _validated(samples: Samples) -> Sample:
    """The stock-days on which checkpoints are scored."""
    return samples.validation.spread_out(len(samples.validation))


def executor_learners(study: Study, samples: Samples, variants: Sequence[Settings] = ()) -> Callable[[int], list[Any]]:
    """For a shard's number, the learner of the study's settings, or of each variant of them."""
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
        return [
            ReplayLearner.of(own.replay, training_set.under(own.execution))
            if own.execution.learner == "replay"
            else GridLearner.of(own.execution, training_set.under(own.execution))
            for own in variants or [settings]
        ]

    return learners


def executor_course(settings: Settings, identity: dict[str, Any], samples: Samples | None = None) -> Course:
    """It needs the samples for training, but not for reading a finished one."""
    updates = (settings.replay if settings.execution.learner == "replay" else settings.execution).updates
    seeds, marks = settings.seed_range(), check_updates(updates, settings.checks)
    course = Course(checkpoint_path(settings.out, "executor"), seeds, marks, settings.execution.evidence, identity)
    if samples is None:
        return course
    return course._replace(shards=samples.train.shard_count, trials=Trials(_validated(samples).days))


def executor_identity(study: Study) -> dict[str, Any]:
    market = {f"market.{name}": getattr(study.settings.market, name) for name in _MARKET_SETTINGS}
    return study.identity("execution", "replay") | market | {"seeds": len(study.settings.seed_range())}


def train_executor(study: Study, samples: Samples) -> Training:
    """Train in the study's folder, or resume, or just read back a training that has finished."""
    settings, dataset, identity = study.settings, study.dataset, executor_identity(study)
    check_stage(settings.out, "executor", identity)
    learners = functools.lru_cache(1)(executor_learners(study, samples))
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
        real_books={
            symbol: dataset.dates[fitted][own].astype(str).tolist()
            for symbol, own in zip(dataset.symbols, real.T, strict=True)
        },
    )
    course = executor_course(settings, identity, samples)
    training = train_cohort(learners, course)
    seconds, scores = training.curve.seconds[-1], ", ".join(f"{-score:.2f}" for score in training.curve.chosen_score)
    rate = episodes * course.marks[-1] * len(course.seeds) / seconds
    say(f"Trained in {seconds:.1f} s, at {rate:,.0f} episodes a second. Validation markout by seed: {scores} bp.")
    return training


def read_executor(folder: Path) -> SavedExecutor:
    stage = read_stages(folder).get("executor")
    if stage is None:
        raise RunError(f"{folder}: holds no executor; make one with `hrpm pretrain --out {folder}`")
    settings = config.override(Settings(out=folder), stage["settings"], str(folder))
    policy = Policy.of(settings.execution)
    models = 2 * len(stage["symbols"]) if settings.execution.per_stock else 1
    shapes = jax.eval_shape(lambda: policy.init(jax.random.PRNGKey(0), models))
    params, curve = load_best(executor_course(settings, stage["identity"]), shapes)
    return SavedExecutor(Bdq(policy, jax.tree.map(lambda field: field[curve.chosen_score.argmax()], params)), stage)


def load_executor(folder: Path, study: Study) -> SavedExecutor:
    """The executor of a run, checked against the market that it is to work in."""
    saved = read_executor(folder)
    settings, symbols = saved.stage["settings"], tuple(saved.stage["symbols"])
    if (step_seconds := settings["data"]["step_seconds"]) != study.settings.data.step_seconds:
        raise RunError(f"{folder}: its executor was trained with data.step_seconds = {step_seconds}")
    if settings["execution"]["per_stock"] and symbols != study.dataset.symbols:
        raise RunError(f"{folder}: its executor has a network for each of other stocks: {', '.join(symbols)}")
    return saved
