"""A run's executors: tuning the rules, training the network, and loading both back."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax import config
from hrpm_jax.config import ExecutionSettings, Settings
from hrpm_jax.errors import DataError, RunError, SettingsError
from hrpm_jax.execution.actions import Actions
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.agents.first_network import FirstNetwork
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.baselines import BySize
from hrpm_jax.execution.own_parts import behaviour
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import blank_rules, tuned_rules
from hrpm_jax.report.console import progress_bar, say
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import check_stage, checkpoint_path, claim_stage, has_first_network, read_stages
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.deployment import deployed_places, write_deployment
from hrpm_jax.workflows.look_ahead import check_own_features
from hrpm_jax.workflows.loop import Course, Curve, check_updates, load_best, train_cohort
from hrpm_jax.workflows.samples import Sample, Samples
from hrpm_jax.workflows.study import Study

MARKET_SETTINGS = ("lot", "pace_charge", "maker_fee", "taker_fee", "tick", "session_minutes", "price_limit")
"""Those that an executor's training depends on."""
NO_RULES = (
    "the run is of a format that did not keep its tuned rules. Run `hrpm pretrain` again with its settings, "
    "which adds them and trains nothing"
)
_MOST_TUNING_TAPES = 256


class SavedExecutor(NamedTuple):
    executor: Executor
    """What is deployed. Where that is the rule, this is an untrained network, which sends the same orders."""
    stage: dict[str, Any]
    """Its entry in the manifest."""
    networks: dict[str, dict[int, Executor]]
    """Those that `execution.parquet` has, by name and seed."""
    rules: dict[str, Any] | None
    """Tuned for each size. Runs of formats 1 and 2 did not keep them."""
    deploys_rule: bool = False

    def rule(self, name: str) -> Executor:
        """A tuned rule, for an order of any size."""
        if self.rules is None:
            raise RunError(NO_RULES)
        if name not in self.rules:
            raise SettingsError(f"{name!r} is not a rule; they are {', '.join(self.rules)}")
        return BySize(jnp.float32(self.stage["settings"]["execution"]["sizes"]), self.rules[name])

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


def tune_rules(samples: Samples, execution: ExecutionSettings) -> dict[str, Any]:
    """On the training and validation days."""
    tuning, study = (samples.train + samples.validation).spread_out(_MOST_TUNING_TAPES), samples.train.study
    with progress_bar("Tuning the rules", 1):
        tapes = jax.device_put(tuning.tapes())
        return jax.device_get(tuned_rules(tapes, study.sizes, study.execution_params, Schedule.of(execution)))


def _policy(settings: Settings, rules: dict[str, Any]) -> Policy:
    rule = BySize(np.float32(settings.execution.sizes), rules["pegged"])  # type: ignore[arg-type]
    return Policy.of(settings.execution, rule, settings.data.book_columns)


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
        sets = [(own, training_set.under(_policy(own, rules), own.execution.discount)) for own, rules in variants]
        return [
            ReplayLearner.of(own.replay, each)
            if own.execution.learner == "replay"
            else GridLearner.of(own.execution, each)
            for own, each in sets
        ]

    return functools.lru_cache(1)(learners)


def executor_course(settings: Settings, identity: dict[str, Any], samples: Samples | None = None) -> Course:
    """It needs the samples for training, but not for reading a finished one."""
    updates = (settings.replay if settings.execution.learner == "replay" else settings.execution).updates
    seeds, marks = settings.seed_range(), check_updates(updates, settings.checks)
    course = Course(checkpoint_path(settings.out, "executor"), seeds, marks, settings.execution.evidence, identity)
    if samples is None:
        return course
    return course._replace(shards=samples.train.shard_count, trials=Trials(_validated(samples).days))


def executor_identity(study: Study) -> dict[str, Any]:
    market = {f"market.{name}": getattr(study.settings.market, name) for name in MARKET_SETTINGS}
    return study.identity("execution", "replay") | market | {"seeds": len(study.settings.seed_range())}


def check_own_parts(study: Study, samples: Samples) -> dict[str, list[float]]:
    """Refuse parts of the wrong shape and features that look ahead. Returns the parts' `behaviour`."""
    sums = behaviour(study.settings.execution, study.settings.data.book_columns)
    check_own_features(samples.train + samples.validation + samples.test)
    return sums


def _require_same_code(folder: Path, stage: dict[str, Any], settings: Settings) -> None:
    for name, sums in behaviour(settings.execution, settings.data.book_columns).items():
        trained = stage["own_parts"][name]
        if not np.allclose(sums, trained, rtol=0, atol=1e-3 * np.abs(trained).max() + 1e-6):
            raise RunError(
                f"{folder}: execution.{name} = {getattr(settings.execution, name)} no longer computes what it did when "
                "this run was trained. Restore its code, or train again with another --out"
            )


