"""The one compiled call of a step: move the resting order up its queue, then ask the executor.

Each argument of a compiled call costs microseconds, so the tape is two arrays and all the scalars are two more.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hrpm_jax.execution import env
from hrpm_jax.execution.env import ExecutionParams, Order, OrderState, TimeStep
from hrpm_jax.execution.rollout import Executor, Window, decide
from hrpm_jax.market import matching
from hrpm_jax.market.matching import BACK, MARKET, Resting
from hrpm_jax.market.tape import Book, Flow, Levels, Tape
from hrpm_jax.market.wide import Wide

_ALIGNMENT = 64
"""Bytes. XLA reads a NumPy array that is aligned so in place, and copies any other."""


class Rows(NamedTuple):
    """A tape's arrays over steps as [field, step], facing the order's side."""

    floats: Any
    """The levels' prices, then the mid, the tick, `traded`, `profile` and the columns."""
    sizes: Any
    """Of the bids, the asks, and what was sold and bought in the step before."""

    @staticmethod
    def empty(levels: int, profile: np.ndarray, columns: int) -> Rows:
        count = len(profile)
        rows = Rows(_aligned(4 * levels + 4 + columns, count, np.float32), _aligned(4 * levels, count, np.int32))
        rows.profile[:] = profile
        return rows

    @property
    def mid(self) -> Any:
        return self.floats[len(self.sizes)]

    @property
    def traded(self) -> Any:
        return self.floats[len(self.sizes) + 2]

    @property
    def profile(self) -> Any:
        return self.floats[len(self.sizes) + 3]

    @property
    def columns(self) -> Any:
        return self.floats[len(self.sizes) + 4 :]

    def write(self, since: int, books: Book, everywhere: bool) -> None:
        """Books from step `since` on, each with the trades that follow it. The first is written only `everywhere`."""
        end, width = since + len(books.mid), len(self.sizes)
        quoted = np.concatenate([books.bids.price, books.asks.price], axis=1).T
        shown = np.concatenate([books.bids.size, books.asks.size], axis=1).T
        marks, half = np.array([books.mid, books.tick]), width // 2
        for rows, values in (
            (self.floats[:half], quoted),
            (self.sizes[:half], shown),
            (self.floats[width:][:2], marks),
        ):
            if everywhere:
                rows[:] = values[:, :1].astype(rows.dtype)
            rows[:, since + 1 : end] = values[:, 1:]
        for rows, sold, bought in zip(self, books.sold, books.bought, strict=True):
            if everywhere:
                rows[half:width] = 0
            rows[half:width, since + 1 : end] = np.concatenate([sold, bought], axis=1)[:-1].T

    def books(self) -> Book:
        """Over the steps, or at one."""
        width = len(self.sizes)
        parts = (slice(start, start + width // 4) for start in range(0, width, width // 4))
        levels = (Levels(self.floats[part].T, self.sizes[part].T) for part in parts)
        return Book(self.mid, self.floats[width + 1], *levels)


def _aligned(fields: int, count: int, dtype: Any) -> np.ndarray:
    spare = np.full(fields * count + _ALIGNMENT // 4, 0, dtype)  # unlike zeros, it maps its pages before any call
    return spare[-spare.ctypes.data % _ALIGNMENT // 4 :][: fields * count].reshape(fields, count)


class Sent(NamedTuple):
    """What one call leaves for the next, in lots and facing prices: the `Resting` that it found, and what it sent."""

    carry: Any = 0.0
    resting_price: Any = 0.0
    price: Any = 0.0
    resting_size: Any = 0
    resting_ahead: Any = 0
    resting_added: Any = 0
    resting_ahead_of_added: Any = 0
    lots: Any = 0
    at_market: Any = 0
    taken: Any = 0
    """What the market order should fill, which is nothing against an empty side."""
    ahead: Any = -1
    """Of the limit order, or -1 if that is not known."""
    added: Any = 0


_FLOATS = 3
"""The fields of `Sent` that are not whole numbers come first."""


class Counts(NamedTuple):
    """A call's whole numbers."""

    side: Any
    quantity: Any
    start: Any
    deadline: Any
    stock: Any
    first: Any
    step: Any
    remaining: Any
    working: Any
    """What the caller's fills leave of the limit order."""
    bound: Any
    """The queue bound at its price, over the step that has just ended."""


class Terms(NamedTuple):
    """What a program is compiled for."""

    keep_queue: bool
    is_capped: bool
    columns: tuple[str, ...]


def ask(executor: Executor, terms: Terms, rows: Rows, counts: Counts, figures: list[float], sent: Sent) -> Sent:
    """`figures` are the two halves of the tape's `unit`, its `step_volume` and `step_volatility`, and the cap."""
    floats = np.array([*sent[:_FLOATS], *figures], np.float32)
    whole = np.array([*counts, *sent[_FLOATS:]], np.int32)
    answer = np.asarray(_step(executor, terms, rows, floats, whole))
    return Sent(*answer[:_FLOATS].view(np.float32).tolist(), *answer[_FLOATS:].tolist())


@partial(jax.jit, static_argnums=1)
def _step(executor: Executor, terms: Terms, rows: Rows, floats: Array, whole: Array) -> Array:
    counted = len(Counts._fields)
    counts, sent = Counts(*whole[:counted]), Sent(*floats[:_FLOATS], *whole[counted:])
    high, low, step_volume, step_volatility, cap = floats[_FLOATS:]
    columns = dict(zip(terms.columns, rows.columns, strict=True))
    extra = {name: columns[name] for name in sorted(columns)} or None  # as a pytree has them in training
    scalars = counts.first, jnp.int32(len(rows.mid) - 1), Wide(high, low), step_volume, step_volatility
    tape = Tape(rows.books(), None, None, rows.traded, *scalars, rows.profile, counts.stock, jnp.bool_(True), extra)  # type: ignore[arg-type]

    step, order = counts.step, Order(counts.quantity, counts.start, counts.deadline)
    before, book = (Rows(*(each[:, at] for each in rows)).books() for at in (jnp.maximum(step - 1, 0), step))
    best_bid, best_ask = (Levels(side.price[:1], side.size[:1]) for side in (book.bids, book.asks))
    queues = jnp.full_like(book.bids.size, counts.bound)
    flow = Flow(book.sold, book.bought, queues, queues, best_bid, best_ask)
    resting = _after_step(sent, before, flow, counts.working) if terms.keep_queue else Resting.nothing(counts.working)

    seen = jax.tree.map(lambda field: field[step], executor.observe(tape, counts.side, order))
    # Of the environment's step only what is sent counts, so its flow and its costs are never read.
    now, zero = TimeStep(step, book, tape.traded[step], flow, None, jnp.float32(0)), jnp.int32(0)
    params = ExecutionParams(zero, zero, jnp.float32(0), tape.steps, None, cap if terms.is_capped else None)
    state = OrderState(counts.remaining, sent.carry, resting)
    state, result = env.step(params, tape, order, state, decide(executor, order, state, Window(now, seen)), now)

    is_market = result.sent.limit_price == MARKET
    price, lots = (jnp.where(is_market, 0, each) for each in result.sent[:2])
    at_market = result.sent.market_quantity + result.sent.quantity - lots
    placed = matching.in_view(matching.amend(resting, price, lots), book)
    is_known = (placed.ahead < BACK // 2) | (placed.ahead <= book.bids.size.max())
    outcome = matching.take(book, at_market)[0], jnp.where(is_known, placed.ahead, -1), placed.added
    answer = Sent(state.carry, resting.price, price, *resting[1:], lots, at_market, *outcome)
    return jnp.stack([jax.lax.bitcast_convert_type(each, jnp.int32) for each in answer])


def _after_step(sent: Sent, book: Book, flow: Flow, working: Array) -> Resting:
    """The order as the engine leaves it. If the caller's fills are not the engine's, they decide.

    Fills come off the first order, and one that has begun to fill is at the front of its queue.
    """
    before = Resting(sent.resting_price, *sent[_FLOATS : _FLOATS + 4])
    expected, fill = matching.match(before, book, flow, sent.price, sent.lots, sent.at_market)
    placed = matching.amend(before, sent.price, sent.lots)
    filled, first, behind = placed.size - working, placed.size - placed.added, expected.ahead_of_added
    ahead = jnp.where((filled > 0) | (fill.rested > 0), 0, expected.ahead)
    ahead = jnp.where((filled == first) & (placed.added > 0), behind, ahead)
    actual = Resting(sent.price, working, ahead, jnp.where(filled < first, placed.added, 0), behind)
    return jax.tree.map(partial(jnp.where, expected.size == working), expected, actual)
