"""The baselines that a desk would ask for. Each is an `Allocator`."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.optimisers import Covariance, best_weights, equal_risk
from hrpm_jax.allocation.portfolio import Allocator, Memoryless, Past, in_proportion
from hrpm_jax.allocation.signals import YEAR, Signals, latest, momentum
from hrpm_jax.config import Settings
from hrpm_jax.market.impact import size_charge
from hrpm_jax.market.mandate import learned_cap

FORECASTING = ("ridge_top_k", "mean_variance")
_RECENT_DAYS = 20


def _optimal(past: Past, weights: Array, risk: Covariance, gains: Array, costs: Array, cap: Array) -> Array:
    """Target weights that carry the stocks that are not eligible, and invest the rest as far as the cap allows."""
    held = weights[1:]
    total = jnp.minimum(1 - jnp.where(past.eligible, 0, held).sum(), cap * past.eligible.sum()).clip(0)
    stocks = jnp.where(past.eligible, best_weights(risk, gains, costs, held, past.eligible, cap, total), held)
    return jnp.append(1 - stocks.sum(), stocks)


@struct.dataclass
class MinVariance(Memoryless):
    lookback: int = struct.field(pytree_node=False)
    cap: float = struct.field(pytree_node=False)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        nothing = jnp.zeros(len(past.eligible))
        return memory, _optimal(past, weights, Covariance.of(past), nothing, nothing, jnp.float32(self.cap))


@struct.dataclass
class RiskParity(Memoryless):
    """Every stock adds as much to the portfolio's variance."""

    lookback: int = struct.field(pytree_node=False)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, in_proportion(equal_risk(Covariance.of(past), past.eligible), past, weights)


def top(scores: Array, eligible: Array, held: Array, count: Array, buffer: float) -> Bool[Array, " stock"]:
    """The best `count` stocks, but one that is held keeps its place while it is among `buffer` times as many."""

    def ranks(keys: Array) -> Array:
        return jnp.argsort(jnp.argsort(keys))

    rank = ranks(jnp.where(eligible, -scores, jnp.inf))
    stays = held & eligible & (rank < buffer * count)
    return eligible & (ranks(jnp.where(stays, rank - len(rank), rank)) < count)


@struct.dataclass
class TopK(Memoryless):
    """Equal weights in the best stocks: by a forecast, or with none by 12-1 momentum."""

    forecast: Forecast | None
    signals: Signals = struct.field(pytree_node=False)
    count: int | None = struct.field(pytree_node=False)
    buffer: float = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)
    lookback = YEAR + 1

    def scores(self, past: Past) -> Float[Array, " stock"]:
        if self.forecast is None:
            return momentum(past)
        return (self.signals(past) * self.forecast.coefficients[None]).sum(axis=1)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        cap = learned_cap(self.max_weight, past.eligible)
        count = jnp.asarray(self.count or jnp.maximum(past.eligible.sum() // 10, jnp.ceil(1 / cap - 1e-3)))
        chosen = top(self.scores(past), past.eligible, weights[1:] * count > 0.01, count, self.buffer)
        return memory, in_proportion(chosen, past, weights)


@struct.dataclass
class MeanVariance(Memoryless):
    """One period's forecast, less risk, less the share of each trade's cost that falls on that period."""

    forecast: Forecast
    signals: Signals = struct.field(pytree_node=False)
    fee: float
    size_charge: float
    capital: float
    risk_aversion: float
    """Times the days in a period."""
    trade_aversion: float | None
    max_weight: float | None = struct.field(pytree_node=False, default=None)
    days: int = struct.field(pytree_node=False, default=YEAR)
    """Of returns, for the covariance."""

    @property
    def lookback(self) -> int:
        return max(self.signals.lookback, self.days + 1)

    def scores(self, past: Past) -> Float[Array, " stock"]:
        return (self.signals(latest(past, self.signals.lookback)) * self.forecast.coefficients[None]).sum(axis=1)

    def costs(self, past: Past, cap: Array) -> Float[Array, " stock"]:
        """Fees, and the size charge on a whole position, as fractions."""
        recent = latest(past, _RECENT_DAYS + 1)
        volatility = (recent.closes[1:] / recent.closes[:-1]).std(axis=0)
        turnover = (recent.volume * recent.closes).mean(axis=0).clip(1)
        impact = size_charge(self.size_charge, cap * self.capital, turnover, volatility)
        return self.fee + jnp.minimum(impact, 0.5)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        cap, risk = learned_cap(self.max_weight, past.eligible), Covariance.of(latest(past, self.days + 1))
        # A stock is replaced before its forecast has faded, hence the root. It measured best on generated markets.
        aversion = (
            (1 - self.forecast.persistence).clip(1e-3, 1) ** 0.5 if self.trade_aversion is None else self.trade_aversion
        )
        gains, costs = self.scores(past) / 100, aversion * self.costs(past, cap)
        return memory, _optimal(past, weights, risk, gains / self.risk_aversion, costs / self.risk_aversion, cap)


def desk_rules(settings: Settings, signals: Signals, ridge: Forecast) -> dict[str, Allocator]:
    own, market, portfolio, cap = settings.baselines, settings.market, settings.portfolio, settings.portfolio.max_weight
    charges = market.commission + market.sales_tax / 2, market.size_charge, portfolio.capital
    aversions = own.risk_aversion * portfolio.period, own.trade_aversion
    return {
        "min_variance": MinVariance(own.covariance_days + 1, cap or 1.0),
        "risk_parity": RiskParity(own.covariance_days + 1),
        "momentum": TopK(None, signals, own.top_k, 1.0, cap),
        "ridge_top_k": TopK(ridge, signals, own.top_k, own.buffer, cap),
        "mean_variance": MeanVariance(ridge, signals, *charges, *aversions, cap, own.covariance_days),
    }
