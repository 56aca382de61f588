"""The Branching Dueling Q-network. Its encoder runs once a step, and its head once a step for each order.

Every module is written for one state, and the caller applies `vmap`. So none can see another step's data.
"""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

_Dense = partial(nn.Dense, precision="highest")
"""By default a GPU keeps only three digits of each factor, which tips actions that are nearly tied."""


class Encoder(nn.Module):
    """From the market features of the last `lookback` steps, the latest last, to the market's embedding."""

    width: int
    lookback: int = 1

    @nn.compact
    def __call__(self, window: Float[Array, "lookback feature"]) -> Float[Array, " unit"]:
        return nn.relu(_Dense(self.width)(window.ravel()))


class Head(nn.Module):
    """From the market's embedding and an order's private features to the units that the branches read."""

    width: int

    @nn.compact
    def __call__(self, market: Float[Array, " unit"], private: Float[Array, " feature"]) -> Float[Array, " hidden"]:
        joint = nn.relu(_Dense(self.width)(jnp.concatenate([market, private])))
        return nn.relu(_Dense(self.width)(joint))


class BranchingNetwork(nn.Module):
    """An encoder and a head, and a last layer for the value and the advantages. That layer starts at zero."""

    encoder: nn.Module
    head: nn.Module
    outputs: int

    @property
    def lookback(self) -> int:
        return getattr(self.encoder, "lookback", 1)

    def setup(self) -> None:
        self.streams = _Dense(self.outputs, kernel_init=nn.initializers.zeros)

    def encode(self, window: Float[Array, "lookback feature"]) -> Float[Array, " unit"]:
        return self.encoder(window)

    def decide(self, market: Float[Array, " unit"], private: Float[Array, " feature"]) -> Float[Array, " output"]:
        return self.streams(self.head(market, private))

    def __call__(self, window: Float[Array, "lookback feature"], private: Float[Array, " feature"]) -> Array:
        return self.decide(self.encode(window), private)
