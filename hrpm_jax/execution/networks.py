"""The Branching Dueling Q-network, in two parts so that the costly one runs once for many orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.features import PRIVATE_FEATURES

Rows = Sequence[Float[Array, "*state"]]
"""An array for each unit or action. Kept apart, they leave the states on the last axis, where vectors run."""


class Streams(NamedTuple):
    """The network's outputs, as savings in step volatilities for each lot."""

    value: Float[Array, "*state"]
    """For each lot left."""
    price: Rows
    """For each lot ordered at this price, against not ordering it now."""
    resting: Rows
    """For each lot of this quantity, at the best price that rests."""
    crossing: Rows
    """The same at the best price that crosses the spread."""


class _Layer(nn.Module):
    """A dense layer over the first axis. Its inputs may come in groups, each of which starts with equal say."""

    width: int
    groups: tuple[int, ...] = ()
    kernel_init: Any = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, inputs: Float[Array, "input *state"]) -> Float[Array, "unit *state"]:
        def start(key: Array) -> Array:
            groups = self.groups or (len(inputs),)
            keys = jax.random.split(key, len(groups))
            return jnp.concatenate(
                [self.kernel_init(own, (size, self.width)) for own, size in zip(keys, groups, strict=True)]
            )

        kernel, bias = self.param("kernel", start), self.param("bias", nn.initializers.zeros, (self.width,))
        # By default a GPU keeps only three digits of each factor, which tips actions that are nearly tied.
        product = jnp.matmul(kernel.T, inputs.reshape(len(inputs), -1), precision="highest")
        return (product + bias[:, None]).reshape(-1, *inputs.shape[1:])


class BranchingNetwork(nn.Module):
    encoder_width: int
    head_width: int
    n_prices: int
    n_quantities: int

    @staticmethod
    def of(settings: ExecutionSettings) -> "BranchingNetwork":
        return BranchingNetwork(settings.encoder_width, settings.head_width, settings.n_prices, settings.n_quantities)

    @property
    def bytes_per_state(self) -> int:
        """An estimate for training: activations, targets and their gradients."""
        return 4 * (64 + 3 * self.encoder_width + 6 * self.head_width + 8 * (self.n_prices + 2 * self.n_quantities))

    def setup(self) -> None:
        self.encoder = _Layer(self.encoder_width)
        self.joint = _Layer(self.head_width, (self.encoder_width, PRIVATE_FEATURES))
        self.hidden = _Layer(self.head_width)
        self.streams = _Layer(1 + self.n_prices + 2 * self.n_quantities, kernel_init=nn.initializers.zeros)

    def encode(self, market: Rows | Array) -> Float[Array, "unit *step"]:
        return nn.relu(self.encoder(jnp.asarray(market)))

    def head(self, inputs: Rows) -> Float[Array, "output *state"]:
        """From the encoded market's units, then the private features."""
        joint = nn.relu(self.joint(jnp.stack(jnp.broadcast_arrays(*inputs))))
        return self.streams(nn.relu(self.hidden(joint)))

    def __call__(self, market: Float[Array, " feature"], private: Rows) -> Array:
        return self.head([*self.encode(market), *private])

    @nn.nowrap
    def named(self, outputs: Rows) -> Streams:
        prices, resting = 1 + self.n_prices, 1 + self.n_prices + self.n_quantities
        return Streams(outputs[0], outputs[1:prices], outputs[prices:resting], outputs[resting:])

    @nn.nowrap
    def infer(self, method: str, params: Any, inputs: Rows) -> Rows:
        """`encode` or `head`, without gradients. Under `vmap` all states go through one matrix product, units first."""

        def plain(params: Any, inputs: Rows) -> Rows:
            return list(jnp.asarray(self.apply(params, inputs, method=method)))

        def over_states(size: int, batched: Any, params: Any, inputs: Rows) -> tuple[Rows, list[bool]]:
            if any(jax.tree.leaves(batched[0])):
                outputs = jax.vmap(plain, jax.tree.map(lambda has: 0 if has else None, tuple(batched)))(params, inputs)
            else:
                each = zip(inputs, batched[1], strict=True)
                outputs = fast(params, [row if has else jnp.broadcast_to(row, (size, *row.shape)) for row, has in each])
            return outputs, [True] * len(outputs)

        fast = jax.custom_batching.custom_vmap(plain)
        fast.def_vmap(over_states)
        return fast(params, list(inputs))
