"""Tapes: a day's order books at fixed steps, with the volume traded at each price in each step."""

import shlex
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hrpm_jax.data import store
from hrpm_jax.data.books.sampling import Sampling
from hrpm_jax.data.tables.columns import EXTRA, extra_field
from hrpm_jax.errors import DataError

SIDES = ("bid_price", "bid_size", "ask_price", "ask_size")
_QUEUES = ("bid_queue", "ask_queue")
UNMARKED = (
    "days of tapes in format 1, which do not mark halts, calls or holes, and show the queue only at snapshots "
    "(import the raw files into a new store)"
)


class BookDay(NamedTuple):
    """One symbol's day, in the source's own units."""

    symbol: str
    date: np.datetime64
    session_steps: int
    """Steps in that day's whole session."""
    first: int
    """The step of the first snapshot."""
    quotes: np.ndarray
    """[snapshot, `SIDES`, level], best level first. Levels that are not shown have price and size 0."""
    trades: np.ndarray | None
    """[trade, (snapshot that starts its step, price, size)], or None if the source has no trades."""
    notes: Mapping[str, int] = MappingProxyType({})
    """What was dropped, repaired or assumed, as in `Account.notes`."""
    tradable: np.ndarray | None = None
    """[snapshot]: False in a halt, a call or a hole, where nothing fills in the step that follows. None if never so."""
    queues: np.ndarray | None = None
    """[snapshot, (bids, asks), level]: each level's `queue_bounds` over the step that follows, if they are known."""
    with_arrivals: BookDay | None = None
    """With a latency, the same day in twice the steps: from each decision to its order's arrival, and on from there."""
    extra: Mapping[str, np.ndarray] = MappingProxyType({})
    """[snapshot], by the names in `data.book_columns`: each column's latest value, or NaN before the day's first."""

    @property
    def tradable_rows(self) -> np.ndarray:
        """The places of the snapshots at which the market could trade."""
        return np.arange(len(self.quotes)) if self.tradable is None else np.flatnonzero(self.tradable)


def mids(quotes: np.ndarray) -> np.ndarray:
    """The mid at each snapshot. A one-sided book's is its only touch."""
    bid, ask = quotes[:, 0, 0], quotes[:, 2, 0]
    return np.where((bid > 0) & (ask > 0), (bid + ask) / 2, bid + ask)


def latest_of(marked: np.ndarray) -> np.ndarray:
    """For each place, the latest marked one up to it, or else the first marked one."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), marked.argmax()))


def same(first: BookDay | None, second: BookDay | None) -> bool:
    """Whether two tapes have the same snapshots, trades, closures and columns of the user's own."""
    if first is None or second is None:
        return first is second
    names = ("symbol", "date", "session_steps", "first", "quotes", "trades", "tradable")
    return (
        all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)
        and first.extra.keys() == second.extra.keys()
        and all(np.array_equal(values, second.extra[name], equal_nan=True) for name, values in first.extra.items())
    )


def add_up_trades(trades: np.ndarray) -> np.ndarray:
    """One row for each step and price, in that order."""
    step, price, size = trades.T.take(np.lexsort((trades[:, 1], trades[:, 0])), axis=1)
    starts = np.flatnonzero(np.append(True, (step[1:] != step[:-1]) | (price[1:] != price[:-1]))[: len(step)])
    return np.column_stack([step[starts], price[starts], np.add.reduceat(size, starts)])


def to_table(day: BookDay, step_seconds: int, latency_ms: int) -> pa.Table:
    """The stored form: a row for each snapshot, with lists of its levels and of the next step's trades."""
    notes = {f"{day.symbol}/{day.date}": dict(day.notes)}
    table = _rows(day.with_arrivals or day)
    return store.stamped(table, "tapes", step_seconds=step_seconds, latency_ms=latency_ms, notes=notes)


