"""What the learned allocators see of each stock, and the layers that they have in common."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.allocation.portfolio import Past

CASH_SCORE = -3.0
"""Cash's fixed place in a softmax over scores that start at 0, so that untrained is nearly all invested."""
_PRICE_SCALE = 0.03


def scaled(log_ratio: Array) -> Array:
    """A log price ratio at about unit size, with its tails drawn in."""
    return jnp.arcsinh(log_ratio / _PRICE_SCALE)


def bar_features(past: Past) -> Float[Array, "stock day 5"]:
    """X of the high-level state: each bar against the window's first close and first volume, in logs."""
    prices = scaled(jnp.log(past.prices / past.prices[:1, :, 3:]))
    volume = past.volume + 0.1 * past.volume.mean(axis=0, keepdims=True) + 1e-9  # the first can be zero
    return jnp.concatenate([prices, jnp.log(volume / volume[:1])[..., None]], axis=-1).transpose(1, 0, 2)


def patches(series: Float[Array, "stock day channel"], days: int) -> Float[Array, "stock place patch"]:
    """Every run of `days` days. A dense layer over these is a convolution, and trains far faster on CPU."""
    days = min(days, series.shape[1])
    return jnp.concatenate([series[:, lag : series.shape[1] - days + lag + 1] for lag in range(days)], axis=-1)


def with_extra(series: Float[Array, "stock day channel"], past: Past) -> Float[Array, "stock feature"]:
    """Each stock's series as one vector, followed by the user's own columns."""
    return jnp.concatenate([series.reshape(len(series), -1), past.extra], axis=1)
