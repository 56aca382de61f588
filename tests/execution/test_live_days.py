"""The live executor over whole generated days: against the backtest, against whole tapes, and saved on the way."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.data.books.queues import bound_between, queue_bounds
from hrpm_jax.data.books.tapes import BookDay, add_up_trades
from hrpm_jax.errors import RunError
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.baselines import Blind, Passive, Pegged, SubmitAndLeave, Vwap
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.live import LiveExecutor
from hrpm_jax.execution.live.feed import Snapshot, profile_of
from hrpm_jax.execution.live.growing_tape import GrowingTape
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.recorded import to_tape
from hrpm_jax.market.tape import BUY, SELL, facing, policy_view
from tests.builders import dates, params

STEPS, FIRST, START, LEVELS, LOT, LOTS, VOLUME, VOLATILITY = 120, 3, 6, 4, 10, 900, 1e5, 0.004
SCHEDULE, VOLUMES = Schedule.of(ExecutionSettings()), 1 + np.cos(np.arange(STEPS) / 20) ** 2


def day_of(seed):
    """Odd lots, gaps between levels, more trade prices than levels, a stub, an empty side and a halt."""
    rng, count = np.random.default_rng(seed), STEPS + 1 - FIRST
    bid = 5000 + rng.choice([-1, 0, 1], count, p=[0.12, 0.76, 0.12]).cumsum()[:, None]
    ask = bid + rng.choice([1, 2], (count, 1), p=[0.8, 0.2])
    gaps = rng.choice([1, 2], (2, count, LEVELS), p=[0.9, 0.1]).cumsum(axis=2)
    gaps[:, 0] = np.arange(LEVELS)
    gaps, sizes = gaps - gaps[..., :1], rng.integers(300, 1500, (2, count, LEVELS))
    quotes = np.stack([(bid - gaps[0]) / 100, sizes[0], (ask + gaps[1]) / 100, sizes[1]], axis=1)
    quotes[30, 0, -1], quotes[50:52, :2], quotes[60:62, 2:] = 0.01, 0, 0
    step = np.repeat(np.arange(count - 1), rng.choice([0, 3, 14], count - 1, p=[0.2, 0.7, 0.1]))
    depth = rng.choice([0, 1, 2, 3], len(step), p=[0.88, 0.04, 0.04, 0.04])
    price = np.where(rng.random(len(step)) < 0.5, bid[step, 0] - depth, ask[step, 0] + depth) / 100
    trades = add_up_trades(np.column_stack([step, price, rng.integers(1, 400, len(step))]))
    return BookDay("A", dates(1)[0], STEPS, FIRST, quotes, trades, tradable=~np.isin(np.arange(count), (80, 81, 82)))


def trades_before(day, row):
    return None if day.trades is None else day.trades[day.trades[:, 0] == row - 1, 1:]


@struct.dataclass
class WatchesItsPlace(Blind):
    """Any error in what it is told of its order changes what it sends."""

    def act(self, seen, book, order, step, remaining):
        own = order.resting
        stays = (own.size > 0) & (own.price >= book.bids.price[2]) & (step % 17 > 0)
        place = own.ahead + 3 * own.added + jnp.where(own.added > 0, own.ahead_of_added, 0)
        size = jnp.where(stays, own.size + jnp.where(step % 3 == 0, place % 11 - 3, 0), 12)
        price = jnp.where(stays, own.price, book.bids.price[step % 2])
        return Child(jnp.where(step % 23 == 0, book.asks.price[0], price), size, stays * (place % 4))


@cache
def network(seed=0):
    policy, rng = Policy.of(ExecutionSettings()), np.random.default_rng(seed)
    untrained = Bdq.of(policy, policy.init(jax.random.PRNGKey(0), 1))
    return untrained.replace(params=jax.tree.map(lambda each: each + rng.normal(0, 0.2, each.shape), untrained.params))


EXECUTORS = {
    "pegged": lambda: Pegged(SCHEDULE, multiple=8.0, patience=1.0, cancel_at=0.5, cross_at=0.5),
    "passive": lambda: Passive(SCHEDULE, -1.0, 3.0, 0.5),
    "vwap": lambda: Vwap(SCHEDULE, 0.8),
    "submit and leave": lambda: SubmitAndLeave(SCHEDULE, 0.0),
    "network": network,
    "watches its place": WatchesItsPlace,
}
_results = jax.jit(lambda *arguments: rollout(*arguments)[1])


def backtest(live, day, side):
    """For each step: the limit order's shares and price, the shares at market, what was left, and the messages."""
    tape = to_tape(day, (1, 1), VOLUME / LOT, VOLATILITY, LOT, STEPS, LEVELS)
    tape, order = tape._replace(profile=profile_of(VOLUMES, STEPS)), Order(*np.int32([LOTS, START, STEPS]))
    terms = params(STEPS, keep_queue=live.keep_queue, max_participation=live.max_participation)
    results = jax.device_get(_results(live.executor, tape, side, order, terms))
    price, lots, at_market = results.sent
    rests, filled = price != MARKET, results.fill.quantity
    sent = LOT * lots * rests, np.where(rests, side * price.astype(float) / 100, 0), LOT * (at_market + lots * ~rests)
    return np.column_stack(sent), LOT * (LOTS - filled.cumsum() + filled), results


