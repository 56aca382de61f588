"""`hrpm sweep`: train and test every combination of some settings, sharing what can be shared."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hrpm_jax import config, devices
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.rules import Ucrp
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import Dataset, assemble
from hrpm_jax.data.sources import read_sources
from hrpm_jax.data.tables.files import reading
from hrpm_jax.errors import RunError, SettingsError, UserError
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.evaluate import evaluate
from hrpm_jax.execution.own_code import behaviour, require_same_code
from hrpm_jax.execution.own_parts import TapeLayout
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.sweep import summary, write_sweep_report
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.runs.folder import claim_stage, difference, has_first_network, locked, read_stages
from hrpm_jax.runs.writing import write_json, write_parquet
from hrpm_jax.stats.metrics import effective_holdings, performance
from hrpm_jax.stats.ranking import Scores, within_noise_of_leader
from hrpm_jax.workflows.allocators import (
    allocator_identity,
    allocator_seeds,
    by_strategy,
    cost_curves,
    jobs_of,
    schedule_of,
)
from hrpm_jax.workflows.executor import (
    check_own_parts,
    executor_identity,
    executor_learners,
    train_executor,
    training_course,
    tune_rules,
)
from hrpm_jax.workflows.inherit import as_first_format
from hrpm_jax.workflows.loop import Course, Curve, train_cohort
from hrpm_jax.workflows.points import Point, groups_of, points_of, trains_allocators
from hrpm_jax.workflows.samples import Samples, draw_samples
from hrpm_jax.workflows.saved_executor import SavedExecutor, first_networks, load_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.train import check_allocation
from hrpm_jax.workflows.trained import TrainedRun

Row = dict[str, Any]
_DIVERGED = "the loss is not a number"
_TRIAL_COLUMNS = ["trial_scores", "trial_days"]
"""A row's result in each validation trial, and when the trial starts. Only the points' own files keep them."""
_PERIODS_IN_A_BLOCK = 3
"""Neighbouring validation periods overlap, so they are not independent."""


def sweep(settings: Settings) -> pa.Table:
    """Sweep `settings.sweep` in `settings.out`. Returns the rows of `sweep.parquet`."""
    points = points_of(settings := as_first_format(config.checked(settings)))
    allocators, base = trains_allocators(settings, points), Study.open(settings)
    shared, tables = _Shared(base), []
    identity = executor_identity(base) | allocator_identity(base) | {"seeds": settings.seeds, "sweep": settings.sweep}
    identity |= {
        "allocators": allocators,
        "executor": settings.executor and load_executor(settings.executor, base).fingerprint,
    }
    with locked(settings.out):
        claim_stage(settings.out, "sweep", identity, settings=base.saved_settings(), provenance=base.provenance)
        for number, group in enumerate(groups_of(points, allocators), 1):
            tables.append(_finished(group, number, shared, allocators))
            devices.release_programs()
        table = pa.concat_tables(tables, promote_options="permissive")
        table = _with_best(table, list(points[0].values), _PERIODS_IN_A_BLOCK if allocators else 1)
        write_parquet(table, settings.out / "sweep.parquet")
        if not table["error"].null_count:
            raise RunError(f"every point of the sweep failed, the first because {table['error'][0].as_py()}")
        write_sweep_report(settings.out, table)
    sentences, overview = summary(table)
    show_table(*overview)
    say("\n".join(sentences))
    return table


@dataclass
class _Shared:
    """Data, executors and cost curves, each made once for all the points that can use it."""

    base: Study
    executors: dict[str, tuple[SavedExecutor, CurveBroker]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._dataset = lru_cache(1)(self._read)

    def _read(self, data: config.DataSettings) -> Dataset:
        same = data == self.base.settings.data
        return self.base.dataset if same else assemble(*read_sources(replace(self.base.settings, data=data)))

    def study(self, settings: Settings) -> Study:
        return Study.of(settings, self._dataset(settings.data))

    def executor(self, study: Study) -> tuple[SavedExecutor, CurveBroker]:
        own = replace(study, settings=replace(study.settings, seeds=1))
        if (name := config.digest(executor_identity(own))) not in self.executors:
            folder, samples = study.settings.executor or self._folder(executor_identity(own)), draw_samples(own)
            if not study.settings.executor:
                train_executor(replace(own, settings=replace(own.settings, out=folder)), samples)
            saved = load_executor(folder, study)
            self.executors[name] = saved, cost_curves(saved.executor, samples)
        return self.executors[name]

    def _folder(self, identity: dict[str, Any]) -> Path:
        """That of the executor with this identity. A release with fewer settings gave it another name."""
        parent = self.base.settings.out / "executors"
        for folder in parent.glob("*"):
            if (stage := read_stages(folder).get("executor")) and not difference(stage["identity"], identity):
                return folder
        return parent / config.digest(identity)


def _keep_to_one_code(folder: Path, settings: Settings, levels: int) -> None:
    """Refuse a group whose own parts have changed since its training began. Until then, they may be mended."""
    path, began = folder.with_suffix(".json"), folder.exists()
    try:
        now = behaviour(settings.execution, TapeLayout(min(levels, settings.data.levels), settings.data.book_columns))
    except UserError:
        if began:
            raise
        return  # the group fails with the same cause, and the others go on
    if began and path.exists():
        with reading(path):
            trained = json.loads(path.read_bytes())
        require_same_code(folder.parents[1], settings.execution, trained, now)
    elif now:
        write_json(now, path)


def _finished(group: list[Point], number: int, shared: _Shared, allocators: bool) -> pa.Table:
    """A group's rows. Those of a group that failed as a whole are not kept, so it is tried again."""
    folder = shared.base.settings.out / "points" / str(number)
    _keep_to_one_code(folder, group[0].settings, shared.base.history.levels)
    if (path := folder.with_suffix(".parquet")).exists():
        with reading(path):
            table = pq.read_table(path, page_checksum_verification=True)
        if set(_TRIAL_COLUMNS) <= set(table.column_names):  # if not, its checkpoints are scored again
            return table
    names = [", ".join(f"{name} = {value}" for name, value in point.values.items()) for point in group]
    say(f"\n{names[0]}" + f", and {len(group) - 1} more" * (len(group) > 1))
    try:
        study = shared.study(replace(group[0].settings, out=folder))
        rows = list(_allocator_rows(study, group, shared) if allocators else _executor_rows(study, group))
    except (UserError, jax.errors.JaxRuntimeError, MemoryError) as error:
        if isinstance(error, RunError) and isinstance(
            error.__context__, OSError
        ):  # a full disk is no fault of the point's
            raise
        say(f"Failed: {error}")
        seeds = allocator_seeds(shared.base) if allocators else shared.base.settings.seed_range()
        return pa.Table.from_pylist(
            [point.values | {"seed": seed, "error": str(error)} for point in group for seed in seeds]
        )
    table = pa.Table.from_pylist(rows)
    write_parquet(table, path)
    return table


