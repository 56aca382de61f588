"""The grid learner's targets and the training marks, on days that can be worked out by hand."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.execution.actions import FOLLOW, KEEP
from hrpm_jax.execution.agents.marks import training_gains
from hrpm_jax.execution.agents.targets import GridWindow
from hrpm_jax.execution.agents.training_set import EpisodeSpec, TrainingSet
from hrpm_jax.execution.env import Order
from hrpm_jax.market.matching import Resting
from tests.builders import params, settings_with, step, tape

FRONT = 2
"""The slot at the front of the touch's queue. Slot 1 has a quarter of it ahead."""


def stacked(*tapes):
    return jax.tree.map(lambda *fields: jnp.stack(fields), *tapes)


def per_message(outcome):
    return -outcome.markout_bps - 10 * outcome.messages


def two_steps(**execution):
    """The mid stays at 100, so a lot that rests gains 1 and one that crosses pays 1. 75 and then 80 lots are sold."""
    levels = [(99, 100), (98, 100), (97, 100)], [(101, 100), (102, 100), (103, 100)]
    tapes = stacked(tape([step(*levels, [(99, sold)]) for sold in (75, 80, 0)]))
    settings = settings_with(execution={"band": 1, "n_quantities": 3, "largest_multiple": 2, **execution})
    return TrainingSet.of(settings, tapes, tapes, params(2), 1)


def waiting(training_set, ahead):
    """Ten lots are to be bought in two steps. At each, all of them rest at the touch, behind `ahead` of its 100."""
    policy, batch = training_set.policy, jax.tree.map(lambda field: field[0], training_set.batch)
    window = GridWindow.of(training_set, EpisodeSpec(0, 0, Order(jnp.float32(10), 0, 2)), batch, 11, 2)
    weights = jax.tree.map(lambda field: field[0], policy.init(jax.random.PRNGKey(0), 1))
    # The policy keeps any resting order and never crosses. With none, it follows the rule, which joins the touch.
    streams, crossing = weights["params"]["streams"], 1 + sum(policy.actions.counts[:2])
    streams["bias"] = streams["bias"].at[1 + KEEP].set(1).at[crossing + FOLLOW].set(-1)
    head = partial(policy.head, weights, policy.encode(weights, window.inputs))
    left, *resting = (jnp.full((1, 3), each, jnp.float32) for each in (10, 99, 10, ahead, 0, ahead))
    return window, head, (left, Resting(*resting))


@jax.jit(static_argnums=2)
@jax.numpy_rank_promotion("allow")
def solved(training_set, to_go, lookahead):
    window, head, (left, resting) = waiting(training_set, 70)
    targets = window.targets(left, window.choose(head, left, resting), to_go, [head] * lookahead)
    return window.greedy_costs(head), jax.tree.map(lambda field: field[..., 0, 0], targets)


def solve(to_go, lookahead=0, **execution):
    return solved(two_steps(**execution), to_go, lookahead)


def lots_left_less_a_place():
    to_go = np.tile(np.arange(11, dtype=np.float32)[:, None, None], (1, 5, 3))
    to_go[:, FRONT, 1] -= 4
    to_go[..., 0] = 70  # a decoy: only the state's own value reads this step
    return to_go


def test_each_actions_target_is_its_saving_on_having_no_such_order():
    _, targets = solve(lots_left_less_a_place())
    # With no order, 10 are left. Kept, 5 fill and 5 are left at the front: -5 + 5 - 4. Cut to 5, none stay: -5 + 5.
    follow, nothing, keep, third, second, touch, inside = targets.advantages.resting_price
    assert (follow, nothing, keep, third, second, touch) == pytest.approx((14, 0, 14, 0, 0, 10))
    assert inside == pytest.approx(5)  # 5 fill at the mid
    assert targets.advantages.resting_quantity.tolist() == pytest.approx([10, 14])
    # Beside the kept order's -4: crossing with 5 leaves 5 to fill, for 0 in all, and crossing with 10 costs 10.
    assert targets.advantages.crossing_price.tolist() == pytest.approx([0, 0, -4, -4, -4])
    assert targets.advantages.crossing_quantity.tolist() == pytest.approx([-4, -14])
    assert targets.value == pytest.approx(-7) and targets.counted


