"""Real tapes in the engine's form: whole numbers, fixed shapes and the units of the bars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hrpm_jax.data.books.queues import queue_bounds
from hrpm_jax.data.books.stubs import without_stubs
from hrpm_jax.data.books.tapes import BookDay, latest_of, mids
from hrpm_jax.errors import DataError
from hrpm_jax.market.tape import MOST_LOTS, Book, Flow, Levels, Tape, split_arrivals
from hrpm_jax.market.wide import Wide

_LARGEST_PRICE = 2**24
_FEWEST_LOTS = 10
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
        Wide(np.float32(value), np.float32(value - float(np.float32(value)))),  # type: ignore[arg-type]
        np.float32(usual_lots / steps),
        np.float32(volatility / steps**0.5 * books.mid[first]),
        even,
        np.int32(0),
        np.True_,
    )
    return Tape(books, flow, arrival, *fields)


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
        if (np.abs(scaled - scaled.round()) <= (1e-7 * scaled).clip(max=0.01)).all():
            return 10.0**-decimals
    raise DataError(f"{day.symbol} on {day.date}: quotes have more than 7 significant digits; round them to the tick")


def to_books(day: BookDay, unit: float, lots_per_size: float, snapshots: int, levels: int) -> tuple[Book, Flow]:
    """The day as NumPy arrays over a whole session. Outside the recording its ends are held, and nothing trades.

    Where the market could not trade, the last prices at which it could are shown with no size, and nothing trades.
    """
    day = without_stubs(day)
    tradable = np.ones(len(day.quotes), bool) if day.tradable is None else day.tradable
    day = day._replace(quotes=day.quotes[latest_of(tradable)])

    def lots(size: np.ndarray) -> np.ndarray:
        whole = np.floor(size * lots_per_size + 1e-6)
        if whole.max(initial=0) > MOST_LOTS:
            raise DataError(f"{day.symbol} on {day.date}: a size is past {MOST_LOTS:,} lots; raise market.lot")
        return whole.astype(np.int32)

    touch = day.quotes[:, 1::2, 0]
    if (touch % 1).any() and 0 < np.median(touch) * lots_per_size < _FEWEST_LOTS:
        raise DataError(f"{day.symbol} on {day.date}: sizes are fractions of a lot; lower market.lot, as to 0.001")
    quotes = np.pad(day.quotes, ((0, 0), (0, 0), (0, levels - day.quotes.shape[2])))
    bid, ask = np.round(quotes[:, 0] / unit), np.round(quotes[:, 2] / unit)
    tick = _ticks(bid.astype(np.int64), ask.astype(np.int64))
    mid = np.round(2 * mids(day.quotes) / unit) / 2
    bid = np.minimum.accumulate(np.where(bid > 0, bid, np.minimum(mid, np.ceil(mid) - tick / 2)[:, None]), axis=1)
    ask = np.maximum.accumulate(np.where(ask > 0, ask, (mid + tick / 2)[:, None] * (np.arange(levels) == 0)), axis=1)
    # A touch smaller than a lot still counts as one: the engine reads a size of 0 there as an empty side.
    bid_size, ask_size = (np.maximum(lots(quotes[:, i]), (quotes[:, i] > 0) * (np.arange(levels) == 0)) for i in (1, 3))
    bid_size, ask_size = bid_size * tradable[:, None], ask_size * tradable[:, None]

    if day.trades is None:  # the next snapshot's depth stands in, priced so as to count as traded through
        sold, bought = (
            (
                np.roll(price, -1, axis=0) + nudge,
                np.roll(size, -1, axis=0) * (np.arange(len(mid)) < len(mid) - 1)[:, None],
            )
            for price, size, nudge in ((ask, ask_size, -0.25), (bid, bid_size, 0.25))
        )
    else:
        step, price, size = (
            day.trades[:, 0].astype(int),
            np.round(day.trades[:, 1] / unit, 3),
            day.trades[:, 2],
        )
        lowest, highest = (_slots(step, sign * price, size, len(mid), levels) for sign in (1, -1))
        sold, bought = (lowest[0], lots(lowest[1])), (-highest[0], lots(highest[1]))

    # Volume is summed over a step's slots in int32.
    sold, bought = ((price, _capped(size * tradable[:, None])) for price, size in (sold, bought))
    bounds = np.pad(_bounds(day), ((0, 0), (0, 0), (0, levels - day.quotes.shape[2]))) * lots_per_size
    bounds = np.trunc(bounds + 1e-6 * np.sign(bounds)).clip(-MOST_LOTS, MOST_LOTS)
    # The price of an empty side is made up, so the engine's rule for a price that is not shown applies.
    for side, (price, (traded_at, size)) in enumerate(((bid, sold), (ask, bought))):
        empty = quotes[:, 2 * side, 0] == 0
        reaching = (1 - 2 * side) * (price[empty, :1] - traded_at[empty]) >= 0
        bounds[empty, side] = -(size[empty] * reaching).sum(axis=1, keepdims=True)

    places = np.arange(snapshots) - day.first
    rows, recorded = places.clip(0, len(mid) - 1), (places >= 0)[:, None]

    def laid_out(price: np.ndarray, size: np.ndarray, there: Any = True) -> Levels:
        return Levels(np.float32(price[rows] * there), np.int32(size[rows] * there))  # type: ignore[arg-type]

    books = Book(np.float32(mid[rows]), np.float32(tick[rows]), laid_out(bid, bid_size), laid_out(ask, ask_size))  # type: ignore[arg-type]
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
    return np.diff(size.astype(np.int64).cumsum(axis=1).clip(max=MOST_LOTS), axis=1, prepend=0)


def _ticks(bid: np.ndarray, ask: np.ndarray) -> np.ndarray:
    """A price step that is valid inside the spread, read from each book since ticks vary by price band."""
    sides = [np.gcd.reduce(prices, axis=1) * (prices[:, 1] > 0) for prices in (bid, ask)]
    spread = np.where((bid[:, 0] > 0) & (ask[:, 0] > 0), ask[:, 0] - bid[:, 0], 0)
    tick = np.maximum(*sides)
    tick = np.where(tick > 0, tick, np.gcd.reduce(np.append(bid, ask)))
    straddles = (bid[:, 0] % tick > 0) | (ask[:, 0] % tick > 0)
    return np.where(straddles & (spread > 0), spread, tick)


def _slots(
    step: np.ndarray, price: np.ndarray, size: np.ndarray, steps: int, slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's trades in a fixed number of slots, lowest price first.

    Where there are more prices than slots, neighbours merge at the higher price, which can only cost a
    resting buy its fill.
    """
    order = np.lexsort((price, step))
    step, price, size = step[order], price[order], size[order]
    rank = np.arange(len(step)) - np.searchsorted(step, step)
    slot = rank * slots // np.bincount(step, minlength=steps)[step].clip(slots)
    prices, sizes = np.full((steps, slots), -np.inf), np.zeros((steps, slots))
    np.maximum.at(prices, (step, slot), price)
    np.add.at(sizes, (step, slot), size)
    return np.nan_to_num(np.maximum.accumulate(prices, axis=1), neginf=0), sizes
