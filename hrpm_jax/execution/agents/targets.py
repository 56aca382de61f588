"""What every action is worth on one training window, in step volatilities times lots.

Arrays are [action, state, step], so that the long axis is the one that vectorises.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hrpm_jax.execution import env
from hrpm_jax.execution.actions import CROSSING_LADDER, NOTHING, RESTING_LADDER, Branches, first_best, pick
from hrpm_jax.execution.agents import cost_to_go
from hrpm_jax.execution.agents.bdq import Choice, Stock
from hrpm_jax.execution.agents.cost_to_go import Location
from hrpm_jax.execution.agents.training_set import Batch, EpisodeSpec, TrainingSet
from hrpm_jax.execution.env import Child, Order, TimeStep
from hrpm_jax.execution.features import usual_size
from hrpm_jax.execution.ladder import REACH, ladder_prices
from hrpm_jax.execution.rewards import step_cost
from hrpm_jax.market.matching import BACK, Resting, in_view
from hrpm_jax.market.tape import SIDES, Book, Tape, facing, levels_first

Head = Callable[[Array], Array]
"""The network, with its weights and this window's market, from private features to outputs."""
_RESTING_ODDS = (0.05, 0.2, 0.65, 0.75)
"""Drawn states rest at the third level, the second, the touch or inside it, with these cumulative odds."""
_TOUCH_PERIOD = 3
"""Resting quantities are tried at the touch once in so many steps. At a price that never fills, all look alike."""


class Targets(NamedTuple):
    value: Float[Array, "state step"]
    """Minus the cost to go, for each lot left."""
    advantages: Branches
    """Each action's saving on having no such order."""
    counted: Bool[Array, "state step"]
    """Whether there is anything to decide."""


class Grid(NamedTuple):
    """Each step's private states: whole quantities left, by places in the queues."""

    lowest: Float[Array, " step"]
    spacing: Float[Array, " step"]
    queues: Book


