"""Real tapes in the engine's form: whole numbers, fixed shapes and the units of the bars.

`Scale` converts any run of a day's snapshots, so that the live executor converts only the newest.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hrpm_jax.data.books.queues import queue_bounds
from hrpm_jax.data.books.stubs import without_stubs
from hrpm_jax.data.books.tapes import BookDay, latest_of, mids
from hrpm_jax.errors import DataError
from hrpm_jax.market.tape import MOST_LOTS, Book, Flow, Levels, Tape, split_arrivals
from hrpm_jax.market.wide import Wide

_LARGEST_PRICE = 2**24
FEWEST_LOTS = 10
"""At the usual touch, where sizes are fractions. With fewer, rounding to whole lots would distort the book."""


def to_tape(
    book: BookDay, basis: Sequence[float], usual_lots: float, volatility: float, lot: float, steps: int, levels: int
) -> Tape:
    """A day as NumPy arrays, with an even volume profile. `basis` scales its prices and its sizes to the bars'.

    It runs from the first snapshot that could be traded to the last, so that orders fall due before a closing call.
    """
    book = without_stubs(book)
    rows = book.tradable_rows
    first, last = book.first + (rows[[0, -1]] if len(rows) else np.zeros(2, int))
    unit, lots_per_size = price_unit(book.with_arrivals or book), basis[1] / lot
    if book.with_arrivals is None:
        books, flow, arrival = *to_books(book, unit, lots_per_size, steps + 1, levels), None
    else:
        books, flow, arrival = split_arrivals(*to_books(book.with_arrivals, unit, lots_per_size, 2 * steps + 2, levels))
    value, even = unit * basis[0] * lot, np.linspace(0, 1, steps + 1, dtype=np.float32)
    traded = usual_lots * even if book.trades is None else lots_per_size * volume_so_far(book, steps)
    fields: tuple[Any, ...] = (
        np.float32(traded),
        np.int32(first),
        np.int32(last),
        *statistics(value, usual_lots, volatility, books.mid[first], steps),
        even,
        np.int32(0),
        np.True_,
    )
    return Tape(books, flow, arrival, *fields)


def statistics(value: float, usual_lots: float, volatility: float, mid: Any, steps: int) -> tuple[Any, Any, Any]:
    """A tape's `unit`, `step_volume` and `step_volatility`, from the day's figures and its first mid."""
    unit = Wide(np.float32(value), np.float32(value - float(np.float32(value))))  # type: ignore[arg-type]
    return unit, np.float32(usual_lots / steps), np.float32(volatility / steps**0.5 * mid)


def volume_so_far(book: BookDay, steps: int) -> np.ndarray:
    """At each snapshot of the session, in the source's units."""
    assert book.trades is not None
    return np.bincount(book.first + 1 + book.trades[:, 0].astype(int), book.trades[:, 2], steps + 1).cumsum()


def price_unit(day: BookDay) -> float:
    """The largest power of ten of which every quoted price but a stub's is a whole multiple."""
    prices = without_stubs(day).quotes[:, 0::2]
    for decimals in range(-4, 13):
        scaled = prices * 10.0**decimals
        if scaled.max() > _LARGEST_PRICE:
            break
        if _are_whole(scaled):
            return 10.0**-decimals
    raise DataError(f"{day.symbol} on {day.date}: quotes have more than 7 significant digits; round them to the tick")


def _are_whole(prices: np.ndarray) -> bool:
    return bool((np.abs(prices - np.rint(prices)) <= np.minimum(1e-7 * prices, 0.01)).all())


