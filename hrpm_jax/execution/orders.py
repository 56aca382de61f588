"""The low-level MDP: one parent order worked step by step, by any executor."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, Num

from hrpm_jax.config import Settings
from hrpm_jax.devices import settled
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.history import MARKOUT_SECONDS, History, steps_in
from hrpm_jax.market.impact import pace_charge
from hrpm_jax.market.matching import MARKET, Fill, match
from hrpm_jax.market.tape import Book, Tape, facing

_HALF = 0.5 + 2**0.5 / 1000
"""Even paces often come to exactly half a lot, which float noise would round either way."""


@struct.dataclass
class Terms:
    """When orders are worked, and how their fills are costed."""

    opening: Int[Array, ""]
    """The step at which the trading window opens."""
    mark_steps: Int[Array, ""]
    pace_rate: Float[Array, ""]
    span: int = struct.field(pytree_node=False)
    """Steps in the window."""

    @staticmethod
    def of(settings: Settings, history: History) -> "Terms":
        execution = settings.execution
        opening = round(execution.window_start_minutes * 60 / settings.data.step_seconds)
        span = (
            steps_in(execution.window_minutes * 60, settings) if execution.window_minutes else history.steps - opening
        )
        if span < 1 or opening + span > history.steps:
            raise SettingsError(
                "execution.window_start_minutes and execution.window_minutes run past the close: the session "
                f"has {history.steps * settings.data.step_seconds / 60:g} minutes"
            )
        return Terms(
            jnp.int32(opening), jnp.int32(steps_in(MARKOUT_SECONDS, settings)), history.rules.pace_charge, span
        )

    def window(self, tape: Tape) -> tuple[Array, Array]:
        """The start and deadline, within what the tape recorded."""
        start = self.opening.clip(tape.first, tape.last)
        return start, (self.opening + self.span).clip(start, tape.last)


class Order(NamedTuple):
    """The high level's subtask: lots to buy between two steps of a tape that faces their side."""

    quantity: Num[Array, ""]
    start: Int[Array, ""]
    deadline: Int[Array, ""]


class Moment(NamedTuple):
    """What every order on a tape shares at one step."""

    step: Int[Array, ""]
    book: Book
    gain: Float[Array, ""]
    """The mid's rise from now until fills are marked. Executors never see it."""
    seen: Any
    """The executor's own view of the market."""


class Child(NamedTuple):
    """A limit order for one step. Fractions of a lot are carried until they make one."""

    limit_price: Float[Array, ""]
    quantity: Float[Array, ""]


class Executor(Protocol):
    """A pytree that works orders. The tape that it is handed faces its side, so it only ever buys."""

    def observe(self, tape: Tape, side: Int[Array, ""], order: Order) -> Any:
        """Arrays over the tape's steps. Each row may use the past only.

        What does not depend on the order is computed once for all the orders on a tape.
        """

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Float[Array, ""]) -> Child:
        """The next child order, from this step's row of `observe` and the book's bids and asks."""


class Progress(NamedTuple):
    remaining: Int[Array, ""]
    carry: Float[Array, ""]
    """Lots asked for but not yet sent, at most about half of one either way."""

    @property
    def unsent(self) -> Float[Array, ""]:
        """The quantity left as an executor sees it, so that rounding does not bend its schedule."""
        return jnp.where(self.remaining > 0, self.remaining - self.carry, 0)


class Outcome(NamedTuple):
    """A worked order. Costs are price times lots, and include the pace charge."""

    unfilled: Int[Array, ""]
    shortfall: Float[Array, ""]
    """Against the mid at the start. What is unfilled counts at the last mid."""
    markout: Float[Array, ""]


def moments(tape: Tape, seen: Any, mark_steps: Array, offset: Array, span: int) -> Moment:
    """The `span + 1` snapshots from `offset` on."""
    steps = jnp.arange(tape.steps + 1)
    gain = tape.books.mid[jnp.minimum(steps + mark_steps, tape.last)] - tape.books.mid
    day = Moment(steps, tape.books, gain, seen)
    if span == tape.steps:
        return day
    return jax.tree.map(lambda field: jax.lax.dynamic_slice_in_dim(field, offset, span + 1), day)


def paid_over_mid(fill: Fill, tape: Tape, pace_rate: Array) -> Float[Array, ""]:
    return fill.premium + pace_charge(pace_rate, fill.taken, tape.step_volume, tape.step_volatility)


