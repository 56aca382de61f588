from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import edges
from benchmarks.signal_market import Market
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.dpm import drifted, log_return
from hrpm_jax.allocation.features import convolved, patches
from hrpm_jax.allocation.portfolio import past_at
from hrpm_jax.data.dataset import assemble
from hrpm_jax.rl.learner import advance
from hrpm_jax.workflows.allocators import LEARNERS
from hrpm_jax.workflows.purged_folds import forecast_for
from hrpm_jax.workflows.study import Study
from tests.builders import NO_IMPACT, TRAINED_EXECUTOR, flat_bars, settings_with

DAYS, STOCKS, TRAINING = 700, 4, 500
HELD_OUT = 440, 495
rng = np.random.default_rng(0)
# The user's own column says, 3 days ahead, which way each stock will go for the next 30.
SIGNS = rng.choice([-1.0, 1.0], (DAYS // 30 + 2, STOCKS)).repeat(30, axis=0)
CLOSES = 100 * np.cumprod(1 + 0.004 * SIGNS[:DAYS] + rng.normal(0, 0.02, (DAYS, STOCKS)), axis=0)
CUE = SIGNS[3 : DAYS + 3]


def trained(name, closes, updates=None, **market):
    """With the days from `HELD_OUT` held out."""
    bars, settings = (
        flat_bars(closes).append_column("extra:cue", [1000 + CUE.ravel()]),
        settings_with(market=NO_IMPACT | market),
    )
    study, (kind, section) = Study.of(settings, assemble(bars)), LEARNERS[name]
    arena = Arena.of(settings.portfolio, study.history, CurveBroker.costless(), study.split, study.panel)
    arena = replace(arena, room=HELD_OUT[0] - 10).until(TRAINING, HELD_OUT)
    learner = kind.of(settings, arena, *[forecast_for(study, arena)] * (name == "hrpm"))
    start = jax.jit(kind.init)(learner, jax.random.PRNGKey(0))
    params = jax.jit(advance)(learner, start, updates or getattr(settings, section).updates)[0].params
    return learner.allocator(params), study.history


def later_targets(allocator, history):
    def decide(day):
        return allocator.decide(None, past_at(history.bars, day, allocator.lookback), jnp.full(STOCKS + 1, 0.2))[1]

    return np.asarray(jax.vmap(decide)(np.arange(TRAINING, DAYS)))[:, 1:]


@pytest.mark.parametrize("name", LEARNERS)
class TestEveryLearner:
    def test_learns_from_a_column_of_the_users(self, name):
        (allocator, history), cue = trained(name, CLOSES), CUE[TRAINING:]
        misled = replace(history, bars=replace(history.bars, extra=-history.bars.extra))
        told_up, told_down = (later_targets(allocator, each)[cue > 0].mean() for each in (history, misled))
        assert told_up > told_down + 0.05

    def test_training_sees_nothing_of_its_held_out_fold_or_of_later_days(self, name):
        other = CLOSES * np.where(np.arange(DAYS)[:, None] >= HELD_OUT[0], [1, 2, 3, 4], 1)
        jax.tree.map(
            np.testing.assert_array_equal, *(trained(name, closes, 200)[0].params for closes in (CLOSES, other))
        )


def test_dueling_dqn_shorts_the_laggards_where_it_may():
    weights, cue = later_targets(*trained("dueling_dqn", CLOSES, shorting=True)), CUE[TRAINING:]
    assert weights[cue < 0].mean() < -0.05 and weights[cue > 0].mean() > 0.05


def test_the_banded_product_is_the_convolution():
    class Both(nn.Module):
        @nn.compact
        def __call__(self, series):
            layer = nn.Dense(2, bias_init=nn.initializers.ones)
            return convolved(layer, series, 3), layer(patches(series, 3))

    np.testing.assert_allclose(
        *Both().init_with_output(jax.random.PRNGKey(0), rng.normal(size=(4, 7, 3)))[0], atol=1e-5
    )


def test_dpms_reward():
    held = drifted(jnp.array([0, 0.5, 0.5]), jnp.array([1, 1.5, 0.5]))
    assert held.tolist() == [0, 0.75, 0.25]
    gained = log_return(held, jnp.array([0, 0.5, 0.5]), jnp.array([1, 1.2, 1]), 0.002, 0.003)
    assert gained == pytest.approx(np.log((1 - 0.25 * 0.005) * 1.1), abs=1e-6)


@pytest.mark.slow
def test_a_realistic_signal_is_turned_into_net_growth_by_default(tmp_path):
    market = Market.of(3, half_life=10)
    settings = market.settings(
        tmp_path, seeds=1, portfolio={"learners": ["hrpm"], "max_weight": 0.1}, **TRAINED_EXECUTOR
    )
    (knowing, _), (ours, _), _, (mean_variance, _) = edges.shares(market, settings).values()
    assert ours > 0.9 * knowing > 0.03 and ours > mean_variance
