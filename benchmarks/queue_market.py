"""A generated large-tick stock with a queue, whose best executor is known exactly, by dynamic programming.

The spread is one tick, and costs are in half spreads a lot. Every level holds a firm queue of `QUEUE` blocks. The book
leans, mildly or strongly, by showing more at one touch, and that size is withdrawn within the step, so it delays
nobody. In a step either a few blocks trade at each touch, or one touch is swept and the price moves a tick. With
`signal` the move tends to follow the lean. Without it, moves are as frequent and the lean says nothing. Trading is then
also brisk and steady, since a slow queue leaves `pegged` something to lose even with no signal. It is about 0.001 from
the optimum there.

The optimum is over every policy that sends whole lots through `within_band`, at prices on the tick, and leaves no
order more than `DEPTH` ticks behind the touch. It may cross while it rests, cut its order, and add a second one. Two
choices are left out because they gain nothing: a limit order that crosses is a market order, and an order that joins
behind the touch is still last in its queue when the price comes to it.
"""

import itertools
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from benchmarks import optimum
from hrpm_jax.config import Settings, override
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.baselines import Blind, Twap, within_band
from hrpm_jax.execution.env import ExecutionParams, Order
from hrpm_jax.execution.evaluate import over_tapes
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import tuned_rules
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book, Flow, Levels, Tape
from hrpm_jax.market.wide import Wide
from hrpm_jax.report.console import show_table

STEPS = QUANTITY = 42
"""A lot a step. The band is then 4.2 lots, so float noise cannot move its edge across a whole lot."""
BAND, MARK_STEPS, TICK, LEVELS = 0.1, 10, 2, 5
BLOCK, QUEUE = 20, 5
"""Others trade in blocks of over twice what the band lets rest, so an order fills whole or not at all."""
BLOCK_ODDS = {True: (0.35, 0.1, 0.15, 0.4), False: (0, 0, 0, 0.5, 0.5)}
"""Of 0, 1, 2... blocks trading at a touch in a step with no move, with and without a signal."""
LEAN_ODDS = np.array([0.08, 0.22, 0.4, 0.22, 0.08])
"""Of each lean, from strongly down to strongly up, when it is drawn."""
PERSISTENCE = 0.5
"""The odds that the lean lasts through a step with no move. Otherwise it is drawn again."""
SHOWN = np.array([1, 1, 1, 4, 10])
"""The best bid's size at each lean, in firm queues. The imbalances, 0.6 and 0.82, pass `pegged`'s two thresholds."""
RISE_ODDS = np.array([0, 0, 0.01, 0.18, 0.45])
"""Of a move up, at each lean."""
STEP_VOLUME, STEP_VOLATILITY = 72.0, 0.8
"""Those of the market with a signal. Both markets use them, so that one `SIZE` is the same order in each."""
DEPTH = 1
"""Allowing more leaves the optimum as it is."""

SIZE = QUANTITY / (STEP_VOLUME * STEPS)
PARAMS = ExecutionParams(jnp.int32(0), jnp.int32(MARK_STEPS), jnp.float32(1), STEPS, keep_queue=True)
SETTINGS = override(optimum.SETTINGS, {"execution": {"sizes": [SIZE], "band": BAND}})
THOROUGH = {
    "grid_points": 10,
    "grid_places": 3,
    "grid_samples": 2,
    "grid_lookahead": 4,
    "grid_burn_in": 6,
    "history": 1,
    "n_prices": 4,
    "n_quantities": 9,
    "largest_multiple": 8,
    "head_width": 64,
    "windows": 32,
    "updates": 7000,
    "weight_decay": 0,
    "exact_mark_minutes": 0.5,
}
"""The grid learner's settings for coming near the optimum. A training takes about a quarter of an hour on one core."""
SCHEDULE = Schedule.of(SETTINGS.execution)

_SLACK = int(BAND * QUANTITY)
_LAGS = np.arange(-_SLACK - 1, _SLACK + 1)
"""Lots left over what the schedule has left. A market order is rounded up, so it can end a lot ahead of the band."""
_SIZES = np.arange(2 * _SLACK + 1)


def move_odds(signal):
    """The odds of a move down and of a move up, at each lean."""
    rise = RISE_ODDS if signal else np.full_like(RISE_ODDS, LEAN_ODDS @ RISE_ODDS)
    return rise[::-1], rise


