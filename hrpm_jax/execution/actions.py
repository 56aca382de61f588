"""What the network's discrete actions mean.

In each step it has an order that rests and one that crosses the spread. Each has a branch for its price and one for
its quantity. Arrays have the actions on their first axis, and after that the shape of the states.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.baselines import overdue, within_band
from hrpm_jax.execution.env import Child, rounded_up
from hrpm_jax.execution.ladder import ladder_prices, resting_prices
from hrpm_jax.execution.schedule import Plan, Schedule
from hrpm_jax.market.matching import Resting
from hrpm_jax.market.tape import Book

FOLLOW, NOTHING, KEEP = 0, 1, 2
"""A price branch starts with these: do as the rule does, have no order, or leave the resting order alone."""
RESTING_LADDER, CROSSING_LADDER = KEEP + 1, NOTHING + 1
"""Where the ladder's prices start in each price branch."""
_NEAR_ENOUGH = (0.8, 1.12)
"""As multiples of the size that rests. Amending by less would send many more messages for next to nothing."""
_LAST_BLOCK = 0.1
"""What may fall due at the deadline, in step volumes."""


class Branches(NamedTuple):
    """Something for each branch."""

    resting_price: Any
    resting_quantity: Any
    crossing_price: Any
    crossing_quantity: Any


def first_best(scores: Float[Array, " action *state"]) -> Int[Array, "*state"]:
    """`argmax` over the actions. Unrolled, it fuses with its inputs and vectorises over the states."""
    action, best = jnp.zeros(scores.shape[1:], jnp.int32), scores[0]
    for number in range(1, len(scores)):
        action, best = jnp.where(scores[number] > best, number, action), jnp.maximum(scores[number], best)
    return action


def pick(values: Float[Array, " action *state"], action: Int[Array, "*state"]) -> Float[Array, "*state"]:
    """Each state's value at its action, with no gather."""
    value = values[0]
    for number in range(1, len(values)):
        value = jnp.where(action == number, values[number], value)
    return value


class Options(NamedTuple):
    """What can be sent in a state."""

    plan: Plan
    overdue: Array
    """The lots that must go to market whatever is chosen."""
    resting: Resting
    rule: Child
    """What the tuned rule would send."""
    prices: Float[Array, " price *state"]
    """The ladder's that rest."""
    offered: Float[Array, " price *state"]
    """The lots shown up to each of its others."""
    sizes: Float[Array, " quantity *state"]

    def held(self, price: Array, lots: Array) -> Array:
        """The lots to rest at a price. An order that is there already is left alone if its size is near enough."""
        size, (least, most) = self.resting.size, _NEAR_ENOUGH
        return jnp.where((price == self.resting.price) & (lots > least * size) & (lots < most * size), size, lots)

    def resting_orders(self, lots: Array) -> tuple[Array, Array]:
        """The price and size of each action of the resting price branch, for a quantity."""
        return (
            _joined([self.rule.limit_price, 0.0, self.resting.price], self.prices),
            _joined([self.rule.quantity, 0.0, self.resting.size], self.held(self.prices, lots)),
        )

    def crossing_orders(self, lots: Array) -> Array:
        """What each action of the crossing price branch takes, for a quantity."""
        return _joined([self.rule.market_quantity, 0.0], jnp.minimum(self.offered, lots))

    def child(self, price: Array, size: Array, crossed: Array) -> Child:
        """Both orders, within the band."""
        child = within_band(price, size, self.plan, jnp.maximum(crossed, self.overdue))
        return Child(child.limit_price, jnp.floor(child.quantity), rounded_up(child.market_quantity))

    def orders(self, actions: Branches) -> tuple[Array, Array, Array]:
        """The resting price and size, and the lots to cross with, of an action from each branch."""
        prices, sizes = self.resting_orders(pick(self.sizes, actions.resting_quantity))
        crossed = self.crossing_orders(pick(self.sizes, actions.crossing_quantity))
        return (
            pick(prices, actions.resting_price),
            pick(sizes, actions.resting_price),
            pick(crossed, actions.crossing_price),
        )


def _joined(first: list[Any], ladder: Array) -> Array:
    return jnp.concatenate([*(jnp.full((1, *ladder.shape[1:]), each, jnp.float32) for each in first), ladder])


@struct.dataclass
class Actions:
    multiples: Float[Array, " quantity"]
    """Of the schedule's pace. The first is 0, which the network has as `NOTHING`."""
    schedule: Schedule
    n_prices: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings) -> Actions:
        paces = np.append(0, np.geomspace(1, settings.largest_multiple, settings.n_quantities - 1))
        return Actions(jnp.asarray(np.float32(paces)), Schedule.of(settings), settings.n_prices)

    @property
    def counts(self) -> Branches:
        resting, sizes = resting_prices(self.n_prices), self.multiples.shape[-1] - 1
        return Branches(RESTING_LADDER + resting, sizes, CROSSING_LADDER + self.n_prices - resting, sizes)

    def options(
        self, book: Book, plan: Plan, remaining: Array, resting: Resting, rule: Child, step_volume: Array
    ) -> Options:
        """The book may be of one step, or have the steps on its last axis, as the states then do."""
        sizes = jnp.minimum(rounded_up(jnp.multiply.outer(self.multiples[1:], plan.pace)).clip(1), jnp.floor(plan.most))
        prices, limits = jnp.split(ladder_prices(book, self.n_prices), [resting_prices(self.n_prices)])
        offered = jnp.where(book.asks.price <= limits[:, None], jnp.float32(book.asks.size), 0).sum(axis=1)

        def for_each_state(field: Array) -> Array:
            field = jnp.expand_dims(field, range(1, 1 + sizes.ndim - field.ndim))
            return jnp.broadcast_to(field, (len(field), *sizes.shape[1:]))

        late = overdue(plan, remaining, block=_LAST_BLOCK * step_volume)
        return Options(plan, late, resting, rule, for_each_state(prices), for_each_state(offered), sizes)
