"""The simulator's coefficients, fitted to real books."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hrpm_jax.devices import in_chunks
from hrpm_jax.market.history import History
from hrpm_jax.market.matching import match
from hrpm_jax.market.simulate import Liquidity, depth_scale, spread_scale
from hrpm_jax.market.tape import BUY, SELL, Tape, facing

_LEAST_ADVERSE = 0.02
_PROBE_SIZE = 0.1
"""The resting order whose markout is matched, in step volumes."""
_SIMULATED_DAYS = 256


def calibrated(
    history: History, with_tapes: Callable[..., History], day: np.ndarray, stock: np.ndarray, mark_steps: Array
) -> History:
    """The history with its simulator fitted to the real books of these stock-days, if there are any.

    `with_tapes` loads them, as `Recordings.onto` does.
    Spreads and depths are measured. The adverse margins start as the real markouts of resting orders,
    and are then corrected by how far books simulated with them miss those markouts.
    """
    if not len(day):
        return history
    real, count = replace(with_tapes(history, day, stock), simulates=False), history.bars.tradable.shape[1]
    target = _by_stock(_measure(real, day, stock, mark_steps), stock, count)
    if target is None:
        return history

    def liquidity(table: np.ndarray) -> Liquidity:
        return Liquidity(
            *jnp.asarray(np.column_stack([table[:, :4], table[:, 4:].clip(_LEAST_ADVERSE)]), jnp.float32).T
        )

    day, stock = (np.tile(indices, -(-_SIMULATED_DAYS // len(day))) for indices in (day, stock))
    trial = replace(history, liquidity=liquidity(target))
    reached = _by_stock(_measure(trial, day, stock, mark_steps), stock, count)
    if reached is not None:
        target[:, 4:] = target[:, 4:].clip(_LEAST_ADVERSE) + target[:, 4:] - reached[:, 4:]
    return replace(history, liquidity=liquidity(target))


def _by_stock(measures: Array, stocks: np.ndarray, count: int) -> np.ndarray | None:
    """A row of `Liquidity` for each stock. One with no usable day takes the median of the others."""
    table = np.asarray(measures, np.float64)
    usable, fitted = np.isfinite(table).all(axis=1), {}
    for stock in np.unique(stocks[usable]):
        own = table[usable & (stocks == stock)]
        cost, filled = own[:, 4:6].sum(axis=0), own[:, 6:].sum(axis=0)
        # Where there is seldom room inside the spread, the touch's markout stands in.
        weight = 0.05 * filled[0] + 1e-9
        touch = cost[0] / (filled[0] + 1e-9)
        fitted[stock] = [
            *np.median(own[:, :4], axis=0),
            touch,
            (cost[1] + weight * touch) / (filled[1] + weight),
        ]
    if not fitted:
        return None
    typical = np.median(list(fitted.values()), axis=0)
    return np.array([fitted.get(stock, typical) for stock in range(count)])


@jax.jit
def _measure(history: History, days: Array, stocks: Array, mark_steps: Array) -> Float[Array, "day 8"]:
    keys = jax.random.split(jax.random.PRNGKey(0), len(days))
    return in_chunks(lambda *where: _measure_day(history.tape(*where), mark_steps), 32)(keys, days, stocks)


def _measure_day(tape: Tape, mark_steps: Array) -> Float[Array, " 8"]:
    """The first four of `Liquidity`; then the costs, and the fills, of resting at and inside the touch."""
    books, steps = tape.books, jnp.arange(tape.steps + 1)
    counted = (steps >= tape.first) & (steps < tape.last) & (books.bids.size[:, 0] > 0) & (books.asks.size[:, 0] > 0)

    def mean(values: Array) -> Array:
        return jnp.where(counted, values, 0).astype(jnp.float32).sum() / counted.sum()

    price = books.mid[tape.first]
    volatility, day_volume = tape.step_volatility * tape.steps**0.5 / price, tape.step_volume * tape.steps
    spreads = books.asks.price[:, 0] - books.bids.price[:, 0]
    spread = mean(spreads)
    sizes = (books.bids.size / 2 + books.asks.size / 2) / depth_scale(spread / price, volatility, day_volume)
    gap = mean(books.asks.price[:, 1] - books.bids.price[:, 1] - spreads) / 2

    def rest(side: Array, ticks: Array) -> Array:
        seen = facing(books, side)
        lots = jnp.where(spreads > (ticks + 0.5) * books.tick, _PROBE_SIZE * tape.step_volume, 0)
        fill = jax.vmap(match)(seen, seen.bids.price[:, 0] + ticks * books.tick, lots)
        cost = fill.premium + fill.quantity * (seen.mid - seen.mid[jnp.minimum(steps + mark_steps, tape.last)])
        return jnp.stack([mean(cost) / spread, mean(fill.quantity)]) / tape.step_volume

    resting = jax.vmap(jax.vmap(rest, (None, 0), 1), (0, None))(jnp.array([BUY, SELL]), jnp.arange(2.0)).sum(axis=0)
    shape = [
        spread / price / spread_scale(volatility, day_volume * price * tape.unit.high),
        jnp.where(gap > 0, jnp.maximum(spread / gap, 1), 1),
        mean(sizes[:, 0]),
        mean(sizes[:, 1:].mean(axis=1)),
    ]
    return jnp.append(jnp.stack(shape), resting)
