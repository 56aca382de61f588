import jax
import numpy as np
import pandas as pd
import pytest
from universal import algos

from hrpm_jax.allocation.backtest import Schedule, run_backtest
from hrpm_jax.allocation.brokers import InstantBroker
from hrpm_jax.allocation.portfolio import Past
from hrpm_jax.allocation.rules import Anticor, Follow, Olmar, Ucrp, Wmamr
from hrpm_jax.market.wide import Wide
from tests.builders import flat_bars, history_of


def olps(shared, name):
    prices = pd.read_csv(shared / "olps" / f"{name}.csv.gz").to_numpy()
    return np.vstack([np.ones(prices.shape[1]), prices])


def final_wealth(rule, prices):
    """Through the ledger, trading daily at no cost."""
    portfolio = {"holding_days": 0, "window_days": 1}
    history, _ = history_of(flat_bars(prices), market={"commission": 0}, portfolio=portfolio)
    record = run_backtest(history, InstantBroker(), [rule], Wide.from_host(1e7), Schedule(range(len(prices)), 1))
    return record.value.to_host()[-1, 0] / 1e7


@pytest.mark.parametrize(
    ("name", "wealth"), [("nyse_o", 27.075), ("djia", 0.81273), ("sp500", 1.6487), ("msci", 0.92684)]
)
def test_ucrp_on_the_classic_data(shared, name, wealth):
    assert final_wealth(Ucrp(), olps(shared, name)) == pytest.approx(wealth, rel=1e-4)


@pytest.mark.parametrize(("window", "wealth"), [(2, 0.96442), (3, 1.61870), (4, 1.55202), (5, 2.10732)])
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-4), (False, 5e-4)])
def test_anticor_agrees_with_the_olps_toolbox(shared, window, wealth, double, tolerance):
    """About ten pairs of stocks tie to eight digits, which float32 breaks otherwise than the toolbox does."""
    prices, rule = olps(shared, "djia"), Anticor(2 * window + 1)
    weights, everything, update, total = np.full(30, 1 / 30), np.ones(30, bool), jax.jit(rule.update), 1.0
    with jax.enable_x64(double):
        for day in range(len(prices) - 1):
            if day >= 2 * window:
                weights = np.asarray(update(weights, prices[day - 2 * window : day + 1], everything))
            total *= weights @ (prices[day + 1] / prices[day]) / weights.sum()
    assert total == pytest.approx(wealth, abs=tolerance)


@pytest.mark.parametrize(
    ("rule", "oracle"),
    [(Olmar(5, 10.0), algos.OLMAR(window=5, eps=10)), (Wmamr(6, 0.5), algos.WMAMR(window=5, eps=0.5))],
)
@pytest.mark.parametrize("volatility", [0.02, 0.4])  # the larger keeps the weights off the corners
def test_each_step_agrees_with_universal_portfolios(rule, oracle, volatility):
    prices = np.exp(np.random.default_rng(0).normal(0, volatility, (80, 6)).cumsum(axis=0))
    expected, update = oracle.run(pd.DataFrame(prices)).B.to_numpy(float), jax.jit(rule.update)
    for day in range(10, 79):
        ours = update(expected[day, :6], prices[day + 1 - rule.lookback : day + 1], np.ones(6, bool))
        np.testing.assert_allclose(ours, expected[day + 1, :6], atol=1e-3)


def test_the_winner_and_the_loser_are_among_the_eligible():
    prices = np.float32([[1, 1, 1, 1], [2, 1.1, 0.9, 0.5]])[..., None].repeat(4, axis=-1)
    past = Past(prices, None, None, None, np.array([False, True, True, False]))
    targets = [Follow(sign, 2).decide(None, past, np.float32([0.5, 0.5, 0, 0, 0]))[1].tolist() for sign in (1, -1)]
    assert targets == [[0, 0.5, 0.5, 0, 0], [0, 0.5, 0, 0.5, 0]]
