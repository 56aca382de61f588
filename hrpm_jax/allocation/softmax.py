"""The paper's policy: a softmax over one evaluator's scores, which `dpm` holds too."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.allocation.features import CASH_SCORE, bar_features, with_extra
from hrpm_jax.allocation.portfolio import Memoryless, Past, around_frozen, choosable, in_proportion
from hrpm_jax.market.mandate import within_learned_cap


class Evaluator(nn.Module):
    """One network shared by all stocks, and a softmax over the eligible ones and cash."""

    width: int

    @nn.compact
    def __call__(self, past: Past, weights: Float[Array, " asset"]) -> Float[Array, " asset"]:
        hidden = nn.relu(nn.Dense(self.width)(with_extra(bar_features(past), past)))
        held = jnp.log(jnp.maximum(weights[1:], 0) * choosable(past).sum() + 0.1)[:, None] / 4
        hidden = nn.relu(
            nn.Dense(self.width)(hidden) + held * self.param("held", nn.initializers.normal(1), (1, self.width))
        )
        scores = nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[:, 0]
        return nn.softmax(jnp.append(CASH_SCORE, scores), where=choosable(past))


@struct.dataclass
class SoftmaxAllocator(Memoryless):
    """An `Allocator` that holds a network's softmax: for HRPM, the mean of its policy."""

    params: Any
    network: nn.Module = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)

    def split(self, past: Past, weights: Array) -> Array:
        return jnp.asarray(self.network.apply(self.params, past, weights))

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        target = around_frozen(self.split(past, weights), past, weights)
        return memory, within_learned_cap(target, past.eligible, self.max_weight)

    def scores(self, past: Past) -> Float[Array, " stock"]:
        """The logs of the weights that it would choose from equal ones."""
        equal = in_proportion(past.eligible, past, jnp.zeros(len(past.eligible) + 1))
        return jnp.log(self.split(past, equal)[1:] + 1e-30)
