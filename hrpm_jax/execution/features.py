"""The executor's state. Prices are in step volatilities and sizes in step volumes, so stocks look alike."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.execution.env import Order
from hrpm_jax.execution.schedule import Plan
from hrpm_jax.market.tape import Levels, Tape, levels_first

PRIVATE_FEATURES = 4
_TRADE_SERIES = (1, 4)
"""The places of the signed flow and the volume among the series that are pooled."""


def pooling_spans(history: int) -> list[int]:
    """1, 4, 16 and so on, up to `history`."""
    return sorted({min(4**power, history) for power in range(history.bit_length())})


def feature_count(history: int) -> int:
    return 11 + 6 * len(pooling_spans(history))


@jax.jit(static_argnums=1, inline=True)  # traced once, however many programs use it
def market_features(tape: Tape, history: int) -> list[Float[Array, " step"]]:
    """The market state at every step of a `policy_view` that faces the order's side. Each step uses the past only.

    The last `history` books enter as means over `pooling_spans`, so a whole day costs little more than
    a few minutes.
    """
    books, steps, per_volume = levels_first(tape.books), jnp.arange(tape.steps + 1), 1 / tape.step_volume
    bids, asks = ([size * per_volume for size in side.size] for side in (books.bids, books.asks))

    def imbalance(levels: int) -> Array:
        bid, ask = (functools.reduce(jnp.add, side[:levels]) for side in (bids, asks))
        return (bid - ask) / (bid + ask + 1e-9)

    def flow(trades: Levels, sign: int) -> Array:
        """The last step's volume on one side of the mid at its start."""
        mid = _lagged(books.mid, 1)
        volume = sum(jnp.where(sign * (price - mid) > 0, size, 0) for price, size in zip(*trades, strict=True))
        return jnp.sqrt(volume * per_volume)

    def scaled(price: Array) -> Array:
        """The inverse hyperbolic sine, spelled so that it vectorises."""
        size = jnp.abs(price) / tape.step_volatility
        return jnp.sign(price) * jnp.log(size + jnp.sqrt(size * size + 1))

    spread = books.asks.price[0] - books.bids.price[0]
    change = scaled(jnp.diff(books.mid, prepend=books.mid[0]))
    bought, sold = flow(books.bought, 1), flow(books.sold, -1)
    features = [
        scaled(spread),
        scaled(books.tick),
        (spread > 1.5 * books.tick).astype(jnp.float32),
        2 * imbalance(3),
        2 * imbalance(len(bids)),
        scaled(imbalance(1) * spread),
        *(jnp.log(side[level] + 0.02) / 2 for side in (bids, asks) for level in (0, 1)),
        2 * steps / tape.steps - 1,
    ]
    series = [change, bought - sold, 2 * imbalance(1), jnp.abs(change), (bought + sold) / 2, features[0]]
    series = [jnp.where(steps >= tape.first, each, 0) for each in series]
    # The trades before a late recording's first snapshot are unknown. Once the first step's are known, they stand in.
    pooled, unknown = list(series), (steps == tape.first) & (tape.first > 0)
    for place in _TRADE_SERIES:
        pooled[place] = jnp.where(unknown, jnp.roll(series[place], -1), series[place])
    running = jnp.stack(pooled).cumsum(axis=1)
    for span in pooling_spans(history):
        count = (steps - tape.first + 1).clip(1, span).astype(jnp.float32)
        totals = series
        if span > 1:
            totals = [
                jnp.where(unknown, now, each - _lagged(each, span)) for now, each in zip(series, running, strict=True)
            ]
        features += [total * (jax.lax.rsqrt(count) if place < 2 else 1 / count) for place, total in enumerate(totals)]
    return features


def _lagged(values: Array, steps: int) -> Array:
    return jnp.pad(values, (steps, 0))[: len(values)]


def private_features(order: Order, step: Array, remaining: Array, plan: Plan, step_volume: Array) -> list[Array]:
    """The quantity and time left, as the lag behind schedule, the pace, the time and the room to move."""
    length = jnp.maximum(order.deadline - order.start, 1)
    pace = plan.pace / step_volume
    return [
        (remaining - plan.due) / plan.slack,
        jnp.log(pace.clip(1e-4, 10)) / 2 + 2,
        jnp.log((order.deadline - step).clip(1, 1000).astype(jnp.float32)) / 2 - 2,
        jnp.log((plan.slack * length / jnp.maximum(order.quantity, 1e-3)).clip(1, 1000)) / 2 - 1.5,
    ]
