"""The simulator's coefficients, fitted to real books."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.devices import in_chunks
from hrpm_jax.execution.baselines import Pegged
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.execution.evaluate import costs_of
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.history import History
from hrpm_jax.market.simulate import DEFAULT_LIQUIDITY, Liquidity, depth_scale, spread_scale
from hrpm_jax.market.tape import SIDES, Tape

_MARGINS = np.array([0.05, 0.4, 1.2, 4.0])
"""The values of `Liquidity.adverse` that are simulated. The fitted one lies among them."""
_PROBE_SIZES = (0.001, 0.01, 0.05)
_SIMULATED_DAYS = 1024


def calibrated(
    history: History, with_tapes: Callable[..., History], day: np.ndarray, stock: np.ndarray, mark_steps: Array
) -> History:
    """The history with its simulator fitted to the real books of these stock-days, if there are any.

    `with_tapes` loads them, as `Recordings.onto` does. Each stock's spread and depths are measured. The adverse margin
    is the one at which the plain `Pegged` rule has the same markout on simulated books as on the real ones. All stocks
    share it, since a stock's own markout over a few weeks says little about its next few.
    """
    if not len(day):
        return history
    params = ExecutionParams(jnp.int32(0), mark_steps, jnp.float32(1), history.steps)
    real = replace(with_tapes(history, day, stock), simulates=False)
    measured = np.asarray(_measure(real, day, stock, params), np.float64)
    usable = np.isfinite(measured).all(axis=1)
    if not usable.any():
        return history
    day, stock, measured = day[usable], stock[usable], measured[usable]
    fitted = np.unique(stock)
    shapes = np.array([_shape(measured[stock == own]) for own in fitted])

    table = np.tile(np.median(shapes, axis=0), (history.bars.tradable.shape[1], 1))  # for a stock with no usable day
    table[fitted] = shapes

    def with_margin(margin: float) -> History:
        columns = np.column_stack([table, np.full(len(table), margin)])
        return replace(history, liquidity=Liquidity(*jnp.asarray(columns, jnp.float32).T))

    days, stocks = (np.tile(indices, -(-_SIMULATED_DAYS // len(day))) for indices in (day, stock))
    reached = [np.nanmean(_measure(with_margin(margin), days, stocks, params)[:, -1]) for margin in _MARGINS]
    return with_margin(float(np.interp(measured[:, -1].mean(), np.maximum.accumulate(reached), _MARGINS)))


def _shape(days: np.ndarray) -> list[float]:
    """The first four of `Liquidity`, from one stock's rows of `_measure_day`."""
    free_spread, scale = days[:, :2].sum(axis=0)
    return [free_spread / scale, *np.median(days[:, 2:5], axis=0)]


@jax.jit
def _measure(history: History, days: Array, stocks: Array, params: ExecutionParams) -> Float[Array, "day 6"]:
    def one(key: Array, day: Array, stock: Array) -> Array:
        return _measure_day(history.tape(key, day, stock), history.bars.tick.high[day, stock], history.lot, params)

    return in_chunks(one, 32)(jax.random.split(jax.random.PRNGKey(0), len(days)), days, stocks)


def _measure_day(tape: Tape, simulated_tick: Array, lot: Array, params: ExecutionParams) -> Float[Array, " 6"]:
    """The spread beyond the tick and its scale, the spread in gaps, the two depths, and `Pegged`'s markout."""
    books, steps = tape.books, jnp.arange(tape.steps + 1)
    counted = (steps >= tape.first) & (steps < tape.last) & (books.bids.size[:, 0] > 0) & (books.asks.size[:, 0] > 0)

    def mean(values: Array) -> Array:
        return jnp.where(counted, values, 0).astype(jnp.float32).sum() / counted.sum()

    price, tick = books.mid[tape.first], simulated_tick / tape.unit.high
    volatility, day_volume = tape.step_volatility * tape.steps**0.5 / price, tape.step_volume * tape.steps
    spreads = books.asks.price[:, 0] - books.bids.price[:, 0]
    spread = mean(spreads)
    sizes = (books.bids.size / 2 + books.asks.size / 2) / depth_scale(spread / price, volatility, day_volume)
    gap = mean(books.asks.price[:, 1] - books.bids.price[:, 1] - spreads) / 2

    deep_levels = mean(((books.bids.size[:, 1:] > 0) / 2 + (books.asks.size[:, 1:] > 0) / 2).sum(axis=1))
    usual = Liquidity(*map(jnp.float32, DEFAULT_LIQUIDITY))  # for what books of one level do not show

    def markout(side: Array, size: Array) -> Array:
        return costs_of(Pegged(Schedule.of(ExecutionSettings())), tape, side, size, params).markout_bps

    markouts = jax.vmap(jax.vmap(markout, (None, 0)), (0, None))(jnp.array(SIDES), jnp.array(_PROBE_SIZES))
    return jnp.stack(
        [
            jnp.sqrt(jnp.maximum(spread**2 - tick**2, 0)) / price,
            spread_scale(volatility, day_volume * lot, price / tick),
            jnp.where(gap > 0, jnp.maximum(spread / gap, 1), usual.gaps),
            mean(sizes[:, 0]),
            jnp.where(deep_levels > 0, mean(sizes[:, 1:].sum(axis=1)) / deep_levels, usual.deep_depth),
            markouts.mean(),
        ]
    )
