import numpy as np
import pytest

from hrpm_jax.allocation.forecast import Moments
from hrpm_jax.allocation.panel import Panel
from hrpm_jax.data.builtin import slow_signals

DAYS, STOCKS, FEATURES, PERIOD = 1200, 40, 12, 6


def panel(seed, worth=0.0, common=0.0):
    """Feature 3 is worth so much a period. `common` is the size of a factor return that feature 5 is exposed to."""
    rng = np.random.default_rng(seed)
    features = slow_signals(rng, 20, DAYS + PERIOD, STOCKS, FEATURES)
    features -= features.mean(axis=1, keepdims=True)
    daily = rng.normal(0, 2, (DAYS + PERIOD, STOCKS)) + rng.normal(0, common, (DAYS + PERIOD, 1)) * features[..., 5]
    returns = sum(daily[lag : lag + DAYS] for lag in range(PERIOD)) + worth * features[:DAYS, :, 3]
    every = np.ones((DAYS, STOCKS), bool)
    return Panel(
        every * np.arange(STOCKS), every, ~every, every, features[:DAYS], returns, None, None, np.dstack([every] * 2)
    )


def moments(own):
    return Moments.of(own, range(DAYS), PERIOD)


def test_one_true_feature_is_found_at_its_size_and_the_others_are_dropped():
    fits = [moments(panel(seed, 0.4)).best() for seed in range(8)]
    coefficients = np.array([fit.coefficients for fit in fits])
    assert coefficients[:, 3].mean() == pytest.approx(0.4, abs=0.05)
    assert np.count_nonzero(np.delete(coefficients, 3, axis=1)) <= 3
    assert np.mean([fit.persistence for fit in fits]) == pytest.approx(0.5 ** (PERIOD / 20), abs=0.03)


def test_noise_gets_no_forecast_even_where_stocks_move_together():
    assert sum(moments(panel(seed, common=1.0)).sparse().spread > 0 for seed in range(12)) <= 1


def test_many_weak_features_get_the_ridge_forecast():
    own = panel(0)
    own = moments(own._replace(returns=own.returns + 0.07 * own.features.sum(axis=-1)))
    np.testing.assert_array_equal(own.best().coefficients, own.ridge().coefficients)
    assert (own.best().coefficients > 0).sum() >= 10


def test_the_ridge_is_scikit_learns_at_the_penalty_chosen():
    from sklearn.linear_model import Ridge

    own = panel(0, 0.3)
    x, y = own.features.reshape(-1, FEATURES), (own.returns - own.returns.mean(axis=1, keepdims=True)).ravel()
    ours, scale = moments(own).ridge().coefficients, x.std(axis=0)
    fits = [
        Ridge(penalty * len(y), fit_intercept=False).fit(x / scale, y).coef_ / scale
        for penalty in np.geomspace(1e-3, 1e3, 13)
    ]
    place = np.abs(fits - ours).max(axis=1).argmin()
    np.testing.assert_allclose(ours, fits[place], atol=1e-6)
    assert 2 < place < 8


def test_no_return_of_a_held_out_day_reaches_a_fit():
    own, days = panel(0, 0.4), np.arange(DAYS)[:, None]
    touching = (days + PERIOD + 1 >= 500) & (days < 700)
    fits = [
        moments(own._replace(returns=own.returns * (1 + touching * scale))).without(500, 700).sparse()
        for scale in (0, 9)
    ]
    np.testing.assert_array_equal(fits[0].coefficients, fits[1].coefficients)
    assert fits[0].coefficients[3] > 0.2
