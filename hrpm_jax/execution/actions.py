"""What the network's discrete actions mean, and the band that keeps it near its schedule."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.orders import Child, Order
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book

REACH = 3
"""Price actions run from this level of the own side to this level of the opposite one."""
_LEAST_SLACK = 2
"""Lots. Whole lots alone put an order up to one lot off its schedule."""


def resting_prices(count: int) -> int:
    """How many of `count` price actions lie short of the opposite touch."""
    return int((np.linspace(-REACH, REACH, count) < 1 - 1e-9).sum())


def ladder_price(book: Book, position: Float[Array, "*action"]) -> Float[Array, "*action"]:
    """The limit price at -3 to -1 (bids, to the touch), 0 (a tick better, if it fits) or 1 to 3 (asks).

    Positions in between round down to the tick.
    """
    bids, asks = book.bids.price, book.asks.price
    inside = jnp.where(asks[0] - bids[0] > 1.5 * book.tick, bids[0] + book.tick, bids[0])
    rungs = [
        *(bids[level] for level in reversed(range(REACH))),
        inside,
        *(asks[level] for level in range(REACH)),
    ]
    price = jnp.broadcast_to(rungs[-1], position.shape)
    for rung in reversed(range(2 * REACH)):
        part = position - (rung - REACH)
        ticks = jnp.floor(part * (rungs[rung + 1] - rungs[rung]) / book.tick + 1e-2)
        price = jnp.where(part < 1, rungs[rung] + ticks * book.tick, price)
    return price


class Plan(NamedTuple):
    """Where an order stands against its schedule at one step, in lots."""

    pace: Float[Array, ""]
    """What the schedule would trade now, of what is left."""
    due: Float[Array, ""]
    """What would be left had the schedule been kept."""
    slack: Float[Array, ""]
    """How far from that the band reaches."""
    least: Float[Array, ""]
    """What must be traded now to stay in the band."""
    most: Float[Array, ""]


@struct.dataclass
class Actions:
    positions: Float[Array, " price"]
    multiples: Float[Array, " quantity"]
    band: Float[Array, ""]
    urgency: Float[Array, ""]
    """Almgren and Chriss's kappa T: the root of the risk aversion."""

    @staticmethod
    def of(settings: ExecutionSettings) -> "Actions":
        positions = np.linspace(-REACH, REACH, settings.n_prices)
        multiples = np.append(0, np.geomspace(1, settings.largest_multiple, settings.n_quantities - 1))
        fields = (positions, multiples, settings.band, max(settings.risk_aversion**0.5, 1e-3))
        return Actions(*(jnp.asarray(field, jnp.float32) for field in fields))

    def schedule(self, order: Order, step: Array) -> Float[Array, ""]:
        """The share of the order left at a step: Almgren and Chriss's sinh curve, even at no urgency."""
        left = ((order.deadline - step) / jnp.maximum(order.deadline - order.start, 1)).clip(0, 1)
        return jnp.sinh(self.urgency * left) / jnp.sinh(self.urgency)

    def slack(self, order: Order) -> Float[Array, ""]:
        return jnp.maximum(self.band * order.quantity, _LEAST_SLACK)

    def band_at(self, order: Order, step: Array) -> tuple[Array, Array]:
        """The least and the most that can be left at a step."""
        due, slack = order.quantity * self.schedule(order, step), self.slack(order)
        return jnp.maximum(due - slack, 0), jnp.minimum(due + slack, order.quantity)

    def plan(self, order: Order, step: Array, remaining: Float[Array, ""]) -> Plan:
        now, then, slack = self.schedule(order, step), self.schedule(order, step + 1), self.slack(order)
        behind = remaining - then * order.quantity
        pace = remaining * (1 - then / jnp.maximum(now, 1e-30))
        return Plan(pace, now * order.quantity, slack, (behind - slack).clip(0), (behind + slack).clip(0, remaining))


def guarded(limit_price: Array, quantity: Array, book: Book, plan: Plan) -> Child:
    """The child order, cut so as not to run ahead of the band. One that falls behind it goes to market."""
    quantity = jnp.minimum(quantity, plan.most)
    late, crosses = plan.least > 0, limit_price >= book.asks.price[0]
    catch_up = jnp.maximum(plan.least, jnp.where(crosses, quantity, 0))
    return Child(jnp.where(late, MARKET, limit_price), jnp.where(late, catch_up, quantity))
