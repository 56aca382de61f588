"""PPO on the public order environment, with its policy in the paired table: python -m examples.ppo SETTINGS.toml"""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from hrpm_jax import api

EPISODES, EPOCHS, CLIP, LAMBDA = 64, 4, 0.2, 0.9


class ActorCritic(nn.Module):
    counts: tuple[int, int]

    @nn.compact
    def __call__(self, observation):
        """The log odds of each price and of each quantity, and the state's value."""
        hidden = nn.tanh(nn.Dense(32)(nn.tanh(nn.Dense(32)(observation))))
        logits = [nn.Dense(count, kernel_init=nn.initializers.zeros)(hidden) for count in self.counts]
        return [nn.log_softmax(each) for each in logits], nn.Dense(1)(hidden)[..., 0]


def log_odds(branches, actions):
    return sum(jnp.take_along_axis(own, actions[..., [place]], -1)[..., 0] for place, own in enumerate(branches))


def episode(env, network, params, key):
    """Each step's observation, action, log odds, value and advantage, and whether the order was still working."""

    def step(carried, key):
        state, observation = carried
        branches, value = network.apply(params, observation)
        action = jnp.stack(list(map(jax.random.categorical, jax.random.split(key), branches, strict=True)))
        *after, reward, done = env.step(state, action)
        return tuple(after), ((observation, action, log_odds(branches, action), value), ~state.done, reward, done)

    def step_back(later, row):
        (later_value, later_advantage), (value, reward, done) = later, row
        advantage = reward - value + ~done * (later_value + LAMBDA * later_advantage)
        return (value, advantage), advantage

    keys = jax.random.split(key, 1 + env.episode_length)
    seen, working, rewards, done = jax.lax.scan(step, env.reset(keys[0]), keys[1:])[1]
    return *seen, jax.lax.scan(step_back, (0.0, 0.0), (seen[-1], rewards, done), reverse=True)[1], working


def train(env, updates=200):
    """Returns the greedy policy, as an `Executor`."""
    network, optimiser, key = ActorCritic(env.action_counts), optax.adam(3e-3), jax.random.PRNGKey(0)

    def loss(params, observations, actions, old, old_values, advantages, working):
        branches, values = network.apply(params, observations)
        ratio, scaled = jnp.exp(log_odds(branches, actions) - old), advantages / (advantages.std(where=working) + 1e-6)
        gain = jnp.minimum(ratio * scaled, ratio.clip(1 - CLIP, 1 + CLIP) * scaled)
        return (optax.huber_loss(values, old_values + advantages) - gain).mean(where=working)

    @jax.jit
    def update(env, state, key):
        batch = jax.vmap(lambda key: episode(env, network, state[0], key))(jax.random.split(key, EPISODES))

        def epoch(_, state):
            changes, moments = optimiser.update(jax.grad(loss)(state[0], *batch), state[1])
            return optax.apply_updates(state[0], changes), moments

        return jax.lax.fori_loop(0, EPOCHS, epoch, state)

    def greedy(params, observation):
        return jnp.stack([branch.argmax() for branch in network.apply(params, observation)[0]])

    params = network.init(key, env.reset(key)[1])
    state = params, optimiser.init(params)
    for own in jax.random.split(key, updates):
        state = update(env, state, own)
    return env.executor(greedy, state[0])


def main(settings, updates=200):
    ppo = train(api.order_env(api.load_data(settings)), updates)
    return api.pretrain(settings, executors={"ppo": ppo})


if __name__ == "__main__":
    main(api.settings(*sys.argv[1:]))
