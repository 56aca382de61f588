"""The desk's baselines against skfolio, cvxportfolio and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from hrpm_jax.allocation.desk import desk_rules, top
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.optimisers import Covariance
from hrpm_jax.allocation.portfolio import Past
from hrpm_jax.allocation.signals import FEATURES, Signals
from tests.builders import settings_with

pytestmark = pytest.mark.xdist_group("outside optimisers")
STOCKS = 30
rng = np.random.default_rng(0)
RETURNS = pd.DataFrame(
    rng.normal(0, 0.01, (252, 1)) * rng.uniform(0.3, 1.5, STOCKS)
    + rng.normal(0, rng.uniform(0.01, 0.03, STOCKS), (252, STOCKS)),
    pd.bdate_range("2020-01-01", periods=252),
    [f"S{stock}" for stock in range(STOCKS)],
)
CLOSES = 50 * np.vstack([np.ones(STOCKS), (1 + RETURNS).cumprod()])
SIGNAL = rng.normal(size=STOCKS)
PAST = jax.device_put(
    Past(
        CLOSES[..., None].repeat(4, -1),
        rng.uniform(1e6, 2e6, CLOSES.shape),
        CLOSES[:, 0],
        SIGNAL[:, None],
        np.ones(STOCKS, bool),
    )
)
HELD = np.append(0, rng.dirichlet(np.full(STOCKS, 5.0)))
RIDGE = Forecast(np.append(np.zeros(len(FEATURES)), 0.1), 0.1, 0, np.float32(0.75))


def target(name, past=PAST, weights=HELD, **changes):
    rule = desk_rules(settings_with(**changes), Signals(), RIDGE)[name]
    return np.asarray(jax.jit(type(rule).decide)(rule, None, past, weights)[1])[1:]


def prior():
    from skfolio.moments import LedoitWolf
    from skfolio.prior import EmpiricalPrior

    return EmpiricalPrior(covariance_estimator=LedoitWolf())


def test_the_covariance_is_ledoit_and_wolfs():
    ours = jax.vmap(Covariance.of(PAST))(jnp.eye(STOCKS))
    np.testing.assert_allclose(ours, prior().fit(RETURNS).return_distribution_.covariance, atol=2e-8)


@pytest.mark.parametrize("cap", [1, 0.06])
def test_minimum_variance(cap):
    from skfolio.optimization import MeanRisk

    theirs = MeanRisk(prior_estimator=prior(), max_weights=cap).fit(RETURNS).weights_
    np.testing.assert_allclose(target("min_variance", portfolio={"max_weight": cap}), theirs, atol=3e-4)


def test_risk_parity():
    from skfolio.optimization import RiskBudgeting

    np.testing.assert_allclose(
        target("risk_parity"), RiskBudgeting(prior_estimator=prior()).fit(RETURNS).weights_, atol=5e-5
    )


def test_mean_variance_with_costs():
    import cvxportfolio as cvx

    names, now = RETURNS.columns, RETURNS.index[-1]
    covariance = pd.DataFrame(6 * prior().fit(RETURNS).return_distribution_.covariance, names, names)
    objective = cvx.ReturnsForecast(pd.Series(SIGNAL / 1000, names)) - 2.5 * cvx.FullCovariance(covariance)
    policy = cvx.SinglePeriodOptimization(
        objective - 0.5 * cvx.TransactionCost(a=0.002, b=None),
        [cvx.LongOnly(), cvx.NoCash(), cvx.MaxWeights(0.1)],
        include_cash_return=False,
        solver="CLARABEL",
    )
    data = cvx.UserProvidedMarketData(RETURNS.assign(cash=0.0), cash_key="cash", min_history=pd.Timedelta(days=1))
    held = pd.Series(np.roll(HELD, -1), [*names, "cash"])
    theirs = (held + policy.execute(held, data, now)[0])[names]
    ours = target(
        "mean_variance", portfolio={"max_weight": 0.1}, market={"size_charge": 0}, baselines={"risk_aversion": 5}
    )
    np.testing.assert_allclose(ours, theirs, atol=3e-4)
    assert 3 < np.isclose(ours, HELD[1:], atol=1e-7).sum() < STOCKS - 3  # the costs leave some alone


def test_momentum_skips_the_last_month():
    from skfolio import PerfMeasure
    from skfolio.pre_selection import SelectKExtremes

    logs = np.log1p(RETURNS[:-21])
    theirs = SelectKExtremes(k=5, measure=PerfMeasure.MEAN).fit(logs).get_support()
    np.testing.assert_allclose(target("momentum", baselines={"top_k": 5}), theirs / 5)


def test_the_top_k_with_no_buffer_is_cvxportfolios():
    import cvxportfolio as cvx

    policy = cvx.RankAndLongShort(pd.Series(SIGNAL, RETURNS.columns), num_long=5, num_short=1, target_leverage=6)
    data = cvx.UserProvidedMarketData(RETURNS.assign(cash=0.0), cash_key="cash", min_history=pd.Timedelta(days=1))
    held = pd.Series(np.roll(HELD, -1), [*RETURNS.columns, "cash"])
    longs = (held + policy.execute(held, data, RETURNS.index[-1])[0])[RETURNS.columns] > 0.5
    np.testing.assert_allclose(target("ridge_top_k", baselines={"top_k": 5, "buffer": 1}), longs / 5)


def test_a_held_stock_stays_until_it_leaves_the_buffer():
    held, eligible = np.array([0, 0, 0, 0, 1, 1], bool), np.array([0, 1, 1, 1, 1, 1], bool)
    assert np.flatnonzero(top(-jnp.arange(6.0), eligible, held, 2, 2.0)).tolist() == [1, 4]


def test_a_stock_that_was_halted_or_not_listed_does_not_seem_calm():
    gone = (np.arange(253) < 200)[:, None] & (np.arange(STOCKS) == 0)
    late = PAST._replace(
        prices=jnp.where(gone[..., None], PAST.prices[200], PAST.prices),
        volume=jnp.where(gone, PAST.volume[200], PAST.volume),
    )
    assert Covariance.of(late).variances[0] == pytest.approx(RETURNS["S0"][200:].var(), rel=0.2)
