"""Executors' costs over many tapes, both sides and several sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrpm_jax import devices
from hrpm_jax.execution.env import ExecutionParams, Order, mid_gains
from hrpm_jax.execution.rollout import Executor, rollout
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.market.tape import SIDES, Tape, bytes_per_step

_CACHED_ORDER_BYTES = 2500
"""It gives a CPU about 4,000 orders at once. With fewer, XLA's cost for each operation outweighs the work."""


class Costs(NamedTuple):
    """Costs are in basis points of the order's value at the start. Positive is worse."""

    shortfall_bps: Array
    markout_bps: Array
    slippage_bps: Array
    """Definition 7: the average price against the mid at the deadline, before the pace charge and fees."""
    passive_share: Array
    """The share of filled lots that had rested."""
    fill_rate: Array
    messages: Array
    """New orders, cancels and cuts in size."""
    orders: Array
    """The new orders among them."""
    fills: Array
    """What a step took counts as one fill, and what filled as it rested as another."""
    markout_30s_bps: Array
    """Like `markout_bps`, which is at 5 minutes. A horizon is at least one step, and ends at the tape's last book."""
    markout_30min_bps: Array
    markout_close_bps: Array


def order_of_size(tape: Tape, size: Float[Array, ""], params: ExecutionParams) -> Order:
    """An order for a share of the usual daily volume, over the trading window."""
    lots = jnp.round(size * tape.step_volume * tape.steps).clip(1, MOST_HELD).astype(jnp.int32)
    return Order(lots, *params.window(tape))


def costs_of(
    executor: Executor, tape: Tape, side: Int[Array, ""], size: Float[Array, ""], params: ExecutionParams
) -> Costs:
    order = order_of_size(tape, size, params)
    outcome, results = rollout(executor, tape, side, order, params)
    mid = tape.books.mid
    per_bp = 1e4 / (order.quantity * mid[order.start])
    filled = order.quantity - outcome.unfilled
    drift = side * order.quantity * (mid[order.deadline] - mid[order.start])

    def markout_at(steps: int) -> Array:
        """Only the mids that fills are marked against differ, so a program that does not read this pays nothing."""
        further = mid_gains(tape, jnp.int32(steps)) - mid_gains(tape, params.mark_steps)
        further = jax.lax.dynamic_slice_in_dim(further, params.opening, params.span + 1)
        return (outcome.markout - side * (results.fill.quantity * further).sum()) * per_bp

    return Costs(
        outcome.shortfall * per_bp,
        outcome.markout * per_bp,
        (outcome.shortfall - drift - (results.pace_charge + results.fees).sum()) * per_bp,
        results.fill.rested.sum() / jnp.maximum(filled, 1),
        filled / order.quantity,
        (results.messages.orders + results.messages.changes).sum(),
        results.messages.orders.sum(),
        ((results.fill.taken > 0).astype(jnp.int32) + (results.fill.rested > 0)).sum(),
        *map(markout_at, (*params.other_mark_steps, tape.steps)),
    )


def tapes_in_flight(tapes: Tape, orders: int = 1) -> int:
    """How many to work at once, with this many orders on each."""
    steps, levels = tapes.books.asks.size.shape[-2:]
    size = steps * bytes_per_step(levels, tapes.arrival is not None, len(tapes.extra or ()))
    what = f"a day of {steps:,} steps with {orders:,} orders"
    return devices.in_flight(size + 16 * steps * orders, what, cached=size + _CACHED_ORDER_BYTES * orders)


def over_tapes(function: Callable[[Tape, Array], Any], tapes: Tape, orders: int = 1, gather: bool = True) -> Any:
    """A function of a tape and a side, mapped over all devices to arrays of shape [tape, `SIDES`, ...]."""

    def on(tape: Tape) -> Any:
        return jax.vmap(function, (None, 0))(tape, jnp.array(SIDES))

    return devices.spread(on, tapes_in_flight(tapes, len(SIDES) * orders), gather)(tapes)


@jax.jit
def evaluate(executor: Executor, tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams) -> Costs:
    """Costs of shape [tape, `SIDES`, size]."""
    return over_tapes(
        lambda tape, side: jax.vmap(lambda size: costs_of(executor, tape, side, size, params))(sizes), tapes, len(sizes)
    )
