"""Users' order books, reduced to tapes in bounded memory.

Sources stream through a `Reducer`, and what is left of each batch waits in a temporary file. Each day is then
put together from its pieces, so rows may come in any order and a day may span files.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hrpm_jax import runtime
from hrpm_jax.config import DataSettings
from hrpm_jax.data import store
from hrpm_jax.data.account import Account
from hrpm_jax.data.books import formats, tapes
from hrpm_jax.data.books.clocks import SECOND
from hrpm_jax.data.books.headers import EXPECTED, check_format, is_header, read_header
from hrpm_jax.data.books.joining import Key, Recording, joined, recording_of
from hrpm_jax.data.books.rows import Reducer
from hrpm_jax.data.books.sampling import Sampling
from hrpm_jax.data.books.series import Series, refuse_mixed
from hrpm_jax.data.books.spill import Spill, view
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.tables import sheets
from hrpm_jax.data.tables.columns import check_symbols
from hrpm_jax.data.tables.selection import selected
from hrpm_jax.data.tables.sheets import Sheet, Source
from hrpm_jax.errors import DataError, SettingsError

MOST_BOOK_DAYS = 1_000_000
_MOST_THREADS = 8
_SYMBOLS_NAMED = 5


@dataclass
class _Table:
    days: dict[Key, Recording]
    fault: str
    """Why it would be of no use, if none of its symbols gets a tape."""
    series: set[Series] = field(default_factory=set)
    negative: dict[str, np.datetime64] = field(default_factory=dict)


def read_books(
    sources: Source | Sequence[Source], exchange: str | None, settings: DataSettings, account: Account | None = None
) -> list[BookDay]:
    """Tapes from raw or imported books, by symbol and date. Their arrays are paged in from disk as they are used."""
    with Spill() as spill:

        def park(day: BookDay) -> BookDay:
            return _with_arrays(day, spill.put)

        parked, mapped = for_each_day(sources, exchange, settings, account or Account(), park), spill.mapped()
    return [_with_arrays(day, partial(view, mapped)) for day in parked]


def _with_arrays(day: BookDay, change: Callable[[Any], Any]) -> BookDay:
    arrays = {name: change(own) for name in ("quotes", "trades", "queues") if (own := getattr(day, name)) is not None}
    arrays["extra"] = {name: change(values) for name, values in day.extra.items()}
    return day._replace(**arrays, with_arrivals=day.with_arrivals and _with_arrays(day.with_arrivals, change))


def for_each_day[Kept](
    sources: Source | Sequence[Source],
    exchange: str | None,
    settings: DataSettings,
    account: Account,
    keep: Callable[[BookDay], Kept],
) -> list[Kept]:
    """What `keep` makes of each tape, by symbol and date. It is called from several threads."""
    if sources := formats.paired(sheets.expand(sources)):
        check_format(settings)
    pool = ThreadPoolExecutor(min(runtime.cores(), _MOST_THREADS))
    with Spill() as spill:
        try:
            scan, tables = partial(_scan, exchange=exchange, settings=settings, account=account, spill=spill), []
            days: dict[Key, list[Recording]] = defaultdict(list)
            for found in pool.map(scan, sources):
                tables += found
                for key, recording in (item for table in found for item in table.days.items()):
                    days[key].append(recording)
                _refuse_too_many(days)
            negative = _leave_out_negative(tables, account)
            keys = sorted(key for key in days if key[0] not in negative)
            check_symbols({symbol for symbol, _ in keys})
            series = (each for table in tables for each in sorted(table.series) if each.symbol not in negative)
            refuse_mixed(series, settings.keep)

            def finish(key: Key) -> list[Kept]:
                if (day := joined(key, days[key], spill, settings, account)) is None:
                    return []
                for what, count in day.notes.items():
                    account.note(day.symbol, what, count or None)
                return [keep(day)]

            results = dict(zip(keys, pool.map(finish, keys), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
    taped = {symbol for (symbol, _), kept in results.items() if kept}
    for table in tables:
        if not taped & {symbol for symbol, _ in table.days}:
            raise DataError(table.fault)
    return [each for kept in results.values() for each in kept]


def _refuse_too_many(days: dict[Key, Any]) -> None:
    if len(days) > MOST_BOOK_DAYS:
        raise DataError(f"the books have more than the limit of {MOST_BOOK_DAYS:,} stock-days")


def _leave_out_negative(tables: list[_Table], account: Account) -> set[str]:
    """The symbols with a negative price, as spreads have. The tapes of the symbols beside them say so."""
    negative = {symbol for table in tables for symbol in table.negative}
    for symbol in negative:
        account.notes[symbol].clear()
        account.used[symbol] = 0
        account.note(symbol, "left out for its negative prices")
    for table in tables:
        if own := sorted(negative.intersection(symbol for symbol, _ in table.days)):
            named = ", ".join(own[:_SYMBOLS_NAMED]) + " and others" * (len(own) > _SYMBOLS_NAMED)
            for recording in table.days.values():
                recording.notes[f"negative prices left out {named}, from the same file"] = 0
    return negative


def _scan(source: Source, exchange: str | None, settings: DataSettings, account: Account, spill: Spill) -> list[_Table]:
    if (stored := store.read_stored(source, "tapes")) is not None:
        _check_sampling(sampling := tapes.sampling_of(stored), str(source), settings)
        recordings = {
            (day.symbol, day.date): recording_of(day, sampling, str(source), settings, spill)
            for day in tapes.from_table(stored, str(source), settings.book_columns)
        }
        return [_Table(recordings, f"{source}: {_too_short(settings)}")]
    found = formats.special_sheets(source)
    if not found and settings.format == "lobster":
        raise DataError(f"{source}: is not named as LOBSTER's files are, such as ABC_2024-03-14_message_10.csv")
    found = found or sheets.open_sheets(
        source, lambda names: is_header(tuple(names), settings), EXPECTED, settings.encoding
    )
    if exchange is None:
        raise SettingsError(
            f"{found[0].name}: raw books need --exchange, such as XNYS or XTAI, for their trading hours"
        )
    tables = (_reduced(selected(sheet, settings.keep, account), exchange, settings, account, spill) for sheet in found)
    return [table for table in tables if table.days]  # `data.keep` may leave a table no rows


def _reduced(sheet: Sheet, exchange: str, settings: DataSettings, account: Account, spill: Spill) -> _Table:
    if (header := read_header(sheet.header, settings, sheet.name)) is None:
        raise DataError(f"{sheet.name}: is not {EXPECTED}")
    reducer = Reducer(sheet, header, exchange, settings, account)
    days: dict[Key, Recording] = defaultdict(partial(Recording, sheet.name, header.size_field, header.levels > 0))
    for piece in reducer.pieces():
        days[piece.symbol, piece.date].add(piece, spill, first=bool(reducer.newest_first))
        _refuse_too_many(days)
    if reducer.negative:
        symbol, date = min(reducer.negative.items())
        fault = f"{symbol} on {date} has a negative price, which cannot be traded here; leave it out or correct it"
    elif not header.levels:
        fault = f"holds {'trades' if header.size_field else 'halts'}, and no books go with them"
    elif reducer.tally["sound"]:
        fault = _too_short(settings)
    else:
        fault = f"has no sound quotes within the trading hours of {exchange}; check --exchange and --data.timezone"
    return _Table(days, f"{sheet.name}: {fault}", reducer.series, reducer.negative)


def _too_short(settings: DataSettings) -> str:
    return f"has no day whose books span a step of {settings.step_seconds} seconds (data.step_seconds)"


def _check_sampling(stored: Sampling, source: str, settings: DataSettings) -> None:
    if not stored.serves(Sampling.of(settings.step_seconds, 0)):
        raise SettingsError(
            f"data.step_seconds = {settings.step_seconds} is not a multiple of the {stored.step // SECOND} seconds "
            f"at which {source} was imported"
        )
    if not stored.serves(Sampling.asked_for(settings)):
        raise SettingsError(
            f"data.latency_ms = {settings.latency_ms} needs the book that long after each step, and {source} was "
            f"imported with {stored.latency // 1000} ms. Give the raw books, or import them into a new store with "
            f"--data.latency-ms {settings.latency_ms}"
        )
