"""hrpm's default policy: a forecast of returns, and a softmax that leaves alone whatever is within a band of it."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float

from hrpm_jax.allocation.features import CASH_SCORE
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.portfolio import Memoryless, Past
from hrpm_jax.allocation.signals import Signals, centred
from hrpm_jax.market.mandate import crossing, learned_cap

_PACE = 10.0
"""The few numbers that set the policy's scale have far to go, so each step moves them this many times as far."""
_LEAST_SPREAD = 0.05
_MOST_SCORE, _MOST_LOG = 30.0, 5.0


class View(NamedTuple):
    """What the network makes of a day, whatever is held."""

    forecast: Float[Array, " stock"]
    """The next period's return over the mean stock's, in percent."""
    score: Float[Array, " stock"]
    band: Float[Array, " stock"]
    """How far the log of a weight may be from that of the softmax before it is traded."""
    cash_score: Float[Array, ""]
    speed: Float[Array, ""]
    """The share of the way to the band's edge that one decision goes."""


class BandedNetwork(nn.Module):
    """Shared by all stocks. It starts with equal scores.

    Each feature's part of the forecast has its own weight in the score, since a slow signal is worth more than a
    fast one of the same size. Training the policy does not move the forecast.
    """

    width: int
    own: nn.Module | None = None

    @nn.compact
    def __call__(self, fitted: Forecast, features: Float[Array, "stock feature"], eligible: Array) -> View:
        def number(name: str, *shape: int) -> Array:
            return _PACE * self.param(name, nn.initializers.zeros, shape)

        parts = features * fitted.coefficients[None]
        if self.own:
            added = nn.Dense(1, kernel_init=nn.initializers.zeros, name="own_forecast")(self.own(features))
            parts = jnp.column_stack([parts, centred(added, eligible)])
        scaled = jax.lax.stop_gradient(parts / jnp.maximum(fitted.spread, _LEAST_SPREAD))
        value = (scaled * (number("worth") + number("worths", scaled.shape[1]))[None]).sum(axis=1)
        hidden = nn.relu(nn.Dense(self.width, name="hidden")(jnp.column_stack([scaled.sum(axis=1), features[:, :2]])))
        shift, widening = nn.Dense(2, kernel_init=nn.initializers.zeros, name="out")(hidden).T
        sharpness = jnp.exp(jnp.minimum(number("sharpness"), _MOST_LOG))
        return View(
            parts.sum(axis=1),
            sharpness * (value + shift),
            sharpness * jnp.exp(jnp.minimum(number("band") + widening - 1.5, _MOST_LOG)),
            CASH_SCORE + sharpness * number("cash"),
            nn.sigmoid(3 + 2 * number("speed")),
        )


def banded_softmax(view: View, weights: Array, eligible: Bool[Array, " stock"], cap: Array) -> Float[Array, " asset"]:
    """The weights that maximise scores plus entropy, less `band` times each change, within the cap.

    Each is its present weight, clipped to its band about one common multiple of exp(score). With no bands and no cap
    that is the softmax. Cash has no band.
    """
    held, free = weights[1:], 1 - jnp.where(eligible, 0, weights[1:]).sum()
    lower, upper, cash = (
        jnp.exp(each.clip(-_MOST_SCORE, _MOST_SCORE))
        for each in (view.score - view.band, view.score + view.band, view.cash_score)
    )
    lower, upper = lower * eligible, upper * eligible

    def stocks(log_scale: Array) -> Array:
        return jnp.minimum(held.clip(jnp.exp(log_scale) * lower, jnp.exp(log_scale) * upper), cap)

    log_scale = crossing(lambda x: stocks(x).sum() + jnp.exp(x) * cash - free, -_MOST_SCORE - 15, _MOST_SCORE)
    # Cash is put to work at once, and only what is held moves by steps.
    speed = jnp.maximum(view.speed, weights[0].clip(0, 1))
    kept = jnp.minimum(held.clip(0), cap)
    target = jnp.where(eligible, kept + speed * (stocks(log_scale) - kept), held)
    return jnp.append(1 - target.sum(), target)


@struct.dataclass
class BandedAllocator(Memoryless):
    params: Any
    """The network's, and the `fitted` forecast."""
    max_weight: float | None = struct.field(pytree_node=False)
    network: BandedNetwork = struct.field(pytree_node=False)
    signals: Signals = struct.field(pytree_node=False)

    @property
    def lookback(self) -> int:
        return self.signals.lookback

    @property
    def days_needed(self) -> int:
        """Of bars, for the same decision as on a whole year's. It always reads a month's volatility and turnover."""
        used = np.asarray(self.params["fitted"].coefficients) != 0
        return self.signals.days_needed(used | (np.arange(len(used)) < 2) | bool(self.network.own))

    def view(self, features: Array, eligible: Array) -> View:
        fitted = jax.lax.stop_gradient(self.params["fitted"])
        return View(*self.network.apply(self.params["network"], fitted, features, eligible))

    def target(self, view: View, weights: Array, eligible: Array) -> Float[Array, " asset"]:
        return banded_softmax(view, weights, eligible, learned_cap(self.max_weight, eligible))

    def scores(self, past: Past) -> Float[Array, " stock"]:
        return self.view(self.signals(past), past.eligible).forecast

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, self.target(self.view(self.signals(past), past.eligible), weights, past.eligible)
