"""Daily bars on the device."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import Dataset
from hrpm_jax.market.wide import Wide

_LIMIT_TOLERANCE = 0.003
"""Exchanges round limits to the tick, so a price this near the limit is at it."""


@struct.dataclass
class Bars:
    """Prices are for one lot, and volumes are in lots."""

    open: Wide
    close: Wide
    ohlcv: Float[Array, "day stock 5"]
    limits: Float[Array, "day stock 2"]
    """The lowest and highest prices allowed."""
    usual_volume: Float[Array, "day stock"]
    volatility: Float[Array, "day stock"]
    tradable: Bool[Array, "day stock"]
    eligible: Bool[Array, "day stock"]
    age: Int[Array, "day stock"]
    """Days of history, that day included."""
    extra: Float[Array, "day stock column"]
    """Standardised, within five deviations. A blank is the mean."""
    benchmark: Float[Array, " day"]

    @property
    def locked(self) -> Bool[Array, "day stock 2"]:
        """Whether the whole day was at the lower limit, and at the upper."""
        return jnp.stack(
            [self.ohlcv[..., 1] <= self.limits[..., 0], self.ohlcv[..., 2] >= self.limits[..., 1]], axis=-1
        )


def build_bars(dataset: Dataset, settings: Settings, scales: np.ndarray) -> Bars:
    lot = settings.market.lot
    prices, age = np.nan_to_num(dataset.prices, nan=1.0) * lot, np.isfinite(dataset.prices[..., 3]).cumsum(axis=0)

    def single(values: np.ndarray) -> Array:
        return jnp.asarray(values.astype(np.float32))

    return Bars(
        open=Wide.from_host(prices[..., 0]),
        close=Wide.from_host(prices[..., 3]),
        ohlcv=single(np.dstack([prices, dataset.volume / lot])),
        limits=single(_limits(prices, settings.market.price_limit)),
        usual_volume=single(np.where(dataset.usual_volume > 0, dataset.usual_volume, 1.0) / lot),
        volatility=single(dataset.volatility),
        tradable=jnp.asarray(dataset.tradable),
        eligible=jnp.asarray((dataset.volume > 0) & (age >= settings.portfolio.window_days)),
        age=jnp.asarray(age.astype(np.int32)),
        extra=single(np.nan_to_num((dataset.extra - scales[0]) * scales[1]).clip(-5, 5)),
        benchmark=single(_benchmark(dataset)),
    )


def _limits(prices: np.ndarray, limit: float | None) -> np.ndarray:
    """Limits about the last close. Where the open or close is well past one, that day had none."""
    if limit is None:
        return np.broadcast_to([0, np.inf], (*prices.shape[:2], 2))
    previous, ends = np.vstack([prices[:1, :, 3], prices[:-1, :, 3]]), prices[..., [0, 3]]
    sides = []
    for sign, reached, none in ((-1, ends.min(axis=-1), 0), (1, ends.max(axis=-1), np.inf)):
        beyond = sign * (reached / previous - 1) - limit
        conditions = [beyond > _LIMIT_TOLERANCE, beyond > -_LIMIT_TOLERANCE]
        sides.append(np.select(conditions, [none, reached], previous * (1 + sign * limit)))
    return np.dstack(sides)


def extra_scales(dataset: Dataset, training_days: range) -> np.ndarray:
    """The mean of each of the user's own columns on training days, and one over its deviation."""
    known = np.ma.masked_invalid(dataset.extra[training_days.start : training_days.stop])
    if not known.size:
        return np.zeros((2, 0))
    return np.stack([known.mean(axis=(0, 1)).filled(0), (1 / known.std(axis=(0, 1))).filled(0)])


def _benchmark(dataset: Dataset) -> np.ndarray:
    """The index, from 1. On days that it does not cover, the stocks' mean return stands in."""
    returns = np.ma.masked_invalid(np.diff(np.log(dataset.prices[..., 3]), axis=0)).mean(axis=1).filled(0)
    if dataset.index is not None:
        own = np.diff(np.log(dataset.index))
        returns = np.where(np.isfinite(own), own, returns)
    return np.exp(np.append(0, returns.cumsum()))
