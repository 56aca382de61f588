"""A run's allocators: training the learned ones, fold by fold, and loading them beside the rules."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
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
from hrpm_jax.runs.folder import checkpoint_path
from hrpm_jax.workflows.loop import Curve, check_updates, load_best, train_learner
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
    learner: Any
    marks: np.ndarray
    path: Path


def allocator_seeds(study: Study) -> range:
    return study.seeds(_DEFAULT_SEEDS)


def schedule_of(study: Study) -> Schedule:
    return Schedule(study.split.test, study.settings.portfolio.period, study.settings.portfolio.folds)


def allocator_identity(study: Study) -> dict[str, Any]:
    execution = study.settings.execution
    identity = study.identity("market", "portfolio", "dueling_dqn", "dpm", "baselines")
    del identity["portfolio.compare"]
    return identity | {
        "seeds": len(allocator_seeds(study)),
        "index and extra columns": study.dataset.inputs_fingerprint(),
        **{f"execution.{name}": getattr(execution, name) for name in ("window_start_minutes", "window_minutes")},
    }


def _jobs(study: Study, broker: CurveBroker) -> Iterator[Job]:
    """Each fold validates on as many days as the first, just before its own, and trains on all before those."""
    settings, schedule = study.settings, schedule_of(study)
    arena = Arena.of(settings.portfolio, study.history, broker, study.split)
    for strategy, (learner, section) in LEARNERS.items():
        if strategy in settings.portfolio.learners:
            marks = check_updates(getattr(settings, section).updates, settings.checks)
            for fold in range(schedule.folds):
                shifted = replace(arena, end=arena.end + schedule.fold_numbers.index(fold) * schedule.period)
                yield Job(
                    strategy, fold, learner.of(settings, shifted), marks, checkpoint_path(settings.out, strategy, fold)
                )


def train_allocators(study: Study, broker: CurveBroker) -> list[tuple[Job, Curve]]:
    seeds, evidence = allocator_seeds(study), study.settings.portfolio.evidence
    return [
        (job, train_learner(job.learner, seeds, job.marks, evidence, job.path).curve) for job in _jobs(study, broker)
    ]


def load_allocators(study: Study) -> dict[str, Allocator]:
    """Every strategy by name. The arrays of the learned ones are [fold, seed, ...]."""
    folds: dict[str, list[Allocator]] = {}
    for job in _jobs(study, CurveBroker.costless()):
        shapes = jax.eval_shape(job.learner.init, jax.random.PRNGKey(0)).params
        params, _ = load_best(job.path, shapes, len(allocator_seeds(study)), job.marks)
        folds.setdefault(job.strategy, []).append(jax.vmap(job.learner.allocator)(params))
    return {name: jax.tree.map(lambda *each: np.stack(each), *own) for name, own in folds.items()} | rules_of(
        study.settings
    )
