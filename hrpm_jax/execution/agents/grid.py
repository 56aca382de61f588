"""The grid learner: the paper's iterative training, taken to its end.

Orders do not move the tape, so the outcome of every action is known at every private state. One update
covers every step of a few windows times a grid of quantities left, with a target for each action. That is fitted
Q-iteration on a grid. The network does not see its place in the queue, so each state starts with nothing resting.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution import env
from hrpm_jax.execution.agents.bdq import Choice, at_best
from hrpm_jax.execution.agents.training_set import Batch, EpisodeSpec, TrainingSet
from hrpm_jax.execution.env import Child, Order, TimeStep
from hrpm_jax.execution.networks import Rows
from hrpm_jax.market.tape import SIDES, Tape, facing, levels_first
from hrpm_jax.rl.learner import Adam, Footprint, State

_ENOUGH_STATES = 2000
"""A processor works a window of this many faster alone than beside others."""
_UNROLLED_STEPS = 4
"""An accelerator does this many steps of a scan for little more than the price of one."""
_VALUE_WEIGHT = 0.1
_LARGEST_TARGET = 5.0
"""In step volatilities. How ruinous a ruinous action is does not matter, and must not use up the network."""


class Curve(NamedTuple):
    """A step's cost to go, at quantities left that are evenly spaced from `low` to `high`."""

    low: Float[Array, "*step"]
    high: Float[Array, "*step"]
    costs: Float[Array, "point *step"]

    def place(self, remaining: Array) -> Array:
        return (remaining - self.low) * ((len(self.costs) - 1) / (self.high - self.low))

    def at(self, remaining: Array) -> Array:
        return _between(self.costs, self.place(remaining))


def costs_to_go(
    cost: Float[Array, "point step"], onward: Float[Array, "point step"], discount: Array, blocks: int
) -> Float[Array, "point step"]:
    """Each state's cost, plus the next step's cost to go at `onward`, which is a place among that step's points.

    The steps are cut into `blocks` that are worked side by side. More blocks take more sums, but fewer in a row.
    """
    points, steps = cost.shape
    cost, onward = (
        jnp.pad(field, ((0, 0), (0, -steps % blocks))).reshape(points, blocks, -1).transpose(2, 0, 1)
        for field in (cost, onward)
    )

    backwards = partial(jax.lax.scan, reverse=True, unroll=min(blocks, _UNROLLED_STEPS))

    def step_back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        to_go = row[0] + discount * _between(later, row[1])
        return to_go, to_go

    def block_back(later: Float[Array, " point"], terms: Float[Array, "term point"]) -> tuple[Array, Array]:
        return (jnp.append(later, 1)[:, None] * terms).sum(axis=0), later

    def terms_of(following: Float[Array, " point"], own: Array) -> Float[Array, "point block"]:
        start = jnp.broadcast_to(following[:, None], (points, blocks))
        return backwards(step_back, start, (own * cost, onward))[0]

    following = jnp.zeros((blocks, points))
    if blocks > 1:
        # A block's first costs to go are linear: a term for each of those that follow it, and one for its own costs.
        units = jnp.eye(points + 1)
        terms = jax.vmap(terms_of)(units[:, :-1], units[:, -1])
        following = backwards(block_back, following[-1], terms.transpose(2, 0, 1))[1]
    to_go = backwards(step_back, following.T, (cost, onward))[1]
    return to_go.transpose(1, 2, 0).reshape(points, -1)[:, :steps]


def _between(costs: Float[Array, "point ..."], place: Array) -> Array:
    """Linear between the points, and beyond them. As a sum of ramps it needs no gather, and vectorises."""
    spans, cost = len(costs) - 1, costs[0]
    for span in range(spans):
        ramp = jnp.clip(place - span, 0 if span else None, 1 if span < spans - 1 else None)
        cost += ramp * (costs[span + 1] - costs[span])
    return cost


