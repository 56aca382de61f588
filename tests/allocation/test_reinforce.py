from dataclasses import asdict
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax import api
from hrpm_jax.allocation.arena import reward
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import all_cash, past_at, rebalance_one
from hrpm_jax.allocation.reinforce import advantages, returns_to_go
from hrpm_jax.data.dataset import assemble
from hrpm_jax.market import ledger
from hrpm_jax.market.wide import Wide
from hrpm_jax.workflows.allocators import jobs_of
from hrpm_jax.workflows.study import Study
from tests.builders import NO_IMPACT, flat_bars, history_of, settings_with

FREE = CurveBroker.costless()
DAYS, STOCKS = 240, 4


PAPER = api.settings(Path(__file__).parents[2] / "configs" / "paper_us.toml").portfolio
RECIPES = {"default": {}, "paper": asdict(PAPER) | {"evidence": 2}}
both_recipes = pytest.mark.parametrize("recipe", RECIPES)


def weights_learned(tmp_path, recipe, returns, volume=1e9, **changes):
    """The targets on test days of an allocator with no cap, and by default no entropy bonus."""
    own = RECIPES[recipe] | {"eta": 0, "max_weight": 1, "learners": ["hrpm"]} | changes
    settings = settings_with(out=tmp_path, seeds=1, checks=3, market=NO_IMPACT, portfolio=own)
    study = Study.of(settings, assemble(flat_bars(100 * np.cumprod(1 + returns, axis=0), volume)))
    (job,), history = jobs_of(study, FREE, {}), study.history
    allocator = jax.tree.map(lambda field: field[0], job.allocators(job.train()))

    def decide(held, day):
        return (allocator.decide(None, past_at(history.bars, day, allocator.lookback), held)[1],) * 2

    return np.asarray(jax.lax.scan(decide, jnp.full(STOCKS + 1, 0.2), np.arange(190, DAYS))[1])[10:]


def one_winner():
    return np.broadcast_to(0.01 * (np.arange(STOCKS) == 2), (DAYS, STOCKS))


@both_recipes
def test_a_steady_winner_is_bought(tmp_path, recipe):
    assert weights_learned(tmp_path, recipe, one_winner())[:, 3].min() > 0.9


@both_recipes
def test_cash_is_held_when_everything_falls(tmp_path, recipe):
    assert weights_learned(tmp_path, recipe, np.full((DAYS, STOCKS), -0.01))[:, 0].min() > 0.9


@both_recipes
def test_the_weights_follow_a_cue(tmp_path, recipe):
    # The winner changes every 24 days. Its volume says so four days ahead, before any price has moved.
    def leads(ahead):
        return ((np.arange(DAYS) + ahead) // 24 % 2)[:, None] == np.arange(STOCKS)

    weights = weights_learned(tmp_path, recipe, 0.01 * leads(0), volume=np.where(leads(4), 3e9, 1e9))
    assert weights[:, 1:][leads(4)[200:]].mean() > 0.8


@both_recipes
def test_the_entropy_bonus_gives_the_weights_that_eq_4_implies(tmp_path, recipe):
    # With a gain of r percent a period, r w + eta H(w) is greatest at the softmax of r / eta.
    gain = 100 * (1.01**6 - 1)
    expected = np.exp(gain / 4) / (np.exp(gain / 4) + STOCKS)
    assert weights_learned(tmp_path, recipe, one_winner(), eta=4.0)[:, 3].mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [{"gradient": "reinforce", "periods": 3, "episodes": 16}, {"forecast": False}])
def test_either_gradient_trains_either_network(tmp_path, mixed):
    assert weights_learned(tmp_path, "default", one_winner(), **mixed)[:, 3].min() > 0.8


def test_a_one_hot_target_reaches_the_ledger_whole():
    history, _ = history_of(flat_bars(np.full((12, 23), 10.0)), market=NO_IMPACT)
    after, *_ = rebalance_one(history, FREE, all_cash(Wide.from_host(1e7), 23), 10, jax.nn.one_hot(5, 24))
    assert ledger.weights(after, history.bars.close.high[11])[5] == pytest.approx(1, abs=1e-4)


def test_the_equations():
    assert reward(Wide.of(200.0), Wide.of(203.0), jnp.array([0.5, 0.5, 0]), 0.1) == pytest.approx(1.5 + 0.1 * np.log(2))
    assert returns_to_go(jnp.array([1.0, 2, 4]), 0.5).tolist() == [3, 4, 4]
    assert advantages(jnp.array([[1.0], [2], [6]])).ravel().tolist() == [-3, -1.5, 4.5]