class GridWindow(NamedTuple):
    """A training order's steps, facing its side."""

    training_set: TrainingSet
    order: Order
    outline: Tape
    stock: Stock
    arrival_price: Float[Array, ""]
    now: TimeStep
    inputs: Float[Array, "step lookback feature"]
    """What the encoder is shown."""
    highest: Float[Array, " step"]
    """The most that the band lets be left."""
    grid: Grid
    points: int
    places: int

    @staticmethod
    def of(training_set: TrainingSet, spec: EpisodeSpec, batch: Batch, points: int, places: int) -> GridWindow:
        order, tape, params, policy = spec.order, batch.tape, training_set.execution_params, training_set.policy
        steps = facing(env.time_steps(tape, batch.gains[spec.side]), jnp.array(SIDES)[spec.side])
        day = steps, policy.windows(batch.features[spec.side])
        if params.span < tape.steps:
            day = jax.tree.map(lambda field: jax.lax.dynamic_slice_in_dim(field, order.start, params.span + 1), day)
        now = params.barrier(levels_first(day[0]))
        low, high = policy.actions.schedule.band_at(order, now.step.clip(order.start))
        low, high = jnp.ceil(low), jnp.floor(high)
        spacing = jnp.ceil((high - low) / (points - 1)).clip(1)
        grid = Grid(low, spacing, cost_to_go.lasting_queues(now.book, now.flow))
        outline, price = tape.only("traded"), tape.books.mid[order.start]
        return GridWindow(training_set, order, outline, Stock.of(tape), price, now, day[1], high, grid, points, places)

    def choose(self, head: Head, remaining: Array, resting: Resting) -> Choice:
        order = self.order._replace(resting=resting)
        return self.training_set.policy.choose(head, self.stock, self.now.book, order, self.now.step, remaining)

    def greedy_costs(self, head: Head) -> Float[Array, "point slot step"]:
        """The greedy policy's cost to go from each state of the grid."""
        barrier, grid = self.training_set.execution_params.barrier, self.grid
        left = grid.lowest + grid.spacing * jnp.arange(self.points)[:, None, None]
        resting = cost_to_go.slot_orders(grid.queues, self._usual_size(left), self.places)
        left, resting = barrier((jnp.broadcast_to(left, resting.size.shape), resting))
        choice = self.choose(head, left, resting)
        cost, left, resting = self._attempt(left, resting, barrier(choice.child(choice.greedy)))
        cost, onward = barrier((cost, self._following()._locate(left, resting)))
        solve = partial(cost_to_go.costs_to_go, cost, onward, self.training_set.discount)
        # A processor pays for each sum, and an accelerator for each step in a row.
        return jax.lax.platform_dependent(cpu=lambda: solve(1), default=lambda: solve(math.isqrt(len(grid.lowest))))

    def draw_states(self, key: PRNGKeyArray, count: int) -> tuple[Array, Resting]:
        """At each step, whole lots left across the band, with resting orders of varied prices, sizes and places."""
        book, low = self.now.book, self.grid.lowest
        left, rung, size, place, split, gap = jax.random.uniform(key, (6, count, len(low)))
        left = jnp.floor(low + (jnp.arange(count)[:, None] + left) / count * (self.highest - low + 1))
        rung = jnp.asarray(sum(rung >= odds for odds in _RESTING_ODDS))
        prices = ladder_prices(book, 2 * REACH + 1)[: REACH + 1]
        price = pick(jnp.broadcast_to(prices[:, None], (len(prices), *left.shape)), rung)
        size = jnp.minimum(jnp.ceil(self._usual_size(left) * 2 ** (1 - 5 * size**2)), left)
        size = jnp.where((rung < len(prices)) & (self.places > 0), size, 0)
        back = in_view(Resting(price, size, jnp.full_like(size, BACK), size, size), book).ahead
        ahead, added = jnp.floor(back * place**1.5), jnp.floor(size * (2 * split - 1).clip(0))
        resting = Resting(price, size, ahead, added, jnp.floor(ahead + (back - ahead) * gap))
        return self.training_set.execution_params.barrier((left, resting))

    def burnt_in(self, head: Head, drawn: tuple[Array, Resting], steps: int) -> tuple[Array, Resting]:
        """The states that the greedy policy comes to from those drawn `steps` earlier, or at the order's start."""

        def advance(_: Array, states: tuple[Array, Resting]) -> tuple[Array, Resting]:
            choice = self.choose(head, *states)
            _, left, resting = self._attempt(*states, choice.child(choice.greedy))
            left, resting = jax.tree.map(partial(jnp.roll, shift=1, axis=-1), (left, resting))
            has_begun = self.now.step > self.order.start
            return jax.tree.map(partial(jnp.where, has_begun), (left, in_view(resting, self.now.book)), states)

        return jax.lax.fori_loop(0, steps, advance, drawn) if steps else drawn

    def targets(
        self, remaining: Array, choice: Choice, to_go: Float[Array, "point slot step"], later_heads: Sequence[Head] = ()
    ) -> Targets:
        """Take each action for one step, then the greedy one for a step of each of `later_heads`, and then pay `to_go`.

        The other order is the greedy one. A price is tried with the best quantity, and a quantity at the ladder's best
        price.
        """
        barrier, order, now = self.training_set.execution_params.barrier, self.order, self.now
        options, advantages, greedy = choice.options, choice.advantages, choice.greedy
        price, size, crossed = options.orders(greedy)
        best = pick(options.prices, first_best(advantages.resting_price[RESTING_LADDER:]))
        best = jnp.where(now.step % _TOUCH_PERIOD == 0, now.book.bids.price[0], best)
        offered = pick(options.offered, first_best(advantages.crossing_price[CROSSING_LADDER:]))
        tried = Branches(
            (*options.resting_orders(pick(options.sizes, greedy.resting_quantity)), crossed),
            (best, options.held(best, options.sizes), crossed),
            (price, size, choice.lots.crossing_price),
            (price, size, jnp.minimum(offered, options.sizes)),
        )
        orders = map(jnp.concatenate, zip(*(jnp.broadcast_arrays(*each) for each in tried), strict=True))
        cost, left, resting = self._attempt(remaining, options.resting, barrier(options.child(*orders)))
        window, later, weight = self._following(), barrier(following(to_go)), self.training_set.discount
        for head in later_heads:
            onward = window.choose(head, left, in_view(resting, window.now.book))
            more, left, resting = window._attempt(left, resting, barrier(onward.child(onward.greedy)))
            cost, weight = cost + weight * more, weight * self.training_set.discount
            window, later = window._following(), following(later)
        cost = barrier(cost + weight * window._locate(left, resting).read(later))

        costs = Branches(*jnp.split(cost, np.cumsum([len(each) for each in advantages[:-1]])))
        without = [costs.resting_price[NOTHING]] * 2 + [costs.crossing_price[NOTHING]] * 2
        return Targets(
            -self._locate(remaining, options.resting).read(to_go) / remaining.clip(1),
            Branches(*map(jnp.subtract, without, costs, strict=True)),
            (now.step >= order.start) & (now.step < order.deadline) & (remaining > 0),
        )

    def _attempt(self, remaining: Array, resting: Resting, child: Child) -> tuple[Array, Array, Resting]:
        """A step's cost, and what is then left and resting."""
        params, order, now = self.training_set.execution_params, self.order, self.now
        state = env.reset(remaining)._replace(resting=resting)
        state = jax.tree.map(lambda field: jnp.broadcast_to(field, child.quantity.shape), state)
        state, result = env.step(params, self.outline, order, state, child, now)
        cost = step_cost(self.training_set.reward, order, self.arrival_price, now, remaining, result)
        return params.barrier((cost * (1 / self.outline.step_volatility), state.remaining, state.resting))

    def _following(self) -> GridWindow:
        """With the next step's market and grid in each step's place."""
        now, grid = jax.tree.map(following, (self.now, self.grid))
        return self._replace(now=now._replace(step=self.now.step + 1), grid=grid)

    def _locate(self, remaining: Array, resting: Resting) -> Location:
        return Location(
            cost_to_go.point_weights((remaining - self.grid.lowest) / self.grid.spacing, self.points),
            cost_to_go.slot_weights(resting, self.grid.queues, self._usual_size(remaining), self.places),
        )

    def _usual_size(self, remaining: Array) -> Array:
        return usual_size(self.training_set.policy.actions.schedule.plan(self.order, self.now.step, remaining))


def following(field: Float[Array, "... step"]) -> Float[Array, "... step"]:
    """Each step's next. The last is repeated: it is a deadline or later, after which nothing is left."""
    return jnp.concatenate([field[..., 1:], field[..., -1:]], axis=-1)