def market(days, signal, seed):
    rng, shape = np.random.default_rng(seed), (days, STEPS + 1)
    lean, move = rng.choice(len(LEAN_ODDS), shape, p=LEAN_ODDS), np.zeros(shape, int)
    (fall, rise), draw, lasts = move_odds(signal), rng.random(shape), rng.random(shape) < PERSISTENCE
    for step in range(STEPS):
        now = lean[:, step]
        move[:, step] = (draw[:, step] < rise[now]) * 1 - (1 - draw[:, step] < fall[now])
        lean[:, step + 1] = np.where(lasts[:, step] & (move[:, step] == 0), now, lean[:, step + 1])
    mid, level = 10_000 + TICK * (move.cumsum(axis=1) - move), np.arange(LEVELS)
    trades = BLOCK_ODDS[signal]

    def side(sign):
        price = (mid[..., None] + sign * TICK * (level + 0.5)).astype(np.float32)
        size = QUEUE * np.where(level == 0, SHOWN[::-sign][lean][..., None], 1)
        blocks = np.where(move == 0, rng.choice(len(trades), shape, p=trades), (QUEUE + 1) * (move == sign))
        return (Levels(price, (BLOCK * each).astype(np.int32)) for each in (size, blocks[..., None] * (level == 0)))

    (bids, sold), (asks, bought) = side(-1), side(1)
    books = Book(mid.astype(np.float32), np.full(shape, TICK, np.float32), bids, asks)
    flow = Flow.of(books, sold, bought, QUEUE * BLOCK - sold.size, QUEUE * BLOCK - bought.size)
    elapsed = np.linspace(0, 1, STEPS + 1)
    rest = (STEP_VOLUME * STEPS * elapsed, 0, STEPS, Wide.of(1.0), STEP_VOLUME, STEP_VOLATILITY, elapsed, 0, False)
    stacked = jax.tree.map(lambda field: jnp.broadcast_to(jnp.asarray(field), (days, *np.shape(field))), rest)
    return jax.device_put(Tape(books, flow, None, *stacked))


class _Resting(NamedTuple):
    """`Resting`, as the programme counts it. Places are the whole blocks ahead."""

    depth: int = 0
    """Ticks behind the touch."""
    first: int = 0
    place: int = 0
    added: int = 0
    place_of_added: int = 0

    def amended(self, size):
        if size <= self.first:
            return _Resting(self.depth, size, self.place) if size else _Resting()
        if not self.first:
            return _Resting(0, size, QUEUE)
        is_cut = size <= self.first + self.added
        return self._replace(added=size - self.first, place_of_added=self.place_of_added if is_cut else QUEUE)

    def after(self, blocks, move, depth):
        """The orders and the lots filled, once `blocks` are sold at the touch and the price has moved."""
        blocks = 0 if self.depth else blocks
        orders = (self.first, self.place - blocks), (self.added, self.place_of_added - blocks)
        left = [(lots, place) for lots, place in orders if lots and place >= 0]
        filled = sum(lots for lots, place in orders if place < 0)
        stays = left and self.depth + move <= depth
        return _Resting(self.depth + move, *itertools.chain(*left)) if stays else _Resting(), filled


def _every_resting(depth):
    """Nothing comes first."""
    places = range(QUEUE + 1)
    return [_Resting()] + [
        each
        for each in itertools.starmap(_Resting, itertools.product(range(depth + 1), _SIZES[1:], places, _SIZES, places))
        if each.first + each.added <= _SIZES[-1]
        and (each.place_of_added >= each.place if each.added else each.place_of_added == 0)
    ]


def _events(signal):
    """What a step can bring a buyer: blocks sold, the move, and its odds as [lean, next lean]."""
    fall, rise = move_odds(signal)
    still = (1 - fall - rise)[:, None] * (PERSISTENCE * np.eye(len(LEAN_ODDS)) + (1 - PERSISTENCE) * LEAN_ODDS)
    moves = [(QUEUE + 1, -1, np.outer(fall, LEAN_ODDS)), (0, 1, np.outer(rise, LEAN_ODDS))]
    return moves + [(blocks, 0, odds * still) for blocks, odds in enumerate(BLOCK_ODDS[signal]) if odds]


