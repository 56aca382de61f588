"""Users' order books, reduced to tapes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import DataSettings
from hrpm_jax.data import files, store, tapes
from hrpm_jax.data.bar_reader import NAMES
from hrpm_jax.data.book_layouts import Layout, layout_of
from hrpm_jax.data.dates import parse_dates
from hrpm_jax.data.hours import Hours
from hrpm_jax.data.tapes import BookDay
from hrpm_jax.errors import DataError, SettingsError

_EXPECTED = (
    "a table of order books in a known layout, such as the columns timestamp, bid_price_1, bid_size_1, "
    "ask_price_1, ask_size_1, trade_price and trade_size"
)


class _Events(NamedTuple):
    """Source rows: each may carry a book, a trade or both."""

    time: np.ndarray
    quotes: np.ndarray
    trade_price: np.ndarray
    trade_size: np.ndarray


def read_books(paths: Sequence[Path], exchange: str | None, settings: DataSettings) -> list[BookDay]:
    """Tapes from raw or imported files, by symbol and date."""
    found: dict[tuple[str, np.datetime64], list[tuple[Path, BookDay]]] = defaultdict(list)
    for path in files.table_files(paths):
        stored = store.read_stored(path, "tapes")
        days = _read_raw(path, exchange, settings) if stored is None else _restepped(stored, path, settings)
        days = [day._replace(quotes=day.quotes[..., : settings.levels]) for day in days if len(day.quotes) > 1]
        if not days:
            raise DataError(f"{path}: has no step with quotes within the exchange's trading hours")
        for day in days:
            found[day.symbol, day.date].append((path, day))
    for (symbol, date), ((path, day), *others) in found.items():
        for other_path, other in others:
            if not all(np.array_equal(*pair) for pair in zip(day[2:], other[2:], strict=True)):  # type: ignore[arg-type]
                raise DataError(f"{path} and {other_path} both hold {symbol} on {date}; put each day in one file")
    return [found[key][0][1] for key in sorted(found)]


def _restepped(stored: pa.Table, path: Path, settings: DataSettings) -> list[BookDay]:
    step_seconds = store.stamp_of(stored)["step_seconds"]
    every, rest = divmod(settings.step_seconds, step_seconds)
    if rest:
        raise SettingsError(
            f"data.step_seconds = {settings.step_seconds} is not a multiple of the {step_seconds} seconds "
            f"at which {path} was imported"
        )
    return [tapes.coarsened(day, every) for day in tapes.from_table(stored)]


def _read_raw(path: Path, exchange: str | None, settings: DataSettings) -> list[BookDay]:
    table = files.read_table(path, lambda keys: layout_of(keys) is not None, _EXPECTED)
    layout = layout_of(set(table.column_names))
    assert layout is not None
    if exchange is None:
        raise SettingsError(f"{path}: raw books need --exchange, such as XNYS or XTAI, for their trading hours")
    table = table.filter(pc.is_valid(table[layout.time]))
    if not len(table):
        raise DataError(f"{path}: has a header but no rows")
    times = _times(table, layout, path, settings)
    bounds = pc.min_max(times.cast(pa.timestamp("us")))
    hours = Hours(exchange, *(np.datetime64(bounds[end].as_py(), "D") for end in ("min", "max")))
    if times.type.tz is None:
        times = pc.assume_timezone(times, hours.zone, ambiguous="latest", nonexistent="latest")
    events = _events(table, layout, times.to_numpy(zero_copy_only=False), path, settings.levels)
    days = []
    for symbol, session, rows in _symbol_days(table, events.time, hours, path):
        day = _Events(*(field[rows] for field in events))
        snapshot_times = hours.snapshot_times(session, settings.step_seconds)
        if layout.cumulative:  # before the open a total may be yesterday's, and one that steps back is a late row
            total = np.fmax.accumulate(np.where(day.time >= snapshot_times[0], day.trade_size, np.nan))
            day = day._replace(trade_size=np.diff(total, prepend=np.nan))
        first, quotes, trades = _resample(day, snapshot_times, np.timedelta64(settings.step_seconds, "s"))
        steps = len(snapshot_times) - 1
        days.append(BookDay(symbol, hours.dates[session], steps, first, quotes, trades if layout.trade_size else None))
    return days


def _times(table: pa.Table, layout: Layout, path: Path, settings: DataSettings) -> pa.Array:
    """Microsecond timestamps, rounded up. Those without a zone are the exchange's local time."""
    if layout.clock == "epoch_ms":
        milliseconds = files.numbers(table, layout.time, path)
        if not ((milliseconds > 1e11) & (milliseconds < 1e13)).all():
            raise DataError(f"{path}: column {layout.time!r} must hold milliseconds since 1970")
        return pa.array(milliseconds.astype(np.int64) * 1000, pa.timestamp("us", "UTC"))
    if layout.clock == "hmmssmmm":
        assert layout.date is not None
        hour, rest = np.divmod(files.numbers(table, layout.time, path).astype(np.int64), 10**7)
        minute, millisecond = np.divmod(rest, 10**5)
        if ((hour < 0) | (hour > 23) | (minute > 59) | (millisecond >= 60_000)).any():
            raise DataError(f"{path}: column {layout.time!r} must hold times such as 90008110 for 9:00:08.110")
        since_midnight = ((hour * 60 + minute) * 60_000 + millisecond).astype("timedelta64[ms]")
        dates = parse_dates(files.texts(table, layout.date), path, settings.date_order)
        return pa.array((dates + since_midnight).astype("datetime64[us]"))
    column = table[layout.time].combine_chunks()
    try:
        if not pa.types.is_timestamp(column.type):
            column = files.texts(table, layout.time).combine_chunks()
            has_offset = re.search(r":\d\d(\.\d+)?(Z|[+-][\d:]+)$", column[0].as_py())
            column = column.cast(pa.timestamp("ns", "UTC" if has_offset else None))
        zone = "UTC" if column.type.tz else None
        column = pc.ceil_temporal(column.cast(pa.timestamp("ns", zone)), unit="microsecond")
        return column.cast(pa.timestamp("us", zone))
    except pa.ArrowException as error:
        raise DataError(
            f"{path}: column {layout.time!r} must hold times such as 2024-01-31 09:30:00 ({error})"
        ) from None


