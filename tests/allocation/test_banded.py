from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.allocation import pathwise
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.banded import View, banded_softmax
from hrpm_jax.allocation.brokers import CURVE_SIZES, CurveBroker
from hrpm_jax.allocation.portfolio import all_cash, past_at, rebalance_one
from hrpm_jax.allocation.signals import FEATURES, Signals
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.data.dataset import assemble
from hrpm_jax.market import ledger
from hrpm_jax.workflows.study import Study
from tests.builders import settings_with

pytestmark = pytest.mark.xdist_group("outside optimisers")
STOCKS = 12
rng = np.random.default_rng(0)
VIEW = View(None, rng.normal(size=STOCKS), rng.uniform(0.2, 1, STOCKS), -1.0, 1.0)
HELD, ALL = np.append(0, rng.dirichlet(np.full(STOCKS, 4.0))), np.ones(STOCKS, bool)
chosen = jax.jit(banded_softmax)


def test_with_no_bands_and_no_cap_it_is_the_softmax():
    ours = chosen(VIEW._replace(band=VIEW.band * 0), HELD, ALL, 1.0)
    np.testing.assert_allclose(ours, jax.nn.softmax(np.append(-1, VIEW.score)), atol=1e-5)


def test_it_maximises_scores_and_entropy_less_the_cost_of_changes():
    import cvxpy

    weights = cvxpy.Variable(STOCKS + 1)
    worth = np.append(-1, VIEW.score) @ weights + cvxpy.entr(weights).sum() - VIEW.band @ cvxpy.abs(weights - HELD)[1:]
    cvxpy.Problem(cvxpy.Maximize(worth), [weights.sum() == 1, weights[1:] <= 0.12]).solve("CLARABEL")
    ours = np.asarray(chosen(VIEW, HELD, ALL, 0.12))
    np.testing.assert_allclose(ours, weights.value, atol=1e-4)
    assert np.isclose(ours, HELD, atol=1e-7).sum() >= 2 and ours.max() == pytest.approx(0.12)


def test_its_gradient_is_that_of_finite_differences():
    def worth(score):
        return chosen(VIEW._replace(score=score), HELD, ALL, 0.12) @ np.arange(STOCKS + 1.0)

    steps = [(worth(VIEW.score + step) - worth(VIEW.score - step)) / 0.004 for step in 0.002 * np.eye(STOCKS)]
    np.testing.assert_allclose(jax.grad(worth)(VIEW.score), steps, atol=1e-2)


@pytest.fixture(scope="module")
def study():
    bars = bars_from_returns(np.random.default_rng(0).normal(0, 0.01, (400, STOCKS)))
    limits = {"capital": 3e7, "max_weight": 0.15, "max_turnover": 0.5, "min_trade": 2e5}
    return Study.of(settings_with(portfolio=limits, market={"sales_tax": 0.001}), assemble(bars))


def test_the_differentiable_ledger_trades_and_pays_as_the_real_one_does(study):
    broker = CurveBroker.fitted(np.stack([0.3 * CURVE_SIZES**0.3] * 2), jnp.float32(0.5))
    arena, day = Arena.of(study.settings.portfolio, study.history, broker, study.split, study.panel), 200
    closes = study.history.bars.close.high[day]
    start = all_cash(arena.capital, STOCKS)
    lots = ledger.orders_for(start, 0.9 * HELD, closes)
    held = start._replace(cash=start.cash - (lots * closes).sum(), lots=lots)
    target = np.append(0.1, 0.9 * np.random.default_rng(1).dirichlet(np.ones(STOCKS)))
    after, trades, _ = jax.jit(rebalance_one)(arena.history, broker, held, day, target)
    prices = broker.expected_prices(arena.history, day + 1)
    paid = (held.cash - after.cash).high - (trades.lots * prices).sum()
    nothing = np.zeros(STOCKS, np.float32)
    weights, growth = jax.jit(pathwise.period_from)(
        replace(arena, period=0), study.panel.on(day), ledger.weights(held, closes), nothing, target, nothing, 0.0
    )
    np.testing.assert_allclose(weights[1:], after.lots * closes / 3e7, atol=1e-5)
    assert -float(growth) == pytest.approx(100 * float(paid) / 3e7, rel=0.02) and (trades.lots == 0).any()


def test_a_sale_that_cannot_be_made_pays_for_no_purchase(study):
    arena, row = (
        Arena.of(study.settings.portfolio, study.history, CurveBroker.costless(), study.split),
        study.panel.on(200),
    )
    locked, nothing = row._replace(capacity=row.capacity.at[:, 0].set(0)), np.zeros(STOCKS, np.float32)
    weights, _ = jax.jit(pathwise.period_from)(arena, locked, HELD, nothing, np.append(0, HELD[:0:-1]), nothing, 0.0)
    np.testing.assert_allclose(weights, HELD, atol=1e-6)


def test_a_feature_reads_no_more_days_than_it_says(study):
    past, features = past_at(study.history.bars, 280, Signals.lookback), jax.jit(Signals().__call__)
    for place, (days, _) in enumerate(FEATURES.values()):
        assert Signals().days_needed(np.arange(len(FEATURES)) == place) == days
        shorter = past._replace(prices=past.prices.at[:-days].set(1.0), volume=past.volume.at[:-days].set(1.0))
        np.testing.assert_array_equal(features(shorter)[:, place], features(past)[:, place])
    np.testing.assert_allclose(features(past), study.panel.features[280], atol=1e-4)
