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
from hrpm_jax.allocation import own_parts as allocators_parts
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import Dataset, assemble
from hrpm_jax.data.sources import read_sources
from hrpm_jax.data.tables.files import reading
from hrpm_jax.errors import RunError, SettingsError, UserError
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.evaluate import evaluate
from hrpm_jax.execution.own_code import behaviour
from hrpm_jax.execution.own_parts import TapeLayout
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.import_paths import require_same_code
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.sweep import summary, write_sweep_report
from hrpm_jax.runs.folder import claim_stage, difference, has_first_network, locked, read_stages
from hrpm_jax.runs.writing import write_json, write_parquet
from hrpm_jax.stats.ranking import Scores, within_noise_of_leader
from hrpm_jax.workflows.allocators import (
    allocator_identity,
    allocator_seeds,
    cost_curves,
    rule_names,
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
from hrpm_jax.workflows.point_files import with_commands
from hrpm_jax.workflows.points import Point, groups_of, points_of, trains_allocators
from hrpm_jax.workflows.samples import Samples, draw_samples
from hrpm_jax.workflows.saved_executor import SavedExecutor, first_networks, load_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.sweep_rows import Row, allocator_rows, member_rows, trials_of
from hrpm_jax.workflows.trained import require_test_days

_TRIAL_COLUMNS = ["trial_scores", "trial_days"]
"""A row's result in each validation trial, and when the trial starts. Only the points' own files keep them."""
_PERIODS_IN_A_BLOCK = 3
"""Neighbouring validation periods overlap, so they are not independent."""


def sweep(settings: Settings) -> pa.Table:
    """Sweep `settings.sweep` in `settings.out`. Returns the rows of `sweep.parquet`."""
    require_test_days(settings)
    points = points_of(settings := as_first_format(config.checked(settings)))
    if strangers := set(settings.sweep_rules) - set(rule_names()):
        raise SettingsError(f"sweep_rules names {min(strangers)}, which is not among {', '.join(rule_names())}")
    allocators, base = trains_allocators(settings, points), Study.open(settings)
    shared, tables = _Shared(base), []
    identity = executor_identity(base) | allocator_identity(base) | {"seeds": settings.seeds, "sweep": settings.sweep}
    identity |= {
        "allocators": allocators,
        "sweep_rules": settings.sweep_rules,
        "portfolio.allocators": settings.portfolio.allocators,
        "executor": settings.executor and load_executor(settings.executor, base).fingerprint,
    }
    with locked(settings.out):
        claim_stage(settings.out, "sweep", identity, settings=base.saved_settings(), provenance=base.provenance)
        for number, group in enumerate(groups_of(points, allocators), 1):
            tables.append(_finished(group, number, shared, allocators))
            devices.release_programs()
        table = pa.concat_tables(tables, promote_options="permissive")
        table = _with_best(table, list(points[0].values), _PERIODS_IN_A_BLOCK if allocators else 1)
        table = with_commands(table, points, settings.out, "run" if allocators else "pretrain")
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
        theirs = allocators_parts.behaviour(settings.portfolio, len(settings.data.extra_columns))
    except UserError:
        if began:
            raise
        return  # the group fails with the same cause, and the others go on
    if began and path.exists():
        with reading(path):
            trained = json.loads(path.read_bytes())
        require_same_code(folder.parents[1], "execution", settings.execution, trained, now)
        require_same_code(folder.parents[1], "portfolio", settings.portfolio, trained.get("portfolio", {}), theirs)
    elif now or theirs:
        write_json({**now, "portfolio": theirs}, path)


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
        rows = list(allocator_rows(study, group, shared.executor) if allocators else _executor_rows(study, group))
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
        trials = trials_of(study, -costs.markout_bps[parts["validation"]].mean(axis=(1, 2)), samples.validation.days)
        results.append({"strategy": "bdq", **means, "real_books": float(samples.test.real.mean()), **trials})
    return member_rows(group, course, [curve], episodes, results)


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
        named = not all(close) and any(row["chosen_update"] != 0 for seeds in points for row in seeds)
        for place, seeds in enumerate(points):
            for row in seeds:
                row.update(best=named and place == leader, within_noise=close[place])
    table = table.set_column(table.column_names.index("error"), "error", table["error"].cast(pa.string()))
    for name in ("best", "within_noise"):
        table = table.append_column(name, pa.array([row[name] for row in rows]))
    return table.select([name for name in table.column_names if name not in _TRIAL_COLUMNS])
