"""What the network's discrete actions mean, and the band that keeps it near its schedule."""

from typing import Any, NamedTuple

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


def _rungs(book: Book) -> list[Array]:
    bids, asks = book.bids.price, book.asks.price
    inside = jnp.where(asks[0] - bids[0] > 1.5 * book.tick, bids[0] + book.tick, bids[0])
    return [*(bids[level] for level in reversed(range(REACH))), inside, *(asks[level] for level in range(REACH))]


def _between(rungs: list[Array], rung: int, part: Array | float, tick: Array) -> Array:
    return rungs[rung] + jnp.floor(part * (rungs[rung + 1] - rungs[rung]) / tick + 1e-2) * tick


def ladder_price(book: Book, position: Float[Array, "*action"]) -> Float[Array, "*action"]:
    """The limit price at -3 to -1 (bids, to the touch), 0 (a tick better, if it fits) or 1 to 3 (asks).

    Positions in between round down to the tick.
    """
    rungs = _rungs(book)
    price = rungs[-1]
    for rung in reversed(range(2 * REACH)):
        part = position - (rung - REACH)
        price = jnp.where(part < 1, _between(rungs, rung, part, book.tick), price)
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
    multiples: Float[Array, " quantity"]
    band: Float[Array, ""]
    urgency: Float[Array, ""]
    """Almgren and Chriss's kappa T: the root of the risk aversion."""
    n_prices: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings) -> "Actions":
        paces = np.append(0, np.geomspace(1, settings.largest_multiple, settings.n_quantities - 1))
        fields: tuple[Any, ...] = (paces, settings.band, max(settings.risk_aversion**0.5, 1e-3))
        multiples, band, urgency = (jnp.asarray(np.float32(field)) for field in fields)
        return Actions(multiples, band, urgency, settings.n_prices)

    def prices(self, book: Book) -> list[Array]:
        """`ladder_price` at each price action's position. They are evenly spaced."""
        rungs, spans = _rungs(book), self.n_prices - 1
        places = (divmod(2 * REACH * action, spans) for action in range(self.n_prices))
        return [_between(rungs, rung, rest / spans, book.tick) if rest else rungs[rung] for rung, rest in places]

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
        # 1 - then / now, in a form that does not lose its digits to the subtraction.
        length = jnp.maximum(order.deadline - order.start, 1)
        left, half = (order.deadline - step).clip(1, length), self.urgency / length / 2
        pace = remaining * (2 * jnp.cosh(half * (2 * left - 1)) * jnp.sinh(half) / jnp.sinh(2 * half * left))
        return Plan(pace, now * order.quantity, slack, (behind - slack).clip(0), (behind + slack).clip(0, remaining))


def guarded(limit_price: Array, quantity: Array, book: Book, plan: Plan) -> Child:
    """The child order, cut so as not to run ahead of the band. One that falls behind it goes to market."""
    quantity = jnp.minimum(quantity, plan.most)
    late, crosses = plan.least > 0, limit_price >= book.asks.price[0]
    catch_up = jnp.maximum(plan.least, jnp.where(crosses, quantity, 0))
    return Child(jnp.where(late, MARKET, limit_price), jnp.where(late, catch_up, quantity))
