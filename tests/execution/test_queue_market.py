from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks import queue_market
from benchmarks.queue_market import PARAMS, judge, market, pegged, rules, solve, trial
from hrpm_jax.execution.baselines import OneOf

DAYS = 4000
both_markets = pytest.mark.parametrize("signal", [True, False])


@both_markets
def test_the_dynamic_programme_is_what_the_engine_charges(signal):
    exact, policy = solve(signal)
    markouts = np.concatenate([trial(policy, market(DAYS, signal, seed), PARAMS)[0] for seed in range(3, 8)])
    error = float(markouts.std()) / len(markouts) ** 0.5
    assert error < 0.003
    assert markouts.mean() == pytest.approx(exact, abs=3 * error)


@both_markets
def test_resting_further_behind_the_touch_gains_nothing(signal):
    assert solve(signal)[0] == pytest.approx(solve(signal, 3)[0], abs=1e-9)


@both_markets
def test_no_tuned_rule_beats_the_optimum(signal):
    tapes, tuned = market(DAYS, signal, 2), tuple(rules(signal).values())
    best = trial(solve(signal)[1], tapes, PARAMS)[0]
    for choice in range(len(tuned)):
        excess = trial(OneOf(tuned, np.int32(choice)), tapes, PARAMS)[0] - best
        assert excess.mean() > -2 * excess.std() / DAYS**0.5


def test_with_a_signal_pegged_leaves_much_to_save():
    verdict = judge(solve(True)[1], True, DAYS)
    assert verdict.saving > 0.1 and verdict.saving > 30 * verdict.error
    assert verdict.taken_on_the_lean > 0.75


def test_with_no_signal_there_is_nothing_to_find():
    policy = solve(False)[1]
    verdict = judge(policy, False, DAYS)
    assert abs(verdict.saving) < 0.002
    assert verdict.shown_on_the_lean == pytest.approx(0.5, abs=0.01)
    assert (policy.table == policy.table[:, :1]).all()


@both_markets
def test_keeping_a_place_is_worth_much(signal):
    one_step = replace(PARAMS, keep_queue=False)
    assert judge(pegged(signal), signal, DAYS, one_step).saving < -0.5


def test_seeing_the_place_is_worth_something():
    policy = solve(True)[1]
    for place in range(queue_market.QUEUE + 1):
        assert judge(policy.replace(assumed_place=np.int32(place)), True, DAYS).share < 0.9


def test_a_seed_gives_the_same_days():
    jax.tree.map(np.testing.assert_array_equal, market(5, True, 0), market(5, True, 0))
