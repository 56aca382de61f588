"""The executor's state. Prices are in step volatilities and sizes in step volumes, so stocks look alike."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.execution.actions import Plan
from hrpm_jax.execution.orders import Order
from hrpm_jax.market.tape import Levels, Tape

PRIVATE_FEATURES = 4


def pooling_spans(history: int) -> list[int]:
    """1, 4, 16 and so on, up to `history`."""
    return sorted({min(4**power, history) for power in range(history.bit_length())})


def feature_count(history: int) -> int:
    return 11 + 6 * len(pooling_spans(history))


def market_features(tape: Tape, history: int) -> Float[Array, "step feature"]:
    """The market state at every step of a tape that faces the order's side. Each row uses the past only.

    The last `history` books enter as means over `pooling_spans`, so a whole day costs little more than
    a few minutes.
    """
    books, steps = tape.books, jnp.arange(tape.steps + 1)
    bids, asks = (side.size / tape.step_volume for side in (books.bids, books.asks))

    def imbalance(levels: int) -> Array:
        bid, ask = bids[:, :levels].sum(axis=1), asks[:, :levels].sum(axis=1)
        return (bid - ask) / (bid + ask + 1e-9)

    def volume(trades: Levels, sign: int) -> Array:
        beyond = sign * (trades.price - books.mid[:, None]) > 0
        return _lagged(jnp.where(beyond, trades.size, 0).astype(jnp.float32).sum(axis=1) / tape.step_volume)

    def scaled(price: Array) -> Array:
        return jnp.arcsinh(price / tape.step_volatility)

    spread = books.asks.price[:, 0] - books.bids.price[:, 0]
    change = scaled(jnp.diff(books.mid, prepend=books.mid[0]))
    bought, sold = jnp.sqrt(volume(books.bought, 1)), jnp.sqrt(volume(books.sold, -1))
    now = [
        scaled(spread),
        scaled(books.tick),
        (spread > 1.5 * books.tick).astype(jnp.float32),
        2 * imbalance(3),
        2 * imbalance(bids.shape[1]),
        scaled(imbalance(1) * spread),
        *(jnp.log(side[:, level] + 0.02) / 2 for side in (bids, asks) for level in (0, 1)),
        2 * steps / tape.steps - 1,
    ]
    signed = jnp.stack([change, bought - sold, 2 * imbalance(1)], axis=1)
    levels = jnp.stack([jnp.abs(change), (bought + sold) / 2, scaled(spread)], axis=1)
    recorded = (steps >= tape.first)[:, None]
    pooled = []
    for span in pooling_spans(history):
        count = (steps - tape.first + 1).clip(1, span)[:, None]
        pooled += [_window_sum(signed * recorded, span) / count ** jnp.array([[0.5, 0.5, 1]])]
        pooled += [_window_sum(levels * recorded, span) / count]
    return jnp.concatenate([jnp.stack(now, axis=1), *pooled], axis=1)


def _lagged(values: Array) -> Array:
    """A step's trades are known at the next snapshot."""
    return jnp.append(0.0, values[:-1])


def _window_sum(values: Array, span: int) -> Array:
    if span == 1:
        return values
    totals = values.cumsum(axis=0)
    return totals - jnp.pad(totals, ((span, 0), (0, 0)))[: len(values)]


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
