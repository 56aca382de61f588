"""What the training loop needs of a learner."""

import re
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

_WARM_UP, _DECAY = optax.linear_schedule(0, 30, 1), optax.cosine_decay_schedule(1, 1, alpha=0.02)


class State(NamedTuple):
    """All that a learner needs to go on from where it stopped."""

    params: Any
    optimiser: Any
    key: PRNGKeyArray
    update: Int[Array, ""]
    memory: Any = None
    """Whatever else the learner keeps, such as its replay buffer."""

    @property
    def step_key(self) -> PRNGKeyArray:
        return jax.random.fold_in(self.key, self.update)


class Footprint(NamedTuple):
    """What one seed takes, by estimate."""

    working: float
    """Bytes while it is being updated."""
    episodes: float = 0
    """Whole episodes' worth of experience in an update."""
    spreads: bool = False
    """Whether it deals its own work out to the devices. If not, the loop deals out the seeds."""


class Learner(Protocol):
    """A pytree of data and settings, with pure methods for one seed. The loop maps them over seeds."""

    @property
    def footprint(self) -> Footprint: ...

    def init(self, key: PRNGKeyArray) -> State: ...

    def update(self, state: State) -> tuple[State, Float[Array, ""]]:
        """One gradient step, and its loss."""

    def score(self, params: Any) -> Float[Array, " trial"]:
        """How well the parameters do in each of a fixed set of validation trials. Higher is better."""


def advance(learner: Learner, state: State, steps: Int[Array, ""] | int) -> tuple[State, Float[Array, ""]]:
    """`steps` updates and their mean loss. How they are split into calls makes no difference."""

    def step(_: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, loss = learner.update(carried[0])
        return state, carried[1] + loss / steps

    return jax.lax.fori_loop(0, steps, step, (state, jnp.float32(0)))


class Adam(NamedTuple):
    """AdamW with clipped gradients, and a step size that warms up and then falls as a cosine."""

    learning_rate: Float[Array, ""]
    weight_decay: Float[Array, ""]
    updates: Int[Array, ""]

    @staticmethod
    def of(learning_rate: float, weight_decay: float, updates: int) -> Adam:
        return Adam(jnp.float32(learning_rate), jnp.float32(weight_decay), jnp.int32(updates))

    def begin(self, params: Any, key: PRNGKeyArray, memory: Any = None) -> State:
        return State(params, self._transform(0).init(params), key, jnp.int32(0), memory)

    def apply(self, state: State, gradients: Any) -> State:
        changes, optimiser = self._transform(state.update).update(gradients, state.optimiser, state.params)
        params = optax.apply_updates(state.params, changes)
        return state._replace(params=params, optimiser=optimiser, update=state.update + 1)

    def _transform(self, update: Array | int) -> optax.GradientTransformation:
        done = (update + 1) / self.updates  # the schedules run over this share, so that `updates` can be an array
        rate = self.learning_rate * jnp.minimum(_WARM_UP(done), _DECAY(done))
        adam = optax.adamw(rate, weight_decay=self.weight_decay, mask=_kernels)
        return optax.chain(optax.clip_by_global_norm(1.0), adam)


def _kernels(params: Any) -> Any:
    """What decays: not biases, nor what was fitted before training."""
    return jax.tree.map_with_path(lambda path, _: not re.search("bias|fitted", jax.tree_util.keystr(path)), params)
