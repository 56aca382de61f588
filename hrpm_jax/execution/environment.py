"""The executor's task as pure `reset` and `step` functions, for a learner of your own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hrpm_jax.execution.actions import guarded
from hrpm_jax.execution.evaluate import SIDES, order_of_size
from hrpm_jax.execution.features import private_features
from hrpm_jax.execution.orders import Moment, Progress, markout, trade
from hrpm_jax.execution.practice import Practice, Task
from hrpm_jax.market.tape import Tape, facing


class OrderState(NamedTuple):
    task: Task
    step: Int[Array, ""]
    progress: Progress

    @property
    def done(self) -> Bool[Array, ""]:
        return (self.step > self.task.order.deadline) | (self.progress.remaining == 0)


@struct.dataclass
class OrderEnv:
    """An episode is one order over the trading window, on a tape, side and size drawn at random.

    An action is a price and a quantity, as the network's two branches number them. The observation is what the
    network sees. Rewards add up to minus the order's markout in basis points.
    """

    practice: Practice

    @property
    def action_counts(self) -> tuple[int, int]:
        return self.practice.policy.network.n_prices, self.practice.policy.network.n_quantities

    def reset(self, key: PRNGKeyArray) -> tuple[OrderState, Float[Array, " feature"]]:
        practice = self.practice
        index, side, size = jax.random.randint(
            key, (3,), 0, jnp.array([practice.counts[0], len(SIDES), len(practice.sizes)])
        )
        order = order_of_size(self._tape(index), practice.sizes[size], practice.terms)
        state = OrderState(Task(index, side, order), order.start, Progress(order.quantity, jnp.float32(0)))
        return state, self._observe(state)

    def step(
        self, state: OrderState, action: Int[Array, " 2"]
    ) -> tuple[OrderState, Array, Float[Array, ""], Bool[Array, ""]]:
        """The next state, its observation, the reward and whether it is done. A finished episode stays as it is."""
        (index, side, order), step, progress = state
        practice, actions, tape = self.practice, self.practice.policy.actions, self._tape(index)
        mids, row = practice.lessons.tape.books.mid, jnp.minimum(step, order.deadline)
        book = facing(
            jax.tree.map(lambda field: field[index, row], practice.lessons.tape.books), jnp.array(SIDES)[side]
        )
        plan = actions.plan(order, step, progress.unsent)
        child = guarded(
            jnp.stack(actions.prices(book))[action[0]], actions.multiples[action[1]] * plan.pace, book, plan
        )
        progress, _, fill = trade(progress, child, order, step, book)
        gain = jnp.array(SIDES)[side] * mids[index, jnp.minimum(row + practice.terms.mark_steps, tape.last)] - book.mid
        cost = markout(fill, Moment(step, book, gain, None), tape, practice.terms.pace_rate)
        after = jax.tree.map(
            lambda old, new: jnp.where(state.done, old, new), state, OrderState(state.task, step + 1, progress)
        )
        return after, self._observe(after), -1e4 * cost / (order.quantity * mids[index, order.start]), after.done

    def _tape(self, index: Array) -> Tape:
        return jax.tree.map(lambda field: field[index], self.practice.lessons.tape)

    def _observe(self, state: OrderState) -> Array:
        (index, side, order), practice = state.task, self.practice
        step, left = jnp.minimum(state.step, order.deadline), state.progress.unsent
        private = private_features(
            order, step, left, practice.policy.actions.plan(order, step, left), self._tape(index).step_volume
        )
        return jnp.concatenate([practice.lessons.features[index, side, :, step], jnp.stack(private)])
