"""The tables that both the terminal and the report show."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hrpm_jax.report.scores import MARKOUT, SHORTFALL, Scores
from hrpm_jax.stats.intervals import Estimate


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def columns_of(table: pa.Table) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy() for name in table.column_names}


def in_order(values: np.ndarray) -> list:
    """The distinct values, as first met."""
    return list(dict.fromkeys(values.tolist()))


def counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def percent(share: float) -> str:
    return f"{share * 100:g}%"


def duration(seconds: int) -> str:
    return counted(seconds, "second") if seconds % 60 else counted(seconds // 60, "minute")


def difference(estimate: Estimate) -> str:
    return f"{estimate.mean:+z.2f}" + ("" if np.isnan(estimate.high) else f" ±{estimate.high - estimate.mean:.2f}")


def execution_table(execution: pa.Table, days: str = "test") -> Table:
    """Mean costs by executor and size, and each rule's paired difference from the learned executor."""
    scores = Scores.of(execution)
    rows, counts = [], [name for name in ("messages", "orders") if scores.has(name)]  # a run of format 1 has neither
    for size, own in scores.by("size_adv").items():
        for executor in scores.executors:
            cells = [executor, percent(size)]
            for column in (SHORTFALL, MARKOUT):
                over = "" if executor == "bdq" else difference(own.saving("bdq", executor, column))
                cells += [f"{own.mean(executor, column):.2f}", over]
            cells += [f"{own.mean(executor, column):.0%}" for column in ("passive_share", "fill_rate")]
            rows.append(cells + [f"{own.per_fill(executor, column):.1f}" for column in counts])
    seeds = scores.seeds("bdq")
    title = (
        f"Execution cost in basis points over {scores.days} {days} days, lower being better; "
        f"{real_share(scores.real)}. Differences from bdq are paired, with 95% intervals "
        + (f"over days and its {seeds} seeds." if seeds > 1 else "over days, for its one seed.")
        + " Messages and orders are for each fill." * bool(counts)
    )
    header = ["executor", "size", "shortfall", "over bdq", "markout", "over bdq", "passive", "filled", *counts]
    return Table(title, header, rows)


def real_share(real: np.ndarray, weights: np.ndarray | None = None) -> str:
    share = float(np.average(real, weights=weights)) if len(real) else 0.0
    if share in (0, 1):
        return f"all trading was on {'real' if share else 'simulated'} books"
    return f"{share:.1%} of trading was on real books and {1 - share:.1%} on simulated ones"
