"""The executor's state. Prices are in step volatilities and sizes in step volumes, so stocks look alike."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.execution.env import Order
from hrpm_jax.execution.schedule import Plan
from hrpm_jax.market.matching import Resting
from hrpm_jax.market.tape import Book, Levels, Tape, levels_first

OwnFeatures = Callable[[Tape, Array], Array]
"""From a tape and the order's side to an array of [step] or [step, feature]."""
PRIVATE_FEATURES = 14
"""Those of `private_features`, and whether the rule would rest and would cross."""
QUEUES = 2
"""The levels of the own side at which a place in the queue is told apart from a new order."""
USUAL_PACES = 32
"""The usual size of a resting order, in steps at the schedule's pace."""
_TRADE_SERIES = (1, 4)
"""The places of the signed flow and the volume among the series that are pooled."""


def pooling_spans(history: int) -> list[int]:
    """1, 4, 16 and so on, up to `history`."""
    return sorted({min(4**power, history) for power in range(history.bit_length())})


@dataclass(frozen=True)
class MarketFeatures:
    """The built-in features, followed by the user's own."""

    history: int
    own: OwnFeatures | None = None

    def __call__(self, tape: Tape, side: Array) -> Float[Array, "step feature"]:
        features = market_features(tape, self.history)
        return features if self.own is None else jnp.column_stack([features, jnp.float32(self.own(tape, side))])


@jax.jit(static_argnums=1, inline=True)  # traced once, however many programs use it
def market_features(tape: Tape, history: int) -> Float[Array, "step feature"]:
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
    return jnp.stack(features).T


def _lagged(values: Array, steps: int) -> Array:
    return jnp.pad(values, (steps, 0))[: len(values)]


def schedule_features(order: Order, step: Array, remaining: Array, plan: Plan, step_volume: Array) -> list[Array]:
    """The quantity and time left, as the lag behind schedule, the pace, the time and the room to move."""
    length = jnp.maximum(order.deadline - order.start, 1)
    pace = plan.pace / step_volume
    return [
        (remaining - plan.due) / plan.slack,
        jnp.log(pace.clip(1e-4, 10)) / 2 + 2,
        jnp.log((order.deadline - step).clip(1, 1000).astype(jnp.float32)) / 2 - 2,
        jnp.log((plan.slack * length / jnp.maximum(order.quantity, 1e-3)).clip(1, 1000)) / 2 - 1.5,
    ]


def usual_size(plan: Plan) -> Array:
    return jnp.maximum(jnp.minimum(jnp.ceil(USUAL_PACES * plan.pace), plan.most), 1)


def leads(price: Array, ahead: Array, book: Book) -> list[Array]:
    """How far up each of the `QUEUES` an order is: 1 at the front, and 0 at the back or at another price.

    It goes by the root of the share ahead, since a place gains most of its worth near the front.
    """
    queues = ((book.bids.price[level], book.bids.size[level]) for level in range(QUEUES))
    return [
        jnp.where((price == own) & (shown > ahead), 1 - jnp.sqrt(ahead / shown.clip(1)), 0) for own, shown in queues
    ]


def queue_features(resting: Resting, book: Book, plan: Plan, step_volume: Array) -> list[Array]:
    """The resting order's price, its size, its lead in each queue, and how soon the volume would reach it."""
    rests, touch = resting.size > 0, book.bids.price[0]
    features = [
        jnp.ones_like(resting.price),
        (resting.price > touch).astype(jnp.float32) - (resting.price < touch),
        *(jnp.minimum(2 * size / usual_size(plan), 4) for size in (resting.size - resting.added, resting.added)),
        2 * sum(leads(resting.price, resting.ahead_of_added, book)) * (resting.added > 0),
        *(2 * lead for lead in leads(resting.price, resting.ahead, book)),
        2 * step_volume / (step_volume + resting.ahead) * (resting.price >= touch),
    ]
    return [jnp.where(rests, each, 0) for each in features]


def private_features(
    order: Order, step: Array, remaining: Array, book: Book, plan: Plan, step_volume: Array
) -> list[Array]:
    """All that is known of the order itself. `order.resting` is what it has in the book."""
    schedule = schedule_features(order, step, remaining, plan, step_volume)
    return schedule + queue_features(order.resting, book, plan, step_volume)
