"""The low-level MDP: one parent order, and the one `step` that moves it on.

Rules, learners, evaluation, backtests, the public `OrderEnv` and the live executor all go through it. A sale is
worked as a buy on the mirrored book.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, Num

from hrpm_jax import devices
from hrpm_jax.config import Settings
from hrpm_jax.errors import SettingsError
from hrpm_jax.market import matching
from hrpm_jax.market.history import MARKOUT_SECONDS, History, steps_in
from hrpm_jax.market.impact import pace_charge
from hrpm_jax.market.matching import MARKET, Fill, Messages, Resting
from hrpm_jax.market.tape import MOST_LOTS, Arrival, Book, Flow, Tape

OTHER_MARKOUT_SECONDS = (30, 1800)
"""Horizons that are reported beside `MARKOUT_SECONDS`. Nothing is chosen on them."""
_HALF = 0.5 + 2**0.5 / 1000
"""Even paces often come to exactly half a lot, which float noise would round either way."""
_NOISE = 1e-3
"""A quantity that is this little over a whole number of lots is not rounded up."""


@struct.dataclass
class ExecutionParams:
    """When orders are worked, what limits them, and how their fills are costed."""

    opening: Int[Array, ""]
    """The step at which the trading window opens."""
    mark_steps: Int[Array, ""]
    pace_rate: Float[Array, ""]
    span: int = struct.field(pytree_node=False)
    """Steps in the window."""
    fees: tuple[Any, Any] | None = None
    """The maker's and the taker's, as fractions of the notional."""
    max_participation: Float[Array, ""] | float | None = None
    keep_queue: bool = struct.field(pytree_node=False, default=True)
    other_mark_steps: tuple[int, ...] = struct.field(pytree_node=False, default=(1, 60))
    """`OTHER_MARKOUT_SECONDS` in steps."""

    @staticmethod
    def of(settings: Settings, history: History) -> ExecutionParams:
        execution, market = settings.execution, settings.market
        opening = round(execution.window_start_minutes * 60 / settings.data.step_seconds)
        span = (
            steps_in(execution.window_minutes * 60, settings) if execution.window_minutes else history.steps - opening
        )
        if span < 1 or opening + span > history.steps:
            raise SettingsError(
                "execution.window_start_minutes and execution.window_minutes run past the close: the session "
                f"has {history.steps * settings.data.step_seconds / 60:g} minutes"
            )
        return ExecutionParams(
            jnp.int32(opening),
            jnp.int32(steps_in(MARKOUT_SECONDS, settings)),
            jnp.float32(market.pace_charge),
            span,
            (jnp.float32(market.maker_fee), jnp.float32(market.taker_fee))
            if market.maker_fee or market.taker_fee
            else None,
            execution.max_participation and jnp.float32(execution.max_participation),
            execution.keep_queue,
            tuple(steps_in(seconds, settings) for seconds in OTHER_MARKOUT_SECONDS),
        )

    def window(self, tape: Tape) -> tuple[Array, Array]:
        """The start and deadline, within what the tape recorded."""
        start = self.opening.clip(tape.first, tape.last)
        return start, (self.opening + self.span).clip(start, tape.last)

    def barrier(self, arrays: Any) -> Any:
        return devices.barrier(arrays, self.mark_steps >= 0)


class Order(NamedTuple):
    """The high level's subtask: lots to buy between two steps of a tape that faces their side."""

    quantity: Num[Array, ""]
    start: Int[Array, ""]
    deadline: Int[Array, ""]
    resting: Any = None
    """In `Executor.act`, what it has `Resting` in the book."""


class Child(NamedTuple):
    """What should be resting from now on. Fractions of a lot are carried until they make one.

    The same price keeps the order's place, and so does a smaller quantity. Added quantity joins at the back.
    """

    limit_price: Float[Array, ""]
    """`MARKET` cancels what rests, and buys the quantity at once."""
    quantity: Num[Array, ""]
    market_quantity: Any = 0.0
    """Lots to buy at once besides, rounded up. What rests keeps its place."""


