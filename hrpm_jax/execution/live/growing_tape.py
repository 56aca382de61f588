"""The day so far, as it was shown and in the engine's form. A call converts only the rows that it adds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hrpm_jax.data.books.queues import bound_between
from hrpm_jax.data.books.stubs import is_narrow, may_hold_stubs, without_stubs
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.errors import DataError
from hrpm_jax.execution.live.decision import Rows
from hrpm_jax.execution.live.feed import SAME_PRICE, Snapshot
from hrpm_jax.market.recorded import FEWEST_LOTS, Scale, held_through_halts, price_unit
from hrpm_jax.market.tape import BUY

_NO_TRADES = np.empty((0, 3))


class GrowingTape:
    """Its `rows` are those of `policy_view(facing(to_tape(...)))` for the same books, up to `step`.

    What changes the meaning of earlier rows, such as a finer price, has the whole day converted again. A snapshot that
    is refused changes nothing up to `step`.
    """

    def __init__(
        self, name: str, side: int, lot: float, usual_lots: float, levels: int, profile: np.ndarray, columns: int
    ) -> None:
        count = len(profile)
        self.rows = Rows.empty(levels, profile, columns)
        self.first = self.step = -1
        """The first snapshot and the latest."""
        self.scale = Scale(name, 1.0, 1, 1 / lot)
        self.has_trades = False
        self._side, self._usual_volume = side, usual_lots * np.linspace(0, 1, count, dtype=np.float32)
        self._quotes, self._halted = np.zeros((count, 4, levels)), np.zeros(count, bool)
        self._trades: dict[int, np.ndarray] = {}
        """As a `BookDay` has them, for each step that had any."""
        self._volume = np.zeros(count)
        self._shown, self._tradable = np.zeros((count, 4, levels)), np.zeros(count, bool)
        """Without stubs, and held through halts."""
        self._narrow: int | None = None
        """The latest book whose mid tells stubs from real prices."""
        self._range = 0.0, 0.0
        """The day's lowest and highest prices, with any stubs."""
        self._fitting: set[float] = set()
        """Prices that are known to fit the scale."""
        self._has_fractions = False

    def add(self, step: int, snapshot: Snapshot, counts_trades: bool) -> None:
        """Steps that were missed repeat the last book. `counts_trades` is whether a first snapshot's are volume."""
        quotes, trades, columns, halted = snapshot
        is_first, last = self.step < 0, self.step
        if is_first and (quotes is None or halted):
            raise DataError("the first book must not be empty, locked or crossed, or in a halt")
        if not is_first and step > last + 1:
            for array in (self._quotes, self._halted, self._shown, self._tradable, self._volume, self.rows.columns.T):
                array[last + 1 : step] = array[last]
        # As on a tape, the last sound book stands in for one that is not.
        self._quotes[step], self._halted[step] = self._quotes[last] if quotes is None else quotes, halted
        self.rows.columns[:, step] = columns
        volume = 0 if trades is None or (is_first and not counts_trades) else trades[:, 1].sum()
        self._volume[step] = volume if is_first else self._volume[last] + volume
        latest = _NO_TRADES if trades is None or is_first else _by_price(step - 1, trades)

        if is_first or (trades is not None) != self.has_trades or not self._extend(step, latest):
            every = None if trades is None else np.concatenate([*self._trades.values(), latest])
            self._convert_day(step if is_first else self.first, step, every)
        if len(latest):
            self._trades[step - 1] = latest

    def queue_bound(self, price: float) -> int:
        """At a facing price on the order's side, over the step that has just ended. It is 0 if none was shown there."""
        side, before, unit = int(self._side != BUY), self._shown[self.step - 1], self.scale.unit
        for level, shown_at in enumerate(before[2 * side].tolist()):
            if abs(shown_at / unit - abs(price)) < SAME_PRICE:
                trades = self._trades.get(self.step - 1, _NO_TRADES)[:, 1:]
                return int(self.scale.bounds(bound_between(before, self._shown[self.step], trades, side, level)))
        return 0

    def saved(self) -> dict[str, np.ndarray]:
        """All that it has been shown."""
        known = slice(max(self.first, 0), self.step + 1)
        return {
            "first": np.array(self.first),
            "has_trades": np.array(self.has_trades),
            "quotes": self._quotes[known],
            "halted": self._halted[known],
            "volume": self._volume[known],
            "columns": self.rows.columns[:, known],
            "trades": np.concatenate([_NO_TRADES, *self._trades.values()]),
        }

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        if not len(saved["quotes"]):
            return
        known, trades = slice(int(saved["first"]), int(saved["first"]) + len(saved["quotes"])), saved["trades"]
        self._quotes[known], self._halted[known] = saved["quotes"], saved["halted"]
        self._volume[known], self.rows.columns[:, known] = saved["volume"], saved["columns"]
        steps, starts = np.unique(trades[:, 0].astype(int), return_index=True)
        self._trades = dict(zip(steps.tolist(), np.split(trades, starts)[1:], strict=True))
        self._convert_day(known.start, known.stop - 1, trades if saved["has_trades"] else None)

    def _day(self, rows: Any, trades: np.ndarray | None = None) -> BookDay:
        """These rows without their stubs."""
        day = BookDay(self.scale.name, np.datetime64("today"), len(self._quotes) - 1, 0, self._quotes[rows], trades)
        return without_stubs(day._replace(tradable=~self._halted[rows]))

    def _extend(self, step: int, trades: np.ndarray) -> bool:
        """Convert the rows up to this step, unless it would change earlier ones. Returns whether it did."""
        quotes, tradable, since = self._quotes[step], not self._halted[step], self.step
        bids, bid_sizes, asks, ask_sizes = quotes.tolist()
        prices = {*bids, *asks} - {0}
        lowest, highest = min(*prices, self._range[0]), max(*prices, self._range[1])
        if may_hold_stubs(lowest, highest):
            if self._narrow is None:
                return False
            day = self._day([self._narrow, step])
            quotes, tradable = day.quotes[1], day.tradable is None or day.tradable[1]
            prices, (bid_sizes, ask_sizes) = set(quotes[0::2].ravel().tolist()), quotes[1::2].tolist()
        if not (prices <= self._fitting or self.scale.fits(quotes[None])):
            return False
        self._shown[step], self._tradable[step] = quotes if tradable else self._shown[since], tradable
        has_fractions = self._has_fractions or bool(bid_sizes[0] % 1 or ask_sizes[0] % 1)
        is_small = min(bid_sizes[0], ask_sizes[0]) * self.scale.lots_per_size < FEWEST_LOTS
        if has_fractions and (is_small or step > since + 1 or not self._has_fractions):  # else its median cannot fail
            self.scale.check_lot(self._shown[self.first : step + 1])
        new = slice(since, step + 1)
        self._convert(self.scale, since, self._shown[new], self._tradable[new], trades if self.has_trades else None)

        self.step, self._range, self._has_fractions = step, (lowest, highest), has_fractions
        self._narrow = step if is_narrow(bids[0], asks[0]) else self._narrow
        self._fitting |= prices
        return True

    def _convert_day(self, first: int, step: int, trades: np.ndarray | None) -> None:
        known = slice(first, step + 1)
        day = self._day(known, trades)
        shown, tradable = held_through_halts(day)
        scale = Scale.of(self.scale.name, shown, price_unit(day), self.scale.lots_per_size)
        scale.check_lot(shown)
        self._convert(scale, first, shown, tradable, trades, everywhere=True)

        self._shown[known], self._tradable[known] = shown, tradable
        self.first, self.scale, self.has_trades = first, scale, trades is not None
        self.step = step
        prices = self._quotes[known, 0::2]
        narrow = np.flatnonzero(is_narrow(*prices[:, :, 0].T))
        self._narrow = first + int(narrow[-1]) if len(narrow) else None
        self._range = float(prices.min(where=prices > 0, initial=np.inf)), float(prices.max())
        self._fitting, self._has_fractions = set(), bool((shown[:, 1::2, 0] % 1).any())

    def _convert(
        self,
        scale: Scale,
        since: int,
        quotes: np.ndarray,
        tradable: np.ndarray,
        trades: np.ndarray | None,
        everywhere: bool = False,
    ) -> None:
        """Write the rows after `since`, from the quotes from there on. `everywhere` resets all the other rows."""
        books = scale.books(quotes, tradable)
        sold, bought = scale.trades(books, None if trades is None else trades - (since, 0, 0), tradable)
        books = books._replace(sold=sold, bought=bought)
        self.rows.write(since, books if self._side == BUY else books.mirrored(), everywhere)
        if trades is not None:
            written = slice(0 if everywhere else since, since + len(quotes))
            self.rows.traded[written] = scale.lots_per_size * self._volume[written]
        elif everywhere:
            self.rows.traded[:] = self._usual_volume


def _by_price(step: int, trades: np.ndarray) -> np.ndarray:
    """One step's trades as a `BookDay` has them."""
    totals: dict[float, float] = {}
    for price, size in trades.tolist():
        totals[price] = totals.get(price, 0) + size
    return np.array([(step, *each) for each in sorted(totals.items())]) if totals else _NO_TRADES
