import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.utils.env_checker import check_env

from hrpm_jax import api
from hrpm_jax.execution.actions import Actions
from hrpm_jax.execution.baselines import within_band
from hrpm_jax.execution.evaluate import evaluate
from hrpm_jax.gym import ExecutionEnv

KEYS = jax.random.split(jax.random.PRNGKey(0), 16)


@pytest.fixture(scope="module")
def data():
    free = {"session_minutes": 5, "commission": 0.01, "pace_charge": 0, "size_charge": 0}
    execution = {"simulated_days": 8}
    return api.load_data(api.settings(planted=False, market=free, execution=execution, portfolio={"eta": 0}))


@jax.jit
def play(env, actions):
    def step(state, action):
        state, _, reward, done = env.step(state, action)
        return state, (reward, done)

    return jax.vmap(lambda key: jax.lax.scan(step, env.reset(key)[0], actions))(KEYS)


@struct.dataclass
class RestsAtTheTouch:
    actions: Actions

    def observe(self, tape, side, order):
        return None

    def act(self, seen, book, order, step, remaining):
        plan = self.actions.schedule.plan(order, step, remaining)
        return within_band(book.bids.price[0], self.actions.multiples[2] * plan.pace, plan)


def test_an_orders_rewards_add_up_to_its_markout_and_stop_at_the_end(data):
    env = api.order_env(data)
    (state, (rewards, done)), training_set = play(env, jnp.full((14, 2), 2)), env.training_set
    costs = evaluate(
        RestsAtTheTouch(training_set.policy.actions), training_set.batch.tape, data.sizes, data.execution_params
    )
    day_lots = 10 * training_set.batch.tape.step_volume[state.spec.tape]
    size = np.abs(np.log((state.spec.order.quantity / day_lots)[:, None] / data.sizes[None])).argmin(axis=1)
    np.testing.assert_allclose(
        -rewards.sum(axis=1), costs.markout_bps[state.spec.tape, state.spec.side, size], atol=0.01
    )
    assert done[:, 10:].all() and not done[:, 0].any() and not rewards[:, 11:].any()


def weighted(weights, observation):
    """Every feature bears on the action."""
    return (weights @ observation).argmax(axis=1)


def pricing(weights, observation, book, resting):
    price = jnp.where(resting.size > 0, resting.price, book.bids.price[0])
    return api.Child(price, 1.0 + 50 * weighted(weights, observation)[0])


@pytest.mark.parametrize("kind", ["numbers", "child", "on the host"])
def test_a_policy_as_an_executor_costs_what_it_earned_in_the_environment(data, kind):
    env = api.order_env(data)
    weights = np.random.default_rng(0).normal(size=(2, 7, len(env.reset(KEYS[0])[1]))).astype(np.float32)

    def episode(env, key):
        def step(carried, _):
            state, seen = carried
            given = (env.book(state), env.resting(state)) * (kind == "child")
            *after, reward, _ = env.step(state, (pricing if given else weighted)(jnp.asarray(weights), seen, *given))
            return tuple(after), reward

        (state, _), rewards = jax.lax.scan(step, env.reset(key), length=env.episode_length)
        return state.spec, rewards.sum()

    executor = {
        "numbers": env.executor(weighted, weights),
        "child": env.executor(pricing, weights, sees_book=True),
        "on the host": env.executor(lambda rows: np.einsum("baf,rf->rba", weights, rows).argmax(axis=2), on_host=True),
    }[kind]
    (spec, earned), tapes = jax.jit(jax.vmap(episode, (None, 0)))(env, KEYS), env.training_set.batch.tape
    costs = evaluate(executor, tapes, data.sizes, data.execution_params).markout_bps
    size = np.abs(np.log((spec.order.quantity / 10 / tapes.step_volume[spec.tape])[:, None] / data.sizes[None]))
    np.testing.assert_allclose(-earned, costs[spec.tape, spec.side, size.argmin(axis=1)], rtol=1e-4, atol=0.01)


def test_any_child_is_an_action_and_its_place_can_be_read(data):
    env = api.order_env(data)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0))
    def behind_the_touch(env, key):
        state, _ = env.reset(key)
        price = env.book(state).bids.price[-1]
        state, *_ = env.step(state, api.Child(price, 3.0))
        return price, env.resting(state), env.book(state)

    price, resting, book = behind_the_touch(env, KEYS)
    shown = (book.bids.size * (book.bids.price == price[:, None])).sum(axis=1)
    waits = (resting.size == 3) & (shown > 0)
    assert waits.any() and (resting.price == price).all() and (resting.ahead <= shown)[waits].all()
    assert book.sold is None and env.episode_length == 11


def test_the_step_compiles_once(data):
    chex.clear_trace_counter()
    env, step = api.order_env(data), jax.jit(chex.assert_max_traces(api.OrderEnv.step, n=1))
    state, _ = jax.jit(api.OrderEnv.reset)(env, KEYS[0])
    for _ in range(env.episode_length):
        state, _, _, done = step(env, state, jnp.array([2, 2]))
    assert done


def test_a_portfolio_earns_its_stocks_return_less_costs_and_stops_at_the_end(data):
    state, (rewards, done) = play(api.portfolio_env(data, periods=3), jnp.tile(jax.nn.one_hot(1, 9), (5, 1)))
    prices, first = data.dataset.prices[:, 0], np.asarray(state.day) - 18
    growth = prices[first + 18, 3] / prices[first + 1][:, [0, 3]].mean(axis=1) / 1.01
    np.testing.assert_allclose((1 + rewards / 100).prod(axis=1), growth, rtol=3e-3)
    assert done[0].tolist() == [False, False, True, True, True] and not rewards[:, 3:].any()


@pytest.mark.filterwarnings("error:.*WARN")
def test_the_adapter_passes_gymnasiums_checker(data):
    check_env(ExecutionEnv(api.order_env(data)), skip_render_check=True)