class OrderState(NamedTuple):
    """Lots are int32, or float32 for a learner, to which a fraction is a whole lot sent that fraction of the time."""

    remaining: Num[Array, ""]
    carry: Float[Array, ""]
    """Lots asked for but not yet sent, at most about half of one either way."""
    resting: Resting

    @property
    def unsent(self) -> Float[Array, ""]:
        """The quantity left as an executor sees it, so that rounding does not bend its schedule."""
        return jnp.where(self.remaining > 0, self.remaining - self.carry, 0)


class TimeStep(NamedTuple):
    """What every order on a tape shares at one step. An executor is shown only the book."""

    step: Int[Array, ""]
    book: Book
    traded: Float[Array, ""]
    flow: Flow
    arrival: Arrival | None
    gain: Float[Array, ""]
    """The mid's rise from now until fills are marked."""


class Result(NamedTuple):
    """What one step came to. Costs are price times lots."""

    asked: Child
    sent: Child
    """In whole lots, and within the order's limits. With nothing to rest, its price is `MARKET`."""
    fill: Fill
    messages: Messages
    pace_charge: Float[Array, ""]
    fees: Float[Array, ""]

    @property
    def paid_over_mid(self) -> Float[Array, ""]:
        return self.fill.premium + self.pace_charge + self.fees


def clipped(value: ArrayLike, low: ArrayLike, high: ArrayLike) -> Array:
    """Like `jnp.clip`, but NaN becomes `low`, which also takes a third of the instructions."""
    value = jnp.where(jnp.greater(value, low), value, low)
    return jnp.where(value < high, value, high)


def rounded_up(lots: Array) -> Array:
    """Whole lots, with no extra one for float noise."""
    return jnp.ceil(lots - _NOISE)


def reset(quantity: Num[Array, ""]) -> OrderState:
    quantity = jnp.asarray(quantity)
    return OrderState(quantity, jnp.zeros_like(quantity, jnp.float32), Resting.nothing(quantity))


def time_steps(tape: Tape, gains: Float[Array, " step"]) -> TimeStep:
    return TimeStep(jnp.arange(len(gains)), tape.books, tape.traded, tape.flow, tape.arrival, gains)


def mid_gains(tape: Tape, mark_steps: Array) -> Float[Array, " step"]:
    return tape.books.mid[jnp.minimum(jnp.arange(tape.steps + 1) + mark_steps, tape.last)] - tape.books.mid


def markout(result: Result, now: TimeStep) -> Float[Array, ""]:
    """A step's cost against the later mid: minus the low-level reward, before commission."""
    return result.paid_over_mid - result.fill.quantity * now.gain


