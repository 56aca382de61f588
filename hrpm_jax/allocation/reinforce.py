"""HRPM's allocator, and its training by REINFORCE with an entropy bonus (Eq. 4)."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.features import CASH_SCORE, bar_features, with_extra
from hrpm_jax.allocation.portfolio import Memoryless, Past, around_frozen, choosable
from hrpm_jax.config import Settings
from hrpm_jax.rl import dirichlet
from hrpm_jax.rl.learner import Adam, Footprint, State

_KEY_BYTES = 24
"""To make one decision's random key. An update makes all of its keys at once, however few episodes are in flight."""


class Evaluator(nn.Module):
    """One network shared by all stocks, and a softmax over the eligible ones and cash."""

    width: int

    @nn.compact
    def __call__(self, past: Past, weights: Float[Array, " asset"]) -> Float[Array, " asset"]:
        hidden = nn.relu(nn.Dense(self.width)(with_extra(bar_features(past), past)))
        held = jnp.log(jnp.maximum(weights[1:], 0) * choosable(past).sum() + 0.1)[:, None] / 4
        hidden = nn.relu(
            nn.Dense(self.width)(hidden) + held * self.param("held", nn.initializers.normal(1), (1, self.width))
        )
        scores = nn.Dense(1, kernel_init=nn.initializers.zeros)(hidden)[:, 0]
        return nn.softmax(jnp.append(CASH_SCORE, scores), where=choosable(past))


@struct.dataclass
class SoftmaxAllocator(Memoryless):
    """An `Allocator` that holds a network's softmax: for HRPM, the mean of its policy."""

    params: Any
    network: nn.Module = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)

    def split(self, past: Past, weights: Array) -> Array:
        return jnp.asarray(self.network.apply(self.params, past, weights))

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, around_frozen(self.split(past, weights), past, weights)


def returns_to_go(rewards: Float[Array, " period"], discount: Array) -> Float[Array, " period"]:
    """G_t."""
    return jax.lax.scan(lambda later, now: (now + discount * later,) * 2, jnp.float32(0), rewards, reverse=True)[1]


def advantages(returns: Float[Array, "sample period"]) -> Float[Array, "sample period"]:
    """Each sample's return less the mean of the others', which removes the market's own move."""
    return (returns - returns.mean(axis=0, keepdims=True)) * len(returns) / (len(returns) - 1)


@struct.dataclass
class Reinforce:
    arena: Arena
    adam: Adam
    eta: Float[Array, ""]
    discount: Float[Array, ""]
    concentration: Float[Array, ""]
    network: Evaluator = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)
    shape: tuple[int, int, int] = struct.field(pytree_node=False)
    """An update's episodes, samples and periods."""
    in_flight: int = struct.field(pytree_node=False)
    """Episodes worked on at once."""

    @staticmethod
    def of(settings: Settings, arena: Arena) -> Reinforce:
        own = settings.portfolio
        shape = own.episodes, own.samples, arena.periods_up_to(own.periods)
        devices.require(_KEY_BYTES * math.prod(shape), "portfolio.episodes by portfolio.samples by portfolio.periods")
        size = own.samples * own.periods * arena.bytes_per_decision(own.window_days, own.width)
        return Reinforce(
            arena,
            Adam.of(own.learning_rate, own.weight_decay, own.updates),
            jnp.float32(own.eta),
            jnp.float32(own.discount),
            jnp.float32(own.concentration),
            Evaluator(own.width),
            own.window_days,
            shape,
            min(own.episodes, devices.in_flight(size, "one episode's portfolio.samples by portfolio.periods")),
        )

    @property
    def footprint(self) -> Footprint:
        episodes, samples, periods = self.shape
        size = self.in_flight * samples * periods * self.arena.bytes_per_decision(self.lookback, self.network.width)
        return Footprint(size + _KEY_BYTES * math.prod(self.shape), episodes=episodes * samples)

    def allocator(self, params: Any) -> SoftmaxAllocator:
        return SoftmaxAllocator(params, self.network, self.lookback)

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        params = self.network.init(params_key, self.arena.blank_past(self.lookback), jnp.ones(self.arena.stocks + 1))
        return self.adam.begin(params, key)

    def update(self, state: State) -> tuple[State, Array]:
        arena, (episodes, _, periods) = self.arena, self.shape
        day_key, key = jax.random.split(state.step_key)
        starts = jax.random.randint(day_key, (episodes,), arena.first, arena.end - periods * arena.period)

        def episode(allocator: SoftmaxAllocator, start: Array, keys: Array) -> tuple[Array, Array]:
            def explore(past: Past, weights: Array, key: Array) -> tuple[Array, Array]:
                mask = choosable(past)
                alpha = dirichlet.concentrations(allocator.split(past, weights), self.concentration * mask.sum())
                logs = dirichlet.sample_logs(key, jax.lax.stop_gradient(alpha), mask)
                return dirichlet.log_density(logs, alpha, mask), around_frozen(jnp.exp(logs), past, weights)

            held, days = (
                arena.already_held(jax.lax.stop_gradient(allocator), start),
                start + arena.period * jnp.arange(periods),
            )
            log_densities, rewards = jax.vmap(lambda own: arena.run(explore, self.lookback, held, days, self.eta, own))(
                keys
            )
            gains = advantages(jax.vmap(returns_to_go, (0, None))(rewards, self.discount))
            return -(log_densities * gains).mean(), -rewards.mean()

        loss, gradients = devices.mean_gradient(
            lambda params, own: episode(self.allocator(params), *own),
            state.params,
            (starts, jax.random.split(key, self.shape)),
            self.in_flight,
        )
        return self.adam.apply(state, gradients), loss

    def score(self, params: Any) -> Array:
        return self.arena.validate(self.allocator(params), self.eta)
