"""What each step does to the queue at every displayed price.

Let `ahead` be the size in front of a resting buy. A trade of v at its price makes that `ahead - v`, a trade of v below
its price `min(ahead, 0) - v`, and a book that shows d at its price `min(ahead, d)`. Maps of this form compose, so a
whole step is `min(ahead - V, M)`, where V is the step's volume at or through the price. M is the level's **queue
bound**: the most that can still be ahead when the step ends. Below 0, it is the volume that reached the very back.

A *sighting* is one side of the book at a moment: a row of (time, 0 for bids or 1 for asks, prices..., sizes...).
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np

_SIGNS = (1, -1)
"""An ask is a bid at minus its price."""
_SIGHTINGS_AT_ONCE = 2**14


def sightings_of(times: np.ndarray, quotes: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
    """Both sides of [row, `SIDES`, level] quotes, or those that a [side, row] mask keeps."""
    side, row = np.nonzero(np.ones((2, len(times)), bool) if kept is None else kept)
    sides = quotes.reshape(len(quotes), 2, 2, quotes.shape[2])[row, side]
    return np.column_stack([times[row], side, sides[:, 0], sides[:, 1]])


def may_shorten(quotes: np.ndarray) -> np.ndarray:
    """A [side, row] mask of the books that can shorten a queue, if the row before is the book before in their step."""
    moved, fell = quotes[1:, 0::2] != quotes[:-1, 0::2], quotes[1:, 1::2] < quotes[:-1, 1::2]
    return np.vstack([np.ones((1, 2), bool), (moved | fell).any(axis=2)])[: len(quotes)].T


def queue_bounds(
    times: np.ndarray, quotes: np.ndarray, trades: np.ndarray, sightings: Iterable[np.ndarray] = ()
) -> np.ndarray:
    """[snapshot, (bids, asks), level]: M for each level of the snapshots at these times, over the step after it.

    `trades` are rows of (time, price, size). Of the events at one time, trades come before books, and those at a price
    before those through it. Without sightings, the snapshots alone give a bound that is never too low.
    """
    trades = trades[(trades[:, 0] > times[0]) & (trades[:, 0] <= times[-1])]
    sides = [_Side(times, quotes[:, 2 * side : 2 * side + 2], trades, sign) for side, sign in enumerate(_SIGNS)]
    for part in chain([sightings_of(times, quotes)], sightings):
        _see(sides, part)
    return np.stack([side.bounds for side in sides], axis=1)


def bound_between(before: np.ndarray, after: np.ndarray, trades: np.ndarray, side: int, level: int) -> float:
    """One of the `queue_bounds`, from nothing but two snapshots and the (price, size) of the trades between them."""
    sign, (price, size) = _SIGNS[side], before[2 * side : 2 * side + 2, level].tolist()
    volume = through = 0.0
    for traded_at, traded in trades.tolist():
        volume += traded * (sign * traded_at <= sign * price)
        through += traded * (sign * traded_at < sign * price)
    if through:
        return min(size - volume, -through)
    later = [each for each in after[2 * side : 2 * side + 2].T.tolist() if each[0] > 0]
    if later and sign * price >= sign * later[-1][0]:
        return min(size - volume, sum(shown for shown_at, shown in later if shown_at == price))
    return size - volume


def _see(sides: list[_Side], sightings: np.ndarray) -> None:
    for number, side in enumerate(sides):
        time = sightings[:, 0]
        rows = np.flatnonzero((sightings[:, 1] == number) & (time > side.times[0]) & (time <= side.times[-1]))
        for start in range(0, len(rows), _SIGHTINGS_AT_ONCE):
            own = sightings[rows[start : start + _SIGHTINGS_AT_ONCE]].T
            side.see(own[0], *np.split(own[2:], 2))


class _Side:
    """The bounds of one side, which fall as they are shown more of each step. Its arrays are [level, row]."""

    def __init__(self, times: np.ndarray, quotes: np.ndarray, trades: np.ndarray, sign: int) -> None:
        self.times, self._sign, self._prices = times, sign, np.ascontiguousarray(quotes[:, 0].T)
        self._trade_times, price, size = trades[np.lexsort((-sign * trades[:, 1], trades[:, 0]))].T
        step: np.ndarray = np.asarray(times.searchsorted(self._trade_times)) - 1
        past = sign * (self._prices[:, step] - price[None])
        self._volume = np.zeros((len(self._prices), len(size) + 1))
        """At or through each level's price, before each trade."""
        np.cumsum(size[None] * (past >= 0), axis=1, out=self._volume[:, 1:])
        ends = self._trade_times.searchsorted(times, side="right")
        self._by_end = self._volume[:, np.append(ends[1:], ends[-1])]
        # Each entry is a size ahead plus the volume so far. The volume by the step's end is taken off last.
        self._least = quotes[:, 1].T + self._volume[:, ends]
        self._lower(step, np.where(past > 0, self._volume[:, :-1], np.inf))

    def see(self, times: np.ndarray, prices: np.ndarray, sizes: np.ndarray) -> None:
        step = self.times.searchsorted(times) - 1
        own = self._prices[:, step]
        # A price that is not shown has no queue, unless it lies behind the last one that is. So an empty side, which
        # is often a feed's slip, moves nobody up.
        deepest = np.where(prices > 0, self._sign * prices, np.inf).min(axis=0)
        shown = np.where(self._sign * own >= deepest[None], 0, np.inf)
        for price, size in zip(prices, sizes, strict=True):
            shown += (own == price[None]) * size[None]
        self._lower(step, shown + self._volume[:, self._trade_times.searchsorted(times, side="right")])

    def _lower(self, step: np.ndarray, values: np.ndarray) -> None:
        for least, own in zip(self._least, values, strict=True):
            np.minimum.at(least, step, own)

    @property
    def bounds(self) -> np.ndarray:
        return np.where(self._prices > 0, self._least - self._by_end, 0).T
