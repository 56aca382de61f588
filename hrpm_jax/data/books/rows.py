"""A stream of order book rows, cut down batch by batch to the few that a tape needs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import DataSettings
from hrpm_jax.data.account import Account
from hrpm_jax.data.books.cells import Cells
from hrpm_jax.data.books.clocks import SECOND, Times, is_rounded, parse_times
from hrpm_jax.data.books.closures import State, runs_of
from hrpm_jax.data.books.extra import updates_of
from hrpm_jax.data.books.headers import DATE_IN_NAME, Header, symbol_of
from hrpm_jax.data.books.hours import sessions_around
from hrpm_jax.data.books.nights import refuse_nights
from hrpm_jax.data.books.queues import may_shorten, sightings_of
from hrpm_jax.data.books.sampling import Sampling
from hrpm_jax.data.books.series import Series
from hrpm_jax.data.books.tapes import SIDES
from hrpm_jax.data.books.totals import counts_up
from hrpm_jax.data.books.zones import ZoneCheck
from hrpm_jax.data.tables.columns import distinct_texts, texts
from hrpm_jax.data.tables.numbers import is_text
from hrpm_jax.data.tables.sheets import Sheet
from hrpm_jax.errors import DataError

CROSSES = "auction crosses left out of the volume"
_LONGEST_STEP_BACK = 60 * SECOND
"""A clock that goes back further is a table out of order."""
_TELLING_RISES = 20


class Piece(NamedTuple):
    """What one batch holds of one symbol's day. Times are microseconds of trading time since the open."""

    symbol: str
    date: np.datetime64
    session_steps: int
    closing_call: float
    span: tuple[int, int]
    """The first and last time."""
    books: np.ndarray
    """[row, (time, quotes...)]: the last sound book for each row of the `Sampling` that has a new one."""
    sightings: np.ndarray
    """The sides of the sound books that can shorten a queue, as `queues` reads them."""
    trades: np.ndarray
    """[row, (time, snapshot, price, size)]. The snapshot is -1 outside continuous trading."""
    runs: np.ndarray
    """The states of the book and of the market, as `closures` reads them."""
    updates: np.ndarray
    """Of the user's own columns, as `extra` reads them."""
    notes: Mapping[str, int]


class _Day(NamedTuple):
    rows: slice
    symbol: str
    date: np.datetime64
    session_steps: int
    closing_call: float


@dataclass
class _Rows:
    """A batch in order of symbol, day and time. Each array has an entry for each row."""

    days: list[_Day]
    places: np.ndarray
    """Where each row is in the batch."""
    known_from: np.ndarray
    """The time from which the row's `extra` may be shown. It is worked out only if there are any."""
    extra: np.ndarray
    """[column, row], for `data.book_columns`."""
    time: np.ndarray
    snapshot: np.ndarray
    """The first at or after the row, or -1 outside trading hours."""
    at_close: np.ndarray
    late: np.ndarray
    bid: np.ndarray
    ask: np.ndarray
    price: np.ndarray
    size: np.ndarray
    crosses: np.ndarray
    doubted: np.ndarray

    def __post_init__(self) -> None:
        self.trading = self.snapshot >= 0
        self.quoted = ((self.bid > 0) | (self.ask > 0)) & ~self.doubted
        self.crossed = self.quoted & (self.bid >= self.ask) & (self.ask > 0)
        self.sound = self.trading & self.quoted & ~self.crossed


