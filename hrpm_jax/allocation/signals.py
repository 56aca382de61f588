"""What forecasts are made from: each stock's price and volume over up to a year, against the other stocks'."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hrpm_jax.allocation.portfolio import Past

OwnFeatures = Callable[[Past], Array]
YEAR, MONTH = 252, 21
_MOST_DEVIATIONS = 3.0
_TINY = 1e-9


def _change(closes: Array, since: int, until: int = 0) -> Array:
    return jnp.log(closes[-1 - until] / closes[-1 - since])


def _returns(past: Past) -> Array:
    return past.closes[1:] / past.closes[:-1] - 1


def _surge(volume: Array, days: int) -> Array:
    """Recent volume against that of the whole window."""
    return jnp.log(volume[-days:].mean(axis=0) / (volume.mean(axis=0) + _TINY) + 0.05)


def _place_in_range(past: Past) -> Array:
    low, high = past.prices[..., 2].min(axis=0), past.prices[..., 1].max(axis=0)
    return (past.closes[-1] - low) / (high - low + _TINY)


def momentum(past: Past) -> Float[Array, " stock"]:
    """The last twelve months' return, without the last month's."""
    return _change(past.closes, YEAR, MONTH)


# Each feature's days of bars, and its function of those. The network reads the first two by their places.
FEATURES: dict[str, tuple[int, Callable[[Past], Array]]] = {
    "volatility_20": (21, lambda past: jnp.log(_returns(past).std(axis=0) + 1e-3)),
    "turnover_20": (20, lambda past: jnp.log((past.volume * past.closes).mean(axis=0) + 1)),
    **{
        f"return_{days}": (days + 1, lambda past: _change(past.closes, len(past.closes) - 1))
        for days in (1, 5, 20, 60, 120)
    },
    "momentum_12_1": (YEAR + 1, momentum),
    "below_high_252": (YEAR, lambda past: past.closes[-1] / past.closes.max(axis=0)),
    "volatility_60": (61, lambda past: jnp.log(_returns(past).std(axis=0) + 1e-3)),
    "best_day_20": (21, lambda past: _returns(past).max(axis=0)),
    "range_5": (5, lambda past: (past.prices[..., 1] / past.prices[..., 2]).mean(axis=0)),
    "intraday_20": (20, lambda past: (past.closes / past.prices[..., 0]).mean(axis=0)),
    "place_in_range_20": (20, _place_in_range),
    "volume_1_20": (20, lambda past: _surge(past.volume, 1)),
    "volume_5_60": (60, lambda past: _surge(past.volume, 5)),
    "volume_20_252": (YEAR, lambda past: _surge(past.volume, 20)),
}


def latest(past: Past, days: int) -> Past:
    return past._replace(prices=past.prices[-days:], volume=past.volume[-days:], benchmark=past.benchmark[-days:])


def centred(values: Float[Array, "stock column"], eligible: Bool[Array, " stock"]) -> Float[Array, "stock column"]:
    """Less the eligible stocks' mean, and 0 for the others."""
    mask = eligible[:, None]
    return jnp.where(mask, values - jnp.where(mask, values, 0).sum(axis=0, keepdims=True) / eligible.sum().clip(1), 0)


def standardised(values: Float[Array, "stock column"], eligible: Bool[Array, " stock"]) -> Float[Array, "stock column"]:
    """With mean 0 and deviation 1 over the eligible stocks. What is alike in all but for rounding stays near 0."""
    values = centred(values, eligible)
    return values * jax.lax.rsqrt((values**2).sum(axis=0, keepdims=True) / eligible.sum().clip(1) + _TINY)


@dataclass(frozen=True)
class Signals:
    """`FEATURES` in standard deviations across the stocks, then the user's columns, then the user's features."""

    own: OwnFeatures | None = None
    lookback = YEAR + 1

    def __call__(self, past: Past) -> Float[Array, "stock feature"]:
        ours = jnp.stack([feature(latest(past, days)) for days, feature in FEATURES.values()], axis=1)
        columns = [standardised(ours, past.eligible).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), past.extra]
        if self.own:
            columns.append(self.own(past).reshape(len(past.eligible), -1).astype(jnp.float32))
        return centred(jnp.concatenate(columns, axis=1), past.eligible)

    def days_needed(self, used: np.ndarray) -> int:
        """How many days of bars the features that are used depend on."""
        if self.own:
            return self.lookback
        return max([days for (days, _), own in zip(FEATURES.values(), used, strict=False) if own], default=1)
