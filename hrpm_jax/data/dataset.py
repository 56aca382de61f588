"""Bars and books on one calendar, with trailing statistics."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.data import store
from hrpm_jax.data.account import Notes
from hrpm_jax.data.bars.layouts import MOST_BARS
from hrpm_jax.data.books.basis import bars_of, place_books
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.ticks import ticks_of
from hrpm_jax.data.universe import Spells, groups_of
from hrpm_jax.errors import DataError

TRAILING_DAYS = 20
_LEAST_VOLATILITY = 1e-3
_STALE_INDEX_DAYS = 7
_LONG_WEEKEND_DAYS = 5
_PADDED_DAYS = 31
_LONGEST_CLOSURE_DAYS = 10


@dataclass(frozen=True)
class Dataset:
    """Arrays are [day, stock]. Trailing statistics use only the days before their own."""

    symbols: tuple[str, ...]
    dates: np.ndarray
    prices: np.ndarray
    """[day, stock, `PRICES`]. A day without a bar repeats the last close; before the first they are NaN.

    They are 0 after a total loss.
    """
    has_bar: np.ndarray
    volume: np.ndarray
    """Shares traded, and 0 on a day without a bar."""
    usual_volume: np.ndarray
    """Trailing mean turnover over the last close: shares a day. 0 until the stock has traded."""
    volatility: np.ndarray
    """Trailing open-to-close volatility, as a fraction."""
    extra: np.ndarray
    """[day, stock, column]: the latest known value of each of the user's own columns, or NaN."""
    index: np.ndarray | None
    """The index's latest close on each day, or NaN where that is over a week old."""
    books: tuple[BookDay, ...]
    book_index: np.ndarray
    """Each day's place in `books`, or -1."""
    book_basis: np.ndarray
    """[book, (price, size)]: what puts each book in the units of the bars."""
    member: np.ndarray
    """Whether the stock is in the universe. With none given, all are."""
    groups: tuple[str, ...] | None
    """Each stock's, or a blank."""
    notes: Notes
    """What was dropped, repaired or assumed in reading the bars and books."""

    @cached_property
    def tradable(self) -> np.ndarray:
        return (self.volume > 0) & (self.usual_volume > 0)

    @cached_property
    def ended(self) -> np.ndarray:
        """The days after a stock's last bar, unless that is within a long weekend of the last day of all.

        Vendors also pad a dead stock with bars that have no volume, so a month of those to the end is an end too.
        """
        ended = self.prices[..., 3] == 0
        for alive, grace in ((self.has_bar, _LONG_WEEKEND_DAYS), (self.volume > 0, _PADDED_DAYS)):
            last = len(self.dates) - 1 - alive[::-1].argmax(axis=0)
            stops = (self.dates[-1] - self.dates[last]).astype(int) > grace
            ended |= (np.arange(len(self.dates))[:, None] > last[None]) & stops[None]
        return ended

    @cached_property
    def closed(self) -> np.ndarray:
        """The days on which a stock's own market is shut: it has no bar, but traded on one of the last few days."""
        recent = (self.dates[:, None] - self.dates[self._latest_bar]).astype(int) <= _LONGEST_CLOSURE_DAYS
        return ~self.has_bar & ~self.ended & recent & (np.take_along_axis(self.volume, self._latest_bar, axis=0) > 0)

    @cached_property
    def ticks(self) -> np.ndarray:
        """The price step as known before each day, or NaN."""
        return ticks_of(self.prices, self.books, self.book_index, self.book_basis)

    @cached_property
    def _latest_bar(self) -> np.ndarray:
        return np.maximum.accumulate(self.has_bar * np.arange(len(self.dates))[:, None], axis=0)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the bars and books, the same for raw files and for their import."""
        arrays = [np.array(self.symbols), self.dates, self.prices, self.volume, self.book_index]
        for book in self.books:
            arrays += [np.array([book.first]), book.quotes, np.empty(0) if book.trades is None else book.trades]
            for name in sorted(book.extra):
                arrays += [np.frombuffer(name.encode(), np.uint8), np.nan_to_num(book.extra[name]).astype(np.float32)]
        return _hash(arrays)

    def inputs_fingerprint(self) -> str:
        """A hash of what only the allocators see."""
        return _hash([self.extra] if self.index is None else [self.extra, self.index])

    def universe_fingerprint(self) -> str | None:
        """A hash of the members and groups, if there are any."""
        return None if self.member.all() and not self.groups else _hash([self.member, np.array(self.groups or "")])


def _hash(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.nan_to_num(array, nan=-1).tobytes())
    return digest.hexdigest()[:16]


def closes_on(index: pa.Table, dates: np.ndarray) -> np.ndarray:
    known = index["date"].to_numpy()
    latest = np.searchsorted(known, dates, side="right") - 1
    fresh = (latest >= 0) & ((dates - known[latest]).astype(int) <= _STALE_INDEX_DAYS)
    return np.where(fresh, index["close"].to_numpy()[latest], np.nan)


def assemble(
    bars: pa.Table | None,
    books: Sequence[BookDay] = (),
    index: pa.Table | None = None,
    spells: Spells | None = None,
    groups: Mapping[str, str] | None = None,
) -> Dataset:
    """Join bars and books. Without bars, they follow from the books; with them, they say which stocks there are."""
    separate = bars is not None
    if bars is None:
        for book in books:
            if book.trades is None:
                raise DataError(f"the books of {book.symbol} have no trades, so its volume must come from --bars")
        bars = bars_of(books)
    symbols = tuple(sorted(pc.unique(bars["symbol"]).to_pylist()))
    dates, days = np.unique(bars["date"].to_numpy(), return_inverse=True)
    if len(dates) * len(symbols) > MOST_BARS:
        raise DataError(f"{len(symbols)} stocks by {len(dates)} days is past the limit of {MOST_BARS:,}")
    columns = [name for name in bars.column_names if name not in ("symbol", "date")]
    table = np.full((len(dates), len(symbols), len(columns)), np.nan)
    stocks = pc.index_in(bars["symbol"], pa.array(symbols)).to_numpy()
    table[days, stocks] = np.column_stack([bars[name].to_numpy() for name in columns])

    latest = np.maximum.accumulate(np.where(np.isnan(table), 0, np.arange(len(dates))[:, None, None]), axis=0)
    panel, known = table[..., :5], np.take_along_axis(table, latest, axis=0)
    missing, close = np.isnan(panel[..., 3]), known[..., 3]
    prices, volume = (
        np.where(missing[..., None], close[..., None], panel[..., :4]),
        np.nan_to_num(panel[..., 4]),
    )
    priced = np.where(prices > 0, prices, np.nan)
    previous = np.vstack([priced[:1, :, 3], priced[:-1, :, 3]])
    # The open-to-close move is what a simulated path must match; Parkinson's range estimate steadies it.
    # A bar with no range offers only its change from the last close.
    log_range, move = np.log(priced[..., 1] / priced[..., 2]), np.log(priced[..., 3] / priced[..., 0])
    variance = np.where(
        log_range > 0, (move**2 + log_range**2 / (4 * np.log(2))) / 2, np.log(priced[..., 3] / previous) ** 2
    )

    kept, book_index, basis = place_books(books, symbols, dates, panel, separate)
    notes = _notes(bars, books, dict(zip((book[:2] for book in kept), basis, strict=True)) if separate else None)
    member, unmatched = spells.membership(symbols, dates, ~missing) if spells else (np.ones_like(missing), {})
    return Dataset(
        symbols,
        dates,
        prices,
        ~missing,
        volume,
        usual_volume=np.nan_to_num(_trailing_mean(volume * close, volume > 0) / previous),
        volatility=np.sqrt(_trailing_mean(variance, volume > 0)).clip(_LEAST_VOLATILITY),
        extra=known[..., 5:],
        index=None if index is None else closes_on(index, dates),
        books=kept,
        book_index=book_index,
        book_basis=basis,
        member=member,
        groups=None if groups is None else groups_of(symbols, member.any(axis=0), groups),
        notes={symbol: {**notes.get(symbol, {}), **unmatched.get(symbol, {})} for symbol in {**notes, **unmatched}},
    )


def _trailing_mean(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each column's mean over its last `TRAILING_DAYS` counted rows before each row, or 0 with none."""
    packed = np.take_along_axis(np.nan_to_num(values), np.argsort(~counted, axis=0, kind="stable"), axis=0)
    totals = np.vstack([np.zeros_like(packed[:1]), packed.cumsum(axis=0)])
    end = counted.cumsum(axis=0) - counted
    start = (end - TRAILING_DAYS).clip(0)
    return (np.take_along_axis(totals, end, 0) - np.take_along_axis(totals, start, 0)) / (end - start).clip(1)


def _notes(bars: pa.Table, books: Sequence[BookDay], factors: dict[tuple, np.ndarray] | None) -> Notes:
    """`factors` put each book that is used on the basis of separate bars, by its symbol and date."""
    notes = defaultdict(Counter[str], {symbol: Counter(own) for symbol, own in store.notes_of(bars).items()})
    for book in books:
        own = notes[book.symbol]
        own.update(book.notes)
        for name, values in book.extra.items():
            if blanks := int(np.isnan(values).sum()):
                own[f"snapshots at which {name} is 0, since the day has had no value of it yet"] += blanks
        if factors is None:
            own["the bars follow from the books, so returns are of prices only"] = 0
        elif (book.symbol, book.date) not in factors:
            own["books that are not traded on, since they have no bar or only set the scale of later ones"] += 1
        else:
            scaled = "books whose prices are scaled to the bars'", "books whose sizes are scaled to the bars' turnover"
            own.update(compress(scaled, factors[book.symbol, book.date] != 1))
    return dict(notes)
