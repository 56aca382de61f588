"""A run's allocators: training the learned ones, fold by fold, and loading them beside the rules."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.backtest import Schedule
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.dpm import Dpm
from hrpm_jax.allocation.dueling_dqn import DuelingDqn
from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.allocation.reinforce import Reinforce
from hrpm_jax.allocation.rules import rules_of
from hrpm_jax.config import WORKING_SETTINGS, Settings
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.runs.folder import checkpoint_path
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.loop import Course, Training, check_updates, load_best, train_cohort
from hrpm_jax.workflows.samples import Samples
from hrpm_jax.workflows.study import Study

# Each learned strategy's learner, and its section of the settings.
LEARNERS: dict[str, tuple[Any, str]] = {
    "hrpm": (Reinforce, "portfolio"),
    "dueling_dqn": (DuelingDqn, "dueling_dqn"),
    "dpm": (Dpm, "dpm"),
}
_DEFAULT_SEEDS = 5


class Job(NamedTuple):
    """One learned strategy in one fold."""

    strategy: str
    fold: int
    learners: list[Any]
    """One, or in a sweep one for each variant of the settings."""
    course: Course

    def train(self) -> Training:
        return train_cohort(lambda _: self.learners, self.course)

    def allocators(self, params: Any) -> Any:
        """With a leading axis of the cohort's members."""
        return jax.vmap(self.learners[0].allocator)(params)


def allocator_seeds(study: Study) -> range:
    return study.settings.seed_range(_DEFAULT_SEEDS)


def schedule_of(study: Study) -> Schedule:
    own = study.settings.portfolio
    return Schedule(study.split.test, own.period, own.folds).waiting_for(study.dataset.closed)


def allocator_identity(study: Study) -> dict[str, Any]:
    execution = study.settings.execution
    identity = study.identity("market", "portfolio", "dueling_dqn", "dpm", "baselines")
    del identity["portfolio.compare"]
    return identity | {
        "seeds": len(allocator_seeds(study)),
        "index and extra columns": study.dataset.inputs_fingerprint(),
        **{f"execution.{name}": getattr(execution, name) for name in WORKING_SETTINGS},
    }


def allocator_course(settings: Settings, strategy: str, fold: int, identity: dict[str, Any]) -> Course:
    marks = check_updates(getattr(settings, LEARNERS[strategy][1]).updates, settings.checks)
    evidence = settings.portfolio.evidence if settings.portfolio.checkpoint == "best" else None
    path = checkpoint_path(settings.out, strategy, fold)
    seeds, trials = settings.seed_range(_DEFAULT_SEEDS), Trials.of_periods(settings.portfolio.period)
    return Course(path, seeds, marks, evidence, identity | {"fold": fold + 1}, trials=trials)


def jobs_of(
    study: Study, broker: CurveBroker, identity: dict[str, Any], variants: Sequence[Settings] = ()
) -> Iterator[Job]:
    """Each fold validates on as many days as the first, just before its own, and trains on all before those."""
    settings, schedule = study.settings, schedule_of(study)
    arena = Arena.of(settings.portfolio, study.history, broker, study.split)
    for strategy, (learner, _) in LEARNERS.items():
        for fold in range(schedule.folds if strategy in settings.portfolio.learners else 0):
            shifted = replace(arena, end=arena.end + schedule.fold_numbers.index(fold) * schedule.period)
            learners = [learner.of(each, shifted) for each in variants or [settings]]
            yield Job(strategy, fold, learners, allocator_course(settings, strategy, fold, identity))


def by_strategy(trained: Iterable[tuple[Job, Any]]) -> dict[str, Allocator]:
    """From each job's chosen parameters, allocators whose arrays are [fold, member, ...]."""
    folds: dict[str, list[Allocator]] = {}
    for job, params in trained:
        folds.setdefault(job.strategy, []).append(job.allocators(params))
    return {name: jax.tree.map(lambda *each: np.stack(each), *own) for name, own in folds.items()}


def load_allocators(study: Study, identity: dict[str, Any]) -> dict[str, Allocator]:
    """Every strategy by name."""
    trained = [
        (job, load_best(job.course, jax.eval_shape(job.learners[0].init, jax.random.PRNGKey(0)).params)[0])
        for job in jobs_of(study, CurveBroker.costless(), identity)
    ]
    return by_strategy(trained) | rules_of(study.settings)


def cost_curves(executor: Executor, samples: Samples) -> CurveBroker:
    sample = samples.train.spread_out(len(samples.train))
    return CurveBroker.measure(executor, sample.dealt, sample.study.execution_params, len(sample))