def train_executor(study: Study, samples: Samples) -> Curve:
    """Train in the study's folder, or resume. A training that has finished is left as it is."""
    settings, dataset, identity = study.settings, study.dataset, executor_identity(study)
    check_stage(settings.out, "executor", identity)
    stage, path = read_stages(settings.out).get("executor", {}), checkpoint_path(settings.out, "rules")
    own_parts = check_own_parts(study, samples)
    if stage:
        _require_same_code(settings.out, stage, settings)
    rules = _saved_rules(settings, identity) or tune_rules(samples, settings.execution)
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
    course = executor_course(settings, identity, samples)
    training = train_cohort(learners, course)
    write_deployment(training, course, bool(settings.execution.reward), float(_validated(samples).real.mean()))
    seconds, scores = training.curve.seconds[-1], ", ".join(f"{-score:.2f}" for score in training.curve.chosen_score)
    rate, measure = (
        episodes * course.marks[-1] * len(course.seeds) / seconds,
        "cost" if settings.execution.reward else "markout",
    )
    say(f"Trained in {seconds:.1f} s, at {rate:,.0f} episodes a second. Validation {measure} by seed: {scores} bp.")
    return training.curve


def _saved_rules(settings: Settings, identity: dict[str, Any]) -> dict[str, Any] | None:
    if not (path := checkpoint_path(settings.out, "rules")).exists():
        return None
    blank = blank_rules(len(settings.execution.sizes), Schedule.of(settings.execution))
    saved = checkpoints.restore(path, blank, identity)
    return {name: saved[name] for name in blank}  # in the tables' order


def first_networks(course: Course, variants: Sequence[Settings], stocks: int) -> tuple[list[Executor], Curve]:
    """Each member of a training in format 1 or 2."""
    execution = variants[0].execution
    try:
        params, _, curve = load_best(
            course, FirstNetwork.shapes(execution, 2 * stocks if execution.per_stock else 1), len(variants)
        )
    except RunError as error:
        reason = str(error).partition("; run its command")[0]
        raise RunError(
            f"{reason}. An earlier release began it, and this one cannot go on; choose another --out"
        ) from None
    members = [Actions.of(own.execution) for own in variants for _ in course.seeds]
    own = [jax.tree.map(itemgetter(place), params) for place in range(len(members))]
    return [FirstNetwork(*each, execution.history) for each in zip(members, own, strict=True)], curve


def read_executor(folder: Path) -> SavedExecutor:
    stage = read_stages(folder).get("executor")
    if stage is None:
        raise RunError(f"{folder}: holds no executor; make one with `hrpm pretrain --out {folder}`")
    settings = config.override(Settings(out=folder), stage["settings"], str(folder))
    course, rules = executor_course(settings, stage["identity"]), _saved_rules(settings, stage["identity"])
    if has_first_network(stage):
        each, curve = first_networks(course, [settings], len(stage["symbols"]))
        return SavedExecutor(
            each[curve.chosen_score.argmax()], stage, {"bdq": dict(zip(course.seeds, each, strict=True))}, rules
        )
    if rules is None:
        raise RunError(f"{folder}: its rules.npz is missing; run its command again to tune the rules")
    _require_same_code(folder, stage, settings)
    policy, models = _policy(settings, rules), 2 * len(stage["symbols"]) if settings.execution.per_stock else 1
    best, last, curve = load_best(course, jax.eval_shape(lambda: policy.init(jax.random.PRNGKey(0), models)))

    def together(params: Any, places: Any) -> Executor:
        return Bdq(policy, jax.tree.map(itemgetter(np.array(places)), params))

    def by_seed(params: Any) -> dict[int, Executor]:
        return {seed: together(params, [place]) for place, seed in enumerate(course.seeds)}

    places, networks = deployed_places(curve), {"bdq": by_seed(best)}
    deployed = together(best, places or [curve.chosen.argmin()])
    if not places:
        networks["bdq_rejected"] = by_seed(last)
    if len(places) > 1:
        networks["bdq_ensemble"] = {course.seeds[0]: deployed}
    return SavedExecutor(deployed, stage, networks, rules, deploys_rule=not places)


def load_executor(folder: Path, study: Study) -> SavedExecutor:
    """The executor of a run, checked against the market that it is to work in."""
    saved = read_executor(folder)
    settings, symbols = saved.stage["settings"], tuple(saved.stage["symbols"])
    if (step_seconds := settings["data"]["step_seconds"]) != study.settings.data.step_seconds:
        raise RunError(f"{folder}: its executor was trained with data.step_seconds = {step_seconds}")
    if settings["execution"]["per_stock"] and symbols != study.dataset.symbols:
        raise RunError(f"{folder}: its executor has a network for each of other stocks: {', '.join(symbols)}")
    columns = settings["data"].get("book_columns", ()) if settings["execution"].get("features") else ()
    if missing := sorted(set(columns) - set(study.settings.data.book_columns)):
        raise RunError(f"{folder}: its executor's features were trained with {missing[0]} in data.book_columns")
    return saved