def _rows(day: BookDay) -> pa.Table:
    count, _, levels = day.quotes.shape

    def by_level(values: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * levels, values.ravel())

    columns = {
        "symbol": pa.repeat(day.symbol, count),
        "date": pa.repeat(day.date.astype("datetime64[D]").item(), count),
        "step": day.first + np.arange(count, dtype=np.int32),
        "session_steps": np.full(count, day.session_steps, np.int32),
        "tradable": np.ones(count, bool) if day.tradable is None else day.tradable,
    }
    for side, name in enumerate(SIDES):
        columns[name] = by_level(day.quotes[:, side])
    for side, name in enumerate(_QUEUES):
        columns[name] = pa.nulls(count, pa.list_(pa.float64())) if day.queues is None else by_level(day.queues[:, side])
    for field, name in enumerate(("trade_price", "trade_size"), 1):
        if day.trades is None:
            columns[name] = pa.nulls(count, pa.list_(pa.float64()))
        else:
            offsets = np.searchsorted(day.trades[:, 0], np.arange(count + 1.0)).astype(np.int32)
            columns[name] = pa.ListArray.from_arrays(offsets, day.trades[:, field])
    for name, values in day.extra.items():
        columns[extra_field(name)] = pa.array(values.astype(np.float32), from_pandas=True)
    return pa.table(columns)


def sampling_of(table: pa.Table) -> Sampling:
    stamp = store.stamp_of(table)
    return Sampling.of(stamp["step_seconds"], stamp.get("latency_ms", 0))


def from_table(table: pa.Table, source: str, extra: Sequence[str]) -> list[BookDay]:
    """Its days as they are stored, with a snapshot for each row of the table's `Sampling` and these `extra` columns."""
    for name in extra:
        if extra_field(name) not in table.column_names:
            raise DataError(
                f"{source}: was imported without the column {name!r}, which data.book_columns names. Import the raw "
                f"books into a new store with --data.book-columns {shlex.join(extra)}"
            )
    symbols, dates = table["symbol"].to_numpy(), table["date"].to_numpy()
    starts = np.flatnonzero(np.append(True, (symbols[1:] != symbols[:-1]) | (dates[1:] != dates[:-1])))
    lengths = np.diff(starts, append=len(table))
    return [_day(table.slice(start, length), extra) for start, length in zip(starts, lengths, strict=True)]


def _day(rows: pa.Table, extra: Sequence[str]) -> BookDay:
    def flat(name: str) -> np.ndarray:
        return rows[name].combine_chunks().flatten().to_numpy()

    head = rows.slice(0, 1).to_pylist()[0]
    quotes = np.stack([flat(name).reshape(len(rows), -1) for name in SIDES], axis=1)
    trades = None
    if head["trade_price"] is not None:
        steps = np.repeat(np.arange(len(rows)), rows["trade_price"].combine_chunks().value_lengths())
        trades = np.column_stack([steps, flat("trade_price"), flat("trade_size")])
    day = BookDay(head["symbol"], np.datetime64(head["date"]), head["session_steps"], head["step"], quotes, trades)
    stamp = store.stamp_of(rows)
    if stamp["version"] == 1:
        return day._replace(notes={UNMARKED: 1})
    if head.get(_QUEUES[0]) is not None:
        day = day._replace(queues=np.stack([flat(name).reshape(len(rows), -1) for name in _QUEUES], axis=1))
    tradable = rows["tradable"].to_numpy()
    notes = stamp["notes"].get(f"{day.symbol}/{day.date}", {})
    for column in sorted(set(rows.column_names) - set(map(extra_field, extra))):
        if column.startswith(EXTRA):
            notes[f"the store's column {column.removeprefix(EXTRA)} is not used, as data.book_columns omits it"] = 0
    return day._replace(
        notes=notes,
        tradable=None if tradable.all() else tradable,
        extra={name: rows[extra_field(name)].to_numpy() for name in extra},
    )
