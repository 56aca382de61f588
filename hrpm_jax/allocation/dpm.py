"""DPM: the convolutional EIIE of Jiang, Xu and Liang (2017), with its portfolio-vector memory.

It climbs the gradient of the log return directly, as if orders filled at the close for commission alone.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.features import CASH_SCORE, convolved, scaled, with_extra
from hrpm_jax.allocation.portfolio import Past, choosable, past_at
from hrpm_jax.allocation.softmax import SoftmaxAllocator
from hrpm_jax.config import Settings
from hrpm_jax.market.mandate import within_learned_cap
from hrpm_jax.rl.learner import Adam, Footprint, State

_FIRST_MAPS, _SECOND_MAPS, _KERNEL_DAYS = 2, 20, 3


class Eiie(nn.Module):
    @nn.compact
    def __call__(self, past: Past, weights: Float[Array, " asset"]) -> Float[Array, " asset"]:
        prices = scaled(past.prices[..., 1:] / past.closes[-1][None, :, None]).transpose(1, 0, 2)
        hidden = nn.relu(convolved(nn.Dense(_FIRST_MAPS), prices, _KERNEL_DAYS))
        hidden = nn.relu(nn.Dense(_SECOND_MAPS)(with_extra(hidden, past)))
        scores = nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.column_stack([hidden, weights[1:]]))[:, 0]
        cash = CASH_SCORE + self.param("cash_bias", nn.initializers.zeros, ())
        return nn.softmax(jnp.append(cash, scores), where=choosable(past))


def drifted(weights: Float[Array, " asset"], relatives: Float[Array, " asset"]) -> Float[Array, " asset"]:
    return weights * relatives / (weights @ relatives)


def log_return(held: Array, target: Array, relatives: Array, buy_fee: Array, sale_fee: Array) -> Float[Array, ""]:
    """The log of mu y . w, with the transaction remainder factor mu to first order in the fees."""
    change = (target - held)[1:]
    return jnp.log((1 - jnp.where(change > 0, buy_fee * change, -sale_fee * change).sum()) * (target @ relatives))


@struct.dataclass
class Dpm:
    arena: Arena
    adam: Adam
    lookback: int = struct.field(pytree_node=False)
    max_weight: float | None = struct.field(pytree_node=False)
    shape: tuple[int, int] = struct.field(pytree_node=False)
    """An update's stretches, and the periods in each."""

    @staticmethod
    def of(settings: Settings, arena: Arena) -> Dpm:
        own = settings.dpm
        adam = Adam.of(own.learning_rate, own.weight_decay, own.updates)
        shape = arena.stretches(own.episodes), arena.periods_up_to(own.periods)
        return Dpm(arena, adam, own.window_days, settings.portfolio.max_weight, shape)

    @property
    def footprint(self) -> Footprint:
        (episodes, periods), arena = self.shape, self.arena
        size = episodes * periods * arena.bytes_per_decision(2 * self.lookback, _SECOND_MAPS)
        return Footprint(size, episodes=episodes)

    def allocator(self, params: Any) -> SoftmaxAllocator:
        return SoftmaxAllocator(params, Eiie(), self.lookback, self.max_weight)

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        eligible = self.arena.history.bars.eligible
        if panel := self.arena.panel:
            eligible = jnp.pad(panel.eligible, ((0, len(eligible) - len(panel.eligible)), (0, 0)))
        memory = jnp.column_stack([jnp.full(len(eligible), jnp.exp(CASH_SCORE)), eligible])
        params = Eiie().init(params_key, self.arena.blank_past(self.lookback), jnp.ones(self.arena.stocks + 1))
        return self.adam.begin(params, key, memory / memory.sum(axis=1, keepdims=True))

    def update(self, state: State) -> tuple[State, Array]:
        arena, (episodes, periods) = self.arena, self.shape
        bars, costs = arena.history.bars, arena.history.costs
        starts = arena.starts(state.step_key, (episodes, 1), periods * arena.period)
        days = starts + arena.period * jnp.arange(periods)[None]

        def relatives(day: Array, later: Array) -> Array:
            stocks = arena.days.stocks[day]
            return jnp.append(1.0, bars.close.high[later, stocks] / bars.close.high[day, stocks])

        def choose(params: Any, day: Array, held: Array) -> Array:
            row = arena.days.on(day)
            split = self.allocator(params).split(past_at(bars, day, self.lookback, row.stocks), held)
            target, mandate = within_learned_cap(split, row.eligible, self.max_weight), arena.history.mandate
            return mandate.among(row.stocks).applied(target, held, row.member, row.eligible, costs.gross_exposure)

        def stretch(params: Any, days: Array) -> tuple[Array, Array]:
            before = jnp.maximum(days - arena.period, 0)
            moves = jax.vmap(relatives)(before, days)
            remembered = jax.vmap(drifted)(state.memory[before], moves)
            targets = jax.vmap(choose, (None, 0, 0))(params, days, remembered)
            held = jnp.concatenate([remembered[:1], jax.vmap(drifted)(targets[:-1], moves[1:])])
            ahead = jax.vmap(relatives)(days, days + arena.period)
            return jax.vmap(log_return, (0, 0, 0, None, None))(
                held, targets, ahead, costs.buy_fee.high, costs.sale_fee.high
            ), targets

        def objective(params: Any) -> tuple[Array, Array]:
            returns, targets = jax.vmap(stretch, (None, 0))(params, days)
            return -100 * returns.mean(), targets

        (loss, targets), gradients = jax.value_and_grad(objective, has_aux=True)(state.params)
        return self.adam.apply(state._replace(memory=state.memory.at[days].set(targets)), gradients), loss

    def score(self, params: Any) -> Array:
        return self.arena.validate(self.allocator(params))
