"""Money to the cent without float64, which TPUs lack: a number held as the sum of two float32s.

That gives about 14 significant digits. The algorithms are Knuth's exact sum and Dekker's exact product.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike


@struct.dataclass
class Wide:
    """The number `high + low`. `high` alone is its nearest float32."""

    high: Array
    low: Array

    @staticmethod
    def from_host(values: Any) -> Wide:
        values = np.asarray(values, np.float64)
        high = values.astype(np.float32)
        return Wide(jnp.asarray(high), jnp.asarray((values - high).astype(np.float32)))

    @staticmethod
    def of(values: "Wide | ArrayLike") -> Wide:
        """A float32 or int32 array, exactly."""
        if isinstance(values, Wide):
            return values
        values = jnp.asarray(values)
        if jnp.issubdtype(values.dtype, jnp.floating):
            return Wide(values, jnp.zeros_like(values))
        small = values & 0xFF
        return _exact_sum((values - small).astype(jnp.float32), small.astype(jnp.float32))

    def to_host(self) -> np.ndarray:
        return np.asarray(self.high, np.float64) + np.asarray(self.low, np.float64)

    def __getitem__(self, index: Any) -> Wide:
        return Wide(self.high[index], self.low[index])

    def __neg__(self) -> Wide:
        return Wide(-self.high, -self.low)

    def __add__(self, other: "Wide | ArrayLike") -> Wide:
        other = Wide.of(other)
        total = _exact_sum(self.high, other.high)
        return _exact_sum(total.high, total.low + (self.low + other.low))

    def __sub__(self, other: "Wide | ArrayLike") -> Wide:
        return self + -Wide.of(other)

    def __mul__(self, other: "Wide | ArrayLike") -> Wide:
        other = Wide.of(other)
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        # Products of halves are exact, so a compiler that fuses a multiply with an add changes nothing.
        middle = _exact_sum(a * d, b * c)
        total = _exact_sum(a * c, middle.high)
        rest = total.low + middle.low + b * d + (self.high * other.low + self.low * other.high)
        return _exact_sum(total.high, rest)

    def sum(self) -> Wide:
        """The total of a vector."""
        return jax.lax.reduce(self, Wide(jnp.float32(0), jnp.float32(0)), Wide.__add__, (0,))


def _exact_sum(a: Array, b: Array) -> Wide:
    total = a + b
    b_part = total - a
    return Wide(total, (a - (total - b_part)) + (b - b_part))


def _halves(value: Array) -> tuple[Array, Array]:
    """Two numbers of at most 12 significant bits that add up to `value`."""
    bits = jax.lax.bitcast_convert_type(value, jnp.uint32)
    top = jax.lax.bitcast_convert_type(bits & jnp.uint32(0xFFFFF000), jnp.float32)
    return top, value - top
