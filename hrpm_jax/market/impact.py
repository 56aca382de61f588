"""Market impact. A replayed book refills after every step, so impact has to be charged."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Num


def pace_charge(rate: ArrayLike, taken: Num[Array, ""], step_volume: Array, step_volatility: Array) -> Array:
    """Temporary impact: the charge on lots taken in one step, as price times lots. Per lot it is linear in the pace."""
    lots = taken.astype(jnp.float32)
    return rate * step_volatility / step_volume * lots * lots


def size_charge(rate: ArrayLike, lots: Num[Array, ""], day_volume: Array, day_volatility: Array) -> Array:
    """Square-root impact: the charge on a parent order, as a fraction of its notional."""
    return rate * day_volatility * jnp.sqrt(jnp.abs(lots) / day_volume)
