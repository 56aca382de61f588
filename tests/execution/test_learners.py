import jax
import numpy as np
import pytest

from benchmarks import optimum, queue_market
from hrpm_jax.config import override
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.rl.learner import advance


def learner_of(kind, tapes, stocks=1, **execution):
    settings = override(
        optimum.SETTINGS,
        {"execution": {"windows": 16, "updates": 150, **execution}, "replay": {"capacity": 1024}},
    )
    training_set = TrainingSet.of(settings, tapes, tapes, optimum.PARAMS, stocks)
    return (
        GridLearner.of(settings.execution, training_set)
        if kind == "grid"
        else ReplayLearner.of(settings.replay, training_set)
    )


@pytest.mark.parametrize("kind", ["grid", "replay"])
def test_training_in_two_parts_is_the_same_as_in_one_and_seeds_differ(kind):
    learner, run = learner_of(kind, optimum.market(50, 2, 0)), jax.jit(advance)
    first, second = (jax.jit(type(learner).init)(learner, jax.random.PRNGKey(seed)) for seed in (0, 1))
    whole = run(learner, first, 100)[0]
    jax.tree.map(np.testing.assert_array_equal, whole, run(learner, run(learner, first, 50)[0], 50)[0])
    assert not np.array_equal(
        *(state.params["params"]["streams"]["kernel"] for state in (whole, run(learner, second, 100)[0]))
    )


@pytest.mark.parametrize("kind", ["grid", "replay"])
@pytest.mark.parametrize(("prices", "quantities"), [(2, 2), (3, 3), (33, 17)])
def test_any_branch_sizes_can_be_trained(kind, prices, quantities):
    learner = learner_of(kind, optimum.market(50, 2, 0), n_prices=prices, n_quantities=quantities)
    state, _ = jax.eval_shape(lambda key: learner.update(learner.init(key)), jax.random.PRNGKey(0))
    assert state.params["params"]["streams"]["bias"].shape == (1, 1 + (5 + prices) + 2 * (quantities - 1))


def test_networks_for_each_stock_learn_their_own_stocks_signal():
    # The mid follows the lean of the queues in one stock, and goes against it in the other.
    stocks = [optimum.market(300, drift, 0) for drift in (2, -2)]
    stocks[1] = stocks[1]._replace(stock=stocks[1].stock + 1)
    learner = learner_of("grid", jax.tree.map(lambda *parts: np.concatenate(parts), *stocks), 2, per_stock=True)
    state, _ = jax.jit(advance)(learner, learner.init(jax.random.PRNGKey(0)), 150)
    follows, opposes = (optimum.trial(Bdq.of(learner.training_set.policy, state.params), tapes)[1] for tapes in stocks)
    assert follows > 0.8 and opposes < 0.2


def test_the_dynamic_programme_is_what_the_engine_charges():
    exact, policy = optimum.solve(2)
    assert optimum.judge(policy, 2)[0] == pytest.approx(exact, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "share"), [("grid", 0.93), ("replay", 0.8)])
def test_learners_come_near_the_optimum_by_using_the_signal(kind, share):
    _, captured, on_the_lean = optimum.judge(optimum.learned(kind, 2), 2)
    assert optimum.judge(optimum.tuned(2)["passive"], 2)[1] < 0.5
    assert captured >= share
    assert on_the_lean > 0.85


@pytest.mark.slow
def test_with_no_signal_none_is_found():
    _, captured, on_the_lean = optimum.judge(optimum.learned("grid", 0), 0)
    assert 0.95 <= captured < 1.01
    assert on_the_lean == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("signal", [True, False])
def test_with_a_queue_the_grid_learner_beats_the_rule_only_where_that_can_be_done(signal):
    quick = queue_market.THOROUGH | {"grid_lookahead": 0, "windows": 16, "updates": 1000}
    verdict = queue_market.judge(queue_market.learned(signal, days=8000, **quick), signal, days=5000)
    if signal:
        assert verdict.share > 0.5
    else:
        assert abs(verdict.saving) < 0.01 and verdict.shown_on_the_lean == pytest.approx(0.5, abs=0.02)
