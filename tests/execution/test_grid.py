import jax
import numpy as np
import pytest

from hrpm_jax.execution.agents.cost_to_go import Location, costs_to_go, point_weights, slot_weights
from hrpm_jax.execution.agents.grid import regret
from hrpm_jax.market.matching import Resting
from tests.builders import book


def step_by_step(cost, place, slot, discount):
    points, _, steps = cost.shape
    to_go = np.zeros((*cost.shape[:2], steps + 1))
    for step in reversed(range(steps)):
        later, below, own = (
            to_go[..., step + 1],
            np.floor(place[..., step]).clip(0, points - 2).astype(int),
            slot[..., step],
        )
        onward = later[below, own] + (place[..., step] - below) * (later[below + 1, own] - later[below, own])
        to_go[..., step] = cost[..., step] + discount * onward
    return to_go[..., :-1]


@pytest.mark.parametrize(
    ("points", "slots", "steps", "blocks", "discount"),
    [(4, 5, 780, 1, 1.0), (4, 3, 781, 27, 1.0), (2, 1, 49, 7, 0.9), (17, 1, 10, 3, 0.5), (3, 2, 1, 1, 1.0)],
)
def test_costs_to_go_are_those_found_step_by_step_in_any_blocks(points, slots, steps, blocks, discount):
    rng = np.random.default_rng(0)
    cost, slot = np.float32(rng.normal(size=(points, slots, steps))), rng.integers(slots, size=(points, slots, steps))
    place = np.float32(np.arange(points)[:, None, None] + rng.uniform(-0.3, 0.1, cost.shape))  # some are off the ends
    onward = Location(point_weights(place, points), jax.nn.one_hot(slot, slots, axis=0))
    ours = jax.jit(costs_to_go, static_argnums=3)(cost, onward, np.float32(discount), blocks)
    expected = step_by_step(cost, place, slot, discount)
    np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())  # a float32 rounding for each step


@pytest.mark.parametrize(
    ("resting", "weights"),
    [
        ((99, 10, 100, 0, 0), [1, 0, 0, 0, 0]),  # last in the queue
        ((99, 10, 25, 0, 0), [0, 1, 0, 0, 0]),
        ((99, 10, 4, 0, 0), [0, 0.4, 0.6, 0, 0]),
        ((98, 30, 0, 0, 0), [0, 0, 0, 0, 1]),
        ((99, 5, 0, 0, 0), [0.25, 0, 0.75, 0, 0]),  # half the size has three quarters of the worth
        ((99, 10, 0, 5, 25), [0, 0.25, 0.75, 0, 0]),
        ((97, 10, 0, 0, 0), [1, 0, 0, 0, 0]),
        ((99, 0, 0, 0, 0), [1, 0, 0, 0, 0]),
    ],
)
def test_an_order_is_a_blend_of_the_slots(resting, weights):
    quotes = book([(99, 100), (98, 400), (97, 100)], [(101, 100)])
    np.testing.assert_allclose(slot_weights(Resting(*np.float32(resting)), quotes, 10.0, 2), weights, atol=1e-6)


def test_regret_is_what_the_softmax_policy_loses_to_the_best_action():
    advantages, targets = 2 * np.log(np.float32([1, 3, 4])), np.float32([5, 1, -3])
    assert regret(advantages, targets, 2.0) == pytest.approx(5 - (5 + 3 * 1 - 4 * 3) / 8)
