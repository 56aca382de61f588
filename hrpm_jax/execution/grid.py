"""The grid learner: the paper's iterative training, taken to its end.

Orders do not move the tape, so the outcome of every action is known at every private state. One update
covers every step of a few windows times a grid of quantities left, with a target for each action.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.actions import ladder_price
from hrpm_jax.execution.bdq import Choice, at_best
from hrpm_jax.execution.orders import Child, Moment, Order, enforce_window
from hrpm_jax.execution.practice import Practice, Task
from hrpm_jax.market.tape import Tape
from hrpm_jax.rl.learner import Adam, State

_VALUE_WEIGHT = 0.1
_LARGEST_TARGET = 5.0
"""In step volatilities. How ruinous a ruinous action is does not matter, and must not use up the network."""


class Curve(NamedTuple):
    """One step's cost to go, at quantities left that are evenly spaced from `low` to `high`."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    costs: Float[Array, " point"]

    def at(self, remaining: Array) -> Array:
        """Linear between the points, and beyond them."""
        spans = len(self.costs) - 1
        place = (remaining - self.low) / (self.high - self.low) * spans
        below = jnp.floor(place).clip(0, spans - 1).astype(jnp.int32)
        return self.costs[below] + (place - below) * jnp.diff(self.costs)[below]


@struct.dataclass
class GridLearner:
    practice: Practice
    adam: Adam
    windows: int = struct.field(pytree_node=False)
    points: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings, practice: Practice) -> "GridLearner":
        adam = Adam.of(settings.learning_rate, settings.weight_decay, settings.updates)
        return GridLearner(practice, adam, settings.windows, settings.grid_points)

    @property
    def states_per_update(self) -> int:
        return self.practice.models * self.windows * self.practice.terms.span * self.points

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        return self.adam.begin(self.practice.policy.init(params_key, self.practice.models), key)

    def update(self, state: State) -> tuple[State, Array]:
        models = jnp.arange(self.practice.models)
        keys = jax.random.split(state.step_key, (len(models), self.windows))

        def model_loss(params: Any, keys: Array, model: Array) -> Array:
            return jax.vmap(lambda key: self._loss(params, self.practice.draw(key, model)))(keys).mean()

        losses, gradients = jax.vmap(jax.value_and_grad(model_loss))(state.params, keys, models)
        return self.adam.apply(state, gradients), losses.mean()

    def score(self, params: Any) -> Array:
        return self.practice.score(params)

    def _loss(self, params: Any, task: Task) -> Array:
        practice, policy, order = self.practice, self.practice.policy, task.order
        tape = practice.tape(task)
        steps = order.start + jnp.arange(practice.terms.span + 1)
        window = jax.vmap(practice.moment, (None, 0))(task, jnp.minimum(steps, tape.steps))._replace(step=steps)

        remaining = jnp.linspace(*policy.actions.band_at(order, steps), self.points)

        def choose(embedding: Array, step: Array, left: Array) -> Choice:
            return policy.choose(params, embedding, order, step, left, tape.step_volume)

        # States are [point, step], so that the long axis is the one that vectorises.
        choices = jax.vmap(jax.vmap(choose), (None, None, 0))(policy.encode(params, window.seen), steps, remaining)
        value_target, saving_targets = self._targets(jax.lax.stop_gradient(choices), window, remaining, order, tape)
        streams = choices.streams
        savings = jnp.concatenate([streams.price, streams.resting[..., 1:], streams.crossing[..., 1:]], axis=-1)
        errors = savings - jnp.moveaxis(saving_targets, 0, -1)
        loss = _VALUE_WEIGHT * (streams.value - value_target) ** 2 + (errors**2).mean(axis=-1)
        counted = (steps < order.deadline)[None] & (remaining > 0)
        return jnp.where(counted, loss, 0).sum() / jnp.maximum(counted.sum(), 1)

    def _targets(
        self, choices: Choice, window: Moment, remaining: Array, order: Order, tape: Tape
    ) -> tuple[Array, Array]:
        """Each state's value, and each action's saving for a lot ordered, against skipping the step."""
        practice, policy = self.practice, self.practice.policy

        def greedy(choice: Choice, now: Moment, left: Array) -> tuple[Array, Array]:
            child = policy.child(choice, now.book)
            return practice.attempt(enforce_window(child, order, now.step, left), now, tape)

        def step_back(later: Curve, row: tuple[Array, Array, Array]) -> tuple[Curve, Any]:
            left, filled, cost = row
            to_go = cost + practice.discount * later.at(left - filled)
            return Curve(left[0], left[-1], to_go), (later, to_go)

        filled, cost = jax.vmap(jax.vmap(greedy), (0, None, 0))(choices, window, remaining)
        end = Curve(jnp.float32(0), jnp.float32(1), jnp.zeros(self.points))
        _, (later, to_go) = jax.lax.scan(step_back, end, (remaining.T, filled.T, cost.T), reverse=True)

        def candidates(choice: Choice, now: Moment) -> Child:
            """Each price with its own quantity, then each quantity at the best resting and crossing prices."""
            prices, sizes, kinds = (
                ladder_price(now.book, policy.actions.positions),
                choice.sizes[1:],
                choice.kinds(),
            )
            own = jnp.split(prices, [len(kinds[0].prices)])
            best = [jnp.full(len(sizes), at_best(part, kind.prices)) for part, kind in zip(own, kinds, strict=True)]
            lots = [jnp.full(len(kind.prices), kind.lots) for kind in kinds]
            return Child(jnp.concatenate([prices, *best]), jnp.concatenate([*lots, sizes, sizes]))

        def saving(child: Child, now: Moment, left: Array, later: Curve) -> Array:
            filled, cost = practice.attempt(child, now, tape)
            spared = practice.discount * (later.at(left) - later.at(left - filled))
            return (spared - cost) / jnp.maximum(child.quantity, 1e-9)

        children = jax.vmap(jax.vmap(candidates, out_axes=1), (0, None), 1)(choices, window)
        savings = jax.lax.map(
            lambda child: jax.vmap(jax.vmap(saving), (0, None, 0, None))(child, window, remaining, later),
            children,
        )
        return jax.tree.map(
            lambda target: target.clip(-_LARGEST_TARGET, _LARGEST_TARGET),
            (-to_go.T / jnp.maximum(remaining, 1e-9), savings),
        )