@struct.dataclass
class GridLearner:
    training_set: TrainingSet
    adam: Adam
    windows: int = struct.field(pytree_node=False)
    points: int = struct.field(pytree_node=False)
    in_flight: int = struct.field(pytree_node=False)
    """Windows worked on at once."""

    @staticmethod
    def of(settings: ExecutionSettings, training_set: TrainingSet) -> "GridLearner":
        adam, points = Adam.of(settings.learning_rate, settings.weight_decay, settings.updates), settings.grid_points
        what = f"one window of {training_set.execution_params.span:,} steps by {points} execution.grid_points"
        in_flight = devices.in_flight(_window_bytes(training_set, points), what)
        if jax.default_backend() == "cpu" and training_set.execution_params.span * points >= _ENOUGH_STATES:
            in_flight = 1
        return GridLearner(training_set, adam, settings.windows, points, in_flight)

    @property
    def states_per_update(self) -> int:
        return self.training_set.models * self.windows * self.training_set.execution_params.span * self.points

    @property
    def footprint(self) -> Footprint:
        windows, batch = self.training_set.models * self.windows, self.training_set.batch
        taken = self.windows * sum(field.nbytes for field in jax.tree.leaves(batch)) / len(batch.gains)
        working = min(self.in_flight, windows) * _window_bytes(self.training_set, self.points) + 2 * taken
        return Footprint(working, episodes=windows * self.points, spreads=True)

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        return self.adam.begin(self.training_set.policy.init(params_key, self.training_set.models), key)

    def forget(self, state: State) -> State:
        """It keeps nothing of the tapes that it has seen."""
        return state

    def gradients(self, state: State) -> tuple[Array, Any]:
        """Each network's mean loss over its windows, and its gradient."""

        def of_model(params: Any, keys: Array, model: Array) -> tuple[Array, Any]:
            specs = jax.vmap(self.training_set.draw, (0, None))(keys, model)
            windows = specs, devices.take(self.training_set.batch, specs.tape)
            return devices.mean_gradient(lambda own, each: self._loss(own, *each), params, windows, self.in_flight)

        models = jnp.arange(self.training_set.models)
        keys = jax.random.split(state.step_key, (len(models), self.windows))
        return devices.in_chunks(of_model, max(1, self.in_flight // self.windows))(state.params, keys, models)

    def update(self, state: State) -> tuple[State, Array]:
        losses, gradients = self.gradients(state)
        return self.adam.apply(state, gradients), losses.mean()

    def score(self, params: Any) -> Array:
        return self.training_set.score(params)

    @jax.numpy_rank_promotion("allow")
    def _loss(self, params: Any, spec: EpisodeSpec, batch: Batch) -> tuple[Array, Array]:
        """A function with the loss's gradient, and the loss.

        Arrays are [action, point, step], so that the long axis is the one that vectorises.
        """
        training_set, policy, order, tape = self.training_set, self.training_set.policy, spec.order, batch.tape
        span, steps = training_set.execution_params.span, env.time_steps(tape, batch.gains[spec.side])
        day = levels_first(facing(steps, jnp.array(SIDES)[spec.side])), batch.features[spec.side]
        if span < tape.steps:
            day = jax.tree.map(lambda field: jax.lax.dynamic_slice_in_dim(field, order.start, span + 1, -1), day)
        barrier = training_set.execution_params.barrier
        window, features = barrier(day)

        low, high = policy.actions.schedule.band_at(order, window.step.clip(order.start))
        remaining = low + (high - low) * jnp.linspace(0, 1, self.points)[:, None]
        outputs = []

        def head(inputs: Rows) -> Rows:
            outputs.append(policy.head(params, inputs))
            return list(jax.lax.stop_gradient(outputs[0]))

        choice = policy.choose(
            head, list(policy.encode(params, features)), order, window.step, remaining, tape.step_volume
        )
        value, savings = self._targets(choice, window, remaining, order, tape)
        # The outputs for ordering nothing have no target: they are multiplied by a size of 0.
        prices, resting, crossing = jnp.split(savings, np.cumsum([policy.network.n_prices, len(choice.sizes) - 1]))
        targets = jnp.concatenate([value[None], prices, value[None], resting, value[None], crossing])
        weights = np.full(len(targets), 1 / len(savings), np.float32)
        weights[[0, 1 + len(prices), 2 + len(prices) + len(resting)]] = _VALUE_WEIGHT, 0, 0
        counted = (window.step >= order.start) & (window.step < order.deadline) & (remaining > 0)
        targets, shares = barrier((targets.reshape(len(targets), -1), counted.ravel() / jnp.maximum(counted.sum(), 1)))
        predicted = outputs[0].reshape(targets.shape)
        errors = jnp.where(
            shares > 0, jax.lax.stop_gradient(predicted) - targets.clip(-_LARGEST_TARGET, _LARGEST_TARGET), 0
        )
        slopes = weights[:, None] * shares * errors  # half the loss's gradient, quicker than by differentiating it
        return 2 * (slopes * predicted).sum(), (slopes * errors).sum()

    def _targets(
        self, choice: Choice, window: TimeStep, remaining: Array, order: Order, tape: Tape
    ) -> tuple[Array, Array]:
        """Each state's value, and each action's saving for a lot ordered, against skipping the step."""
        training_set, policy = self.training_set, self.training_set.policy
        params = training_set.execution_params

        def attempt(child: Child) -> tuple[Array, Array]:
            """The lots that it fills, and their markout in step volatilities."""
            state = env.reset(jnp.broadcast_to(remaining, child.quantity.shape))
            result = env.step(params, tape.only("traded"), order, state, child, window)[1]
            return result.fill.quantity, env.markout(result, window) * (1 / tape.step_volatility)

        filled, cost = params.barrier(attempt(params.barrier(policy.child(choice, window.book))))
        later = Curve(_next(remaining[0], 0), _next(remaining[-1], 1), remaining)
        solve = partial(costs_to_go, cost, later.place(remaining - filled), training_set.discount)
        # A processor pays for each sum, and an accelerator for each step in a row.
        to_go = jax.lax.platform_dependent(cpu=lambda: solve(1), default=lambda: solve(math.isqrt(cost.shape[1])))
        later = later._replace(costs=_next(to_go, 0))

        # Each price with its own quantity, then each quantity at the best resting and crossing prices.
        prices, sizes, kinds = policy.actions.prices(window.book), choice.sizes[1:], choice.kinds()
        own = prices[: len(kinds[0].prices)], prices[len(kinds[0].prices) :]
        best = [at_best(part, kind.prices) for part, kind in zip(own, kinds, strict=True)]
        limits = [jnp.broadcast_to(price, remaining.shape) for price in prices + [each for each in best for _ in sizes]]
        lots = [kind.lots for kind in kinds for _ in kind.prices] + [*sizes, *sizes]
        children, later, skipped = params.barrier(
            (Child(jnp.stack(limits), jnp.stack(lots)), later, later.at(remaining))
        )
        filled, cost = attempt(children)
        spared = training_set.discount * (skipped - later.at(remaining - filled))
        return -to_go / jnp.maximum(remaining, 1e-9), (spared - cost) / jnp.maximum(children.quantity, 1e-9)


def _next(field: Float[Array, "... step"], last: float) -> Float[Array, "... step"]:
    return jnp.concatenate([field[..., 1:], jnp.full_like(field[..., :1], last)], axis=-1)


def _window_bytes(training_set: TrainingSet, points: int) -> int:
    return (training_set.execution_params.span + 1) * points * training_set.policy.network.bytes_per_state
