"""Where the learned allocators train and are validated: the ledger, on the executor's cost curves."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import Allocator, Past, all_cash, in_proportion, past_at, rebalance_one, weights_at
from hrpm_jax.config import PortfolioSettings
from hrpm_jax.data.split import Split
from hrpm_jax.market import ledger
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio
from hrpm_jax.market.wide import Wide


def reward(before: Wide, after: Wide, weights: Float[Array, " asset"], eta: Array | float) -> Float[Array, ""]:
    """Eq. 4's r + eta H(w), with the change of value in percent. As a fraction, eta would swamp it."""
    return 100 * (after - before).high / before.high + eta * entr(jnp.abs(weights)).sum()


@struct.dataclass
class Arena:
    """The days are arrays, so that every fold of a walk-forward run shares one compiled learner."""

    history: History
    broker: CurveBroker
    capital: Wide
    first: Int[Array, ""]
    """The first training day with a full window."""
    end: Int[Array, ""]
    """The day after the last training day, on which validation begins."""
    validation_days: int = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False)
    """Days from one decision to the next."""

    @staticmethod
    def of(settings: PortfolioSettings, history: History, broker: CurveBroker, split: Split) -> Arena:
        first, end = jnp.int32(split.train.start + settings.window_days - 1), jnp.int32(split.train.stop)
        capital = Wide.from_host(settings.capital)
        return Arena(history, broker, capital, first, end, len(split.validation), settings.period)

    @property
    def stocks(self) -> int:
        return self.history.bars.tradable.shape[1]

    def periods_up_to(self, most: int) -> int:
        """How many holding periods in a row, up to `most`, the training days have room for."""
        return min(most, int(self.end - self.first - 1) // self.period)

    def blank_past(self, lookback: int) -> Past:
        return past_at(self.history.bars, self.first, lookback)

    def already_held(self, allocator: Allocator, start: Int[Array, ""]) -> Portfolio:
        """What the allocator would hold from its previous decision, so that an episode pays no entry cost."""
        bars, day = self.history.bars, jnp.maximum(start - self.period, self.first)
        cash, past, closes = (
            all_cash(self.capital, self.stocks),
            past_at(bars, day, allocator.lookback),
            bars.close.high[day],
        )
        target = in_proportion(past.eligible, past, ledger.weights(cash, closes))
        for _ in range(2):
            _, target = allocator.decide(None, past, target)
        lots = ledger.affordable(cash, ledger.orders_for(cash, target, closes), closes, self.history.costs)
        return Portfolio(Wide.of(jnp.maximum(self.capital.high - (lots * closes).sum(), 0)), lots)

    def period_from(
        self, portfolio: Portfolio, day: Array, target: Array, eta: Array | float
    ) -> tuple[Portfolio, Array]:
        """Trade to a target decided at `day`'s close, and hold until the next decision. Returns the reward too."""
        after, closes = rebalance_one(self.history, self.broker, portfolio, day, target)[0], self.history.bars.close
        return after, reward(
            ledger.value(portfolio, closes[day]), ledger.value(after, closes[day + self.period]), target, eta
        )

    def bytes_per_decision(self, lookback: int, width: int) -> int:
        """An estimate for training a network of this width on every stock, ledger included."""
        return 4 * (self.stocks + 1) * (100 + 12 * lookback + 5 * width + 2 * self.history.bars.extra.shape[-1])

    def run(
        self,
        decide: Callable[[Past, Array, Any], tuple[Any, Array]],
        lookback: int,
        held: Portfolio,
        days: Int[Array, " period"],
        eta: Array | float,
        inputs: Any = None,
    ) -> tuple[Any, Float[Array, " period"]]:
        """Each period's reward. `decide` takes that period's row of `inputs`, and returns a note and a target."""
        bars = self.history.bars

        def step(portfolio: Portfolio, row: tuple[Array, Any]) -> tuple[Portfolio, tuple[Any, Array]]:
            day, given = row
            note, target = decide(past_at(bars, day, lookback), weights_at(bars, portfolio, day), given)
            after, gained = self.period_from(portfolio, day, target, eta)
            return after, (note, gained)

        return jax.lax.scan(step, held, (days, inputs))[1]

    def validate(self, allocator: Allocator, eta: Array | float = 0.0) -> Float[Array, " period"]:
        """The reward in each validation period, averaged over the days on which it could start."""
        phases = min(self.period, self.validation_days - self.period + 1)
        offsets = self.period * jnp.arange((self.validation_days - phases + 1) // self.period)

        def decide(past: Past, weights: Array, _: None) -> tuple[Any, Array]:
            return allocator.decide(None, past, weights)

        def phase(start: Array) -> Array:
            return self.run(decide, allocator.lookback, self.already_held(allocator, start), start + offsets, eta)[1]

        return jax.vmap(phase)(self.end - 1 + jnp.arange(phases)).mean(axis=0)