@dataclass
class Reducer:
    """Reads one table."""

    sheet: Sheet
    header: Header
    exchange: str
    settings: DataSettings
    account: Account
    newest_first: bool | None = None
    tally: Counter[str] = field(default_factory=Counter)
    series: set[Series] = field(default_factory=set)
    negative: dict[str, np.datetime64] = field(default_factory=dict)
    """The symbols that have a negative price, each with a day on which it does."""
    _zones: ZoneCheck = field(default_factory=ZoneCheck)
    _local_zone: str = ""
    """The exchange's zone, if the times have been assumed to be in it."""
    _latest: dict[tuple[str, np.datetime64], int] = field(default_factory=dict)

    def pieces(self) -> Iterator[Piece]:
        cells = None
        for batch in self.sheet.batches(self.header.places):
            if len(batch := self._without_notes(batch)):
                cells = cells or Cells.of(self.sheet, self.header, batch, self.settings)
                cells.check(batch)
                yield from self._reduce(batch, cells)
        if not self.tally and not self.sheet.selected:
            raise DataError(f"{self.sheet.name}: has a header but no rows")
        if self._local_zone:
            outside = self.tally["outside"] / self.tally["rows"]
            self._zones.refuse_doubt(self.sheet.name, self.exchange, self._local_zone, outside)

    def _without_notes(self, batch: pa.Table) -> pa.Table:
        """A row without a time is dropped, unless it has figures."""
        times = batch["time"]
        timed = pc.is_valid(times)
        least, most = pc.min_max(times).as_py().values() if is_text(times) else ("", "")
        if least and (least < "0" or most > ":"):
            timed = pc.match_substring_regex(texts(times), r"\d:\d|^\d[\d.,E+]*$")
        if pc.all(timed).as_py():
            return batch
        figures = next(batch[name] for name in ("bid_price0", "trade_price", "time") if name in batch.column_names)
        return batch.filter(pc.or_(timed, pc.match_substring_regex(texts(figures), r"^\W*\d")))

    def _arranged(self, batch: pa.Table, cells: Cells) -> _Rows:
        times, (symbols, codes) = self._times(batch, cells), self._symbols(batch)
        sessions = sessions_around(self.exchange, times)
        (price, size), bid, ask = cells.trades(batch), cells.touch(batch, "bid"), cells.touch(batch, "ask")
        if self.header.size_field in ("total", "volume") and times.wall_clock is not None:
            refuse_nights(self.sheet.name, self.header.layout, symbols, codes, times.wall_clock, size)
        if times.local and not self.header.layout.own_clock:
            self._local_zone = sessions.zone
            self._zones.add(symbols[codes[0]], times.microseconds[(bid != ask) & ((bid < ask) | (ask == 0))], sessions)

        session = sessions.of(times.microseconds)
        places, time, starts, late = self._in_order(
            times.microseconds, codes * len(sessions.dates) + session, symbols, sessions.dates
        )
        values = [bid, ask, price, size, cells.crosses(batch, price, size, bid, ask), cells.doubted(batch)]
        if (places[1:] < places[:-1]).any():
            codes, session, *values = (column[places] for column in (codes, session, *values))
        step = self.settings.step_seconds
        own, ends = session[starts], [*starts[1:], len(places)]
        days = [
            _Day(slice(start, end), symbols[codes[start]], date, int(steps), call)
            for start, end, date, steps, call in zip(
                starts, ends, sessions.dates[own], sessions.steps(step)[own], sessions.closing_calls[own], strict=True
            )
        ]
        clock = *sessions.locate(session, time, step), time == sessions.closes[session], late
        extra = cells.extra(batch, self.settings.book_columns)[:, places]
        known_from = sessions.known_from(session, time, times.local) if len(extra) else time
        return _Rows(days, places, known_from, extra, *clock, *values)

    def _reduce(self, batch: pa.Table, cells: Cells) -> Iterator[Piece]:
        rows, own_sizes = self._arranged(batch, cells), self.header.size_field == "trade_size"
        sound = np.flatnonzero(rows.sound)
        quotes = cells.quotes(batch, rows.places[sound])

        sized = ((rows.size > 0) if own_sizes else ~np.isnan(rows.size)) & ~rows.crosses
        traded = rows.trading & sized & (rows.price > 0)
        negative = (rows.bid < 0) | (rows.ask < 0) | (sized & (rows.price < 0))
        negative[sound] |= (quotes[:, 0::2] < 0).any(axis=(1, 2))
        sized &= rows.time >= 0  # before the open a total may be yesterday's
        trade_snapshot = np.where(rows.at_close, -1, rows.snapshot)  # the closing auction

        # A row with a trade and no quotes says nothing of the book.
        has_trade = (rows.size if own_sizes else np.diff(rows.size, prepend=np.nan)) > 0
        stated = rows.trading & (rows.quoted | rows.doubted | ~has_trade) & (self.header.levels > 0)
        states = np.where(rows.quoted, rows.crossed.view(np.int8), np.int8(State.EMPTY))
        halted, longest_gap = cells.halted(batch), self.settings.longest_gap_minutes * 60 * SECOND

        sampling = Sampling.asked_for(self.settings)
        series = {name: distinct_texts(batch[name]) for name in self.header.series}
        for day, notes in zip(rows.days, self._accounted(rows, traded, stated), strict=True):
            time = rows.time[day.rows]
            if negative[day.rows].any():
                self.negative.setdefault(day.symbol, day.date)
            if series:
                self._add_series(day, series, rows.places[day.rows][rows.trading[day.rows]])
            own = day.rows.start + np.flatnonzero(sized[day.rows])
            if not own_sizes and counts_up(rows.size[own], _TELLING_RISES):
                own = own[np.diff(rows.size[own], prepend=-1) != 0]
            runs = runs_of(time[stated[day.rows]], states[day.rows][stated[day.rows]], longest_gap)
            shown = slice(*np.searchsorted(sound, [day.rows.start, day.rows.stop]))
            yield Piece(
                day.symbol,
                day.date,
                day.session_steps,
                day.closing_call,
                (int(time[0]), int(time[-1])),
                *_needed(rows.time[sound[shown]], quotes[shown], sampling),
                np.column_stack([rows.time[own], trade_snapshot[own], rows.price[own], rows.size[own]]),
                runs if halted is None else np.vstack([runs, _halt_runs(time, halted[rows.places[day.rows]])]),
                updates_of(rows.known_from[day.rows], rows.extra[:, day.rows], sampling),
                notes,
            )

    def _accounted(self, rows: _Rows, traded: np.ndarray, stated: np.ndarray) -> Iterator[dict[str, int]]:
        """The notes that go with each day's tape. What is routine goes only into the account of the import."""
        routine = {
            "rows outside trading hours": ~rows.trading,
            "empty books passed over": stated & ~rows.quoted & ~rows.doubted & ~traded,
            "one-sided books kept": rows.sound & ((rows.bid > 0) != (rows.ask > 0)),
        }
        noted = {
            "locked or crossed books passed over": rows.crossed,
            "books passed over that the vendor flags as doubtful": rows.doubted,
            "rows whose clock stepped back, held to the time before": rows.late,
            "trades of negative size left out": rows.size < 0,
            CROSSES: rows.crosses,
        }
        noted = {what: mask & rows.trading for what, mask in noted.items() if mask.any()}
        self.tally.update(rows=len(rows.time), outside=_count(~rows.trading), sound=_count(rows.sound))
        used, remarks = rows.sound | traded, self._remarks()
        for day in rows.days:
            self.account.count(day.symbol, day.rows.stop - day.rows.start, _count(used[day.rows]))
            for what, mask in routine.items():
                self.account.note(day.symbol, what, _count(mask[day.rows]))
            yield remarks | {what: count for what, mask in noted.items() if (count := _count(mask[day.rows]))}

    def _remarks(self) -> dict[str, int]:
        """What has been assumed of the whole table."""
        layout = self.header.layout
        remarks = {
            "times without an offset are taken as the exchange's own": self._local_zone,
            "rows are timed by the server's clock, since a spreadsheet has rounded the other": self.tally[
                "server_time"
            ],
            f"the books' sizes are read as lots of {layout.depth_unit} shares": layout.depth_unit != 1,
            f"the books' volume is read as lots of {layout.volume_unit} shares": layout.volume_unit != 1,
        }
        return {what: 0 for what, holds in remarks.items() if holds}

    def _add_series(self, day: _Day, columns: dict[str, tuple[list[str], np.ndarray]], rows: np.ndarray) -> None:
        for name, (values, codes) in columns.items():
            column, named = self.sheet.header[self.header.places[name]].strip(), "symbol" in self.header.places
            for code in np.flatnonzero(np.bincount(codes[rows])):
                if values[code]:
                    self.series.add(Series(self.sheet.name, day.symbol, day.date, column, values[code], named))

    def _times(self, batch: pa.Table, cells: Cells) -> Times:
        if batch["time"].null_count:
            raise DataError(f"{self.sheet.name}: a row has prices but no time; if it is a row of totals, remove it")
        dates = batch["date"] if "date" in batch.column_names else None
        if dates is None and (named := DATE_IN_NAME.search(self.sheet.stem)):
            dates = pa.chunked_array([[named[0]]])  # one for all rows
        clock = "server_time" if "server_time" in batch.column_names and is_rounded(batch["time"]) else "time"
        self.tally[clock] += 1
        settings = replace(self.settings, timezone=None) if self.header.layout.own_clock else self.settings
        times = parse_times(batch[clock], dates, self.sheet.name, settings)
        if "milliseconds" in batch.column_names:
            extra = np.nan_to_num(cells.parse(batch, "milliseconds")).astype(np.int64) * 1000
            return times._replace(microseconds=times.microseconds + extra)
        return times

    def _symbols(self, batch: pa.Table) -> tuple[list[str], np.ndarray]:
        named = "symbol" in batch.column_names
        symbols, codes = (
            distinct_texts(batch["symbol"]) if named else ([symbol_of(self.sheet)], np.zeros(len(batch), int))
        )
        if symbols[0] == "":
            raise DataError(f"{self.sheet.name}: a row has no symbol; give it one in a symbol column")
        return symbols, codes

    def _in_order(
        self, time: np.ndarray, group: np.ndarray, symbols: list[str], dates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Rows by symbol, day and time; their times; where each day starts; and which rows' clocks stepped back.

        Such a row arrived after the one before it, so it gets that one's time. Rows of one moment keep their order.
        """
        rows = np.argsort(group, kind="stable")
        starts = np.flatnonzero(np.diff(group[rows], prepend=-1))
        moves = np.delete(np.diff(time[rows]), starts[1:] - 1)
        back, forward = np.count_nonzero(moves < 0), np.count_nonzero(moves > 0)
        if self.newest_first is None and back + forward:
            self.newest_first = bool(back > forward)
        if self.newest_first:
            rows, back, forward = len(rows) - 1 - np.argsort(group[::-1], kind="stable"), forward, back
        stamped = time[rows]
        time = stamped.copy()
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            symbol, session = divmod(int(group[rows[start]]), len(dates))
            key, own = (symbols[symbol], dates[session]), time[start:end]
            if not self.newest_first and 0 < self._latest.get(key, 0) - own[0] <= _LONGEST_STEP_BACK:
                own[0] = self._latest[key]
            if 2 * back <= forward and (own[1:] < own[:-1]).any():
                runs = np.cumsum(np.diff(own, prepend=own[0]) < -_LONGEST_STEP_BACK) * (np.ptp(own) + 1)
                own[:] = np.maximum.accumulate(own + runs) - runs
            self._latest[key] = own[-1]
        order = np.lexsort((time, group[rows])) if back else slice(None)
        return rows[order], time[order], starts, (time != stamped)[order]


def _needed(times: np.ndarray, quotes: np.ndarray, sampling: Sampling) -> tuple[np.ndarray, np.ndarray]:
    """A piece's `books` and `sightings`, from all its sound books."""
    first = np.diff(sampling.rows(times), prepend=-1) != 0
    last = np.roll(first, -1)
    return book_rows(times[last], quotes[last]), sightings_of(times, quotes, may_shorten(quotes) | first[None])


def book_rows(times: np.ndarray, quotes: np.ndarray) -> np.ndarray:
    return np.column_stack([times, quotes.reshape(len(quotes), len(SIDES) * quotes.shape[2])])


def _halt_runs(times: np.ndarray, halted: np.ndarray) -> np.ndarray:
    stated = ~np.isnan(halted)
    return runs_of(times[stated], np.where(halted[stated], State.HALTED, State.RESUMED), np.inf)


def _count(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))
