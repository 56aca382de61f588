"""The programs lower for accelerators, with nothing in them that those lack or run badly."""

import jax
import numpy as np
import pytest

from benchmarks import optimum
from hrpm_jax.allocation.backtest import run_periods
from hrpm_jax.allocation.brokers import ExecutorBroker
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.portfolio import all_cash
from hrpm_jax.allocation.signals import FEATURES
from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.market.wide import Wide
from hrpm_jax.rl.learner import advance
from hrpm_jax.workflows.allocators import rules_by_fold
from tests.builders import history_of


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_training_and_backtests_need_no_float64_and_no_host(platform):
    tapes, settings, (history, params) = optimum.market(4, 2, 0), optimum.SETTINGS, history_of(builtin_bars())
    learner = GridLearner.of(settings.execution, TrainingSet.of(settings, tapes, tapes, optimum.PARAMS, 1))
    state = jax.eval_shape(learner.init, jax.random.PRNGKey(0))
    broker = ExecutorBroker(
        jax.eval_shape(Bdq.of, learner.training_set.policy, state.params), params, jax.random.PRNGKey(0)
    )
    rules, days = list(rules_by_fold(settings, [Forecast.blank(len(FEATURES))]).values()), np.arange(100, 200, 6)
    carried = [rule.begin(8) for rule in rules], all_cash(Wide.from_host(1e7), 8)
    carried = (
        jax.tree.map(lambda field: field[None], carried[0]),
        jax.tree.map(lambda field: np.stack([field] * len(rules)), carried[1]),
        np.zeros((len(rules), 8), np.int32),
    )
    for traced in (
        jax.jit(advance).trace(learner, state, np.int32(1)),
        run_periods.trace(history, broker, rules, carried, days, days + 1, days * 0, days),
    ):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in program and "f64" not in program and "callback" not in program
