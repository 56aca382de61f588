"""Features, a network and a strategy of your own, for the allocators. docs/extending.md says how to name them."""

import flax.linen as nn
import jax.numpy as jnp
from flax import struct

from hrpm_jax import api


def overnight_gap(past):
    """The last month's mean move from one close to the next open, in percent."""
    return 100 * jnp.log(past.prices[-20:, :, 0] / past.closes[-21:-1]).mean(axis=0)


class Interactions(nn.Module):
    """One hidden layer over each stock's features, for what a linear forecast cannot see."""

    width: int = 16

    @nn.compact
    def __call__(self, features):
        return nn.relu(nn.Dense(self.width)(features))


@struct.dataclass
class LowVolatility(api.Memoryless):
    lookback: int = struct.field(pytree_node=False, default=30)

    def scores(self, past):
        return 1 / (jnp.diff(jnp.log(past.closes), axis=0).std(axis=0) + 1e-4)

    def decide(self, memory, past, weights):
        return memory, api.in_proportion(self.scores(past), past, weights)