def markout(fill: Fill, now: Moment, tape: Tape, pace_rate: Array) -> Float[Array, ""]:
    """A fill's cost against the later mid: minus the low-level reward, before commission."""
    return paid_over_mid(fill, tape, pace_rate) - fill.quantity * now.gain


def enforce_window(child: Child, order: Order, step: Array, remaining: Array) -> Child:
    """Nothing outside the window, no more than is left, and at the deadline a market order for all of it."""
    quantity = jnp.where((step >= order.start) & (step < order.deadline), child.quantity.clip(0, remaining), 0)
    due = step == order.deadline
    return Child(jnp.where(due, MARKET, child.limit_price), jnp.where(due, remaining, quantity))


def send(progress: Progress, child: Child, order: Order, step: Array) -> tuple[Float[Array, ""], Child]:
    """The new carry, and the child order as it is sent, in whole lots. Outside its window an order sends nothing."""
    left = progress.remaining.astype(jnp.float32)
    child = enforce_window(child, order, step, left)
    wanted = child.quantity + progress.carry
    whole = jnp.where(child.quantity > 0, jnp.floor(wanted + _HALF), 0)
    everything = child.quantity >= left  # float32 cannot count to the last of 1e8 lots
    lots = jnp.where(everything, progress.remaining, jnp.minimum(whole.astype(jnp.int32), progress.remaining))
    return jnp.where(everything, 0, wanted - whole), Child(child.limit_price, lots)


@jax.jit(inline=True)  # traced once, however many programs use it
def trade(progress: Progress, child: Child, order: Order, step: Array, book: Book) -> tuple[Progress, Child, Fill]:
    """One step of an order: what is left, what was sent, and what filled."""
    carry, sent = send(progress, child, order, step)
    fill = match(book, *sent, once=lambda reaching: settled(reaching, step >= 0))
    return Progress(progress.remaining - fill.quantity, carry), sent, fill


def window_of(executor: Executor, tape: Tape, side: Array, order: Order, terms: Terms) -> Moment:
    """The trading window's `span + 1` snapshots, facing `side`, with what the executor sees of each."""
    tape = tape._replace(books=facing(tape.books, side))
    return moments(tape, executor.observe(tape, side, order), terms.mark_steps, terms.opening, terms.span)


def work(
    executor: Executor,
    window: Any,
    order: Order,
    tape: Tape,
    terms: Terms,
    pick: Callable[[Any], Moment] = lambda now: now,
) -> tuple[Outcome, Fill, Child]:
    """Work one order through a window. Returns its outcome, and the fill and child order at each snapshot.

    `window` may hold several `Moment`s for each step, of which `pick` takes this order's.
    """
    marks = pick(window)
    mid, gain = marks.book.mid, marks.gain

    # Price moves are charged on the lots that are left, not credited to those that fill, which is the
    # same sum by parts. XLA repeats the match for each total that reads the fill, so few of them do.
    def step(carried: Any, row: tuple[Array, Array, Array]) -> tuple[Any, tuple[Fill, Child]]:
        (progress, paid, timing, gained), (place, mid_change, gain_change) = carried, row
        now = pick(jax.tree.map(lambda field: jax.lax.dynamic_index_in_dim(field, place, 0, False), window))
        working = (now.step > order.start) & (now.step <= order.deadline)
        timing += jnp.where(working, progress.remaining * mid_change, 0)
        gained += progress.remaining * gain_change
        child = settled(executor.act(now.seen, now.book, order, now.step, progress.unsent), terms.mark_steps >= 0)
        progress, sent, fill = trade(progress, child, order, now.step, now.book)
        return (progress, paid + paid_over_mid(fill, tape, terms.pace_rate), timing, gained), (fill, sent)

    zero = jnp.float32(0)
    rows = jnp.arange(len(mid)), jnp.diff(mid, prepend=mid[0]), jnp.diff(gain, prepend=zero)
    (progress, paid, timing, gained), steps = jax.lax.scan(
        step, (Progress(order.quantity, zero), zero, zero, zero), rows
    )
    return Outcome(progress.remaining, paid + timing, paid - gained + progress.remaining * gain[-1]), *steps


def rollout(executor: Executor, tape: Tape, side: Array, order: Order, terms: Terms) -> tuple[Outcome, Fill]:
    """Work one order on a tape. Under `vmap` over orders, the market is observed once for all of them."""
    return work(executor, window_of(executor, tape, side, order, terms), order, tape, terms)[:2]
