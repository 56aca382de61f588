"""An executor with its market's terms, and the parent orders that it works."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from hrpm_jax.errors import DataError
from hrpm_jax.execution.live import decision, feed, saving
from hrpm_jax.execution.live.decision import Counts, Rows, Sent, Terms
from hrpm_jax.execution.live.feed import Pairs, Snapshot
from hrpm_jax.execution.live.growing_tape import GrowingTape
from hrpm_jax.execution.live.instructions import Instruction, LimitOrder, action_for
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.market.recorded import statistics
from hrpm_jax.market.tape import BUY, SELL
from hrpm_jax.runs.writing import replacing


class Parent(NamedTuple):
    """What `begin` was given, in lots."""

    side: str
    lots: int
    usual_lots: float
    volatility: float
    deadline: int
    start: int | None
    symbol: str
    book_includes_order: bool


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
    columns: tuple[str, ...] = ()
    """The books' own columns that it reads from `Tape.extra`."""

    def begin(
        self,
        side: Literal["buy", "sell"],
        quantity: float,
        daily_volume: float,
        daily_volatility: float,
        deadline: int | None = None,
        start: int | None = None,
        symbol: str = "",
        *,
        volume_profile: Sequence[float] | np.ndarray | None = None,
        book_includes_order: bool = False,
    ) -> LiveOrder:
        """A parent order, in shares. The executor's first is slow, since it compiles what the calls run.

        The stock's usual volume in shares, and its open-to-close volatility as a fraction, are over the last 20
        days. `deadline` and `start` are steps since the open: by default the close, and the first step asked about.
        The schedule runs from `start` even if the first call comes later, so an order that is behind catches up.

        `volume_profile` is the usual volume in each step of the session, in any unit, and is even by default.
        With `book_includes_order`, this order's own resting shares are taken out of each book that it is shown.
        """
        deadline, lots = self.steps if deadline is None else deadline, self.lots(quantity)
        for is_sound, fault in (
            (side in ("buy", "sell"), f'side must be "buy" or "sell", not {side!r}'),
            (lots, "quantity must be a lot or more"),
            (0 < daily_volume < np.inf, f"daily_volume must be a positive number of shares, not {daily_volume}"),
            (0 < daily_volatility < 1, f"daily_volatility must be a fraction such as 0.015, not {daily_volatility}"),
        ):
            if not is_sound:
                raise DataError(fault)
        if not 0 <= (start or 0) < deadline <= self.steps or deadline % 1 or (start or 0) % 1:
            raise DataError(f"the start must come before the deadline, within the session's {self.steps} whole steps")
        if self.symbols and symbol not in self.symbols:
            raise DataError(f"the executor has a network for each stock, so symbol must be one of {self.symbols}")
        figures = float(daily_volume / self.lot), float(daily_volatility)
        parent = Parent(side, lots, *figures, int(deadline), start, symbol, book_includes_order)
        return LiveOrder(self, parent, feed.profile_of(volume_profile, self.steps))

    def restore(self, saved: Path | str | bytes) -> LiveOrder:
        """An order from the file of `LiveOrder.save`, or from `LiveOrder.to_bytes`."""
        fields, arrays = saving.unpacked(saved, self._identity)
        order = LiveOrder(self, Parent(**fields["parent"]), arrays["profile"])
        order._tape.restore(arrays)
        order.start, order._left, order._sent = fields["start"], fields["left"], Sent(**fields["sent"])
        return order

    def lots(self, shares: float) -> int:
        lots = round(float(shares) / self.lot, 6)
        if not 0 <= lots <= MOST_HELD or lots % 1:
            raise DataError(f"{shares} shares is not from 0 to {MOST_HELD:,} whole lots of {self.lot}")
        return int(lots)

    @cached_property
    def _program(self) -> tuple[Executor, Terms]:
        """Compiled, and on the CPU, which reads the day's arrays in place."""
        try:
            device = jax.local_devices(backend="cpu")[0]
        except RuntimeError:  # JAX_PLATFORMS leaves it out
            device = jax.local_devices()[0]
        terms = Terms(self.keep_queue, self.max_participation is not None, tuple(self.columns))
        executor = jax.device_put(self.executor, device)
        rows = Rows.empty(self.levels, feed.profile_of(None, self.steps), len(self.columns))
        counts = Counts(*[0] * len(Counts._fields))
        decision.ask(executor, terms, rows, counts, [1.0] * 5, Sent())
        return executor, terms

    @cached_property
    def _identity(self) -> dict[str, Any]:
        names = "step_seconds", "steps", "levels", "lot", "keep_queue", "max_participation"
        lists = {"symbols": list(self.symbols), "columns": list(self.columns)}
        return {"rule or weights": saving.digest_of(self._program[0]), **lists} | {
            name: getattr(self, name) for name in names
        }


