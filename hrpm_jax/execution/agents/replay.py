"""The paper's learner: epsilon-greedy episodes from all over the private-state grid, and replay."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.config import ReplaySettings
from hrpm_jax.execution import env
from hrpm_jax.execution.actions import Branches
from hrpm_jax.execution.agents.bdq import Choice
from hrpm_jax.execution.agents.training_set import EpisodeSpec, TrainingSet
from hrpm_jax.execution.rewards import step_cost
from hrpm_jax.market.matching import Resting, in_view
from hrpm_jax.rl.learner import Adam, Footprint, State
from hrpm_jax.rl.qlearning import Experience, QLearning, Transition

_VALUE_SCALE = 0.1
"""A state's value is hundreds of times an advantage. Unscaled, its gradients swamp theirs."""
_ACTION_BYTES = 144
"""For each action of a replayed state. With large branches, differentiating the choice outweighs the network."""


class Position(NamedTuple):
    """A state, by reference: replay stores where to find the market's features, not the features."""

    spec: EpisodeSpec
    step: Int[Array, ""]
    remaining: Float[Array, ""]
    resting: Resting

    @property
    def even_pace(self) -> Float[Array, ""]:
        """The unit of lots in which rewards and values are counted, so that orders of all sizes weigh alike."""
        order = self.spec.order
        return order.quantity / jnp.maximum(order.deadline - order.start, 1)


class Memory(NamedTuple):
    episodes: Position
    experience: Experience


@struct.dataclass
class ReplayLearner:
    training_set: TrainingSet
    adam: Adam
    rule: QLearning
    episodes: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ReplaySettings, training_set: TrainingSet) -> ReplayLearner:
        adam = Adam.of(settings.learning_rate, 0.0, settings.updates)
        return ReplayLearner(training_set, adam, QLearning.of(settings, settings.episodes), settings.episodes)

    @property
    def footprint(self) -> Footprint:
        training_set, models = self.training_set, self.training_set.models
        state = max(training_set.state_bytes, _ACTION_BYTES * training_set.policy.network.outputs)
        state += training_set.encoder_bytes
        working = models * (3 * self.rule.batch + self.episodes) * state
        return Footprint(working, episodes=models * self.episodes / self.training_set.execution_params.span)

    def forget(self, state: State) -> State:
        """For new tapes, since replay points into the old ones."""
        memory = self.init(state.step_key).memory
        return state._replace(memory=memory._replace(experience=memory.experience._replace(target=state.params)))

    def init(self, key: PRNGKeyArray) -> State:
        params_key, episode_key, key = jax.random.split(key, 3)
        params = self.training_set.policy.init(params_key, self.training_set.models)

        def memory(params: Any, keys: Array, model: Array) -> Memory:
            episodes = jax.vmap(self._begin, (0, None))(keys, model)
            one = jax.tree.map(lambda field: field[0], episodes)
            blank = Transition(one, jnp.zeros(len(Branches._fields), jnp.int32), jnp.float32(0), jnp.float32(0), one)
            return Memory(episodes, self.rule.begin(params, blank))

        keys = jax.random.split(episode_key, (self.training_set.models, self.episodes))
        return self.adam.begin(params, key, jax.vmap(memory)(params, keys, jnp.arange(self.training_set.models)))

    def update(self, state: State) -> tuple[State, Array]:
        def one_model(params: Any, memory: Memory, keys: Array, model: Array) -> tuple[Memory, Array, Any]:
            new, episodes = jax.vmap(self._step, (None, 0, 0, None, None))(
                params, memory.episodes, keys[1:], model, state.update
            )
            experience, loss, gradients = self.rule.learn(
                self._branches, params, memory.experience, new, keys[0], state.update
            )
            return Memory(episodes, experience), loss, gradients

        keys = jax.random.split(state.step_key, (self.training_set.models, self.episodes + 1))
        memory, losses, gradients = jax.vmap(one_model)(
            state.params, state.memory, keys, jnp.arange(self.training_set.models)
        )
        return self.adam.apply(state._replace(memory=memory), gradients), losses.mean()

    def score(self, params: Any) -> Array:
        return self.training_set.score(params)

    def _begin(self, key: PRNGKeyArray, model: Array) -> Position:
        """A random time left, and a random quantity left within the band: the paper's iterative training."""
        spec_key, key = jax.random.split(key)
        spec, uniforms = self.training_set.draw(spec_key, model), jax.random.uniform(key, (2,))
        step = spec.order.start + (uniforms[0] * (spec.order.deadline - spec.order.start)).astype(jnp.int32)
        low, high = self.training_set.policy.actions.schedule.band_at(spec.order, step)
        remaining = jnp.ceil(low + uniforms[1] * (jnp.floor(high) - low))
        return Position(spec, step, remaining, Resting.nothing(remaining))

    def _choose(self, params: Any, position: Position) -> Choice:
        (spec, step, remaining, resting), training_set = position, self.training_set
        policy, book = training_set.policy, training_set.time_step(spec, step).book
        head = partial(policy.head, params, policy.encode(params, training_set.window(spec, step)))
        order = spec.order._replace(resting=in_view(resting, book))
        return policy.choose(head, training_set.stock(spec), book, order, step, remaining)

    def _branches(self, params: Any, position: Position) -> tuple[Array, list[Array]]:
        choice, pace = self._choose(params, position), position.even_pace
        value = _VALUE_SCALE * choice.value * position.remaining
        return value / pace, [branch / pace for branch in choice.advantages]

    def _step(
        self, params: Any, position: Position, key: PRNGKeyArray, model: Array, update: Array
    ) -> tuple[Transition, Position]:
        """One transition, and where the episode goes on from: a fresh start once it has ended."""
        training_set, (spec, step, remaining, resting) = self.training_set, position
        (action_key, start_key), order = jax.random.split(key), spec.order
        choice, now, tape = (
            self._choose(params, position),
            training_set.time_step(spec, step),
            training_set.outline(spec),
        )
        actions = self.rule.explore(action_key, choice.advantages, update)
        state, child = env.reset(remaining)._replace(resting=resting), choice.child(Branches(*actions))
        state, result = env.step(training_set.execution_params, tape, order, state, child, now)

        following = Position(
            spec, jnp.minimum(step + 1, order.deadline), jnp.maximum(state.remaining, 0), state.resting
        )
        ended = (step == order.deadline) | (following.remaining <= 0)
        cost = step_cost(training_set.reward, order, training_set.arrival_price(spec), now, remaining, result)
        reward = -cost / tape.step_volatility / position.even_pace
        transition = Transition(position, actions, reward, jnp.where(ended, 0, training_set.discount), following)
        return transition, jax.tree.map(partial(jnp.where, ended), self._begin(start_key, model), following)
