"""The Dueling Double DQN allocator: long, flat or short in each stock, by one network shared by all."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.features import bar_features, patches, scaled, with_extra
from hrpm_jax.allocation.panel import Panel
from hrpm_jax.allocation.portfolio import Memoryless, Past, around_frozen, past_at
from hrpm_jax.allocation.signals import centred
from hrpm_jax.config import Settings
from hrpm_jax.market.mandate import learned_cap
from hrpm_jax.market.tape import SIDES
from hrpm_jax.rl.learner import Adam, Footprint, State
from hrpm_jax.rl.qlearning import Experience, QLearning, Transition

POSITIONS = (1, 0, -1)
"""The actions. Long comes first, so that the untrained agent, to which all are equal, holds everything."""
_MAPS, _KERNEL_DAYS = 8, 3
_RESTART_CHANCE = 0.1


class DuelingNetwork(nn.Module):
    """A convolutional feature module, shared by a value stream and an advantage stream."""

    width: int
    actions: int

    @nn.compact
    def __call__(self, past: Past, positions: Array) -> tuple[Float[Array, " stock"], Float[Array, "stock action"]]:
        against_index = past.closes / past.closes[:1] * (past.benchmark[0] / past.benchmark)[:, None]
        series = jnp.concatenate([bar_features(past), scaled(against_index).T[..., None]], axis=-1)
        features = with_extra(nn.relu(nn.Dense(_MAPS)(patches(series, _KERNEL_DAYS))), past)
        hidden = nn.relu(nn.Dense(2 * self.width)(jnp.column_stack([features, positions])))
        value, advantage = jnp.split(hidden, 2, axis=1)
        zeros = nn.initializers.zeros
        return nn.Dense(1, kernel_init=zeros)(value)[:, 0], nn.Dense(self.actions, kernel_init=zeros)(advantage)


@struct.dataclass
class DuelingAllocator(Memoryless):
    """An `Allocator`. Its positions are all of one size, which fills the gross exposure, within the cap."""

    params: Any
    gross_exposure: Float[Array, ""]
    network: DuelingNetwork = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)

    def scores(self, past: Past) -> Float[Array, " stock"]:
        """How much better it is to buy each stock than to stay out of it."""
        advantages = jnp.asarray(self.network.apply(self.params, past, jnp.zeros(len(past.eligible)))[1])
        return advantages[:, 0] - advantages[:, 1]

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        held = jnp.sign(weights[1:]).clip(POSITIONS[self.network.actions - 1])
        _, advantages = self.network.apply(self.params, past, held)
        positions = jnp.array(POSITIONS)[jnp.argmax(jnp.asarray(advantages), axis=1)] * past.eligible
        size = 1 / jnp.maximum(jnp.abs(positions).sum() / self.gross_exposure, positions.sum()).clip(1)
        size = jnp.minimum(size, learned_cap(self.max_weight, past.eligible))
        return memory, around_frozen(jnp.append(1 - size * positions.sum(), size * positions), past, weights)


class Holding(NamedTuple):
    day: Int[Array, ""]
    stock: Int[Array, ""]
    """Its slot in the panel."""
    position: Int[Array, ""]


class Memory(NamedTuple):
    episodes: Holding
    experience: Experience


@jax.jit
def _payoffs(arena: Arena) -> tuple[Array, Array]:
    """For a decision on each day, in percent: each stock's return over the others' mean, and its cost to trade."""

    def on(row: Panel) -> tuple[Array, Array]:
        size = arena.capital.high / row.eligible.sum().clip(1) / row.turnover
        both = sum(arena.broker.all_in_cost(arena.history.costs, side * size, row.volatility) for side in SIDES)
        return centred(row.returns[:, None], row.eligible)[:, 0], 100 * row.eligible * both / 2

    return jax.vmap(on)(arena.days)


@struct.dataclass
class DuelingDqn:
    """An episode follows one stock. Its reward is its position times its lead on the other stocks, less costs."""

    arena: Arena
    leads: Float[Array, "day slot"]
    costs: Float[Array, "day slot"]
    adam: Adam
    rule: QLearning
    discount: Float[Array, ""]
    network: DuelingNetwork = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)
    episodes: int = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: Settings, arena: Arena) -> DuelingDqn:
        own = settings.dueling_dqn
        leads, costs = jnp.zeros((2, 1, 1)) if arena.panel is None else _payoffs(arena)
        return DuelingDqn(
            arena,
            leads,
            costs,
            Adam.of(own.learning_rate, own.weight_decay, own.updates),
            QLearning.of(own, own.episodes),
            jnp.float32(own.discount),
            DuelingNetwork(own.width, 3 if settings.market.shorting else 2),
            own.window_days,
            own.episodes,
            settings.portfolio.max_weight,
        )

    @property
    def footprint(self) -> Footprint:
        state = 4 * (80 * self.lookback + 12 * self.network.width)
        working = (3 * self.rule.batch + self.episodes) * state
        return Footprint(working, episodes=self.episodes * _RESTART_CHANCE)

    def allocator(self, params: Any) -> DuelingAllocator:
        gross = self.arena.history.costs.gross_exposure
        return DuelingAllocator(params, gross, self.network, self.lookback, self.max_weight)

    def init(self, key: PRNGKeyArray) -> State:
        params_key, episode_key, key = jax.random.split(key, 3)
        params = self.network.init(params_key, self.arena.blank_past(self.lookback), jnp.zeros(self.arena.stocks))
        one = self._begin(episode_key)
        blank = Transition(one, jnp.zeros(1, jnp.int32), jnp.float32(0), jnp.float32(0), one)
        episodes = jax.vmap(self._begin)(jax.random.split(episode_key, self.episodes))
        return self.adam.begin(params, key, Memory(episodes, self.rule.begin(params, blank)))

    def update(self, state: State) -> tuple[State, Array]:
        keys, params = jax.random.split(state.step_key, self.episodes + 1), state.params
        new, episodes = jax.vmap(self._step, (None, 0, 0, None))(params, state.memory.episodes, keys[1:], state.update)
        experience, loss, gradients = self.rule.learn(
            self._branches, params, state.memory.experience, new, keys[0], state.update
        )
        return self.adam.apply(state._replace(memory=Memory(episodes, experience)), gradients), loss

    def score(self, params: Any) -> Array:
        return self.arena.validate(self.allocator(params))

    def _begin(self, key: PRNGKeyArray) -> Holding:
        """On a day whose reward lies wholly within the training days."""
        (day_key, key), counts = jax.random.split(key), jnp.array([self.arena.slots, self.network.actions])
        stock, action = (jax.random.uniform(key, (2,)) * counts).astype(jnp.int32)
        return Holding(self.arena.starts(day_key, (), self.arena.period + 1), stock, jnp.array(POSITIONS)[action])

    def _branches(self, params: Any, state: Holding) -> tuple[Array, list[Array]]:
        past = past_at(
            self.arena.history.bars, state.day, self.lookback, self.arena.days.stocks[state.day, state.stock][None]
        )
        streams: Any = self.network.apply(params, past, state.position[None])
        return streams[0][0], [streams[1][0]]

    def _step(self, params: Any, state: Holding, key: PRNGKeyArray, update: Array) -> tuple[Transition, Holding]:
        action_key, restart_key, start_key = jax.random.split(key, 3)
        actions = self.rule.explore(action_key, self._branches(params, state)[1], update)
        position, where = jnp.array(POSITIONS)[actions[0]], (state.day, state.stock)
        fees = jnp.abs(position - state.position) * self.costs[where] + 100 * self.arena.history.costs.borrow_fee * (
            position < 0
        )
        following = Holding(state.day + self.arena.period, state.stock, position)
        restarts = ~self.arena.trains_on(following.day, self.arena.period + 1) | jax.random.bernoulli(
            restart_key, _RESTART_CHANCE
        )
        transition = Transition(state, actions, position * self.leads[where] - fees, self.discount, following)
        return transition, jax.tree.map(lambda a, b: jnp.where(restarts, a, b), self._begin(start_key), following)
