"""Double Q-learning from replay, for any network with one or more dueling branches."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.config import ReplaySettings
from hrpm_jax.errors import SettingsError
from hrpm_jax.rl import dueling, replay

Branches = Callable[[Any, Any], tuple[Array, Sequence[Array]]]
"""From parameters and one state to its value and each branch's advantages."""


class Transition(NamedTuple):
    state: Any
    actions: Int[Array, " branch"]
    reward: Float[Array, ""]
    discount: Float[Array, ""]
    """0 at the end of an episode."""
    following: Any


class Experience(NamedTuple):
    buffer: replay.Buffer
    target: Any
    """The target network's parameters."""


@struct.dataclass
class QLearning:
    """`ReplaySettings`, as a pytree."""

    updates: Int[Array, ""]
    epsilon: Float[Array, ""]
    priority: Float[Array, ""]
    importance: Float[Array, ""]
    target_period: Int[Array, ""]
    target_rate: Float[Array, ""]
    batch: int = struct.field(pytree_node=False)
    capacity: int = struct.field(pytree_node=False)
    huber: float | None = struct.field(pytree_node=False)
    centre: Literal["mean", "max"] = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ReplaySettings, added: int) -> QLearning:
        """For a learner that adds `added` transitions in an update."""
        if settings.capacity < added:
            raise SettingsError(f"a replay capacity of {settings.capacity} cannot hold one step's {added} transitions")
        return QLearning(
            jnp.int32(settings.updates),
            jnp.float32(settings.epsilon),
            jnp.float32(settings.priority),
            jnp.float32(settings.importance),
            jnp.int32(settings.target_period),
            jnp.float32(settings.target_rate),
            settings.batch,
            settings.capacity,
            settings.huber,
            settings.centre,
        )

    def begin(self, params: Any, transition: Transition) -> Experience:
        """No experience yet, of transitions shaped like this one."""
        return Experience(replay.empty(transition, self.capacity), params)

    def explore(self, key: PRNGKeyArray, advantages: Sequence[Array], update: Array) -> Int[Array, " branch"]:
        """Epsilon-greedy actions. Epsilon falls from 1 over the first half of training."""
        epsilon = jnp.maximum(self.epsilon, 1 - 2 * update / self.updates)
        dice = jax.random.uniform(key, (len(advantages), 2))
        return jnp.stack(
            [
                jnp.where(die[0] < epsilon, (die[1] * len(branch)).astype(jnp.int32), jnp.argmax(branch))
                for branch, die in zip(advantages, dice, strict=True)
            ]
        )

    def errors(self, branches: Branches, params: Any, target: Any, step: Transition) -> Float[Array, " branch"]:
        """y_d - Q_d of Eqs. 5 and 6."""

        def q_values(params: Any, state: Any) -> list[Array]:
            value, advantages = branches(params, state)
            return [dueling.q_values(value, branch, self.centre) for branch in advantages]

        each = zip(
            q_values(params, step.state),
            q_values(params, step.following),
            q_values(target, step.following),
            strict=True,
        )
        return jnp.stack(
            [
                dueling.double_q_target(step.reward, step.discount, online, held) - now[step.actions[branch]]
                for branch, (now, online, held) in enumerate(each)
            ]
        )

    def learn(
        self,
        branches: Branches,
        params: Any,
        experience: Experience,
        new: Transition,
        key: PRNGKeyArray,
        update: Array,
    ) -> tuple[Experience, Float[Array, ""], Any]:
        """Store new transitions and replay a batch. Returns the experience, the loss and its gradients."""
        rate = jnp.where(update % self.target_period == 0, self.target_rate, 0)
        target, buffer = (
            optax.incremental_update(params, experience.target, rate),
            replay.add(experience.buffer, new),
        )
        importance = self.importance + (1 - self.importance) * update / self.updates
        places, batch, weights = replay.sample(buffer, key, self.batch, importance)

        def loss(params: Any) -> tuple[Array, Array]:
            errors = jax.vmap(lambda step: self.errors(branches, params, target, step))(batch)
            return (weights * jax.vmap(lambda own: dueling.td_loss(own, self.huber))(errors)).mean(), errors

        (value, errors), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        priorities = (jnp.abs(errors).sum(axis=1) + 1e-3) ** self.priority
        return Experience(replay.reprioritise(buffer, places, priorities), target), value, gradients
