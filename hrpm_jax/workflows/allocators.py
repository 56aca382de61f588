"""A run's allocators: training the learned ones, fold by fold, and loading them beside the rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.backtest import Schedule
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.desk import desk_rules
from hrpm_jax.allocation.dpm import Dpm
from hrpm_jax.allocation.dueling_dqn import DuelingDqn
from hrpm_jax.allocation.evidence import Evidence, HeldOut, Tilted
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.own_parts import signals_of
from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.allocation.reinforce import Reinforce
from hrpm_jax.allocation.rules import rules_of
from hrpm_jax.config import WORKING_SETTINGS, Settings
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.runs.folder import checkpoint_path, evidence_path, read_evidence
from hrpm_jax.runs.writing import write_json
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.loop import Course, Curve, check_updates, load_best, train_cohort
from hrpm_jax.workflows.purged_folds import arenas_of, forecast_for, purged_folds
from hrpm_jax.workflows.samples import Samples
from hrpm_jax.workflows.study import Study

# Each learned strategy's learner, and its section of the settings.
LEARNERS: dict[str, tuple[Any, str]] = {
    "hrpm": (Reinforce, "portfolio"),
    "dueling_dqn": (DuelingDqn, "dueling_dqn"),
    "dpm": (Dpm, "dpm"),
}
RESERVED = (*LEARNERS, *rules_of(Settings()), "index")
"""Names that a strategy of the user's cannot have. One with a desk rule's name, such as momentum, takes its place."""
_DEFAULT_SEEDS = 5


class Trained(NamedTuple):
    """A job's outcome. Its members are each variant's seeds in turn."""

    params: Any
    curve: Curve
    evidence: list[Evidence]
    """For each variant, if there are purged folds."""
    held_out: list[HeldOut]
    """What that evidence is from. Only a job that has just been trained has it."""


@jax.jit
def _held_out(judges: Cohort, params: Any) -> HeldOut:
    return judges.each(lambda learner, own: HeldOut.of(learner.arena, learner.allocator(own)), params, most=1)


class Job(NamedTuple):
    """One learned strategy in one fold."""

    strategy: str
    fold: int
    learners: list[Any]
    """One, or in a sweep one for each variant of the settings."""
    judges: list[Any]
    """For each of those in turn, the same with each purged fold held out."""
    course: Course
    needed: float | None
    """The evidence at which the tilt starts. None tilts in full."""

    def train(self) -> Trained:
        if not self.judges:
            training = train_cohort(lambda _: self.learners, self.course)
            return Trained(training.best, training.curve, [], [])

        def score(cohort: Cohort, params: Any) -> np.ndarray:
            rewards = [own.reward for own in self._judged(cohort, params)]
            return np.repeat(rewards, len(self.course.seeds), axis=0)

        training = train_cohort(lambda _: self.learners, self.course, self.judges, score)
        held_out = self._judged(Cohort.of(self.learners, self.course.seeds, self.judges), training.state.params)
        evidence = [Evidence.of(own, self.needed) for own in held_out]
        write_json([own._asdict() for own in evidence], evidence_path(self.course.path))
        return Trained(training.best, training.curve, evidence, held_out)

    def _judged(self, cohort: Cohort, params: Any) -> list[HeldOut]:
        rows = slice(-len(self.judges), None)
        periods = jax.device_get(_held_out(cohort.only(rows), jax.tree.map(lambda field: field[rows], params)))
        by_variant = zip(*(np.split(field, len(self.learners)) for field in periods), strict=True)
        return [HeldOut(*fields).pooled() for fields in by_variant]

    def allocators(self, trained: Trained) -> Any:
        """With a leading axis of the members."""
        policies = jax.vmap(self.learners[0].allocator)(trained.params)
        if not trained.evidence:
            return policies
        tilts: Any = np.array([own.tilt for own in trained.evidence], np.float32)
        return Tilted(policies, tilts.repeat(len(self.course.seeds)))


def load_trained(job: Job) -> Trained:
    params, _, curve = load_best(job.course, jax.eval_shape(job.learners[0].init, jax.random.PRNGKey(0)).params)
    saved = read_evidence(job.course.path) if job.course.judges else []
    return Trained(params, curve, [Evidence(**own) for own in saved], [])


def allocator_seeds(study: Study) -> range:
    return study.settings.seed_range(_DEFAULT_SEEDS)


def schedule_of(study: Study) -> Schedule:
    own = study.settings.portfolio
    return Schedule(study.split.test, own.period, own.folds).waiting_for(study.dataset.closed)


def allocator_identity(study: Study) -> dict[str, Any]:
    execution = study.settings.execution
    identity = study.identity("market", "portfolio", "dueling_dqn", "dpm", "baselines")
    del identity["portfolio.compare"], identity["portfolio.benchmark"], identity["portfolio.allocators"]
    return identity | {
        "seeds": len(allocator_seeds(study)),
        "index and extra columns": study.dataset.inputs_fingerprint(),
        "universe and groups": study.dataset.universe_fingerprint(),
        **{f"execution.{name}": getattr(execution, name) for name in WORKING_SETTINGS},
    }


def job_of(
    settings: Settings, strategy: str, fold: int, identity: dict[str, Any], folds: int, learners: list, judges: list
) -> Job:
    """With so many purged `folds`, every seed keeps its last checkpoint, and the evidence sets its tilt."""
    marks = check_updates(getattr(settings, LEARNERS[strategy][1]).updates, settings.checks)
    needed = settings.portfolio.evidence if settings.portfolio.checkpoint == "best" else None
    path = checkpoint_path(settings.out, strategy, fold)
    seeds, trials = settings.seed_range(_DEFAULT_SEEDS), Trials.of_periods(settings.portfolio.period)
    identity = identity | {"fold": fold + 1}
    course = Course(path, seeds, marks, None if folds else needed, identity, trials=trials, judges=folds)
    return Job(strategy, fold, learners, judges, course, needed)


def jobs_of(
    study: Study, broker: CurveBroker | None, identity: dict[str, Any], variants: Sequence[Settings] = ()
) -> Iterator[Job]:
    """Without the `broker` whose costs they train on, jobs can only be loaded."""
    settings, trains = study.settings, broker is not None
    by_fold = arenas_of(study, broker or CurveBroker.costless(), trains)

    def learners_in(strategy: str, arena: Arena) -> list[Any]:
        fitted = [forecast_for(study, arena)] if trains and strategy == "hrpm" and settings.portfolio.forecast else []
        return [LEARNERS[strategy][0].of(each, arena, *fitted) for each in variants or [settings]]

    for strategy in filter(settings.portfolio.learners.__contains__, LEARNERS):
        for fold, arenas in enumerate(by_fold):
            learners, *others = (learners_in(strategy, arena) for arena in arenas[: None if trains else 1])
            judges = [judge for variant in zip(*others, strict=True) for judge in variant]
            yield job_of(settings, strategy, fold, identity, purged_folds(study), learners, judges)


def by_strategy(trained: Iterable[tuple[Job, Trained]]) -> dict[str, Allocator]:
    """Allocators whose arrays are [fold, member, ...]."""
    folds: dict[str, list[Allocator]] = {}
    for job, outcome in trained:
        folds.setdefault(job.strategy, []).append(job.allocators(outcome))
    return {name: jax.tree.map(lambda *each: np.stack(each), *own) for name, own in folds.items()}


def ridge_forecasts(study: Study) -> list[Forecast]:
    """For each walk-forward fold, from all days before its own."""
    return [study.moments.without(end).ridge() for end in study.fold_starts]


def saved_forecasts(stage: dict[str, Any]) -> list[Forecast]:
    """A run's `ridge_forecasts`. One of format 3 or earlier has none."""
    return [Forecast(*(np.array(field, np.float32) for field in own)) for own in stage.get("ridge", ())]


def all_rules(settings: Settings, ridge: Forecast) -> dict[str, Allocator]:
    return rules_of(settings) | desk_rules(settings, signals_of(settings.portfolio), ridge)


def rule_names() -> list[str]:
    return list(all_rules(Settings(), Forecast.blank(0)))


def rules_by_fold(settings: Settings, ridges: Sequence[Forecast]) -> dict[str, Allocator]:
    """Any arrays that they have are [fold, 1, ...]."""
    folds = [all_rules(settings, ridge) for ridge in ridges]
    stacked = jax.tree.map(lambda *each: np.array(each, np.float32)[:, None], *folds)
    return {name: stacked[name] for name in folds[0]}


def load_allocators(study: Study, identity: dict[str, Any], stage: dict[str, Any]) -> dict[str, Allocator]:
    """Every built-in strategy by name."""
    learned = by_strategy((job, load_trained(job)) for job in jobs_of(study, None, identity))
    return learned | rules_by_fold(study.settings, saved_forecasts(stage) or ridge_forecasts(study))


def cost_curves(executor: Executor, samples: Samples) -> CurveBroker:
    sample = samples.train.spread_out(len(samples.train))
    return CurveBroker.measure(executor, sample.dealt, sample.study.execution_params, len(sample))
