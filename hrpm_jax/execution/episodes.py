"""The executor's task as pure `reset` and `step` functions over drawn orders, for a learner of your own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hrpm_jax.execution import env
from hrpm_jax.execution.actions import Actions
from hrpm_jax.execution.agents.training_set import EpisodeSpec, TrainingSet
from hrpm_jax.execution.baselines import within_band
from hrpm_jax.execution.env import Child, Order, OrderState
from hrpm_jax.execution.evaluate import order_of_size
from hrpm_jax.execution.features import MarketFeatures, private_features
from hrpm_jax.execution.ladder import ladder_prices
from hrpm_jax.execution.rewards import step_cost
from hrpm_jax.market.matching import Resting, in_view
from hrpm_jax.market.tape import SIDES, Book, Tape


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

    An action is a price of the ladder and a multiple of the pace, by their numbers, or else any `Child`. The
    observation is the market and private features. Rewards are in basis points: minus the markout, or the user's own.
    """

    training_set: TrainingSet

    @property
    def action_counts(self) -> tuple[int, int]:
        actions = self.training_set.policy.actions
        return actions.n_prices, len(actions.multiples)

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
        child = _child(training.policy.actions, action, now.book, spec.order, step, held.unsent)
        held, result = env.step(params, tape, spec.order, held, child, now)
        after = jax.tree.map(
            lambda old, new: jnp.where(state.done, old, new), state, EpisodeState(spec, step + 1, held)
        )
        price = training.arrival_price(spec)
        cost = step_cost(training.reward, spec.order, price, now, state.order_state.remaining, result)
        reward = -1e4 * cost / (spec.order.quantity * price)
        return after, self._observe(after), jnp.where(state.done, 0, reward), after.done

    def book(self, state: EpisodeState) -> Book:
        """The quotes from which to price a `Child`. A sale's are mirrored."""
        return self.training_set.time_step(state.spec, jnp.minimum(state.step, state.spec.order.deadline)).book

    def resting(self, state: EpisodeState) -> Resting:
        """What the order has in the book, and its place there."""
        return in_view(state.order_state.resting, self.book(state))

    def executor(
        self, policy: Callable[..., Any], params: Any = None, *, sees_book: bool = False, on_host: bool = False
    ) -> PolicyExecutor:
        """A policy that was trained on this environment, as an `Executor`.

        Args:
            policy: `policy(params, observation)` gives an action, as `step` takes it.
            params: Its weights, as a pytree of arrays.
            sees_book: Call `policy(params, observation, book, resting)` instead, for one that prices its own `Child`.
            on_host: For a policy that is not written in JAX. `policy(observations)` is then given NumPy rows, and
                returns a price and a quantity for each.
        """
        own = self.training_set.policy
        return PolicyExecutor(own.actions, params, policy, own.features, sees_book, on_host)

    def _observe(self, state: EpisodeState) -> Array:
        (index, side, order), training = state.spec, self.training_set
        step, order = jnp.minimum(state.step, order.deadline), order._replace(resting=self.resting(state))
        seen = training.batch.features[index, side, step], training.outline(state.spec).step_volume
        return _observation(training.policy.actions, seen, self.book(state), order, step, state.order_state.unsent)


@struct.dataclass
class PolicyExecutor:
    """An `Executor` that shows a policy the environment's observations. `OrderEnv.executor` makes one."""

    actions: Actions
    params: Any
    policy: Callable[..., Any] = struct.field(pytree_node=False)
    features: MarketFeatures = struct.field(pytree_node=False)
    sees_book: bool = struct.field(pytree_node=False)
    on_host: bool = struct.field(pytree_node=False)

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        return self.features(tape, side), jnp.full(tape.steps + 1, tape.step_volume)

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        observation = _observation(self.actions, seen, book, order, step, remaining)
        if self.on_host:
            pair = jax.ShapeDtypeStruct((2,), jnp.int32)
            action = jax.pure_callback(_on_rows(self.policy), pair, observation, vmap_method="broadcast_all")
        else:
            action = self.policy(self.params, observation, *(book, order.resting) * self.sees_book)
        return _child(self.actions, action, book, order, step, remaining)


def _on_rows(policy: Callable[[np.ndarray], Any]) -> Callable[[Array], np.ndarray]:
    def actions(observations: Array) -> np.ndarray:
        rows = np.array(observations).reshape(-1, observations.shape[-1])
        return np.asarray(policy(rows), np.int32).reshape(*observations.shape[:-1], 2)

    return actions


def _observation(actions: Actions, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Array:
    (market, step_volume), plan = seen, actions.schedule.plan(order, step, remaining)
    return jnp.concatenate([market, jnp.stack(private_features(order, step, remaining, book, plan, step_volume))])


def _child(actions: Actions, action: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
    if isinstance(action, Child):
        return action
    plan = actions.schedule.plan(order, step, remaining)
    return within_band(ladder_prices(book, actions.n_prices)[action[0]], actions.multiples[action[1]] * plan.pace, plan)
