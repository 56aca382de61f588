"""The Branching Dueling Q-network, in two parts so that the costly one runs once for many orders."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings


class Streams(NamedTuple):
    """The network's outputs, as savings in step volatilities for each lot."""

    value: Float[Array, ""]
    """For each lot left."""
    price: Float[Array, " price"]
    """For each lot ordered at this price, against not ordering it now."""
    resting: Float[Array, " quantity"]
    """For each lot of this quantity, at the best price that rests."""
    crossing: Float[Array, " quantity"]
    """The same at the best price that crosses the spread."""


class BranchingNetwork(nn.Module):
    encoder_width: int
    head_width: int
    n_prices: int
    n_quantities: int

    @staticmethod
    def of(settings: ExecutionSettings) -> "BranchingNetwork":
        return BranchingNetwork(settings.encoder_width, settings.head_width, settings.n_prices, settings.n_quantities)

    def setup(self) -> None:
        self.encoder = nn.Dense(self.encoder_width)
        self.embedding = nn.Dense(self.head_width)
        self.private = nn.Dense(self.head_width, use_bias=False)
        self.hidden = nn.Dense(self.head_width)
        self.streams = nn.Dense(1 + self.n_prices + 2 * self.n_quantities, kernel_init=nn.initializers.zeros)

    def encode(self, market: Float[Array, "*step feature"]) -> Float[Array, "*step width"]:
        return self.embedding(nn.relu(self.encoder(market)))

    def head(self, embedding: Float[Array, " width"], private: list[Array]) -> Streams:
        hidden = nn.relu(self.hidden(nn.relu(embedding + self.private(jnp.stack(private)))))
        out = self.streams(hidden)
        return Streams(out[0], *jnp.split(out[1:], [self.n_prices, self.n_prices + self.n_quantities]))

    def __call__(self, market: Float[Array, " feature"], private: list[Array]) -> Streams:
        return self.head(self.encode(market), private)
