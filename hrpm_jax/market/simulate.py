"""Books for a day that has only a bar: a pure function of a key, the open, the close and the past.

A hidden price wanders over a fixed grid of ticks. Bids lie below it and asks above, and a level trades only once the
hidden price has passed it. So neither taking nor resting is ever paid, on average. Prices are in ticks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.market.tape import MOST_LOTS, Book, Flow, Levels

_WIDEST_SPREAD = 0.02
_STEADY_SIZE = 0.2
"""The share of a level's mean size that is always there."""
_QUEUE_STEPS_LOG2 = 5
"""The size at a price is drawn afresh every 32 steps."""
_SWEEP_MARGINS = 4
"""The volume behind a queue comes within this many adverse margins of its end, or within one gap."""
_NOMINAL_PRICES = (1, 1000)
"""In hundreds of ticks. A price outside these says more about its rounding than about its currency."""


class Liquidity(NamedTuple):
    """The shape of a stock's book. `execution.calibration` measures it."""

    spread: Float[Array, "*stock"]
    """What the mean spread would be if the tick did not bind, over `spread_scale`."""
    gaps: Float[Array, "*stock"]
    """The mean spread over the mean gap between levels."""
    touch_depth: Float[Array, "*stock"]
    """The mean size at the touch over `depth_scale`."""
    deep_depth: Float[Array, "*stock"]
    """The same for the levels behind it."""
    adverse: Float[Array, "*stock"]
    """How far the hidden price must pass a level to trade half its queue, in percent of a day's volatility."""


DEFAULT_LIQUIDITY = (4.0, 1.11, 0.57, 0.98, 0.63)
"""docs/simulated-books.md says how they were fitted."""


class DayToSimulate(NamedTuple):
    open: Float[Array, ""]
    close: Float[Array, ""]
    limits: Float[Array, " 2"]
    """The lowest and highest prices allowed."""
    volatility: Float[Array, ""]
    """Trailing, of a day, as a fraction."""
    volume: Float[Array, ""]
    """Trailing, in lots a day."""
    lot: Float[Array, ""]


def spread_scale(volatility: Array, shares: Array, price_in_ticks: Array) -> Array:
    """Relative spreads go as volatility over the cube root of the risk traded (Kyle and Obizhaeva).

    Money is counted in hundreds of ticks, which are dollars where the tick is a cent, and so in no currency.
    """
    turnover = shares * (price_in_ticks / 100).clip(*_NOMINAL_PRICES)
    return volatility * (volatility * turnover) ** (-1 / 3)


def depth_scale(spread: Array, volatility: Array, day_volume: Array) -> Array:
    """Depth goes as the volume that trades while the price diffuses by one spread."""
    return day_volume * (spread / volatility) ** 2


def bridge(shocks: Float[Array, " step"], change: Array, times: np.ndarray) -> Float[Array, " snapshot"]:
    """A Brownian bridge from 0 to `change`. It ignores the high and low, which would give away direction."""
    walk = jnp.append(0.0, shocks.cumsum())
    return walk + (change - walk[-1]) * times


