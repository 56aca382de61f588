from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hrpm_jax.market import ledger
from hrpm_jax.market.costs import CostModel
from hrpm_jax.market.ledger import Portfolio, Trades
from hrpm_jax.market.wide import Wide
from tests.builders import settings_with

COSTS = CostModel.of(settings_with())


def trades_of(lots, notional, impact=0.0):
    lots = np.array(lots, np.int32)
    impact, none = np.full(len(lots), impact, np.float32), np.zeros(len(lots), np.float32)
    return Trades(lots, lots, Wide.from_host(notional), impact, none, none)


def portfolio(cash, lots):
    return Portfolio(Wide.from_host(cash), np.array(lots, np.int32))


def three(strategy):
    return st.lists(strategy, min_size=3, max_size=3)


@jax.jit
def _books(before, trades, closes):
    after = ledger.settle(before, trades, COSTS)
    costs = ledger.commission(trades, COSTS) + ledger.slippage(trades, closes) + trades.impact
    return after, ledger.value(after, closes), ledger.value(before, closes) - costs.sum()


@given(
    st.integers(0, 10**12),
    three(st.integers(0, 10**6)),
    three(st.integers(-(10**6), 10**6)),
    *[three(st.integers(1, 10**5))] * 2,
)
def test_agrees_to_the_cent_with_exact_fractions_and_eq_3_holds(cents, held, lots, prices, closes):
    cash = Fraction(cents, 100)
    for count, price in zip(lots, prices, strict=True):
        cash -= Fraction(count * price, 100) + Fraction(abs(count) * price * 2, 100_000) + Fraction(1, 4)
    trades = trades_of(lots, np.multiply(lots, prices) / 100, impact=0.25)
    after, value, eq_3 = _books(portfolio(cents / 100, held), trades, Wide.from_host(np.divide(closes, 100)))
    worth = cash + Fraction(sum((a + b) * close for a, b, close in zip(held, lots, closes, strict=True)), 100)
    assert after.lots.tolist() == np.add(held, lots).tolist()
    assert [after.cash.to_host(), value.to_host(), eq_3.to_host()] == pytest.approx(
        [float(cash), float(worth), float(worth)], abs=1e-3, rel=0
    )


def test_a_round_trip_pays_commission_twice():
    bought = ledger.settle(portfolio(2000, [0]), trades_of([10], [1000]), COSTS)
    assert ledger.settle(bought, trades_of([-10], [-1000]), COSTS).cash.to_host() == pytest.approx(1996, abs=1e-9)


def test_weights_drift_as_in_eq_2():
    held, opening, closing = portfolio(200, [30, 10]), np.float32([10, 50]), np.float32([12, 45])
    grown = np.array([0.2, 0.3, 0.5]) * np.append(np.ones(1), closing / opening)
    np.testing.assert_allclose(ledger.weights(held, opening), [0.2, 0.3, 0.5], rtol=1e-6)
    np.testing.assert_allclose(ledger.weights(held, closing), grown / grown.sum(), rtol=1e-6)
    assert ledger.value(held, Wide.from_host(closing)).to_host() == pytest.approx(1000 * grown.sum())


def test_a_target_of_zero_sells_every_lot_and_the_present_weights_trade_none():
    held, prices = portfolio(5, [123_456_789, 77_777_777]), np.float32([1.37, 0.11])
    assert ledger.orders_for(held, np.float32([1, 0, 0]), prices).tolist() == [-123_456_789, -77_777_777]
    assert ledger.orders_for(held, ledger.weights(held, prices), prices).tolist() == [0, 0]


def test_the_tax_falls_on_sales_only():
    costs = CostModel.of(settings_with(market={"sales_tax": 0.001}))
    assert ledger.commission(trades_of([10, -10], [1000, -1000]), costs).to_host() == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("market", "expected"),
    [
        ({}, [0, 1, 0]),
        ({"shorting": True}, [0.5, 0.75, -0.25]),
        ({"shorting": True, "gross_exposure": 2}, [0, 1.5, -0.5]),
    ],
)
def test_shorts_and_gross_exposure_are_capped(market, expected):
    assert ledger.permitted(np.float32([0, 1.5, -0.5]), CostModel.of(settings_with(market=market))).tolist() == expected


def test_buys_leave_cash_for_the_takers_fee():
    costs = CostModel.of(settings_with(market={"commission": 0, "taker_fee": 0.003, "maker_fee": -0.001}))
    assert ledger.affordable(portfolio(1000, [0]), np.int32([10]), np.float32([100]), costs).tolist() == [9]
