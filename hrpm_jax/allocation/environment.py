"""The allocator's spec as pure `reset` and `step` functions, for a learner of your own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.portfolio import Past, all_cash, past_at, weights_at
from hrpm_jax.market import ledger
from hrpm_jax.market.ledger import Portfolio


class PortfolioState(NamedTuple):
    portfolio: Portfolio
    day: Int[Array, ""]
    periods_left: Int[Array, ""]


class Observation(NamedTuple):
    past: Past
    weights: Float[Array, " asset"]


@struct.dataclass
class PortfolioEnv:
    """An episode starts in cash on a training day drawn at random, and lasts `periods` holding periods.

    An action is the target weights, cash first. The reward is Eq. 4's: the period's return in percent, net of
    costs, plus eta times the entropy of the weights.
    """

    arena: Arena
    eta: Float[Array, ""]
    lookback: int = struct.field(pytree_node=False)
    periods: int = struct.field(pytree_node=False)

    def reset(self, key: PRNGKeyArray) -> tuple[PortfolioState, Observation]:
        arena = self.arena
        day = arena.starts(key, (), self.periods * arena.period)
        state = PortfolioState(all_cash(arena.capital, arena.stocks), day, jnp.int32(self.periods))
        return state, self._observe(state)

    def step(
        self, state: PortfolioState, target: Float[Array, " asset"]
    ) -> tuple[PortfolioState, Observation, Float[Array, ""], Bool[Array, ""]]:
        """The next state, its observation, the reward and whether it is done. A finished episode stays as it is."""
        target = ledger.permitted(target, self.arena.history.costs)
        portfolio, reward = self.arena.period_from(state.portfolio, state.day, target, self.eta)
        moved = PortfolioState(portfolio, state.day + self.arena.period, state.periods_left - 1), reward
        after, reward = jax.tree.map(lambda new, old: jnp.where(state.periods_left > 0, new, old), moved, (state, 0.0))
        return after, self._observe(after), reward, after.periods_left == 0

    def _observe(self, state: PortfolioState) -> Observation:
        bars = self.arena.history.bars
        return Observation(past_at(bars, state.day, self.lookback), weights_at(bars, state.portfolio, state.day))
