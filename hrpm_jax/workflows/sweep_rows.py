"""The rows of `sweep.parquet` for a group of points: any cohort's, and those of the allocators and rules."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from hrpm_jax.allocation.backtest import Schedule, run_backtest
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.allocation.rules import Ucrp
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.wide import Wide
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.stats.metrics import effective_holdings, performance
from hrpm_jax.workflows.allocators import (
    Job,
    Trained,
    allocator_identity,
    by_strategy,
    jobs_of,
    ridge_forecasts,
    rules_by_fold,
    schedule_of,
)
from hrpm_jax.workflows.loop import Course, Curve
from hrpm_jax.workflows.points import Point, swept_rules
from hrpm_jax.workflows.saved_executor import SavedExecutor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.train import check_allocation
from hrpm_jax.workflows.trained import TrainedRun, named_allocators

Row = dict[str, Any]
_DIVERGED = "the loss is not a number"


def member_rows(
    group: list[Point], course: Course, curves: list[Curve], episodes: float, results: list[Row]
) -> Iterator[Row]:
    """`episodes` are one member's in an update. The rate is the whole cohort's."""
    rate = episodes * course.marks[-1] * len(results) / np.mean([curve.seconds[-1] for curve in curves])
    failed = np.any([np.isnan(curve.loss[1:]) for curve in curves], axis=(0, 1)).reshape(len(group), -1).any(axis=1)
    for member, result in enumerate(results):
        point, seed = divmod(member, len(course.seeds))
        chosen = int(course.marks[curves[-1].chosen[member]]) * (result.get("tilt") != 0)
        row = result | {"chosen_update": chosen, "episodes_per_second": rate}
        row = {name: value if name == "strategy" else None for name, value in row.items()} if failed[point] else row
        yield group[point].values | {"seed": course.seeds[seed], "error": _DIVERGED if failed[point] else None} | row


def trials_of(study: Study, scores: np.ndarray, days: np.ndarray) -> Row:
    return {"trial_scores": scores.tolist(), "trial_days": study.dataset.dates[days].tolist()}


def allocator_rows(
    study: Study, group: list[Point], executor_for: Callable[[Study], tuple[SavedExecutor, CurveBroker]]
) -> Iterator[Row]:
    check_allocation(study)
    (saved, curves), settings, own = executor_for(study), study.settings, named_allocators(study)
    jobs = jobs_of(study, curves, allocator_identity(study), [point.settings for point in group])
    trained, named = [(job, job.train()) for job in jobs], swept_rules(settings, group[0].values)
    if not (trained or named or own):
        raise SettingsError("portfolio.learners names no allocator to train")
    learned, rules = by_strategy(trained), rules_by_fold(settings, ridge_forecasts(study))
    allocators = learned | {name: rules[name] for name in named} | {"ucrp": Ucrp()}
    run = TrainedRun(study, saved.executor, allocators, saved.seen_test_books(study)).joined_by(own, None)
    record, members = run.record(), len(group) * len(trained[0][0].course.seeds) if trained else 0
    names = [name for name in run.allocators for _ in range(members if name in learned else 1)]
    values, days = record.value.to_host().T, schedule_of(study).trading_days
    common = {
        "test_ucrp_arr": performance(values[names.index("ucrp")], study.days_a_year)["arr"],
        "real_books": float(run.real_books[days][study.dataset.tradable[days]].mean()),
    }

    def result(column: int, percents: np.ndarray, starts: np.ndarray) -> Row:
        returns = percents / 100 * study.days_a_year / settings.portfolio.period
        return {
            "strategy": names[column],
            "validation_return": returns.mean(),
            **{f"test_{name}": value for name, value in performance(values[column], study.days_a_year).items()},
            "effective_holdings": effective_holdings(np.asarray(record.targets[:, column, 1:], np.float64)),
            **common,
            **trials_of(study, returns, starts),
        }

    for strategy in learned:
        folds = [(job, outcome) for job, outcome in trained if job.strategy == strategy]
        job, first = folds[0]  # later folds are judged on what were test days
        returns, starts = _judged_returns(study, job, first)
        tilts: list[Any] = [each.tilt for each in folds[-1][1].evidence for _ in job.course.seeds]
        tilts = tilts or [None] * members
        results = [
            result(names.index(strategy) + member, returns[member], starts) | {"tilt": tilts[member]}
            for member in range(members)
        ]
        episodes = job.learners[0].footprint.episodes
        yield from member_rows(group, job.course, [outcome.curve for _, outcome in folds], episodes, results)
    if others := list(dict.fromkeys([*named, *own])):
        # On validation days, the forecast must be from the training days alone.
        rules = rules_by_fold(settings, [study.moments.without(study.split.train.stop).ridge()])
        rules |= {name: run.allocators[name] for name in own}
        returns, starts = _rules_returns(study, curves, [rules[name] for name in others])
        for name, percents in zip(others, returns, strict=True):
            row = result(names.index(name), percents, starts) | dict.fromkeys(
                ("tilt", "chosen_update", "episodes_per_second")
            )
            yield from (point.values | {"seed": settings.seed, "error": None} | row for point in group)


@jax.jit
def _validation_returns(cohort: Cohort, params: Any) -> jax.Array:
    """Each member's reward in each period, without the entropy bonus, which would favour the largest eta."""
    return cohort.each(lambda learner, own: learner.arena.validate(learner.allocator(own)), params, most=1)


def _judged_returns(study: Study, job: Job, trained: Trained) -> tuple[np.ndarray, np.ndarray]:
    """[member, period] returns in percent on days that were not trained on, and each period's first day."""
    if trained.evidence:
        returns = [own.tilted(each.tilt) for own, each in zip(trained.held_out, trained.evidence, strict=True)]
        return np.repeat(returns, len(job.course.seeds), axis=0), trained.held_out[0].day.astype(int)
    own = np.asarray(_validation_returns(Cohort.of(job.learners, job.course.seeds), trained.params), np.float64)
    return own, study.split.validation.start + study.settings.portfolio.period * np.arange(own.shape[1])


def _rules_returns(study: Study, curves: CurveBroker, rules: list[Allocator]) -> tuple[np.ndarray, np.ndarray]:
    """The same for rules, from a backtest of the validation days on cost curves."""
    own, days = study.settings.portfolio, range(study.split.validation.start - 1, study.split.validation.stop)
    record = run_backtest(study.history, curves, rules, Wide.from_host(own.capital), Schedule(days, own.period))
    values = record.value.to_host()[:: own.period].T.clip(1e-30)
    return 100 * (values[:, 1:] / values[:, :-1] - 1), np.array(days[:: own.period][:-1])