def _member_rows(
    group: list[Point], course: Course, curves: list[Curve], episodes: float, results: list[Row]
) -> Iterator[Row]:
    """`episodes` are one member's in an update. The rate is the whole cohort's."""
    rate = episodes * course.marks[-1] * len(results) / np.mean([curve.seconds[-1] for curve in curves])
    failed = np.any([np.isnan(curve.loss[1:]) for curve in curves], axis=(0, 1)).reshape(len(group), -1).any(axis=1)
    for member, result in enumerate(results):
        point, seed = divmod(member, len(course.seeds))
        row = result | {"chosen_update": int(course.marks[curves[-1].chosen[member]]), "episodes_per_second": rate}
        row = {name: value if name == "strategy" else None for name, value in row.items()} if failed[point] else row
        yield group[point].values | {"seed": course.seeds[seed], "error": _DIVERGED if failed[point] else None} | row


def _trials(study: Study, scores: np.ndarray, days: np.ndarray) -> Row:
    return {"trial_scores": scores.tolist(), "trial_days": study.dataset.dates[days].tolist()}


def _executor_rows(study: Study, group: list[Point]) -> Iterator[Row]:
    samples, variants = draw_samples(study), [point.settings for point in group]
    course = training_course(study.settings, executor_identity(study), samples)
    if has_first_network(read_stages(study.settings.out.parents[1])["sweep"]):
        executors, curve = first_networks(course, variants, len(study.dataset.symbols))
        episodes = _first_episodes(study)
    else:
        executors, curve, episodes = _trained_executors(study, samples, variants, course)
    measures = [partial(evaluate, each, sizes=study.sizes, params=study.execution_params) for each in executors]
    both, results = samples.validation + samples.test, []  # together, so that they share one compiled program
    parts = {"validation": slice(len(samples.validation)), "test": slice(len(samples.validation), None)}
    for costs in both.costs(*measures):
        means = {
            f"{part}_{name}": float(getattr(costs, name)[rows].mean())
            for part, rows in parts.items()
            for name in ("markout_bps", "shortfall_bps")
        }
        trials = _trials(study, -costs.markout_bps[parts["validation"]].mean(axis=(1, 2)), samples.validation.days)
        results.append({"strategy": "bdq", **means, "real_books": float(samples.test.real.mean()), **trials})
    return _member_rows(group, course, [curve], episodes, results)


