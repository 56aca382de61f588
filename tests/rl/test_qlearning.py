import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.config import ReplaySettings
from hrpm_jax.rl import dueling
from hrpm_jax.rl.qlearning import QLearning, Transition


def test_advantages_are_centred():
    advantages = jnp.array([1.0, 2, 6])
    assert dueling.q_values(10.0, advantages, "mean").tolist() == [8, 9, 13]
    assert dueling.q_values(10.0, advantages, "max").tolist() == [5, 6, 10]


def test_the_online_network_picks_and_the_target_network_values():
    assert dueling.double_q_target(1.0, 0.5, jnp.array([0.0, 3, 2]), jnp.array([99.0, 4, 50])) == 3


def test_losses():
    assert dueling.td_loss(jnp.array([1.0, -3]), None) == 5
    assert dueling.td_loss(jnp.array([1.0, -3]), 2.0) == (0.5 + 4) / 2


@pytest.mark.parametrize(
    "choices", [{}, {"huber": 1.0, "centre": "max", "priority": 0.0, "target_period": 20, "target_rate": 1.0}]
)
def test_a_table_learns_the_q_values_of_a_two_step_chain(choices):
    rule = QLearning.of(ReplaySettings(updates=1500, batch=16, capacity=16, **choices), 4)
    states, actions = np.array([0, 0, 1, 1]), np.array([[0], [1], [0], [1]])
    steps = Transition(states, actions, np.float32([1, 0, 2, 4]), np.float32([0, 0.5, 0, 0]), np.ones(4, int))

    def branches(table, state):
        return table[state, 0], [table[state, 1:]]

    def update(carried, count):
        table, experience = carried
        experience, _, gradients = rule.learn(branches, table, experience, steps, jax.random.PRNGKey(count), count)
        return (table - 0.2 * gradients, experience), None

    blank = jnp.zeros((2, 3))
    (table, _), _ = jax.lax.scan(
        update,
        (blank, rule.begin(blank, jax.tree.map(lambda field: jnp.asarray(field[0]), steps))),
        jnp.arange(1500),
    )
    np.testing.assert_allclose(
        [dueling.q_values(row[0], row[1:], rule.centre) for row in table], [[1, 2], [2, 4]], atol=0.02
    )