def begin(live, side, **given):
    name = "buy" if side == BUY else "sell"
    return live.begin(name, LOT * LOTS, VOLUME, VOLATILITY, start=START, volume_profile=VOLUMES, **given)


def ask(order, day, step, left, book=None):
    row = step - FIRST
    book = book or (day.quotes[row, :2].T, day.quotes[row, 2:].T)
    return order.decide(*book, left[step], STEPS - step, trades_before(day, row), halted=not day.tradable[row])


def assert_makes_the_backtests_orders(live, day, side):
    (expected, left, results), order = backtest(live, day, side), begin(live, side)
    told = [ask(order, day, step, left) for step in range(FIRST, STEPS + 1)]
    made = [(*(each.order[1:] if each.order else (0, 0)), each.market_quantity) for each in told]
    np.testing.assert_allclose(made, expected[FIRST:], rtol=1e-12)
    new = [(each.action in ("new", "replace") or each.change > 0) + (each.market_quantity > 0) for each in told]
    assert new == results.messages.orders[FIRST:].tolist() and expected.any()
    return {each.action for each in told}


@pytest.mark.parametrize("name", EXECUTORS)
def test_it_makes_the_backtests_orders(name):
    live, actions = LiveExecutor(EXECUTORS[name](), 30, STEPS, LEVELS, LOT), set()
    for seed in range(6):
        day = day_of(seed)._replace(trades=None) if seed == 5 else day_of(seed)
        for side in (BUY, SELL):
            actions |= assert_makes_the_backtests_orders(live, day, side)
    assert len(actions) == 6 or name not in ("pegged", "watches its place")


@pytest.mark.parametrize("terms", [{"keep_queue": False}, {"max_participation": 0.05}])
def test_it_makes_them_with_orders_of_one_step_and_under_a_cap(terms):
    live = LiveExecutor(EXECUTORS["passive"](), 30, STEPS, LEVELS, LOT, **terms)
    for day in (day_of(0), day_of(1)._replace(trades=None)):
        assert_makes_the_backtests_orders(live, day, SELL)


@pytest.mark.parametrize("side", [BUY, SELL])
def test_a_book_that_includes_the_order_gives_the_same_orders(side):
    live, day = LiveExecutor(WatchesItsPlace(), 30, STEPS, LEVELS, LOT), day_of(2)
    _, left, results = backtest(live, day, side)
    plain, included, own = begin(live, side), begin(live, side, book_includes_order=True), None
    for step in range(FIRST, STEPS + 1):
        book = [dict(each.T.tolist()) for each in np.split(day.quotes[step - FIRST], 2)]
        if own and own.order:
            from_limit = left[step - 1] - left[step] - min(own.market_quantity, LOT * results.fill.taken[step - 1])
            levels, price = book[side == SELL], own.order.limit_price
            levels[price] = levels.get(price, 0) + own.order.quantity - from_limit
        own = ask(included, day, step, left, [list(each.items()) for each in book])
        assert own == ask(plain, day, step, left)


