"""What the learned allocators see of each stock, and the layers that they have in common."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.allocation.portfolio import Past

CASH_SCORE = -3.0
"""Cash's fixed place in a softmax over scores that start at 0, so that untrained is nearly all invested."""
_PRICE_SCALE = 0.03


def scaled(ratio: Array) -> Array:
    """A price ratio at about unit size, with its tails drawn in. It takes no logs, which are slow here."""
    change = (ratio - 1) / _PRICE_SCALE
    return change * jax.lax.rsqrt(1 + jnp.abs(change) / 2)


def bar_features(past: Past) -> Float[Array, "stock day 5"]:
    """X of the high-level state: each bar against the window's first close and first volume."""
    prices = scaled(past.prices / past.prices[:1, :, 3:])
    volume = 2 * (past.volume - past.volume[:1]) / (past.volume + past.volume[:1] + 1e-9)  # the first can be zero
    return jnp.concatenate([prices, volume[..., None]], axis=-1).transpose(1, 0, 2)


def patches(series: Float[Array, "stock day channel"], days: int) -> Float[Array, "stock place patch"]:
    """Every run of `days` days. A dense layer over these is a convolution, and trains far faster on CPU."""
    days = min(days, series.shape[1])
    return jnp.concatenate([series[:, lag : series.shape[1] - days + lag + 1] for lag in range(days)], axis=-1)


def convolved(layer: nn.Dense, series: Float[Array, "stock day channel"], days: int) -> Float[Array, "stock place map"]:
    """`layer(patches(series, days))`, as one product with a banded matrix. With few maps that is twice as fast."""
    stocks, size = len(series), series[0].size
    responses = layer(patches(jnp.eye(size + 1, size).reshape(-1, *series.shape[1:]), days))
    bias = responses[-1:]
    product = series.reshape(stocks, size) @ (responses[:-1] - bias).reshape(size, -1)
    return product.reshape(stocks, *bias.shape[1:]) + bias


def with_extra(series: Float[Array, "stock day channel"], past: Past) -> Float[Array, "stock feature"]:
    """Each stock's series as one vector, followed by the user's own columns."""
    return jnp.concatenate([series.reshape(len(series), -1), past.extra], axis=1)