def _trained_executors(
    study: Study, samples: Samples, variants: list[Settings], course: Course
) -> tuple[list[Executor], Curve, float]:
    """Each member, their curve, and one member's episodes in an update. Each schedule has its own tuned rule."""
    check_own_parts(study, samples)
    schedules = {(own.execution.band, own.execution.risk_aversion): own.execution for own in variants}
    rules = {key: tune_rules(samples, execution) for key, execution in schedules.items()}
    learners = executor_learners(
        study, samples, [(own, rules[own.execution.band, own.execution.risk_aversion]) for own in variants]
    )
    training = train_cohort(learners, course)
    policies = [learner.training_set.policy for learner in learners(0) for _ in course.seeds]
    members = [Bdq.of(own, jax.tree.map(itemgetter(place), training.best)) for place, own in enumerate(policies)]
    return list(members), training.curve, learners(0)[0].footprint.episodes


def _first_episodes(study: Study) -> float:
    """Those of an update in formats 1 and 2."""
    execution, replay = study.settings.execution, study.settings.replay
    models = execution.networks(len(study.dataset.symbols))
    if execution.learner == "replay":
        return models * replay.episodes / study.execution_params.span
    return models * execution.windows * execution.grid_points


@jax.jit
def _validation_returns(cohort: Cohort, params: Any) -> jax.Array:
    """Each member's reward in each period, without the entropy bonus, which would favour the largest eta."""
    return cohort.each(lambda learner, own: learner.arena.validate(learner.allocator(own)), params, most=1)


def _allocator_rows(study: Study, group: list[Point], shared: _Shared) -> Iterator[Row]:
    check_allocation(study)
    saved, curves = shared.executor(study)
    jobs = jobs_of(study, curves, allocator_identity(study), [point.settings for point in group])
    trained = [(job, job.train()) for job in jobs]
    if not trained:
        raise SettingsError("portfolio.learners names no allocator to train")
    allocators = by_strategy((job, training.best) for job, training in trained)
    run = TrainedRun(study, saved.executor, {**allocators, "ucrp": Ucrp()}, saved.seen_test_books(study))
    record, members = run.record(), len(group) * len(allocator_seeds(study))
    values, days = record.value.to_host().T, schedule_of(study).trading_days
    common = {
        "test_ucrp_arr": performance(values[-1], study.days_a_year)["arr"],
        "real_books": float(run.real_books[days][study.dataset.tradable[days]].mean()),
    }
    for place, strategy in enumerate(allocators):
        own = [(job, training) for job, training in trained if job.strategy == strategy]
        job, first = own[0]  # later folds validate on what were test days
        returns = np.asarray(_validation_returns(Cohort.of(job.learners, job.course.seeds), first.best), np.float64)
        returns = returns / 100 * study.days_a_year / study.settings.portfolio.period
        starts = study.split.validation.start + study.settings.portfolio.period * np.arange(returns.shape[1])
        results = [
            {
                "strategy": strategy,
                "validation_return": returns[member].mean(),
                **{f"test_{name}": value for name, value in performance(values[column], study.days_a_year).items()},
                "effective_holdings": effective_holdings(np.asarray(record.targets[:, column, 1:], np.float64)),
                **common,
                **_trials(study, returns[member], starts),
            }
            for member, column in enumerate(range(place * members, (place + 1) * members))
        ]
        episodes = job.learners[0].footprint.episodes
        yield from _member_rows(group, job.course, [training.curve for _, training in own], episodes, results)


def _with_best(table: pa.Table, swept: list[str], block: int) -> pa.Table:
    """With the columns that compare each strategy's points on validation days, in place of the trials.

    `within_noise` marks the point with the best mean, and all that cannot be told from it. `best` marks that point
    only if some other can be told from it, and training changed something.
    """
    rows, by_strategy = table.to_pylist(), dict[str, dict[str, list[Row]]]()
    for row in rows:
        row.update(best=False, within_noise=False)
        if not row["error"]:
            by_strategy.setdefault(row["strategy"], {}).setdefault(str([row[name] for name in swept]), []).append(row)
    for points in (list(own.values()) for own in by_strategy.values()):
        scores = [
            Scores(np.array([row["trial_scores"] for row in seeds]), np.array(seeds[0]["trial_days"], "datetime64[D]"))
            for seeds in points
        ]
        leader, close = within_noise_of_leader(scores, block)
        named = not all(close) and any(row["chosen_update"] for seeds in points for row in seeds)
        for place, seeds in enumerate(points):
            for row in seeds:
                row.update(best=named and place == leader, within_noise=close[place])
    table = table.set_column(table.column_names.index("error"), "error", table["error"].cast(pa.string()))
    for name in ("best", "within_noise"):
        table = table.append_column(name, pa.array([row[name] for row in rows]))
    return table.select([name for name in table.column_names if name not in _TRIAL_COLUMNS])
