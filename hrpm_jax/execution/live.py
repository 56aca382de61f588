"""A trained executor, asked step by step as the market's books arrive."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.data.books.tapes import BookDay, add_up_trades
from hrpm_jax.errors import DataError
from hrpm_jax.execution import env
from hrpm_jax.execution.env import Child, ExecutionParams, Order, OrderState
from hrpm_jax.execution.rollout import Executor, decide, window_of
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.market.matching import BACK, Resting
from hrpm_jax.market.recorded import price_unit, to_tape
from hrpm_jax.market.tape import BUY, SELL, Tape

Pairs = Sequence[Sequence[float]] | np.ndarray
"""Each a price and a size in shares."""


class LimitOrder(NamedTuple):
    """What should be working until the next step."""

    side: str
    quantity: float
    """Shares, in whole lots."""
    limit_price: float | None
    """None is a market order."""


@dataclass(frozen=True)
class LiveExecutor:
    executor: Executor
    step_seconds: int
    steps: int
    """In a whole session."""
    levels: int
    lot: float
    symbols: tuple[str, ...] = ()
    """If it has a network for each."""
    keep_queue: bool = True
    max_participation: float | None = None

    def begin(
        self,
        side: Literal["buy", "sell"],
        quantity: float,
        daily_volume: float,
        daily_volatility: float,
        deadline: int | None = None,
        start: int | None = None,
        symbol: str = "",
    ) -> "LiveOrder":
        """A parent order, in shares.

        The stock's usual volume in shares, and its open-to-close volatility as a fraction, are over the last 20
        days. `deadline` and `start` are steps since the open: by default the close, and the first step asked about.
        The schedule runs from `start` even if the first call comes later, so an order that is behind catches up.
        """
        deadline, lots = self.steps if deadline is None else deadline, self.lots(quantity)
        if side not in ("buy", "sell") or not (lots and daily_volume > 0 and 0 < daily_volatility < 1):
            raise DataError("an order is a buy or a sell of a lot or more, with a volume and a volatility below 1")
        if not 0 <= (start or 0) < deadline <= self.steps:
            raise DataError(f"the start must come before the deadline, within the session's {self.steps} steps")
        if self.symbols and symbol not in self.symbols:
            raise DataError(f"the executor has a network for each stock, so symbol must be one of {self.symbols}")
        return LiveOrder(self, side, lots, daily_volume / self.lot, daily_volatility, deadline, start, symbol)

    @cached_property
    def params(self) -> ExecutionParams:
        """Costs play no part in what is sent."""
        params = ExecutionParams(jnp.int32(0), jnp.int32(0), jnp.float32(0), self.steps)
        return replace(params, max_participation=self.max_participation, keep_queue=self.keep_queue)

    def lots(self, shares: float) -> int:
        lots = round(shares / self.lot, 6)
        if not 0 <= lots <= MOST_HELD or lots % 1:
            raise DataError(f"{shares} shares is not from 0 to {MOST_HELD:,} whole lots of {self.lot}")
        return int(lots)


@dataclass
class LiveOrder:
    """One parent order. It keeps the books that it has been shown, since the executor looks back over them."""

    owner: LiveExecutor
    side: str
    lots: int
    usual_lots: float
    volatility: float
    deadline: int
    start: int | None
    symbol: str
    _first: int = 0
    _quotes: list[np.ndarray] = field(default_factory=list)
    _trades: list[np.ndarray] = field(default_factory=list)
    _carry: float = 0.0
    _working: tuple[float, int, int] = (0.0, 0, 0)
    """The last order's signed limit price and lots, and the lots that were left when it was sent."""

    def next(
        self, bids: Pairs, asks: Pairs, remaining: float, steps_left: int, trades: Pairs | None = None
    ) -> LimitOrder | None:
        """The order for this step, if any. `trades` are the market's since the last call; None means not known.

        With no steps left it is a market order for all that remains. A cap on participation holds even then, and
        counts the volume from the first call on.
        """
        owner, step, left = self.owner, self.deadline - steps_left, self.owner.lots(remaining)
        if owner.max_participation and trades is None:
            raise DataError("execution.max_participation counts the market's volume, so trades must be given")
        known = self._first + len(self._quotes)
        if not known <= step <= self.deadline or left > self.lots:
            raise DataError(f"steps_left must be from 0 to {self.deadline - known}, and remaining within the order")
        quotes = self._book(bids, asks)
        traded = np.reshape(() if trades is None else trades, (-1, 2))
        if not (np.isfinite(traded) & (traded > 0)).all():
            raise DataError("a trade's price and size must be positive")
        first, start = self._first if self._quotes else step, step if self.start is None else self.start
        books = [*self._quotes, *self._quotes[-1:] * (step - known), quotes]
        traded = np.column_stack([np.full(len(traded), len(books) - 2), traded])[: len(traded) * bool(self._quotes)]
        rows = None if trades is None else add_up_trades(np.concatenate([*self._trades, traded]))
        day = BookDay(self.symbol or "the book", np.datetime64("today"), owner.steps, first, np.stack(books), rows)
        day = day._replace(queues=np.zeros((len(books), 2, owner.levels)))  # no fill is simulated, so none is read
        tape = to_tape(day, (1, 1), self.usual_lots, self.volatility, owner.lot, owner.steps, owner.levels)
        self._first, self.start, self._quotes, self._trades = (
            first,
            start,
            books,
            [*self._trades, traded],
        )  # now known good
        tape = tape._replace(stock=jnp.int32(owner.symbols.index(self.symbol) if owner.symbols else 0))
        sign, order = BUY if self.side == "buy" else SELL, np.array([self.lots, self.start, self.deadline], np.int32)
        unit, params = price_unit(day), owner.params
        self._carry, sent = jax.device_get(
            _decide(owner.executor, tape, sign, Order(*order), step, self._state(left, unit), params)
        )
        if sent.market_quantity:
            raise DataError("a live executor sends one order a step, so a Child must have no market_quantity")
        price, lots = float(sent.limit_price) * unit, int(sent.quantity)
        self._working = (price, lots, left) if np.isfinite(price) and owner.keep_queue else (0.0, 0, 0)
        limit_price = round(sign * price, 12) if np.isfinite(price) else None
        return LimitOrder(self.side, lots * owner.lot, limit_price) if lots else None

    def _state(self, left: int, unit: float) -> OrderState:
        """The last order, less what the caller's `remaining` shows to have filled, is still resting."""
        price, lots, left_before = self._working
        size = np.clip(lots - (left_before - left), 0, lots)
        resting: Any = np.float32(round(price / unit, 3)), *np.array([size, BACK, 0, BACK], np.int32)
        return OrderState(jnp.int32(left), jnp.float32(self._carry), Resting(*resting))

    def _book(self, bids: Pairs, asks: Pairs) -> np.ndarray:
        """As on a tape, the last sound book stands in for one that is empty, locked or crossed."""
        quotes = np.zeros((2, 2, self.owner.levels))
        for own, pairs, sign in zip(quotes, (bids, asks), (-1, 1), strict=True):
            levels = np.reshape(pairs, (-1, 2)).astype(float)
            levels = levels[((levels > 0) & np.isfinite(levels)).all(axis=1)]
            levels = levels[np.argsort(sign * levels[:, 0])][: self.owner.levels]
            own[:, : len(levels)] = levels.T
        bid, ask = quotes[:, 0, 0]
        if (bid or ask) and not bid >= ask > 0:
            return quotes.reshape(4, -1)
        if not self._quotes:
            raise DataError("the first book must not be empty, locked or crossed")
        return self._quotes[-1]


@jax.jit
def _decide(
    executor: Executor, tape: Tape, side: jax.Array, order: Order, step: int, state: OrderState, params: ExecutionParams
) -> tuple[jax.Array, Child]:
    """The environment's step, of which only what is sent counts: the real market decides what fills."""
    now = jax.tree.map(lambda field: field[step], window_of(executor, tape, side, order, params))
    state, result = env.step(params, tape, order, state, decide(executor, order, state, now), now.market)
    return state.carry, result.sent
