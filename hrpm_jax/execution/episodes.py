"""The executor's task as pure `reset` and `step` functions over drawn orders, for a learner of your own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hrpm_jax.execution import env
from hrpm_jax.execution.actions import guarded
from hrpm_jax.execution.agents.training_set import EpisodeSpec, TrainingSet
from hrpm_jax.execution.env import Child, OrderState
from hrpm_jax.execution.evaluate import order_of_size
from hrpm_jax.execution.features import private_features
from hrpm_jax.market.matching import Resting, in_view
from hrpm_jax.market.tape import SIDES, Book


class EpisodeState(NamedTuple):
    spec: EpisodeSpec
    step: Int[Array, ""]
    order_state: OrderState

    @property
    def done(self) -> Bool[Array, ""]:
        return (self.step > self.spec.order.deadline) | (self.order_state.remaining == 0)


@struct.dataclass
class OrderEnv:
    """An episode is one order over the trading window, on a tape, side and size drawn at random.

    An action is a price and a quantity, as the network's two branches number them, or else any `Child`. The observation
    is what the network sees. Rewards add up to minus the order's markout in basis points.
    """

    training_set: TrainingSet

    @property
    def action_counts(self) -> tuple[int, int]:
        return self.training_set.policy.network.n_prices, self.training_set.policy.network.n_quantities

    @property
    def episode_length(self) -> int:
        """The steps after which every episode is done. One on a part day, or that fills early, is done sooner."""
        return self.training_set.execution_params.span + 1

    def reset(self, key: PRNGKeyArray) -> tuple[EpisodeState, Float[Array, " feature"]]:
        training = self.training_set
        index, side, size = jax.random.randint(
            key, (3,), 0, jnp.array([training.counts[0], len(SIDES), len(training.sizes)])
        )
        tape = jax.tree.map(lambda field: field[index], training.batch.tape)
        order = order_of_size(tape, training.sizes[size], training.execution_params)
        state = EpisodeState(EpisodeSpec(index, side, order), order.start, env.reset(order.quantity))
        return state, self._observe(state)

    def step(
        self, state: EpisodeState, action: Int[Array, " 2"] | Child
    ) -> tuple[EpisodeState, Array, Float[Array, ""], Bool[Array, ""]]:
        """The next state, its observation, the reward and whether it is done. A finished episode stays as it is."""
        (spec, step, held), training = state, self.training_set
        params, tape, mids = training.execution_params, training.outline(spec), training.batch.tape.books.mid
        now = training.time_step(spec, jnp.minimum(step, spec.order.deadline))
        later = jnp.array(SIDES)[spec.side] * mids[spec.tape, jnp.minimum(now.step + params.mark_steps, tape.last)]
        now = now._replace(step=step, gain=later - now.book.mid)
        if not isinstance(action, Child):
            actions = training.policy.actions
            plan = actions.schedule.plan(spec.order, step, held.unsent)
            price, multiple = jnp.stack(actions.prices(now.book))[action[0]], actions.multiples[action[1]]
            action = guarded(price, multiple * plan.pace, now.book, plan)
        held, result = env.step(params, tape, spec.order, held, action, now)
        after = jax.tree.map(
            lambda old, new: jnp.where(state.done, old, new), state, EpisodeState(spec, step + 1, held)
        )
        reward = -1e4 * env.markout(result, now) / (spec.order.quantity * mids[spec.tape, spec.order.start])
        return after, self._observe(after), jnp.where(state.done, 0, reward), after.done

    def book(self, state: EpisodeState) -> Book:
        """The quotes from which to price a `Child`. A sale's are mirrored."""
        return self.training_set.time_step(state.spec, jnp.minimum(state.step, state.spec.order.deadline)).book

    def resting(self, state: EpisodeState) -> Resting:
        """What the order has in the book, and its place there."""
        return in_view(state.order_state.resting, self.book(state))

    def _observe(self, state: EpisodeState) -> Array:
        (index, side, order), training = state.spec, self.training_set
        step, left = jnp.minimum(state.step, order.deadline), state.order_state.unsent
        plan = training.policy.actions.schedule.plan(order, step, left)
        private = private_features(order, step, left, plan, training.outline(state.spec).step_volume)
        return jnp.concatenate([training.batch.features[index, side, :, step], jnp.stack(private)])