def test_one_steps_bound_is_the_imports():
    day = day_of(0)
    bounds = queue_bounds(np.arange(len(day.quotes)), day.quotes, day.trades + np.array([1, 0, 0]))
    for row, side, level in np.argwhere(day.quotes[:-1, 0::2] > 0):
        trades = trades_before(day, row + 1)
        assert bound_between(*day.quotes[row : row + 2], trades, side, level) == bounds[row, side, level]


def with_finer_prices(day):
    day.quotes[:20, 0::2] = np.array([[50, 0, 0, 0], [51, 0, 0, 0]])
    day.quotes[10:20, 2, 0], day.quotes[:20, 1::2, 1:] = 50.5, 0
    return day


def with_stubs_at_the_open(day):
    day.quotes[:4, 0], day.quotes[:4, 1] = [0.01, 0, 0, 0], [5, 0, 0, 0]
    day.quotes[40, 0::2], day.quotes[40, 1::2, 1:] = np.array([[0.01, 0, 0, 0], [99999, 0, 0, 0]]), 0
    return day


@pytest.mark.parametrize("changed", [with_finer_prices, with_stubs_at_the_open, lambda day: day._replace(trades=None)])
@pytest.mark.parametrize("side", [BUY, SELL])
def test_a_tape_that_grows_is_the_tape_of_the_day_so_far(changed, side):
    day = changed(day_of(0))
    tape = GrowingTape("A", side, LOT, VOLUME / LOT, LEVELS, profile_of(None, STEPS), 0)
    for row in range(90):
        tape.add(FIRST + row, Snapshot(day.quotes[row], trades_before(day, row), [], not day.tradable[row]), False)
        trades = None if day.trades is None else day.trades[day.trades[:, 0] < row]
        so_far = day._replace(quotes=day.quotes[: row + 1], trades=trades, tradable=day.tradable[: row + 1])
        whole = policy_view(facing(to_tape(so_far, (1, 1), VOLUME / LOT, 0.01, LOT, STEPS, LEVELS), side))
        assert (tape.first, STEPS) == (whole.first, whole.last)
        arrays = (
            jax.tree.leaves(each) for each in ((tape.rows.books(), tape.rows.traded), (whole.books, whole.traded))
        )
        for own, expected in zip(*arrays, strict=True):
            np.testing.assert_array_equal(own[: tape.step + 1], np.asarray(expected)[: tape.step + 1])


@pytest.mark.parametrize("name", ["watches its place", "network", "vwap"])
def test_a_restored_order_goes_on_identically(name, tmp_path):
    live, day = LiveExecutor(EXECUTORS[name](), 30, STEPS, LEVELS, LOT), with_finer_prices(day_of(3))
    left, order = backtest(live, day, SELL)[1], begin(live, SELL)
    order.save(tmp_path / "order.npz")
    restored = replace(live).restore(tmp_path / "order.npz")
    for step in (step for step in range(FIRST, STEPS + 1) if step % 13):
        assert ask(restored, day, step, left) == ask(order, day, step, left)
        restored = live.restore(restored.to_bytes())
    assert restored.to_bytes() == order.to_bytes() and [each.name for each in tmp_path.iterdir()] == ["order.npz"]


def test_a_saved_order_that_is_damaged_or_anothers_is_refused(tmp_path):
    live, day = LiveExecutor(EXECUTORS["passive"](), 30, STEPS, LEVELS, LOT), day_of(0)
    order = begin(live, BUY)
    for step in range(FIRST, 9):
        ask(order, day, step, [LOT * LOTS] * STEPS)
    saved = order.to_bytes()
    others = {"executor": live.executor.replace(lag=0.4), "lot": 1, "step_seconds": 60, "symbols": ("A",)}
    for name, value in others.items():
        with pytest.raises(RunError, match=f"another executor.*{name.replace('executor', 'rule')}"):
            replace(live, **{name: value}).restore(saved)
    for damaged in (b"", saved[:-30], tmp_path / "missing.npz"):
        with pytest.raises(RunError, match="damaged"):
            live.restore(damaged)
    for place in range(0, len(saved), 7):
        try:
            assert live.restore(saved[:place] + bytes([saved[place] ^ 4]) + saved[place + 1 :]).to_bytes() == saved
        except RunError as error:
            assert "damaged" in str(error)