class Scale(NamedTuple):
    """How a day's prices and sizes become whole numbers. Its methods take [snapshot, `SIDES`, level] quotes."""

    name: str
    """The day, as errors call it."""
    unit: float
    finest_tick: int
    """The most units of which every price is a multiple. It is the tick of a book too shallow to show its own."""
    lots_per_size: float

    @staticmethod
    def of(name: str, quotes: np.ndarray, unit: float, lots_per_size: float) -> Scale:
        prices = np.rint(quotes[:, 0::2] / unit).astype(np.int64)
        return Scale(name, unit, int(np.gcd.reduce(prices, axis=None)), lots_per_size)

    def fits(self, quotes: np.ndarray) -> bool:
        """Whether the day would have the same scale with these quotes too."""
        prices = quotes[:, 0::2] / self.unit
        return prices.max() <= _LARGEST_PRICE and _are_whole(prices) and not (np.rint(prices) % self.finest_tick).any()

    def check_lot(self, quotes: np.ndarray) -> None:
        touch = quotes[:, 1::2, 0]
        if (touch % 1).any() and 0 < np.median(touch) * self.lots_per_size < FEWEST_LOTS:
            raise DataError(f"{self.name}: sizes are fractions of a lot; lower market.lot, as to 0.001")

    def books(self, quotes: np.ndarray, tradable: np.ndarray) -> Book:
        """Where the market could not trade, no level has a size."""
        prices, sizes = np.rint(quotes[:, 0::2] / self.unit), self._lots(quotes[:, 1::2])
        tick, mid = _ticks(prices.astype(np.int64), self.finest_tick), np.rint(2 * mids(quotes) / self.unit) / 2
        bid, ask = prices[:, 0], prices[:, 1]
        if not prices.all():
            bid = np.where(bid > 0, bid, np.minimum(mid, np.ceil(mid) - tick / 2)[:, None])
            ask[:, 0] = np.where(ask[:, 0] > 0, ask[:, 0], mid + tick / 2)
        # A touch smaller than a lot still counts as one: the engine reads a size of 0 there as an empty side.
        sizes[:, :, 0] = np.maximum(sizes[:, :, 0], quotes[:, 1::2, 0] > 0)
        sizes *= tradable[:, None, None]
        bids: Any = np.minimum.accumulate(bid, axis=1), sizes[:, 0]
        asks: Any = np.maximum.accumulate(ask, axis=1), sizes[:, 1]
        return Book(mid, tick, Levels(*bids), Levels(*asks))  # type: ignore[arg-type]

    def trades(self, books: Book, trades: np.ndarray | None, tradable: np.ndarray) -> tuple[Levels, Levels]:
        """`Flow.sold` and `Flow.bought` after each of these books, from trades as a `BookDay` has them."""
        count, levels = books.bids.price.shape
        if trades is None:  # the next snapshot's depth stands in, priced so as to count as traded through
            later = np.arange(1, count + 1) % count
            prices = np.array([books.asks.price[later] - 0.25, books.bids.price[later] + 0.25])
            sizes = np.array([books.asks.size[later], books.bids.size[later]])
            sizes[:, -1] = 0
        else:
            step, price, size = trades[:, 0].astype(int), (trades[:, 1] / self.unit).round(3), trades[:, 2]
            # What could fill a sell is slotted as further steps, with its prices negated.
            step, price, size = (np.concatenate(two) for two in ((step, step + count), (price, -price), [size] * 2))
            prices, sizes = (each.reshape(2, count, levels) for each in _slots(step, price, size, 2 * count, levels))
            prices[1], sizes = -prices[1], self._lots(sizes)
        sizes = _capped(sizes * tradable[:, None])
        return Levels(prices[0], sizes[0]), Levels(prices[1], sizes[1])

    def bounds(self, bounds: Any) -> Any:
        """Queue bounds in whole lots."""
        lots = bounds * self.lots_per_size
        return np.minimum(np.maximum(np.trunc(lots + 1e-6 * np.sign(lots)), -MOST_LOTS), MOST_LOTS)

    def _lots(self, size: np.ndarray) -> np.ndarray:
        whole = np.floor(size * self.lots_per_size + 1e-6)
        if whole.max(initial=0) > MOST_LOTS:
            raise DataError(f"{self.name}: a size is past {MOST_LOTS:,} lots; raise market.lot")
        return whole.astype(np.int32)


def held_through_halts(day: BookDay) -> tuple[np.ndarray, np.ndarray]:
    """The day's quotes, with the last at which the market could trade wherever it could not, and where it could."""
    tradable = np.ones(len(day.quotes), bool) if day.tradable is None else day.tradable
    return day.quotes[latest_of(tradable)], tradable


