"""The files of orders that a run has written, and from them the day on which an account was last rebalanced."""

import datetime
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from hrpm_jax.errors import RunError
from hrpm_jax.runs.writing import sole_writer, unused_name, write_csv, write_json

_LOG = "rebalances.json"
_ALIKE = 0.05
"""The share of an account's value by which its holdings may differ from what some orders would have left."""


def last_rebalance(
    run: Path, out: Path, strategy: str, before: datetime.date, shares: Mapping[str, float], prices: Mapping[str, float]
) -> datetime.date | None:
    """The latest earlier decision whose orders are in `out`, or went elsewhere and would have left these shares."""
    names = (
        re.fullmatch(rf"orders_{strategy}_after_(\d{{4}}-\d\d-\d\d)(_\d+)?", path.stem) for path in out.glob("*.csv")
    )
    dates = [name[1] for name in names if name]
    worth = sum(abs(shares.get(symbol, 0)) * price for symbol, price in prices.items())
    for entry in _read(run):
        apart = sum(abs(shares.get(name, 0) - entry["shares"].get(name, 0)) * price for name, price in prices.items())
        if entry["strategy"] == strategy and apart < _ALIKE * worth:
            dates.append(entry["date"])
    return max((date for date in map(datetime.date.fromisoformat, dates) if date < before), default=None)


def write_orders(
    table: pa.Table, run: Path, out: Path, strategy: str, date: datetime.date, shares: Mapping[str, float]
) -> Path:
    """Write a new file, beside any earlier one, and record in the run the `shares` that it would leave."""
    with sole_writer(out / ".orders.lock", out):
        write_csv(table, path := unused_name(out / f"orders_{strategy}_after_{date}.csv"))
    if os.access(run, os.W_OK):
        with sole_writer(run / ".rebalances.lock", run):
            entries = [*_read(run), {"strategy": strategy, "date": str(date), "shares": dict(shares)}]
            write_json(entries, run / _LOG)
    return path


def _read(run: Path) -> list[dict]:
    try:
        return json.loads((run / _LOG).read_bytes()) if (run / _LOG).exists() else []
    except (OSError, ValueError) as error:
        raise RunError(f"{run / _LOG}: cannot be read ({error}); remove it, and give --last-rebalance") from None
