"""The covariance of returns, and the convex problems that a desk's rules solve with it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hrpm_jax.allocation.portfolio import Past
from hrpm_jax.market.mandate import crossing

_MOST_STEPS, _POWER_STEPS, _TOLERANCE = 1000, 12, 1e-5
_LEAST_VARIANCE = 1e-10


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


class Covariance(NamedTuple):
    """`returns.T @ returns` plus `ridge` on the diagonal. Kept so, its cost grows only as fast as the stocks."""

    returns: Float[Array, "day stock"]
    ridge: Float[Array, " stock"]

    @staticmethod
    def of(past: Past) -> Covariance:
        """Of the eligible stocks' daily returns, shrunk towards equal variances by Ledoit and Wolf (2004).

        A day on which a stock was halted or not yet listed is left out of its variance, or it would seem calm.
        """
        moved = (past.prices[1:] != past.prices[:-1]).any(axis=-1) | (past.volume[1:] != past.volume[:-1])
        seen = moved & (past.volume[1:] > 0) & past.eligible[None]
        days, stocks, counts = len(seen), past.eligible.sum().clip(1), seen.sum(axis=0, keepdims=True).clip(1)
        returns = jnp.where(seen, past.closes[1:] / past.closes[:-1] - 1, 0)
        returns = jnp.where(seen, returns - returns.sum(axis=0, keepdims=True) / counts, 0) / jnp.sqrt(counts)
        by_day = _product(returns, returns.T)
        level, size = jnp.trace(by_day) / stocks, (by_day**2).sum()
        error, distance = (jnp.diag(by_day) ** 2).sum() - size / days, size - stocks * level**2
        shrinkage = (error / jnp.maximum(distance, 1e-30)).clip(0, 1)
        ridge = jnp.maximum(shrinkage * level, _LEAST_VARIANCE)
        return Covariance(returns * jnp.sqrt(1 - shrinkage), jnp.full(len(past.eligible), ridge))

    def __call__(self, weights: Float[Array, " stock"]) -> Float[Array, " stock"]:
        return _product(_product(self.returns, weights), self.returns) + self.ridge * weights

    @property
    def variances(self) -> Float[Array, " stock"]:
        return (self.returns**2).sum(axis=0) + self.ridge


def _steepest(curvature: Callable[[Array], Array], stocks: int) -> Array:
    """A little over the largest eigenvalue, by power iteration."""

    def step(_: Array, vector: Array) -> Array:
        return curvature(vector / jnp.linalg.norm(vector).clip(1e-30))

    start = jnp.cos(2.4 * jnp.arange(stocks)) + 0.1
    return 1.3 * jnp.linalg.norm(jax.lax.fori_loop(0, _POWER_STEPS, step, start)).clip(_LEAST_VARIANCE)


def _fista(step: Callable[[Array], Array], start: Array) -> Array:
    """Where proximal gradient steps settle, with Beck and Teboulle's momentum, restarted when it overshoots."""

    def onward(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, ahead, run, count, _ = state
        new = step(ahead)
        run = jnp.where(((ahead - new) * (new - point)).sum() > 0, 0, run + 1)
        moved = jnp.abs(new - ahead).sum() / jnp.abs(new).sum().clip(1e-30)
        return new, new + run / (run + 3) * (new - point), run, count + 1, moved

    state: tuple[Array, ...] = start, start, jnp.float32(0), jnp.int32(0), jnp.float32(1)
    return jax.lax.while_loop(lambda state: (state[3] < _MOST_STEPS) & (state[4] > _TOLERANCE), onward, state)[0]


def best_weights(
    risk: Covariance,
    gains: Float[Array, " stock"],
    costs: Float[Array, " stock"],
    held: Float[Array, " stock"],
    eligible: Bool[Array, " stock"],
    cap: Array,
    total: Array,
) -> Float[Array, " stock"]:
    """The w that maximises gains . w - w . risk(w) / 2 - costs . |w - held|, from 0 to `cap`, adding up to `total`."""
    count = eligible.sum().clip(1)

    def level(vector: Array) -> Array:
        """The sum is fixed, so what all stocks share moves nothing. Without it the steps can be far longer."""
        return eligible * (vector - (vector * eligible).sum() / count)

    length = 1 / _steepest(lambda vector: level(risk(level(vector))), len(held))

    def nearest(point: Array) -> Array:
        def shifted(shift: Array) -> Array:
            return eligible * held.clip(point + shift - length * costs, point + shift + length * costs).clip(0, cap)

        reach = jnp.abs(point).max() + length * costs.max() + 1
        return shifted(crossing(lambda shift: shifted(shift).sum() - total, -reach, reach))

    def step(weights: Array) -> Array:
        return nearest(weights + length * level(gains - risk(weights)))

    return _fista(step, eligible * total / count)


def equal_risk(risk: Covariance, eligible: Bool[Array, " stock"]) -> Float[Array, " stock"]:
    """Amounts that each add as much to the variance: the y that minimises y . risk(y) / 2 - sum(log y) (Spinu 2013)."""
    scale = eligible * jax.lax.rsqrt(risk.variances)
    length = 1 / _steepest(lambda vector: scale * risk(scale * vector), len(scale))

    def step(amounts: Array) -> Array:
        point = amounts - length * scale * risk(scale * amounts)
        return (point + jnp.sqrt(point**2 + 4 * length)) / 2 * eligible

    return scale * _fista(step, eligible * jnp.float32(1))
