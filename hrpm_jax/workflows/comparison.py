"""The paired table: a run's networks, its tuned rules and the user's own executors, on the same orders."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hrpm_jax.data.tables.files import reading
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.baselines import ByTick
from hrpm_jax.execution.evaluate import Costs, evaluate
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.execution.tuning import evaluate_tuned
from hrpm_jax.report.console import progress_bar, say
from hrpm_jax.report.scores import NETWORKS, RULES
from hrpm_jax.runs.writing import write_parquet
from hrpm_jax.workflows.look_ahead import check_own_executors
from hrpm_jax.workflows.samples import Sample
from hrpm_jax.workflows.saved_executor import SavedExecutor


def check_name(name: str, taken: Collection[str]) -> None:
    if name in taken or not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w ]*", name)):
        raise SettingsError(f"{name!r} cannot name a strategy: it must be new, and of letters, digits and _")


def require_numbers(strategies: Any) -> None:
    if not all(np.asarray(leaf).dtype.kind in "biufc" for leaf in jax.tree.leaves(strategies)):
        raise SettingsError("a strategy must be a pytree of numbers: put @flax.struct.dataclass on its class")


def admit(executors: Mapping[str, Executor], sample: Sample) -> None:
    """Refuse the user's own executors unless they have new names, can be compiled and do not look ahead."""
    for name, executor in executors.items():
        check_name(name, (*NETWORKS, *RULES))
        if not (hasattr(executor, "observe") and hasattr(executor, "act")):
            raise SettingsError(f"{name} is not an Executor, which has observe and act. OrderEnv.executor makes one")
    require_numbers(dict(executors))
    check_own_executors(sample, executors)


def compare_executors(saved: SavedExecutor, sample: Sample, own: Mapping[str, Executor] | None = None) -> pa.Table:
    """The rows of `execution.parquet`: each executor on each stock-day, side and size."""
    study, first_seed = sample.study, min(saved.networks["bdq"])
    given = dict[str, Any](sizes=study.sizes, params=study.execution_params)
    executors = {(name, seed): each for name, seeds in saved.networks.items() for seed, each in seeds.items()}
    executors |= {(name, first_seed): each for name, each in (own or {}).items()}
    # Each size gets the rules that were tuned for the nearest.
    tuned = np.log(saved.stage["settings"]["execution"]["sizes"])
    nearest = np.abs(np.log(study.settings.execution.sizes)[:, None] - tuned).argmin(axis=1)
    rules = jax.tree.map(lambda field: field[nearest], saved.rules)
    with progress_bar("Comparing executors", 1):
        measures = [partial(evaluate, each, **given) for each in executors.values()]
        *costs, of_rules = sample.costs(*measures, partial(evaluate_tuned, rules, **given))
    tables = [_rows(sample, *key, each) for key, each in zip(executors, costs, strict=True)]
    return pa.concat_tables(tables + [_rows(sample, name, first_seed, of_rules[name]) for name in saved.rules])


def write_execution(execution: pa.Table, folder: Path) -> pa.Table:
    """Write `execution.parquet`, and return its rows. It keeps the user's executors that an earlier call scored.

    A folder has one set of orders, and a policy that was trained in memory could not be scored again.
    """
    if (path := folder / "execution.parquet").exists():
        with reading(path):
            earlier = pq.read_table(path)
        scored = pa.array([*NETWORKS, *RULES, *execution["executor"].unique().to_pylist()])
        if len(kept := earlier.filter(pc.invert(pc.is_in(earlier["executor"], scored)))):
            names = ", ".join(kept["executor"].unique().to_pylist())
            say(f"The results of {names} are kept from an earlier call. Delete {path} to drop them.")
            execution = pa.concat_tables([execution, kept.cast(execution.schema)])
    write_parquet(execution, path)
    return execution


def _rows(sample: Sample, executor: str, seed: int, costs: Costs) -> pa.Table:
    study = sample.study
    tape, side, size = np.indices(costs.markout_bps.shape).reshape(3, -1)
    return pa.table(
        {
            "executor": pa.repeat(executor, len(tape)),
            "seed": np.full(len(tape), seed),
            "symbol": np.array(study.dataset.symbols)[sample.stocks[tape]],
            "date": study.dataset.dates[sample.days[tape]],
            "side": np.array(["buy", "sell"])[side],
            "size_adv": np.array(study.settings.execution.sizes)[size],
            **{
                name: np.asarray(values, np.result_type(values.dtype, np.int64)).ravel()
                for name, values in costs._asdict().items()
            },
            "book": np.where(sample.real[tape], "real", "simulated"),
        }
    )


def rules_table(saved: SavedExecutor) -> pa.Table:
    """The rows of `rules.parquet`: what tuning chose, but for Nevmyvaka's table."""
    sizes = saved.stage["settings"]["execution"]["sizes"]

    def rows(name: str, ticks: str, rule: Any) -> Iterator[dict[str, Any]]:
        if isinstance(rule, ByTick):
            yield from (*rows(name, "small", rule.small), *rows(name, "large", rule.large))
        for field in fields(rule):
            if not is_dataclass(values := getattr(rule, field.name)) and values.ndim == 1:
                for size, value in zip(sizes, values, strict=True):
                    yield {
                        "rule": name,
                        "size_adv": size,
                        "ticks": ticks,
                        "parameter": field.name,
                        "value": round(float(value), 6),
                    }

    return pa.Table.from_pylist([row for name, rule in saved.rules.items() for row in rows(name, "all", rule)])