def to_books(day: BookDay, unit: float, lots_per_size: float, snapshots: int, levels: int) -> tuple[Book, Flow]:
    """The day as NumPy arrays over a whole session. Outside the recording its ends are held, and nothing trades.

    Where the market could not trade, the last prices at which it could are shown with no size, and nothing trades.
    """
    day = without_stubs(day)
    quotes, tradable = held_through_halts(day)
    day, unshown = day._replace(quotes=quotes), ((0, 0), (0, 0), (0, levels - quotes.shape[2]))
    quotes, scale = np.pad(quotes, unshown), Scale.of(f"{day.symbol} on {day.date}", quotes, unit, lots_per_size)
    scale.check_lot(quotes)
    shown = scale.books(quotes, tradable)
    sold, bought = scale.trades(shown, day.trades, tradable)
    bounds = scale.bounds(np.pad(_bounds(day), unshown))
    # The price of an empty side is made up, so the engine's rule for a price that is not shown applies.
    for side, (own, (traded_at, size)) in enumerate(((shown.bids, sold), (shown.asks, bought))):
        empty = quotes[:, 2 * side, 0] == 0
        reaching = (1 - 2 * side) * (own.price[empty, :1] - traded_at[empty]) >= 0
        bounds[empty, side] = -(size[empty] * reaching).sum(axis=1, keepdims=True)

    places = np.arange(snapshots) - day.first
    rows, recorded = places.clip(0, len(quotes) - 1), (places >= 0)[:, None]

    def laid_out(price: Any, size: Any, there: Any = True) -> Levels:
        return Levels(np.float32(price[rows] * there), np.int32(size[rows] * there))

    marks: Any = np.float32(shown.mid[rows]), np.float32(shown.tick[rows])
    books = Book(marks[0], marks[1], laid_out(*shown.bids), laid_out(*shown.asks))
    queues: Any = np.where(recorded[:, None], bounds[rows], MOST_LOTS).astype(np.int32).transpose(1, 0, 2)
    return books, Flow.of(books, laid_out(*sold, recorded), laid_out(*bought, recorded), *queues)


def _bounds(day: BookDay) -> np.ndarray:
    """The day's queue bounds. Without them, its snapshots and each step's trades give bounds that are never too low."""
    if day.queues is not None:
        return day.queues
    trades = np.empty((0, 3)) if day.trades is None else day.trades + np.array([1, 0, 0])
    return queue_bounds(np.arange(len(day.quotes)), day.quotes, trades)


def _capped(size: np.ndarray) -> np.ndarray:
    """Sizes whose total in a step fits int32. No order is larger, so no fill changes."""
    if size.sum(dtype=np.int64) <= MOST_LOTS:
        return size
    return np.diff(size.astype(np.int64).cumsum(axis=-1).clip(max=MOST_LOTS), axis=-1, prepend=0)


def _ticks(prices: np.ndarray, finest: int) -> np.ndarray:
    """A price step that is valid inside the spread, read from each book since ticks vary by price band."""
    sides = np.gcd.reduce(prices, axis=2) * (prices[:, :, 1] > 0)
    tick, bid, ask = np.maximum(sides[:, 0], sides[:, 1]), prices[:, 0, 0], prices[:, 1, 0]
    tick = np.where(tick, tick, finest)
    straddles = (bid % tick + ask % tick) > 0
    return np.where(straddles & (bid > 0) & (ask > bid), ask - bid, tick)


def _slots(
    step: np.ndarray, price: np.ndarray, size: np.ndarray, steps: int, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's trades in a fixed number of slots, lowest price first.

    Where there are more prices than slots, neighbours merge at the higher price, which can only cost a
    resting buy its fill.
    """
    order = np.lexsort((price, step))
    step, price, size = step[order], price[order], size[order]
    rank = np.arange(len(step)) - step.searchsorted(step)
    slot = step * slots + rank * slots // np.maximum(np.bincount(step)[step], slots)
    prices = np.full(steps * slots, -np.inf)
    np.maximum.at(prices, slot, price)
    prices = np.maximum.accumulate(prices.reshape(steps, slots), axis=1)
    return np.where(prices > -np.inf, prices, 0), np.bincount(slot, size, steps * slots).reshape(steps, slots)