@cache
def solve(signal, depth=DEPTH):
    """The least expected markout per lot, and its policy. Values are arrays of [lean, lag, resting]."""
    states, events, pace = _every_resting(depth), _events(signal), STEP_VOLATILITY / STEP_VOLUME
    number = {state: count for count, state in enumerate(states)}
    amended = np.array([[number[state.amended(size)] for state in states] for size in _SIZES])
    outcomes = ([state.after(blocks, move, depth) for state in states] for blocks, move, _ in events)
    outcomes = [np.transpose([(number[after], filled) for after, filled in each]) for each in outcomes]
    behind_touch, lags = np.array([state.depth > 0 for state in states]), np.arange(len(_LAGS))

    gains = [np.zeros(len(LEAN_ODDS))]  # the mid's expected rise over 0, 1, 2... steps
    for _ in range(MARK_STEPS):
        gains.append(sum(odds @ (TICK * move + gains[-1]) for _, move, odds in events))

    left = _LAGS.clip(0)[:, None]
    to_go = np.broadcast_to(TICK / 2 * left + pace * left**2, (len(LEAN_ODDS), len(_LAGS), len(states)))
    table = np.zeros((STEPS, *to_go.shape, 3), np.int8)
    for step in reversed(range(STEPS)):
        horizon, left = min(MARK_STEPS, STEPS - step), STEPS - step - 1 + _LAGS

        # Once the step's orders are sent. From here on, lags are against the next step's schedule.
        waiting = 0
        for (_, move, odds), (after, filled) in zip(events, outcomes, strict=True):
            per_lot = -TICK / 2 - TICK * move - gains[horizon - 1]
            later = to_go[:, (lags[:, None] - filled).clip(0), after] + per_lot[:, None, None] * filled
            waiting = waiting + np.tensordot(odds, later, 1)

        # The best size to rest, at the order's own price or at the touch.
        fits = _SIZES[:, None] <= np.minimum(_LAGS + _SLACK, left).clip(0)
        resting, size = _least(np.where(fits[size, :, None], waiting[..., amended[size]], np.inf) for size in _SIZES)
        follows = behind_touch & (resting[..., :1] <= resting)
        resting, size = (np.where(follows, each[..., :1], each) for each in (resting, size))

        # The best number of lots to take first.
        lots = np.arange(len(_LAGS) + 1)[:, None]
        ends = (lags + 1 - lots).clip(0, lags[-1])
        allowed = (ends == lags + 1 - lots) & (left[ends] >= 0)
        crossing = np.where(allowed, (TICK / 2 - gains[horizon])[:, None, None] * lots + pace * lots**2, np.inf)
        to_go, taken = _least(resting[:, end] + crossing[:, count, :, None] for count, end in enumerate(ends))
        to_go = np.where(allowed.any(axis=0)[:, None], to_go, 0)  # less than nothing is never left
        end = ends[taken, lags[:, None]]
        size, stays = (np.take_along_axis(each, end, 1) for each in (size, behind_touch & ~follows))
        table[step] = np.stack([taken, size, stays], axis=-1)

    numbers = np.zeros(np.max(states, axis=0) + 1, np.int32)
    numbers[tuple(np.transpose(states))] = range(len(states))
    exact = LEAN_ODDS @ to_go[:, -_LAGS[0], 0] / QUANTITY
    return float(exact), Optimal(jnp.asarray(table), jnp.asarray(numbers))


def _least(values):
    """The least of some arrays, and the number of the first that has it."""
    best = next(values)
    which = np.zeros(best.shape, np.int8)
    for count, value in enumerate(values, 1):
        which[value < best - 1e-12] = count
        best = np.minimum(best, value)
    return best, which


@struct.dataclass
class Optimal(Blind):
    table: jax.Array
    """At [step, lean, lag, resting]: the lots to take, those to rest, and whether they stay behind the touch."""
    numbers: jax.Array
    """The number of each `_Resting`."""
    assumed_place: jax.Array | None = None
    """With one, it cannot see its place, and acts as if this many blocks were ahead."""

    def act(self, seen, book, order, step, remaining):
        resting, bid = order.resting, book.bids.price[0]
        leans = SHOWN - SHOWN[::-1]
        lean = ((book.bids.size[0] - book.asks.size[0]) > QUEUE * BLOCK * leans).sum()
        place, place_of_added = (
            ahead // BLOCK if self.assumed_place is None else self.assumed_place
            for ahead in (resting.ahead, resting.ahead_of_added)
        )
        depth = jnp.round((bid - resting.price) / TICK).astype(int)
        state = depth, resting.size - resting.added, place, resting.added, place_of_added * (resting.added > 0)
        number = jnp.where((resting.size > 0) & (depth < len(self.numbers)), self.numbers[state], 0)
        lag = jnp.round(remaining).astype(int) - (STEPS - step)
        taken, size, stays = self.table[step, lean, lag - _LAGS[0], number].astype(jnp.float32)
        return within_band(jnp.where(stays > 0, resting.price, bid), size, SCHEDULE.plan(order, step, remaining), taken)


