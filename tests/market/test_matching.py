"""One new order in one step. tests/execution/test_queue.py follows orders over several."""

import jax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import BUY, SELL, facing
from tests.builders import new_order, step

_facing = jax.jit(facing)


def trade(market, limit_price, quantity, side=BUY):
    """Lots taken, lots rested, and the notional."""
    fill = new_order(*_facing(market, side), MARKET if limit_price is None else side * limit_price, quantity)
    return int(fill.taken), int(fill.rested), int(fill.quantity) * float(market[0].mid) + side * float(fill.premium)


def slow_trade(bids, asks, trades, limit_price, quantity, side):
    """The rules in words, a lot at a time, with no mirror."""
    own, opposite = (bids, asks) if side == BUY else (asks, bids)
    offered = [price for price, size in opposite for _ in range(size)]
    paid = [price for price in offered if limit_price is None or side * price <= side * limit_price][:quantity]
    left = quantity - len(paid)
    if limit_price is None:
        if not offered:
            return 0, 0, 0.0
        slope = (abs(offered[-1] - offered[0]) + 1) / len(offered)
        return quantity, 0, sum(paid) + sum(offered[-1] + side * slope * (lot + 0.5) for lot in range(left))
    deepest = own[-1][0] if own else opposite[0][0]
    queue, available = (
        dict(own).get(limit_price, 0 if side * limit_price >= side * deepest else float("inf")),
        -len(paid),
    )
    for price, size in trades:
        for _ in range(size):
            if price == limit_price and queue:
                queue -= 1
            elif side * price <= side * limit_price:
                available += 1
    rested = min(left, max(available, 0))
    return len(paid), rested, sum(paid) + rested * limit_price


def ladders(prices, reverse=False):
    pairs = st.dictionaries(st.integers(*prices), st.integers(1, 30), max_size=5)
    return pairs.map(lambda sizes: sorted(sizes.items(), reverse=reverse))


@given(
    ladders((993, 1000), reverse=True),
    ladders((1001, 1008)),
    ladders((995, 1006)),
    st.none() | st.integers(992, 1009),
    st.integers(0, 120),
    st.sampled_from([BUY, SELL]),
)
def test_agrees_with_the_slow_twin(bids, asks, trades, limit_price, quantity, side):
    if bids or asks:
        expected = slow_trade(bids, asks, trades, limit_price, quantity, side)
        assert trade(step(bids, asks, trades), limit_price, quantity, side) == pytest.approx(expected, abs=0.02)


def test_market_buy_walks_the_book():
    assert trade(step([(99, 5)], [(100, 10), (101, 10)]), None, 15) == (15, 0, 1505)


def test_limit_buy_takes_only_what_is_shown():
    assert trade(step([(99, 5)], [(100, 4), (101, 2)]), 200, 10_000) == (6, 0, 602)


@pytest.mark.parametrize(("traded", "filled"), [(230, 30), (150, 0), (900, 50)])
def test_resting_buy_waits_behind_the_queue(traded, filled):
    assert trade(step([(99, 200)], [(100, 10)], [(99, traded)]), 99, 50) == (0, filled, 99 * filled)


def test_lots_taken_on_arrival_do_not_trade_again():
    assert trade(step([(99, 5)], [(100, 10)], [(100, 10)]), 100, 50) == (10, 0, 1000)


def test_large_sizes_lose_no_share():
    deep = step([(21999, 1)], [(22000, 124_157_300), (22001, 2_000_000_000), (22002, 2_000_000_000)])
    assert trade(deep, None, 1_000_000) == (1_000_000, 0, 22e9)
    assert trade(deep, 22000, 124_157_303)[:2] == (124_157_300, 0)
    assert trade(deep, 22002, 2_100_000_001)[:2] == (2_100_000_001, 0)


def test_nothing_fills_against_an_empty_side():
    assert trade(step([(110, 1000)], []), None, 10) == (0, 0, 0)


def test_a_sale_far_past_the_book_still_brings_money_in():
    assert trade(step([(100, 1)], [(101, 1)]), None, 10_000, SELL)[2] > 0
