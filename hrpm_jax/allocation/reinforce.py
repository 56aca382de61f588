"""REINFORCE with an entropy bonus (Eq. 4), on the executor's cost curves."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.network import Evaluator, Hrpm
from hrpm_jax.allocation.portfolio import all_cash, around_frozen, choosable, past_at, rebalance
from hrpm_jax.config import PortfolioSettings
from hrpm_jax.data.split import Split
from hrpm_jax.market import ledger
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio
from hrpm_jax.market.wide import Wide
from hrpm_jax.rl import dirichlet
from hrpm_jax.rl.learner import Adam, State


def reward(before: Wide, after: Wide, weights: Float[Array, " asset"], eta: Array) -> Float[Array, ""]:
    """Eq. 4's r + eta H(w), with the change of value in percent. As a fraction, eta would swamp it."""
    return 100 * (after - before).high / before.high + eta * entr(weights).sum()


def returns_to_go(rewards: Float[Array, " period"], discount: Array) -> Float[Array, " period"]:
    """G_t."""
    return jax.lax.scan(lambda later, now: (now + discount * later,) * 2, jnp.float32(0), rewards, reverse=True)[1]


def advantages(returns: Float[Array, "sample period"]) -> Float[Array, "sample period"]:
    """Each sample's return less the mean of the others', which removes the market's own move."""
    return (returns - returns.mean(axis=0, keepdims=True)) * len(returns) / (len(returns) - 1)


@struct.dataclass
class Reinforce:
    history: History
    broker: CurveBroker
    adam: Adam
    capital: Wide
    eta: Float[Array, ""]
    discount: Float[Array, ""]
    concentration: Float[Array, ""]
    split: Split = struct.field(pytree_node=False)
    network: Evaluator = struct.field(pytree_node=False)
    window: int = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False)
    """Days from one decision to the next."""
    shape: tuple[int, int, int] = struct.field(pytree_node=False)
    """An update's episodes, samples and periods."""

    @staticmethod
    def of(settings: PortfolioSettings, history: History, broker: CurveBroker, split: Split) -> "Reinforce":
        period = settings.holding_days + 1
        periods = min(settings.periods, (len(split.train) - settings.window_days) // period)
        return Reinforce(
            replace(history, recorded=None),
            broker,
            Adam.of(settings.learning_rate, 0.0, settings.updates),
            Wide.from_host(settings.capital),
            eta=jnp.float32(settings.eta),
            discount=jnp.float32(settings.discount),
            concentration=jnp.float32(settings.concentration),
            split=split,
            network=Evaluator(settings.width),
            window=settings.window_days,
            period=period,
            shape=(settings.episodes, settings.samples, periods),
        )

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        return self.adam.begin(self.network.fresh(params_key, self.history.bars, self.window), key)

    def update(self, state: State) -> tuple[State, Array]:
        episodes, samples, periods = self.shape
        day_key, key = jax.random.split(state.step_key)
        train = self.split.train
        starts = jax.random.randint(
            day_key, (episodes,), train.start + self.window - 1, train.stop - periods * self.period
        )
        keys = jax.random.split(key, (episodes, samples, periods))

        def episode(params: Any, start: Array, keys: Array) -> tuple[Array, Array]:
            allocator = Hrpm(params, self.network)
            held = self._already_held(jax.lax.stop_gradient(allocator), start)
            log_densities, rewards = jax.vmap(lambda keys: self._run(allocator, held, start, periods, keys))(keys)
            gains = advantages(jax.vmap(returns_to_go, (0, None))(rewards, self.discount))
            return -(log_densities * gains).mean(), -rewards.mean()

        def objective(params: Any) -> tuple[Array, Array]:
            surrogate, loss = jax.vmap(episode, (None, 0, 0))(params, starts, keys)
            return surrogate.mean(), loss.mean()

        gradients, loss = jax.grad(objective, has_aux=True)(state.params)
        return self.adam.apply(state, gradients), loss

    def score(self, params: Any) -> Array:
        """The reward of the policy's mean in each validation period, averaged over the days it could start on."""
        days, allocator = self.split.validation, Hrpm(params, self.network)
        phases = min(self.period, len(days) - self.period + 1)
        periods = (len(days) - phases + 1) // self.period

        def phase(start: Array) -> Array:
            return self._run(allocator, self._already_held(allocator, start), start, periods, None)[1]

        return jax.vmap(phase)(days.start - 1 + jnp.arange(phases)).mean(axis=0)

    def _already_held(self, allocator: Hrpm, start: Int[Array, ""]) -> Portfolio:
        """What the policy would hold from its previous decision, so that an episode pays no entry cost."""
        bars, day = self.history.bars, jnp.maximum(start - self.period, self.window - 1)
        cash = all_cash(self.capital, bars.tradable.shape[1])
        past = past_at(bars, day, self.window)
        target = allocator.split(past, allocator.split(past, choosable(past) / choosable(past).sum()))
        lots = ledger.affordable(
            cash, ledger.orders_for(cash, target, bars.close.high[day]), bars.close.high[day], Wide.of(0.0)
        )
        return Portfolio(Wide.of(jnp.maximum(self.capital.high - (lots * bars.close.high[day]).sum(), 0)), lots)

    def _run(
        self, allocator: Hrpm, held: Portfolio, start: Array, periods: int, keys: Array | None
    ) -> tuple[Array, Array]:
        """Each period's log density and reward. With keys the weights are drawn; without, they are the mean."""
        bars = self.history.bars

        def step(portfolio: Portfolio, row: tuple[Array, Array | None]) -> tuple[Portfolio, tuple[Array, Array]]:
            day, key = row
            past, weights = past_at(bars, day, self.window), ledger.weights(portfolio, bars.close.high[day])
            split, log_density = allocator.split(past, weights), jnp.float32(0)
            if key is not None:
                mask = choosable(past)
                alpha = dirichlet.concentrations(split, self.concentration * mask.sum())
                logs = dirichlet.sample_logs(key, jax.lax.stop_gradient(alpha), mask)
                split, log_density = jnp.exp(logs), dirichlet.log_density(logs, alpha, mask)
            target = around_frozen(split, past, weights)
            after, *_ = rebalance(self.history, self.broker, portfolio, day, target)
            values = (
                ledger.value(portfolio, bars.close[day]),
                ledger.value(after, bars.close[day + self.period]),
            )
            return after, (log_density, reward(*values, target, self.eta))

        return jax.lax.scan(step, held, (start + self.period * jnp.arange(periods), keys))[1]
