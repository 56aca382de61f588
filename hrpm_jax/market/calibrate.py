"""The simulator's coefficients, measured on real books."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hrpm_jax.market.matching import match
from hrpm_jax.market.simulate import Liquidity, depth_scale, spread_scale
from hrpm_jax.market.tape import BUY, SELL, Tape, facing

DEFAULT_LIQUIDITY = (5.0, 2.0, 0.5, 0.7, 0.1)
"""For turnover in US dollars. docs/simulated-books.md says how they were fitted."""

_LEAST_ADVERSE = 0.02
_PROBE_SIZE = 0.25


class Measures(NamedTuple):
    """One day's coefficients. The markout comes as a total and a weight, since fills are uneven."""

    spread: Array
    ticks: Array
    touch_depth: Array
    deep_depth: Array
    markout: Array
    filled: Array


@jax.jit
def measure(tape: Tape, mark_steps: Array) -> Measures:
    books, steps = tape.books, jnp.arange(tape.steps + 1)
    counted = (
        (steps >= tape.first)
        & (steps < tape.last)
        & (books.bids.size[:, 0] > 0)
        & (books.asks.size[:, 0] > 0)
    )

    def mean(values: Array) -> Array:
        return jnp.where(counted, values, 0).astype(jnp.float32).sum() / counted.sum()

    price = books.mid[tape.first]
    volatility, day_volume = tape.step_volatility * tape.steps**0.5 / price, tape.step_volume * tape.steps
    spread = mean(books.asks.price[:, 0] - books.bids.price[:, 0])
    sizes = (books.bids.size / 2 + books.asks.size / 2) / depth_scale(spread / price, volatility, day_volume)
    gap = (
        mean(
            books.asks.price[:, 1] - books.asks.price[:, 0] + books.bids.price[:, 0] - books.bids.price[:, 1]
        )
        / 2
    )

    def rest_at_touch(side: Array) -> tuple[Array, Array]:
        seen = facing(books, side)
        fill = jax.vmap(match, (0, 0, None))(seen, seen.bids.price[:, 0], _PROBE_SIZE * tape.step_volume)
        cost = fill.premium + fill.quantity * (
            seen.mid - seen.mid[jnp.minimum(steps + mark_steps, tape.last)]
        )
        return mean(cost) / spread / tape.step_volume, mean(fill.quantity) / tape.step_volume

    markout, filled = jax.vmap(rest_at_touch)(jnp.array([BUY, SELL]))
    return Measures(
        spread / price / spread_scale(volatility, day_volume * price * tape.unit.high),
        jnp.where(gap > 0, jnp.maximum(spread / gap, 1), 1),
        mean(sizes[:, 0]),
        mean(sizes[:, 1:].mean(axis=1)),
        markout.sum(),
        filled.sum(),
    )


def fit(days: Measures, stocks: np.ndarray, stock_count: int) -> Liquidity:
    """Each stock's coefficients from its own days. A stock with none takes the median of the others."""
    table = np.column_stack([np.asarray(column) for column in days])
    usable = np.isfinite(table).all(axis=1)
    fitted = {}
    for stock in np.unique(stocks[usable]):
        own = table[usable & (stocks == stock)]
        adverse = own[:, 4].sum() / max(own[:, 5].sum(), 1e-9)
        fitted[stock] = [*np.median(own[:, :4], axis=0), max(adverse, _LEAST_ADVERSE)]
    typical = np.median(list(fitted.values()), axis=0) if fitted else DEFAULT_LIQUIDITY
    return Liquidity(*jnp.array([fitted.get(stock, typical) for stock in range(stock_count)], jnp.float32).T)
