"""HRPM's allocator, trained by a policy gradient with an entropy bonus: REINFORCE (Eq. 4), or pathwise."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.allocation import pathwise
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.banded import BandedAllocator, BandedNetwork
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.own_parts import own_network, signals_of
from hrpm_jax.allocation.panel import Panel
from hrpm_jax.allocation.portfolio import Past, around_frozen, choosable, past_at
from hrpm_jax.allocation.signals import Signals, centred
from hrpm_jax.allocation.softmax import Evaluator, SoftmaxAllocator
from hrpm_jax.config import Settings
from hrpm_jax.market.mandate import within_learned_cap
from hrpm_jax.rl import dirichlet
from hrpm_jax.rl.learner import Adam, Footprint, State

_KEY_BYTES = 24
"""To make one decision's random key. An update makes all of its keys at once, however few episodes are in flight."""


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
    fitted: Forecast | None
    """None for the paper's evaluator."""
    eta: Float[Array, ""]
    discount: Float[Array, ""]
    concentration: Float[Array, ""]
    realised: Float[Array, ""]
    network: Evaluator | BandedNetwork = struct.field(pytree_node=False)
    signals: Signals = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)
    shape: tuple[int, int, int] = struct.field(pytree_node=False)
    """An update's episodes, samples and periods. A pathwise gradient has one sample."""
    in_flight: int = struct.field(pytree_node=False)
    """Episodes worked on at once."""
    episode_bytes: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: Settings, arena: Arena, fitted: Forecast | None = None) -> Reinforce:
        """`fitted` is the forecast from the arena's training days. Without it, one can only load what was trained."""
        own, signals = settings.portfolio, signals_of(settings.portfolio)
        devices.require(
            _KEY_BYTES * own.episodes * own.samples * own.periods,
            "portfolio.episodes by portfolio.samples by portfolio.periods",
        )
        sampled = own.gradient == "reinforce"
        # A stretch that filled the training days could start on only a few of them.
        most = own.periods if sampled else min(own.periods, max(arena.room // (2 * arena.period), 1))
        samples, periods = own.samples if sampled else 1, arena.periods_up_to(most, beyond=not sampled)
        episodes = own.episodes if sampled else arena.stretches(own.episodes)
        lookback, size = own.window_days, arena.bytes_per_decision(own.window_days, own.width)
        if own.forecast:
            lookback = signals.lookback
            fitted = fitted or Forecast.blank(jax.eval_shape(signals, arena.blank_past(lookback)).shape[1])
        size *= samples * periods
        return Reinforce(
            arena,
            Adam.of(own.learning_rate, own.weight_decay, own.updates),
            jax.device_put(fitted) if own.forecast else None,
            jnp.float32(own.eta),
            jnp.float32(own.discount),
            jnp.float32(own.concentration),
            jnp.float32(own.realised),
            BandedNetwork(own.width, own_network(own)) if own.forecast else Evaluator(own.width),
            signals,
            lookback,
            own.max_weight,
            (episodes, samples, periods),
            min(episodes, devices.in_flight(size, "one episode's portfolio.samples by portfolio.periods")),
            size,
        )

    @property
    def footprint(self) -> Footprint:
        episodes, samples, _ = self.shape
        size = self.in_flight * self.episode_bytes + _KEY_BYTES * math.prod(self.shape)
        return Footprint(size, episodes=episodes * samples)

    def allocator(self, params: Any) -> Any:
        if isinstance(self.network, BandedNetwork):
            return BandedAllocator(params, self.max_weight, self.network, self.signals)
        return SoftmaxAllocator(params, self.network, self.lookback, self.max_weight)

    def init(self, key: PRNGKeyArray) -> State:
        (params_key, key), past = jax.random.split(key), self.arena.blank_past(self.lookback)
        if self.fitted is None:
            return self.adam.begin(self.network.init(params_key, past, jnp.ones(self.arena.stocks + 1)), key)
        network = self.network.init(params_key, self.fitted, self.signals(past), past.eligible)
        return self.adam.begin({"network": network, "fitted": self.fitted}, key)

    def update(self, state: State) -> tuple[State, Array]:
        arena, (episodes, samples, periods) = self.arena, self.shape
        day_key, key = jax.random.split(state.step_key)
        # The panel's returns run from one trading day to the next, and so a day further than the ledger's.
        starts = arena.starts(day_key, (episodes,), periods * arena.period + (samples == 1))

        def episode(params: Any, own: tuple[Array, Array]) -> tuple[Array, Array]:
            days = own[0] + arena.period * jnp.arange(periods)
            if samples > 1:
                surrogate, loss = self._sampled(params, days, own[1])
            else:
                surrogate = loss = -pathwise.rewards(arena, self._policy, params, days, self.eta, self.discount).mean()
            return surrogate + self._forecast_error(params, days), loss

        items = starts, jax.random.split(key, self.shape)
        loss, gradients = devices.mean_gradient(episode, state.params, items, self.in_flight)
        return self.adam.apply(state, gradients), loss

    def score(self, params: Any) -> Array:
        return self.arena.validate(self.allocator(params), self.eta)

    def _sampled(self, params: Any, days: Array, keys: Array) -> tuple[Array, Array]:
        """Eq. 4's surrogate, over Dirichlet draws about the policy, and minus their mean reward."""
        arena, allocator = self.arena, self.allocator(params)

        def explore(past: Past, weights: Array, key: Array) -> tuple[Array, Array]:
            mask = choosable(past)
            mean = jnp.where(mask, allocator.decide(None, past, weights)[1].clip(0), 0)
            alpha = dirichlet.concentrations(mean / mean.sum().clip(1e-9), self.concentration * mask.sum())
            logs = dirichlet.sample_logs(key, jax.lax.stop_gradient(alpha), mask)
            target = within_learned_cap(around_frozen(jnp.exp(logs), past, weights), past.eligible, self.max_weight)
            return dirichlet.log_density(logs, alpha, mask), target

        held = arena.already_held(jax.lax.stop_gradient(allocator), days[0])
        log_densities, rewards = jax.vmap(lambda own: arena.run(explore, self.lookback, held, days, self.eta, own))(
            keys
        )
        gains = advantages(jax.vmap(returns_to_go, (0, None))(rewards, self.discount))
        return -(log_densities * gains).mean(), -rewards.mean()

    def _policy(self, params: Any, day: Array, row: Panel, weights: Array) -> tuple[Array, Array]:
        allocator = self.allocator(params)
        if self.fitted is None:
            past = past_at(self.arena.history.bars, day, self.lookback, row.stocks)
            return allocator.decide(None, past, weights)[1], row.returns
        view = allocator.view(row.features, row.eligible)
        expected = jax.lax.stop_gradient(self.fitted.market + view.forecast)
        return allocator.target(view, weights, row.eligible), expected + self.realised * (row.returns - expected)

    def _forecast_error(self, params: Any, days: Array) -> Array | float:
        """The mean squared error over all stocks, by which the user's own network learns to forecast."""
        if not getattr(self.network, "own", None):
            return 0.0

        def error(row: Panel) -> Array:
            forecast = self.allocator(params).view(row.features, row.eligible).forecast
            return (centred((row.returns - forecast)[:, None], row.eligible) ** 2).mean()

        return jax.vmap(error)(self.arena.days.on(days)).mean()
