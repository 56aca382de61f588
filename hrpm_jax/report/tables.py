"""The tables that both the terminal and the report show."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hrpm_jax.stats.intervals import Estimate, mean_by_days


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def columns_of(table: pa.Table) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy() for name in table.column_names}


def in_order(values: np.ndarray) -> list:
    """The distinct values, as first met."""
    return list(dict.fromkeys(values.tolist()))


def _difference(estimate: Estimate) -> str:
    return f"{estimate.mean:+.2f}" + ("" if np.isnan(estimate.high) else f" ±{estimate.high - estimate.mean:.2f}")


def execution_table(execution: pa.Table, days: str = "test") -> Table:
    """Mean costs by executor and size, and each rule's paired difference from the learned executor."""
    data = columns_of(execution)
    rows, counts = [], [name for name in ("messages", "orders") if name in data]  # a run of format 1 has neither
    for size in in_order(data["size_adv"]):

        def by_order(executor: str, column: str, size: float = size) -> np.ndarray:
            own = (data["executor"] == executor) & (data["size_adv"] == size)
            return data[column][own].reshape(len(set(data["seed"][own])), -1)

        dates = by_order("bdq", "date")[0]
        for executor in in_order(data["executor"]):
            cells = [executor, f"{size * 100:g}%"]
            for column in ("shortfall_bps", "markout_bps"):
                own, learned = (by_order(name, column) for name in (executor, "bdq"))
                cells += [
                    f"{own.mean():.2f}",
                    "" if executor == "bdq" else _difference(mean_by_days(own - learned, dates)),
                ]
            cells += [f"{by_order(executor, column).mean():.0%}" for column in ("passive_share", "fill_rate")]
            fills = max(by_order(executor, "fills").sum(), 1) if counts else 1
            rows.append(cells + [f"{by_order(executor, column).sum() / fills:.1f}" for column in counts])
    seeds = len(set(data["seed"]))
    title = (
        f"Execution cost in basis points over {len(set(data['date']))} {days} days, lower being better; "
        f"{real_share(data['book'] == 'real')}. Differences from bdq are paired, with 95% intervals "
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
