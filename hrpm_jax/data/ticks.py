"""Each stock's tick, in the units of its bars, from the days before.

Adjustment multiplies a day's prices by one factor, so they still differ by whole numbers of an adjusted tick.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hrpm_jax.data.books.tapes import BookDay

ASSUMED_TICK = 1e-4
"""As a fraction of the price, where the prices lie on no grid. It is a cent on 100 dollars."""
_COARSEST_TICK = 0.25
_ROUNDINGS = (4e-5, 5e-7, 1e-10)
"""How far a price may be off its grid, as a fraction, when it was saved to a few decimals, as float32, or in full."""
_DAYS, _LEAST_AGREEING, _AGREEMENT, _CARRIED_DAYS = 9, 5, 0.15, 20


def ticks_of(
    prices: np.ndarray, books: Sequence[BookDay], book_index: np.ndarray, book_basis: np.ndarray
) -> np.ndarray:
    """[day, stock]: the tick of the last day's real book, or else of the recent bars. NaN where neither shows one."""
    ticks = np.column_stack([_of_bars(own) for own in prices.transpose(1, 0, 2)])
    of_books = np.append([_of_book(book) for book in books] * book_basis[:, 0], np.nan)[book_index]
    return np.vstack([np.full(ticks.shape[1], np.nan), np.where(np.isnan(of_books), ticks, of_books)[:-1]])


def _of_book(book: BookDay) -> float:
    """The gap between prices that nearly all others are at least as wide as. Ticks can differ by price band."""
    bids, asks = book.quotes[book.tradable_rows, 0], book.quotes[book.tradable_rows, 2]
    ladder = np.hstack([bids[:, ::-1], asks])
    gaps = np.diff(ladder)[(ladder[:, 1:] > 0) & (ladder[:, :-1] > 0)]
    return np.quantile(gaps[gaps > 0], 0.1, method="lower") if (gaps > 0).any() else np.nan


def _of_bars(prices: np.ndarray) -> np.ndarray:
    """As of each close of one stock's [day, (open, high, low, close)]: what most of its last days agree on."""
    close = prices[:, 3]
    moves = np.abs(np.diff(close, prepend=close[0]))
    gaps = np.nan_to_num([*(prices[:, [0, 1, 3]] - prices[:, 2:3]).T, moves, np.append(0, moves[:-1])])
    days = np.flatnonzero((gaps[:4].max(axis=0) > _ROUNDINGS[0] * close) & (close > 0))
    agreed = np.full(len(days), np.nan)
    for rounding in _ROUNDINGS if len(days) else ():
        steps = _common_step(gaps[:, days], rounding * close[days])
        steps[steps > _COARSEST_TICK * close[days]] = np.nan
        recent = sliding_window_view(np.append(np.full(_DAYS - 1, np.nan), steps), _DAYS)[:, ::-1]
        votes = (np.abs(recent[:, :, None] / recent[:, None] - 1) < _AGREEMENT).sum(axis=2)
        needed = (np.arange(1, len(days) + 1) // 2 + 1).clip(2, _LEAST_AGREEING)
        latest = np.take_along_axis(recent, votes.argmax(axis=1)[:, None], axis=1)[:, 0]
        agreed = np.where(np.isnan(agreed) & (votes.max(axis=1) >= needed), latest, agreed)
    known = np.maximum.accumulate(np.where(np.isnan(agreed), -1, np.arange(len(days))))
    carried = np.where((known >= 0) & (np.arange(len(days)) - known <= _CARRIED_DAYS), agreed[known], np.nan)
    return np.append(np.nan, carried)[days.searchsorted(np.arange(len(close)), side="right")]


def _common_step(gaps: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The greatest common divisor of each column, by Euclid's algorithm. NaN where it is lost in the rounding."""
    errors, columns = np.broadcast_to(error, gaps.shape), np.arange(gaps.shape[1])
    while True:
        gaps = np.where(gaps > errors, gaps, 0)
        least = np.where(gaps > 0, gaps, np.inf).argmin(axis=0)
        step, its_error = gaps[least, columns], errors[least, columns]
        if (np.count_nonzero(gaps, axis=0) <= 1).all():
            return np.where(step > 10 * its_error, step, np.nan)
        times = np.round(gaps / np.where(step > 0, step, 1)[None])
        times[least, columns] = 0
        gaps, errors = np.abs(gaps - times * step[None]), errors + times * its_error[None]
