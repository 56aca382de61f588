"""The user's own features, network and allocators, and whether the first two still compute what they did."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.allocation.portfolio import Allocator, Past
from hrpm_jax.allocation.signals import Signals
from hrpm_jax.config import PortfolioSettings, by_name
from hrpm_jax.errors import SettingsError
from hrpm_jax.import_paths import (
    Behaviour,
    imported_function,
    imported_instance,
    imported_module,
    of_module,
    sums_of,
    tried,
)

_STOCKS = 11
_TRACED = "It is traced by JAX, so use jax.numpy, and jnp.where for a choice"


def signals_of(settings: PortfolioSettings) -> Signals:
    return Signals(imported_function("portfolio.features", settings.features) if settings.features else None)


def own_network(settings: PortfolioSettings) -> nn.Module | None:
    return imported_module("portfolio.network", settings.network) if settings.network else None


def own_allocators(settings: PortfolioSettings, columns: int) -> dict[str, Allocator]:
    """Each is tried on a made-up market, with so many of the user's own columns."""
    allocators, weights = {}, jnp.full(_STOCKS + 1, 1 / (_STOCKS + 1))
    for name, path in by_name(settings.allocators).items():
        own = allocators[name] = imported_instance("portfolio.allocators", path)

        def decide(own: Allocator) -> jax.Array:
            return own.decide(own.begin(_STOCKS), _sample_past(own.lookback, columns), weights)[1]

        advice = f"An Allocator has lookback, begin and decide. {_TRACED}"
        target = tried("portfolio.allocators", path, advice, partial(jax.eval_shape, decide, own))
        if getattr(target, "shape", None) != weights.shape:
            raise SettingsError(f"portfolio.allocators = {path} must give a weight for cash, and then for each stock")
    return allocators


def behaviour(settings: PortfolioSettings, columns: int) -> Behaviour:
    """A part that fails, or whose result has the wrong shape, is refused."""
    signals, results = signals_of(settings), {}
    if not (settings.features or settings.network):
        return {}
    past = _sample_past(signals.lookback, columns)
    if settings.features and signals.own:
        result = tried("portfolio.features", settings.features, _TRACED, partial(jax.jit(signals.own), past))
        if not (isinstance(result, jax.Array) and result.ndim in (1, 2) and len(result) == _STOCKS):
            raise SettingsError("portfolio.features must return an array of [stock] or [stock, feature]")
        results["features"] = result
    if settings.network and (network := own_network(settings)):
        trial = partial(of_module, network, np.random.RandomState(0), 8, jax.eval_shape(signals, past).shape)
        result = tried("portfolio.network", settings.network, f"{_TRACED}. It may hold only params", trial)
        if not (isinstance(result, jax.Array) and result.ndim == 3 and result.shape[1] == _STOCKS):
            raise SettingsError("portfolio.network must return an array of [stock, unit]")
        results["network"] = result
    return {name: sums_of(result) for name, result in results.items()}


def _sample_past(days: int, columns: int) -> Past:
    rng = np.random.RandomState(0)  # the legacy generator's stream never changes
    closes = 50 * np.exp(rng.normal(0, 0.02, (days, _STOCKS, 1)).cumsum(axis=0))
    prices = closes * (1 + rng.uniform(0.5, 1, (days, _STOCKS, 4)) * [0.01, 0.03, -0.02, 0])
    fields = (
        prices,
        rng.lognormal(12, 1, (days, _STOCKS)),
        closes.mean(axis=(1, 2)),
        rng.normal(size=(_STOCKS, columns)),
    )
    bars, volume, benchmark, extra = (jnp.asarray(field, jnp.float32) for field in fields)
    return Past(bars, volume, benchmark, extra, jnp.ones(_STOCKS, bool))
