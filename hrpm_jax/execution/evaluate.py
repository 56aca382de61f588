"""Executors' costs over many tapes, both sides and several sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrpm_jax import devices
from hrpm_jax.execution.orders import Executor, Order, Terms, rollout
from hrpm_jax.market.impact import pace_charge
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.market.matching import Fill
from hrpm_jax.market.tape import BUY, SELL, Tape

SIDES = (BUY, SELL)


class Costs(NamedTuple):
    """Costs are in basis points of the order's value at the start. Positive is worse."""

    shortfall_bps: Array
    markout_bps: Array
    slippage_bps: Array
    """Definition 7: the average price against the mid at the deadline, before the pace charge."""
    passive_share: Array
    """The share of filled lots that had rested."""
    fill_rate: Array


def order_of_size(tape: Tape, size: Float[Array, ""], terms: Terms) -> Order:
    """An order for a share of the usual daily volume, over the trading window."""
    lots = jnp.round(size * tape.step_volume * tape.steps).clip(1, MOST_HELD).astype(jnp.int32)
    return Order(lots, *terms.window(tape))


def costs_of(executor: Executor, tape: Tape, side: Int[Array, ""], size: Float[Array, ""], terms: Terms) -> Costs:
    order = order_of_size(tape, size, terms)
    outcome, fills = rollout(executor, tape, side, order, terms)
    mid = tape.books.mid
    per_bp = 1e4 / (order.quantity * mid[order.start])
    filled = order.quantity - outcome.unfilled
    drift = side * order.quantity * (mid[order.deadline] - mid[order.start])
    return Costs(
        outcome.shortfall * per_bp,
        outcome.markout * per_bp,
        (outcome.shortfall - drift - pace_paid(fills, tape, terms)) * per_bp,
        (filled - fills.taken.sum()) / jnp.maximum(filled, 1),
        filled / order.quantity,
    )


def pace_paid(fills: Fill, tape: Tape, terms: Terms) -> Float[Array, ""]:
    """The pace charge on a whole order's fills."""
    return pace_charge(terms.pace_rate, fills.taken, tape.step_volume, tape.step_volatility).sum()


def tapes_in_flight(tapes: Tape, orders: int = 1) -> int:
    """How many to work at once, with this many orders on each."""
    steps, levels = tapes.books.asks.size.shape[-2:]
    return devices.in_flight(steps * (32 * levels + 16 * orders), f"a day of {steps:,} steps with {orders:,} orders")


def over_tapes(function: Callable[[Tape, Array], Any], tapes: Tape, orders: int = 1, gather: bool = True) -> Any:
    """A function of a tape and a side, mapped over all devices to arrays of shape [tape, `SIDES`, ...]."""

    def on(tape: Tape) -> Any:
        return jax.vmap(function, (None, 0))(tape, jnp.array(SIDES))

    return devices.spread(on, tapes_in_flight(tapes, orders), gather)(tapes)


@jax.jit
def evaluate(executor: Executor, tapes: Tape, sizes: Float[Array, " size"], terms: Terms) -> Costs:
    """Costs of shape [tape, `SIDES`, size]."""
    return over_tapes(
        lambda tape, side: jax.vmap(lambda size: costs_of(executor, tape, side, size, terms))(sizes), tapes, len(sizes)
    )