def _events(table: pa.Table, layout: Layout, times: np.ndarray, path: Path, most_levels: int) -> _Events:
    keys = set(table.column_names)
    levels = next((n for n in range(most_levels) if not keys.issuperset(layout.levels(n + 1))), most_levels)
    quotes = np.empty((4, levels, len(table)))
    for level in range(levels):
        for side, name in enumerate(layout.levels(level + 1)):
            quotes[side, level] = files.numbers(table, name, path)
    trade_price, trade_size = (
        files.numbers(table, name, path) if name else np.zeros(len(table))
        for name in (layout.trade_price, layout.trade_size)
    )
    if (quotes < 0).any() or (trade_price < 0).any():
        raise DataError(f"{path}: holds a negative price or size")
    return _Events(times, quotes.transpose(2, 0, 1), trade_price, trade_size)


def _symbol_days(table: pa.Table, times: np.ndarray, hours: Hours, path: Path) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each symbol and session with its rows in order of time. Rows of one moment keep their order."""
    names, codes = [re.split(r"[_ ]|-(?=\d{4})", files.stem(path))[0]], np.zeros(len(table), np.int64)
    if column := next((name for name in NAMES["symbol"] if name in table.column_names), None):
        encoded = files.texts(table, column).combine_chunks().dictionary_encode()
        names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if "" in names:
        raise DataError(f"{path}: a row has no symbol")
    rows = np.arange(len(table))
    if np.sign(np.diff(times).astype(np.int64)).sum() < 0:  # newest first
        rows = rows[::-1]
    rows = rows[np.lexsort((times[rows], codes[rows]))]
    sessions = hours.session_of(times)
    for group in np.split(rows, 1 + np.flatnonzero(np.diff(codes[rows]) | np.diff(sessions[rows]))):
        yield names[codes[group[0]]], int(sessions[group[0]]), group


def _resample(day: _Events, times: np.ndarray, step: np.timedelta64) -> tuple[int, np.ndarray, np.ndarray]:
    """The first step with a book, the latest book at each snapshot from there on, and each step's trades.

    Empty, locked and crossed books are passed over, and so are rows outside trading hours. One-sided
    books are kept. The tape ends with the step that holds the last book.
    """
    shown = (day.quotes[:, 0::2] > 0) & (day.quotes[:, 1::2] > 0)
    best_bid = np.where(shown[:, 0], day.quotes[:, 0], 0).max(axis=1)
    best_ask = np.where(shown[:, 1], day.quotes[:, 2], np.inf).min(axis=1)
    step_end = np.searchsorted(times, day.time)
    trading = day.time > times[step_end.clip(max=len(times) - 1)] - step
    trading &= (day.time >= times[0]) & (step_end < len(times))
    books = np.flatnonzero(trading & shown.any(axis=(1, 2)) & (best_bid < best_ask))
    if not len(books):
        return 0, day.quotes[:0], np.empty((0, 3))
    first, last = step_end[books[[0, -1]]]
    latest = books[np.searchsorted(day.time[books], times[first : last + 1], side="right") - 1]
    shown = shown[latest].repeat(2, axis=1)
    quotes = np.where(shown, day.quotes[latest], 0)
    distance = np.where(shown, quotes[:, [0, 0, 2, 2]] * np.array([-1, -1, 1, 1])[:, None], np.inf)
    quotes = np.take_along_axis(quotes, distance.argsort(axis=2, kind="stable"), axis=2)
    traded = trading & (day.trade_size > 0) & (day.trade_price > 0) & (step_end > first) & (step_end <= last)
    trades = np.column_stack([step_end - 1 - first, day.trade_price, day.trade_size])[traded]
    return int(first), quotes, tapes.add_up_trades(trades)
