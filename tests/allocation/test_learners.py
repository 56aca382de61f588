from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import edges
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.dpm import drifted, log_return
from hrpm_jax.allocation.portfolio import past_at
from hrpm_jax.data.split import Split
from hrpm_jax.rl.learner import advance
from hrpm_jax.workflows.allocators import LEARNERS
from tests.builders import NO_IMPACT, flat_bars, history_of, settings_with

DAYS, STOCKS, TRAINING = 700, 4, 500
rng = np.random.default_rng(0)
# The user's own column says, 3 days ahead, which way each stock will go for the next 30.
SIGNS = rng.choice([-1.0, 1.0], (DAYS // 30 + 2, STOCKS)).repeat(30, axis=0)
CLOSES = 100 * np.cumprod(1 + 0.004 * SIGNS[:DAYS] + rng.normal(0, 0.02, (DAYS, STOCKS)), axis=0)
CUE = SIGNS[3 : DAYS + 3]


def trained(name, closes, updates=None, **market):
    bars, market = flat_bars(closes).append_column("extra:cue", [1000 + CUE.ravel()]), NO_IMPACT | market
    history, _ = history_of(bars, market=market)
    settings, (kind, section) = settings_with(market=market), LEARNERS[name]
    split = Split(range(TRAINING), range(TRAINING, 600), range(600, DAYS))
    learner = kind.of(settings, Arena.of(settings.portfolio, history, CurveBroker.costless(), split))
    start = jax.jit(kind.init)(learner, jax.random.PRNGKey(0))
    return learner.allocator(
        jax.jit(advance)(learner, start, updates or getattr(settings, section).updates)[0].params
    ), history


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

    def test_training_sees_nothing_after_the_training_days(self, name):
        other = CLOSES * np.where(np.arange(DAYS)[:, None] >= TRAINING, [1, 2, 3, 4], 1)
        jax.tree.map(
            np.testing.assert_array_equal, *(trained(name, closes, 200)[0].params for closes in (CLOSES, other))
        )


def test_dueling_dqn_shorts_the_laggards_where_it_may():
    weights, cue = later_targets(*trained("dueling_dqn", CLOSES, shorting=True)), CUE[TRAINING:]
    assert weights[cue < 0].mean() < -0.05 and weights[cue > 0].mean() > 0.05


def test_dpms_reward():
    held = drifted(jnp.array([0, 0.5, 0.5]), jnp.array([1, 1.5, 0.5]))
    assert held.tolist() == [0, 0.75, 0.25]
    gained = log_return(held, jnp.array([0, 0.5, 0.5]), jnp.array([1, 1.2, 1]), 0.002, 0.003)
    assert gained == pytest.approx(np.log((1 - 0.25 * 0.005) * 1.1), abs=1e-6)


@pytest.mark.slow
def test_a_persistent_drift_is_found_by_default():
    arr, _ = edges.outcome(edges.market(0, 0.008), None, market={"session_minutes": 30})
    assert min(arr[name] for name in LEARNERS) > arr["ucrp"]
    assert arr["hrpm"] > arr["winner"]
