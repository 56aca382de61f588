import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.evidence import Evidence, HeldOut, Tilted
from hrpm_jax.allocation.portfolio import Past
from hrpm_jax.allocation.rules import BuyAndHold
from hrpm_jax.data.dataset import assemble
from hrpm_jax.workflows.purged_folds import arenas_of, purged_folds
from hrpm_jax.workflows.study import Study
from tests.builders import flat_bars, settings_with


def periods(rng, slope=0.0, cost=0.0, count=450):
    """A portfolio one deviation of score ahead, with the noise of ten stocks in a hundred."""
    slopes, luck = rng.normal(slope, 0.5, count), rng.normal(0, 1.4, count)
    return HeldOut(
        np.arange(count), slopes + luck - cost, np.zeros(count), slopes / 5, slopes, np.ones(count), slopes + luck
    )


def tilts(trials=400, **market):
    rng = np.random.default_rng(0)
    return np.array([Evidence.of(periods(rng, **market), 2.0).tilt for _ in range(trials)])


def test_noise_gets_next_to_no_tilt():
    assert (tilts() > 0).mean() < 0.07 and tilts().mean() < 0.02


def test_the_tilt_grows_with_the_signal_and_needs_no_significant_gain():
    weak, middling, strong = (tilts(slope=slope, cost=slope / 2).mean() for slope in (0.04, 0.07, 0.15))
    assert 0.02 < weak < 0.25 < middling < 0.75 and strong > 0.97
    assert (
        np.median([Evidence.of(periods(np.random.default_rng(seed), 0.15, 0.075), 2.0).gain_score for seed in range(9)])
        < 2
    )


def test_a_real_signal_that_does_not_pay_for_its_trading_gets_none():
    assert tilts(slope=0.15, cost=0.25).mean() < 0.01


def test_a_policy_that_holds_still_is_not_traded_away_by_its_tilt():
    past = Past(*[jnp.ones((1, 4, 4))] * 4, jnp.ones(4, bool))
    weights = jnp.array([0, 0.625, 0.125, 0.125, 0.125])  # half in the first stock, and half in equal weights
    np.testing.assert_allclose(Tilted(BuyAndHold(), 0.5).decide(None, past, weights)[1], weights, atol=1e-6)
    np.testing.assert_allclose(Tilted(BuyAndHold(), 0.0).decide(None, past, weights)[1][1:], 0.25, atol=1e-6)


@pytest.mark.parametrize(("days", "folds"), [(90, 0), (110, 4), (700, 5)])
def test_the_folds_tile_the_days_before_the_test_and_none_is_trained_on_its_own(days, folds):
    study = Study.of(settings_with(portfolio={"folds": 2}), assemble(flat_bars(np.full((days, 2), 10.0))))
    assert purged_folds(study) == folds
    for end, (own, *judges) in zip(study.fold_starts, arenas_of(study, CurveBroker.costless(), False), strict=True):
        assert own.end == end - len(study.split.validation) * (not folds)
        edges = [study.first_decision, *(int(judge.held_out[1]) for judge in judges)]
        assert [judge.held_out[0] for judge in judges] == edges[:-1] and (not folds or edges[-1] == end)
        for arena in (own, *judges):
            length = arena.periods_up_to(48, 1) * arena.period + 1
            starts, (first, stop) = np.asarray(arena.starts(jax.random.PRNGKey(0), (500,), length)), arena.held_out
            assert length > 1 and starts.min() >= study.first_decision and starts.max() + length < arena.end
            assert ((starts + length < first) | (starts >= stop + arena.period)).all()
            assert arena.trains_on(starts, length).all() and not arena.trains_on(first - length, length)
