"""What the network's discrete actions mean."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.env import Child
from hrpm_jax.execution.schedule import Plan, Schedule
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book

REACH = 3
"""Price actions run from this level of the own side to this level of the opposite one."""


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


@struct.dataclass
class Actions:
    multiples: Float[Array, " quantity"]
    schedule: Schedule
    n_prices: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings) -> "Actions":
        paces = np.append(0, np.geomspace(1, settings.largest_multiple, settings.n_quantities - 1))
        return Actions(jnp.asarray(np.float32(paces)), Schedule.of(settings), settings.n_prices)

    def prices(self, book: Book) -> list[Array]:
        """`ladder_price` at each price action's position. They are evenly spaced."""
        rungs, spans = _rungs(book), self.n_prices - 1
        places = (divmod(2 * REACH * action, spans) for action in range(self.n_prices))
        return [_between(rungs, rung, rest / spans, book.tick) if rest else rungs[rung] for rung, rest in places]


def guarded(limit_price: Array, quantity: Array, book: Book, plan: Plan) -> Child:
    """The child order, cut so as not to run ahead of the band. One that falls behind it goes to market."""
    quantity = jnp.minimum(quantity, plan.most)
    late, crosses = plan.least > 0, limit_price >= book.asks.price[0]
    catch_up = jnp.maximum(plan.least, jnp.where(crosses, quantity, 0))
    return Child(jnp.where(late, MARKET, limit_price), jnp.where(late, catch_up, quantity))