def test_the_discount_applies_to_the_cost_to_go():
    _, targets = solve(lots_left_less_a_place(), discount=0.5)
    assert targets.advantages.resting_price[KEEP] == pytest.approx(10 / 2 - (-5 + 1 / 2))


def test_the_cost_to_go_is_the_greedy_policys_and_knows_its_place():
    to_go, _ = solve(lots_left_less_a_place())
    assert to_go[10, :, 2].tolist() == [10] * 5  # the deadline
    # In the last step only an order at the touch, with 25 ahead or none, fills.
    assert to_go[10, :, 1].tolist() == pytest.approx([10, -10, -10, 10, 10])
    assert to_go[10, 0, 0] == pytest.approx(-10)  # it joins, and then has those 25 ahead


def test_a_lookahead_follows_the_policy_instead_of_reading_the_grid():
    _, targets = solve(lots_left_less_a_place(), lookahead=1)
    assert targets.advantages.resting_price[KEEP] == pytest.approx(10 - (-5 - 5))


@pytest.mark.parametrize(
    ("steps", "left", "ahead"),
    [(0, [10, 10, 10], [90, 90, 90]), (1, [10, 10, 10], [90, 15, 10]), (2, [10, 10, 0], [90, 15])],
)
def test_a_burn_in_gives_the_states_that_the_policy_comes_to(steps, left, ahead):
    @jax.jit
    @jax.numpy_rank_promotion("allow")
    def burnt_in(training_set):
        window, head, drawn = waiting(training_set, 90)
        return window.burnt_in(head, drawn, steps)

    remaining, resting = burnt_in(two_steps())
    assert remaining[0].tolist() == resting.size[0].tolist() == left
    assert resting.ahead[resting.size > 0].tolist() == ahead


def test_the_users_reward_sets_the_targets():
    _, targets = solve(lots_left_less_a_place(), reward=f"{__name__}:per_message")
    # 10 bp of an order worth 1,000 is 1. Cancelling is a message, keeping none, and cutting one.
    assert targets.advantages.resting_price[KEEP::3].tolist() == pytest.approx([15, 10], abs=1e-4)


def drifting(mids):
    return tape([step([(mid - 1, 9)], [(mid + 1, 9)]) for mid in mids], step_volatility=2.0)


@pytest.mark.parametrize(("exact_steps", "buys"), [(2, [6, 10, 6, 0]), (5, [6, 10, 6, 0]), (1, [2, 4, 6, 0])])
def test_marks_are_as_recorded_for_the_exact_steps_and_no_more_with_nothing_to_forecast_from(exact_steps, buys):
    gains = training_gains(stacked(drifting([100, 102, 106, 112])), jnp.zeros((1, 2, 4, 1)), 1, 2, exact_steps)
    np.testing.assert_allclose(gains[0], [buys, np.negative(buys)])


def test_the_rest_of_a_mark_is_a_ridge_forecast_from_the_training_tapes_alone():
    tapes = stacked(drifting([100, 102, 106, 112]), drifting([100, 900, 100, 900]))  # the second only pads the first
    feature = np.float32([10, 20, 30, 40])
    gains = training_gains(tapes, jnp.tile(jnp.stack([feature, -feature])[None, ..., None], (2, 1, 1, 1)), 1, 2, 1)
    # The moves are 1, 2 and 3 volatilities, on each of two sides. Nothing is forecast at the last book.
    slope = 2 * (10 * 1 + 20 * 2 + 30 * 3) / (2 * (10**2 + 20**2 + 30**2) + 3000)
    buys = np.array([2 + 2 * slope * 20, 4 + 2 * slope * 30, 6, 0])
    np.testing.assert_allclose(gains[0], [buys, -buys], rtol=1e-5)