class LiveOrder:
    """One parent order. It keeps the books that it has been shown, and takes it that each answer is carried out."""

    def __init__(self, owner: LiveExecutor, parent: Parent, profile: np.ndarray) -> None:
        self.owner, self._parent, self._program = owner, parent, owner._program
        self.side, self.lots, self.symbol = parent.side, parent.lots, parent.symbol
        self.start, self.deadline = parent.start, parent.deadline
        self._sign = BUY if parent.side == "buy" else SELL
        self._stock = owner.symbols.index(parent.symbol) if owner.symbols else 0
        given = self._sign, owner.lot, parent.usual_lots, owner.levels, profile, len(owner.columns)
        self._tape = GrowingTape(parent.symbol or "the book", *given)
        self._sent, self._left = Sent(), parent.lots

    def decide(
        self,
        bids: Pairs,
        asks: Pairs,
        remaining: float,
        steps_left: int,
        trades: Pairs | None = None,
        *,
        columns: Mapping[str, float] | None = None,
        halted: bool = False,
    ) -> Instruction:
        """What to do at this step. With no steps left, all that remains goes to market, within any cap.

        Args:
            bids: The book's levels, in any order.
            asks: The same.
            remaining: The shares not yet filled. Its fall is put down to the last market order, then the limit order.
            steps_left: Until the deadline.
            trades: The market's since the last call. None means not known.
            columns: This step's value for each of the executor's `columns`.
            halted: Whether the market cannot trade now.
        """
        working, _ = self._advance(bids, asks, remaining, steps_left, trades, columns, halted)
        sent, lot = self._sent, self.owner.lot
        action = action_for(working, sent.lots, self.owner.keep_queue and sent.price == sent.resting_price)
        ahead = sent.ahead * lot if sent.lots and sent.ahead >= 0 else None
        change = sent.lots - working if action == "amend" else 0
        return Instruction(action, self._limit_order(), sent.at_market * lot, ahead, change * lot, sent.added * lot)

    def next(
        self,
        bids: Pairs,
        asks: Pairs,
        remaining: float,
        steps_left: int,
        trades: Pairs | None = None,
        *,
        columns: Mapping[str, float] | None = None,
        halted: bool = False,
    ) -> LimitOrder | None:
        """`decide` for a caller that works one order at a time. A market order takes the place of any limit order."""
        _, carry = self._advance(bids, asks, remaining, steps_left, trades, columns, halted)
        if not self._sent.at_market:
            return self._limit_order()
        if self._sent.lots:
            self._sent = self._sent._replace(carry=carry, price=0.0, lots=0)
        return LimitOrder(self.side, self._sent.at_market * self.owner.lot, None)

    def to_bytes(self) -> bytes:
        """All that `LiveExecutor.restore` needs to go on from here."""
        fields = {"parent": self._parent._asdict(), "sent": self._sent._asdict()}
        fields |= {"start": self.start, "left": self._left}  # type: ignore[dict-item]
        return saving.packed(self.owner._identity, fields, {"profile": self._tape.rows.profile, **self._tape.saved()})

    def save(self, path: Path | str) -> None:
        """Write `to_bytes` to a file, which is then either whole or as it was."""
        with replacing(Path(path)) as stream:
            stream.write(self.to_bytes())

    def _advance(
        self,
        bids: Pairs,
        asks: Pairs,
        remaining: float,
        steps_left: int,
        trades: Pairs | None,
        columns: Mapping[str, float] | None,
        halted: bool,
    ) -> tuple[int, float]:
        """Ask the executor. Returns the lots that were working, and the carry, before its answer."""
        owner, tape, sent = self.owner, self._tape, self._sent
        step, left, unit = self.deadline - steps_left, owner.lots(remaining), tape.scale.unit
        if not tape.step < step <= self.deadline or step % 1:
            decided = "This step has been decided already: " * (0 <= step <= tape.step)
            raise DataError(f"{decided}steps_left must be a whole number from 0 to {self.deadline - tape.step - 1}")
        if left > self.lots:
            raise DataError(f"remaining is {remaining}, which is more than the whole order")
        if owner.max_participation and tape.has_trades and trades is None:
            raise DataError("execution.max_participation has been counting the market's trades, so they must be given")
        working = sent.lots - min(max(self._left - left - sent.taken, 0), sent.lots)
        quotes = self._quotes(bids, asks, working)
        snapshot = Snapshot(quotes, feed.trades_of(trades), feed.columns_of(columns, owner.columns), halted)
        step, start = int(step), int(step if self.start is None else self.start)
        tape.add(step, snapshot, counts_trades=start < step)

        if tape.scale.unit != unit:
            ratio = unit / tape.scale.unit
            sent = sent._replace(price=round(sent.price * ratio, 3), resting_price=round(sent.resting_price * ratio, 3))
        first_mid = abs(tape.rows.mid[tape.first])
        value, *trailing = statistics(
            tape.scale.unit * owner.lot, self._parent.usual_lots, self._parent.volatility, first_mid, owner.steps
        )
        order = self._sign, self.lots, start, self.deadline, self._stock
        bound = tape.queue_bound(sent.price) if sent.lots and owner.keep_queue else 0
        counts = Counts(*order, tape.first, step, left, working, bound)
        figures = [value.high, value.low, *trailing, owner.max_participation or 0.0]
        self._sent = decision.ask(*self._program, tape.rows, counts, figures, sent)
        self.start, self._left = start, left
        return working, sent.carry

    def _quotes(self, bids: Pairs, asks: Pairs, working: int) -> np.ndarray | None:
        sides = [feed.side_of("bids", bids), feed.side_of("asks", asks)]
        if working and self._parent.book_includes_order:
            own, shares = int(self._sign == SELL), working * self.owner.lot
            sides[own] = feed.without_order(sides[own], self._limit_price(), shares, self._tape.scale.unit)
        return feed.quotes_of(sides[0], sides[1], self.owner.levels)

    def _limit_price(self) -> float:
        return round(self._sign * self._sent.price * self._tape.scale.unit, 12)

    def _limit_order(self) -> LimitOrder | None:
        lots = self._sent.lots
        return LimitOrder(self.side, lots * self.owner.lot, self._limit_price()) if lots else None
