"""HRPM's allocator: one evaluator shared by all stocks, and a softmax over them and cash."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax.allocation.portfolio import Past, around_frozen, choosable, past_at
from hrpm_jax.market.history import Bars

_PRICE_SCALE = 0.03
_CASH_SCORE = -3.0


def bar_features(past: Past) -> Float[Array, "stock feature"]:
    """X of the high-level state: each bar against the window's first close and first volume, in logs."""
    prices = jnp.arcsinh(jnp.log(past.prices / past.prices[:1, :, 3:]) / _PRICE_SCALE)
    volume = past.volume + 0.1 * past.volume.mean(axis=0, keepdims=True) + 1e-9  # the first can be zero
    features = jnp.concatenate([prices, jnp.log(volume / volume[:1])[..., None]], axis=-1)
    return features.transpose(1, 0, 2).reshape(len(past.eligible), -1)


class Evaluator(nn.Module):
    width: int

    @nn.compact
    def __call__(self, past: Past, weights: Float[Array, " asset"]) -> Float[Array, " asset"]:
        """The split between cash and the eligible stocks. Untrained, it is equal weights with little cash."""
        hidden = nn.relu(nn.Dense(self.width)(bar_features(past)))
        held = jnp.log(weights[1:] * choosable(past).sum() + 0.1)[:, None]
        hidden = nn.relu(nn.Dense(self.width)(hidden) + nn.Dense(self.width, use_bias=False)(held / 4))
        scores = nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[:, 0]
        return nn.softmax(jnp.append(_CASH_SCORE, scores), where=choosable(past))

    @nn.nowrap
    def fresh(self, key: PRNGKeyArray, bars: Bars, window: int) -> Any:
        past = past_at(bars, jnp.int32(0), window)
        return self.init(key, past, jnp.ones(len(past.eligible) + 1))


@struct.dataclass
class Hrpm:
    """An `Allocator` that takes the mean of the policy."""

    params: Any
    network: Evaluator = struct.field(pytree_node=False)

    def split(self, past: Past, weights: Array) -> Array:
        return jnp.asarray(self.network.apply(self.params, past, weights))

    def begin(self, stocks: int) -> None:
        return None

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, around_frozen(self.split(past, weights), past, weights)
