"""Rules to compare the learned allocator with. Each is an `Allocator`."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array

from hrpm_jax.allocation.portfolio import Past, around_frozen


def equal_weights(past: Past, weights: Array) -> Array:
    """The same weight for every eligible stock, or cash if there is none."""
    split = jnp.append(~past.eligible.any(), past.eligible)
    return around_frozen(split / split.sum(), past, weights)


@struct.dataclass
class Ucrp:
    """Back to equal weights at every decision."""

    def begin(self, stocks: int) -> None:
        return None

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, equal_weights(past, weights)


@struct.dataclass
class BuyAndHold(Ucrp):
    """Equal weights once, and no trade after."""

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, jnp.where((weights[1:] > 0).any(), weights, equal_weights(past, weights))