@jax.jit
def trial(executor, tapes, params=PARAMS):
    """Each day's markout per lot, over a buy and a sale, and the shares of lots taken and shown on the lean."""

    def on(tape, side):
        outcome, results = rollout(executor, tape, side, Order(jnp.int32(QUANTITY), 0, STEPS), params)
        lean = side * (tape.books.bids.size[:, 0] - tape.books.asks.size[:, 0])
        lots = jnp.stack([results.fill.taken, jnp.where(results.sent.limit_price < MARKET, results.sent.quantity, 0)])
        return outcome.markout / QUANTITY, *((lots * own).sum(axis=1) for own in (lean > 0, lean < 0))

    markouts, *lots = over_tapes(on, tapes)
    with_it, against = (each.sum(axis=(0, 1)) for each in lots)
    return markouts.mean(axis=1), jnp.where(with_it + against > 0, with_it / (with_it + against), 0.5)


@cache
def rules(signal, keep_queue=True):
    """Every rule, tuned."""
    tuned = tuned_rules(market(2000, signal, 0), np.float32([SIZE]), replace(PARAMS, keep_queue=keep_queue), SCHEDULE)
    return jax.tree.map(lambda field: field[0], tuned)


def pegged(signal):
    return rules(signal)["pegged"]


def place_blind(signal):
    """The optimum's policy at the best one assumed place. The best policy that cannot see its place costs no more."""
    tapes = market(2000, signal, 0)
    candidates = [solve(signal)[1].replace(assumed_place=jnp.int32(place)) for place in range(QUEUE + 1)]
    return min(candidates, key=lambda executor: trial(executor, tapes)[0].mean())


def learned(signal, days=60_000, learner="grid", settings=SETTINGS, **execution):
    """Trained on orders of the one size that is judged."""
    settings = override(settings, {"execution": {"sizes": [SIZE], **execution}})
    training_set = TrainingSet.of(settings, market(days, signal, 0), market(days // 4, signal, 1), PARAMS, 1)
    return optimum.trained(learner, settings, replace(training_set, size_range=jnp.full(2, SIZE)), pegged(signal))


class Verdict(NamedTuple):
    markout: float
    saving: float
    """Over tuned `pegged`, on the same days."""
    error: float
    """The saving's standard error."""
    share: float
    """Of the optimum's saving. Without a signal that is next to nothing, and the share is NaN."""
    taken_on_the_lean: float
    """Of the lots taken while the book leaned, the share with it leaning the order's way. Neutral is a half."""
    shown_on_the_lean: float
    """The same for the lots left resting at each step. It is the steadier of the two where few lots are taken."""


@cache
def _unseen(signal, days):
    tapes = market(days, signal, 3)  # `THOROUGH` was chosen on the days of seed 2
    return tapes, *(np.asarray(trial(each, tapes, PARAMS)[0]) for each in (pegged(signal), solve(signal)[1]))


def judge(executor, signal, days=100_000, params=PARAMS):
    """On unseen days. `params` apply to this executor alone."""
    tapes, rule, best = _unseen(signal, days)
    own, on_the_lean = jax.device_get(trial(executor, tapes, params))
    saving = rule - own
    error, share = saving.std(ddof=1) / days**0.5, saving.mean() / (rule - best).mean() if signal else np.nan
    return Verdict(*map(float, (own.mean(), saving.mean(), error, share, *on_the_lean)))


def _cell(value, spec):
    return "-" if np.isnan(value) else format(value, spec)


if __name__ == "__main__":
    for signal in (True, False):
        exact, optimal = solve(signal)
        verdicts = {
            "optimum": judge(optimal, signal),
            "optimum, blind to its place": judge(place_blind(signal), signal),
            "pegged": judge(pegged(signal), signal),
            "pegged, keeping no place": judge(
                rules(signal, keep_queue=False)["pegged"], signal, params=replace(PARAMS, keep_queue=False)
            ),
            "twap": judge(Twap(), signal),
            "grid, default settings": judge(learned(signal, settings=Settings()), signal),
            "replay, default settings": judge(learned(signal, learner="replay", settings=Settings()), signal),
            "grid, thorough": judge(learned(signal, **THOROUGH), signal),
        }
        show_table(
            f"Queue market with {'a' if signal else 'no'} signal. The optimum's expected markout is {exact:.4f}.",
            ["executor", "markout", "saving", "error", "share of the best", "taken on the lean", "shown on the lean"],
            [
                [name, *map(_cell, verdict, 3 * [".4f"] + 3 * [".1%"], strict=True)]
                for name, verdict in verdicts.items()
            ],
        )