@jax.jit(inline=True)  # traced once, however many programs use it
def step(
    params: ExecutionParams, tape: Tape, order: Order, state: OrderState, child: Child, now: TimeStep
) -> tuple[OrderState, Result]:
    """Send a child order, and let the market run until the next decision.

    Args:
        params: The same for every order of a study.
        tape: Only its trailing statistics and `traded` are read.
        order: The parent order. Outside its window nothing rests, and at its deadline the rest goes to market.
        state: Where the order stands.
        child: What should be resting.
        now: This step of the tape, facing the order's side.

    Returns:
        The next state, and what was sent, filled and paid.
    """
    fractional = jnp.issubdtype(state.remaining.dtype, jnp.floating)
    carry, sent = _send(params, tape, order, state, child, now, fractional)
    carry, sent = params.barrier((carry, sent))
    share = jnp.minimum(sent.quantity + sent.market_quantity, 1) if fractional else 1
    lots, at_market = (own / jnp.maximum(share, 1e-20) if fractional else own for own in sent[1:])

    resting, book, flow, in_flight = state.resting, now.book, now.flow, None
    if now.arrival is not None:
        # Until the messages arrive, the old order can fill. Those lots count towards the new one, as on a replace.
        resting, in_flight = matching.wait(resting, book, flow, params.barrier)
        book, flow = now.arrival
        at_market -= (in_flight.rested - lots).clip(0, at_market)
        lots = jnp.maximum(lots - in_flight.rested, 0)
    if not params.keep_queue:  # it has expired by the next book
        flow = flow._replace(next_ask=flow.next_ask._replace(size=jnp.zeros_like(flow.next_ask.size)))
    is_market = sent.limit_price == MARKET
    price, at_market = jnp.where(is_market, 0, sent.limit_price), at_market + jnp.where(is_market, lots, 0)
    lots = jnp.where(is_market, 0, lots)
    orders, changes = matching.messages(resting, price, lots)
    resting, fill = matching.match(resting, book, flow, price, lots, at_market, params.barrier)
    if in_flight is not None:
        fill = jax.tree.map(jnp.add, fill, in_flight)
    if not params.keep_queue:
        changes, resting = changes + (resting.size > 0), Resting.nothing(resting.size)

    costs = fill, *charges(params, tape, fill, book.mid)
    fill, impact, fees = jax.tree.map(lambda field: share * field, costs) if fractional else costs
    result = Result(child, sent, fill, Messages(orders + (at_market > 0), changes), impact, fees)
    return OrderState(state.remaining - fill.quantity, carry, resting), result


def charges(params: ExecutionParams, tape: Tape, fill: Fill, mid: Array) -> tuple[Array, Array]:
    """A fill's pace charge, and its maker and taker fees."""
    impact = pace_charge(params.pace_rate, fill.taken, tape.step_volume, tape.step_volatility)
    if params.fees is None:
        return impact, jnp.zeros_like(impact)
    made, taken = jnp.abs(fill.rested * mid + fill.rested_premium), jnp.abs(fill.taken * mid + fill.taken_premium)
    return impact, params.fees[0] * made + params.fees[1] * taken


def _send(
    params: ExecutionParams, tape: Tape, order: Order, state: OrderState, child: Child, now: TimeStep, fractional: bool
) -> tuple[Float[Array, ""], Child]:
    """The new carry, and the child order within the window, what is left and the cap on participation."""
    left, room = state.remaining.astype(jnp.float32), state.remaining
    working, due = (now.step >= order.start) & (now.step < order.deadline), now.step == order.deadline
    price = jnp.where(due, MARKET, child.limit_price)
    lots = jnp.where(due, left, jnp.where(working & (price > -MARKET), clipped(child.quantity, 0, left), 0))
    at_market, carry = jnp.where(working, clipped(child.market_quantity, 0, left), 0), state.carry
    if not fractional:
        carry, lots = _whole_lots(state, price, lots)
        at_market = rounded_up(at_market).astype(jnp.int32)
    if params.max_participation is not None:
        allowed = params.max_participation * (now.traded - tape.traded[order.start])
        allowed = (allowed if fractional else allowed + _NOISE).clip(0, MOST_LOTS).astype(room.dtype)
        room = (allowed - (order.quantity - state.remaining)).clip(0, room)
    at_market = jnp.minimum(at_market, room)
    lots = jnp.minimum(lots, room - at_market)
    return carry, Child(jnp.where(lots > 0, price, MARKET), lots, at_market)


def _whole_lots(state: OrderState, price: Array, quantity: Array) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """The new carry, and the lots. A quantity within a lot of what rests at its price leaves that alone."""
    resting, wanted = state.resting, quantity + state.carry
    whole = jnp.where(quantity > 0, jnp.floor(wanted + _HALF), 0)
    stays = (price == resting.price) & (quantity > 0) & (resting.size > 0) & (jnp.abs(quantity - resting.size) < 1)
    everything = quantity >= state.remaining  # float32 cannot count to the last of 1e8 lots
    return (
        jnp.where(everything, 0, jnp.where(stays, state.carry, wanted - whole)),
        jnp.where(everything, state.remaining, jnp.where(stays, resting.size, whole.astype(jnp.int32))),
    )
