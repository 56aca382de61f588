import jax
import numpy as np
import pytest

from hrpm_jax.execution.agents.grid import costs_to_go


def step_by_step(cost, onward, discount):
    to_go = np.zeros((len(cost), cost.shape[1] + 1))
    for step in reversed(range(cost.shape[1])):
        later, below = to_go[:, step + 1], np.floor(onward[:, step]).clip(0, len(cost) - 2).astype(int)
        to_go[:, step] = cost[:, step] + discount * (later[below] + (onward[:, step] - below) * np.diff(later)[below])
    return to_go[:, :-1]


@pytest.mark.parametrize(
    ("points", "steps", "blocks", "discount"),
    [(8, 780, 1, 1.0), (8, 781, 27, 1.0), (2, 49, 7, 0.9), (33, 10, 3, 0.5), (3, 5, 4, 1.0), (3, 1, 1, 1.0)],
)
def test_costs_to_go_are_those_found_step_by_step_in_any_blocks(points, steps, blocks, discount):
    rng = np.random.default_rng(0)
    cost = np.float32(rng.normal(size=(points, steps)))
    onward = np.float32(np.arange(points)[:, None] + rng.uniform(-0.3, 0.1, cost.shape))  # some are off either end
    ours = jax.jit(costs_to_go, static_argnums=3)(cost, onward, np.float32(discount), blocks)
    expected = step_by_step(cost, onward, discount)
    np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())  # a float32 rounding for each step