def simulate_books(
    key: PRNGKeyArray, day: DayToSimulate, liquidity: Liquidity, times: np.ndarray, steps: int, levels: int
) -> tuple[Book, Flow]:
    """Books at `times`, which are shares of a session of `steps`, and the flow after each.

    Arrays are [side, level, time] until the end, so that the long axis is the one that vectorises.
    """
    price_key, size_key = jax.random.split(key)
    uniforms = jax.random.uniform(price_key, (6, len(times) + 1), minval=1e-7)
    swings, retreats = jnp.split(-jnp.log(uniforms[2:, 1:]), 2)
    durations, signs = np.diff(times, append=times[-1]), np.array([[-1], [1]], np.float32)
    deviation = day.volatility * durations**0.5
    shocks = (deviation * 2**0.5 * jax.lax.erf_inv(2 * uniforms[0, 1:] - 1))[:-1]
    # The open and the close are prices at which the stock traded, so the hidden price is within half a tick of each.
    rounding = uniforms[1, 0] * (1 - times) + uniforms[1, 1] * times - 0.5
    hidden = day.open * jnp.exp(bridge(shocks, jnp.log(day.close / day.open), times)) + rounding

    free_spread = liquidity.spread * spread_scale(day.volatility, day.volume * day.lot, day.open)
    spread = jnp.hypot(1, day.open * jnp.minimum(free_spread, _WIDEST_SPREAD))
    gap = jnp.round(spread / liquidity.gaps).clip(1, jnp.floor(spread))
    origin = jnp.floor(day.open + gap * uniforms[1, 2])
    step = (times * steps + 1e-3).astype(np.int32)  # an arrival shares its decision's draws, so only the price moves
    edges = (hidden - origin)[None] + signs * (retreats if len(step) == steps + 1 else retreats[:, step]) * (
        spread - gap
    ) / 2
    touch = jnp.floor(edges / gap) + (signs > 0)
    rung = touch[:, None] + signs[:, None] * np.arange(levels, dtype=np.float32)[None, :, None]
    prices = origin + gap * rung

    mean_sizes = jnp.where(np.arange(levels) == 0, liquidity.touch_depth, liquidity.deep_depth)
    mean_sizes *= depth_scale(spread / day.open, day.volatility, day.volume)
    sizes = mean_sizes[None, :, None] * _lasting_draws(size_key, rung, step)

    # How far the hidden price swings down and up before the next book: the extremes of a bridge over that time.
    move, deviation = jnp.diff(hidden, append=hidden[-1])[None], (hidden * deviation)[None]
    swing = (jnp.sqrt(move**2 + 2 * deviation**2 * swings) + signs * move) / 2
    passed = swing[:, None] - signs[:, None] * (prices - hidden[None, None])
    # The queue trades front first as the price passes it, so a later place fills on a worse move. The volume that
    # usually goes with a move of one gap follows it, so a larger order does too.
    margin = liquidity.adverse / 100 * day.volatility * day.open
    sweep = day.volume / steps**0.5 / 2 * gap / (day.volatility * day.open)
    traded = sizes * (passed / margin - 0.5).clip(0, 1)
    traded += sweep * ((passed - 1.5 * margin) / jnp.minimum(gap, _SWEEP_MARGINS * margin)).clip(0, 1)
    return _within_limits(prices, sizes, traded * (durations > 0)[None, None], hidden, day)


def _lasting_draws(key: PRNGKeyArray, rung: Array, step: np.ndarray) -> Array:
    """Sizes of mean 1 that belong to a price, and so stay as the touch moves. Each price changes at its own steps.

    They are a hash of the price and the time, by MurmurHash3's finaliser. Looking them up in a table of random numbers
    took a quarter of a day's simulation.
    """
    price = rung.astype(jnp.int32)
    period = (step[None, None] + 13 * price) >> _QUEUE_STEPS_LOG2
    bits = ((price << 12) + period).astype(jnp.uint32) ^ jax.random.bits(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    uniform = (bits >> 8).astype(jnp.int32) / 2**24
    return _STEADY_SIZE + (1 - _STEADY_SIZE) * 3 * uniform**2


def _within_limits(prices: Array, sizes: Array, traded: Array, hidden: Array, day: DayToSimulate) -> tuple[Book, Flow]:
    """Nothing is shown or traded past the day's limits. At one, the far side is empty. No price is under a tick."""
    lowest, highest = jnp.maximum(jnp.ceil(day.limits[0] * (1 - 1e-6)), 1), jnp.floor(day.limits[1] * (1 + 1e-6))
    empty = jnp.stack([hidden < lowest, hidden >= highest])[:, None]
    prices += prices[:, :1].clip(lowest, highest) - prices[:, :1]
    shown = (prices >= lowest) & (prices <= highest) & ~empty
    sizes, traded = (
        jnp.where(there, jnp.ceil(lots).clip(0, MOST_LOTS // prices.shape[1] - 128), 0).astype(jnp.int32)
        for lots, there in ((sizes, shown), (traded, shown & ~empty[:1] & ~empty[1:]))
    )
    prices, sizes, traded = devices.barrier((prices.clip(lowest, highest), sizes, traded), day.lot > 0)
    bounds = sizes - jax.lax.cumsum(traded, axis=1, reverse=True)
    bids, asks, sold, bought = (Levels(prices[side].T, lots[side].T) for lots in (sizes, traded) for side in (0, 1))
    mid = prices[:, 0].mean(axis=0)
    books = Book(mid, jnp.ones_like(mid), bids, asks)
    return books, Flow.of(books, sold, bought, bounds[0].T, bounds[1].T)


def at_one_price(like: Book, price: Array, locked: Bool[Array, " 2"], day_volume: Array) -> tuple[Book, Flow]:
    """A day that never left its open. All its volume is on offer at that price, but not on a side that is locked."""
    prices, touch = jnp.full_like(like.bids.price, price), jnp.arange(like.bids.size.shape[1]) == 0
    shown = jnp.zeros_like(like.bids.size) + (touch * day_volume.clip(max=MOST_LOTS // 2)).astype(jnp.int32)[None]
    bids, asks, no_trades = (Levels(prices, shown * there) for there in (~locked[0], ~locked[1], False))
    books = Book(prices[:, 0], like.tick, bids, asks)
    return books, Flow.of(books, no_trades, no_trades, bids.size, asks.size)
