"""The cost to go on a grid of private states: quantities left, by places in the queue."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.execution.features import QUEUES, leads
from hrpm_jax.market.matching import Resting
from hrpm_jax.market.tape import Book, Flow, Levels

_UNROLLED_STEPS = 4
"""An accelerator does this many steps of a scan for little more than the price of one."""


class Location(NamedTuple):
    """Where states lie on the grid, as the weights that interpolate each axis."""

    points: Float[Array, " point *state"]
    slots: Float[Array, " slot *state"]

    def read(self, costs: Float[Array, "point slot *step"]) -> Float[Array, "*state"]:
        """The grid's costs at these states, whose last axes are the costs' own."""
        return sum(
            slot * sum(point * costs[row, column] for row, point in enumerate(self.points))
            for column, slot in enumerate(self.slots)
        )  # type: ignore[return-value]


def point_weights(place: Float[Array, "*state"], points: int) -> Float[Array, " point *state"]:
    """Linear between the points, which are at 0, 1, 2 and so on, and beyond the ends."""
    ramps = [
        jnp.clip(place - span, 0 if span else None, 1 if span < points - 2 else None) for span in range(points - 1)
    ]
    return jnp.stack([below - above for below, above in pairwise([jnp.float32(1), *ramps, jnp.float32(0)])])


def lasting_queues(book: Book, flow: Flow) -> Book:
    """The book with each queue cut to the part that matters in the coming step.

    What is cancelled brings every order behind it up to one place, where it is no better off than a new one.
    """
    volume = jnp.where(flow.sold.price[None] <= book.bids.price[:QUEUES, None], flow.sold.size[None], 0).sum(axis=1)
    lasting = (jnp.float32(flow.bid_queue[:QUEUES]) + volume).clip(0, book.bids.size[:QUEUES])
    return book._replace(bids=Levels(book.bids.price[:QUEUES], lasting))


def slot_orders(book: Book, size: Float[Array, "point 1 step"], places: int) -> Resting:
    """The resting order of each slot, as [point, slot, step].

    The first slot has none, which costs the same as being last in a queue. Each queue then has `places` slots, evenly
    spaced in `leads`.
    """
    nothing = jnp.zeros_like(book.mid)
    slots = [(nothing, nothing, nothing)] + [
        (book.bids.price[level], book.bids.size[level] > 0, book.bids.size[level] * (1 - (place + 1) / places) ** 2)
        for level in range(QUEUES)
        for place in range(places)
    ]
    price, rests, ahead = (jnp.stack(each).astype(jnp.float32) for each in zip(*slots, strict=True))
    return Resting(*jnp.broadcast_arrays(price, size * rests, ahead, 0.0, ahead))


def slot_weights(resting: Resting, book: Book, size: Array, places: int) -> Float[Array, " slot *state"]:
    """Orders as a blend of the slots, whose own orders are of `size`.

    A smaller one has a part of a slot's worth. That is more than its part of the size, since each lot that fills saves
    less than the one before.
    """
    first, whole = (1 - (1 - lots / size).clip(0) ** 2 for lots in (resting.size - resting.added, resting.size))
    added = whole - first
    both = zip(*(leads(resting.price, ahead, book) for ahead in (resting.ahead, resting.ahead_of_added)), strict=True)

    def near(lead: Array, place: int) -> Array:
        return jnp.maximum(1 - jnp.abs(lead * places - (place + 1)), 0)

    weights = [first * near(own, at) + added * near(other, at) for own, other in both for at in range(places)]
    return jnp.stack([jnp.ones_like(first) - sum(weights), *weights])


def costs_to_go(
    cost: Float[Array, "point slot step"], onward: Location, discount: Array, blocks: int
) -> Float[Array, "point slot step"]:
    """Each state's cost, plus the next step's cost to go at `onward`.

    The steps are cut into `blocks` that are worked side by side. More blocks take more sums, but fewer in a row.
    """
    (points, slots, steps), nodes = cost.shape, cost[..., 0].size

    def by_step(field: Array) -> Float[Array, "step block weight node"]:
        field = jnp.pad(field.reshape(-1, nodes, steps), ((0, 0), (0, 0), (0, -steps % blocks)))
        return field.reshape(len(field), nodes, blocks, -1).transpose(3, 2, 0, 1)

    cost, onward = by_step(cost)[:, :, 0], jax.tree.map(by_step, onward)
    backwards = partial(jax.lax.scan, reverse=True, unroll=min(blocks, _UNROLLED_STEPS))

    def step_back(later: Float[Array, "block node"], row: tuple[Array, Location]) -> tuple[Array, Array]:
        to_go = row[0] + discount * jax.vmap(Location.read)(row[1], later.reshape(blocks, points, slots))
        return to_go, to_go

    def block_back(later: Float[Array, " node"], terms: Float[Array, "term node"]) -> tuple[Array, Array]:
        return (jnp.append(later, 1)[:, None] * terms).sum(axis=0), later

    def terms_of(following: Float[Array, " node"], own: Array) -> Float[Array, "block node"]:
        return backwards(step_back, jnp.broadcast_to(following, (blocks, nodes)), (own * cost, onward))[0]

    following = jnp.zeros((blocks, nodes))
    if blocks > 1:
        # A block's first costs to go are linear: a term for each of those that follow it, and one for its own costs.
        units = jnp.eye(nodes + 1)
        terms = jax.vmap(terms_of)(units[:, :-1], units[:, -1])
        following = backwards(block_back, following[-1], terms.transpose(1, 0, 2))[1]
    to_go = backwards(step_back, following, (cost, onward))[1]
    return to_go.transpose(2, 1, 0).reshape(points, slots, -1)[..., :steps]
