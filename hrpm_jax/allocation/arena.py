"""Where the learned allocators train and are validated: the ledger, on the executor's cost curves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import entr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.panel import Panel
from hrpm_jax.allocation.portfolio import (
    Allocator,
    Past,
    all_cash,
    in_proportion,
    past_at,
    rebalance_one,
    weights_at,
    with_interest,
)
from hrpm_jax.config import PortfolioSettings
from hrpm_jax.data.split import Split
from hrpm_jax.market import ledger
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio
from hrpm_jax.market.wide import Wide

_STOCKS_IN_A_STRETCH = 100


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
    """The day after the last training day. Without purged folds, validation begins on it."""
    held_out: Int[Array, " 2"]
    """The first day of a fold that is not trained on, and the day after its last. With none, both are `end`."""
    panel: Panel | None
    """Only training needs it."""
    validation_days: int = struct.field(pytree_node=False)
    period: int = struct.field(pytree_node=False)
    """Days from one decision to the next."""
    room: int = struct.field(pytree_node=False)
    """The most training days in a row that there are, whichever fold is held out."""
    held_out_periods: int = struct.field(pytree_node=False, default=0)
    """The most in a fold."""

    @staticmethod
    def of(
        settings: PortfolioSettings, history: History, broker: CurveBroker, split: Split, panel: Panel | None = None
    ) -> Arena:
        """On the split's training days."""
        first, end = split.train.start + settings.window_days - 1, split.train.stop
        if settings.costs == "commission":
            broker = replace(broker, costs=broker.costs * 0)
            history = replace(history, costs=history.costs._replace(size_charge=jnp.float32(0)))
        days = jnp.int32(first), jnp.int32(end), jnp.array([end, end], jnp.int32)
        capital = Wide.from_host(settings.capital)
        return Arena(history, broker, capital, *days, panel, len(split.validation), settings.period, end - first)

    def until(self, end: int, held_out: tuple[int, int] | None = None) -> Arena:
        return replace(self, end=jnp.int32(end), held_out=jnp.array(held_out or (end, end), jnp.int32))

    @property
    def stocks(self) -> int:
        return self.history.bars.tradable.shape[1]

    @property
    def slots(self) -> int:
        return self.stocks if self.panel is None else self.panel.stocks.shape[1]

    @property
    def days(self) -> Panel:
        if self.panel is None:
            raise ValueError("this arena has no panel, so nothing can be trained in it")
        return self.panel

    def periods_up_to(self, most: int, beyond: int = 0) -> int:
        """How many holding periods in a row, up to `most`, there is room for, with `beyond` more days after them."""
        return min(most, (self.room - beyond - 1) // self.period)

    def stretches(self, most: int) -> int:
        """How many go into a gradient step. One that has hundreds of stocks shows as much as several with fewer."""
        return max(min(most, round(most * _STOCKS_IN_A_STRETCH / self.slots)), 1)

    def starts(self, key: PRNGKeyArray, shape: tuple[int, ...], length: int) -> Int[Array, "..."]:
        """Days drawn evenly from those that begin `length` more training days."""
        resumes = self.held_out[1] + self.period
        before, after = (self.held_out[0] - length - self.first).clip(0), (self.end - length - resumes).clip(0)
        drawn = jax.random.randint(key, shape, 0, before + after)
        return jnp.where(drawn < before, self.first + drawn, resumes + drawn - before)

    def trains_on(self, day: Int[Array, ""], length: int) -> Bool[Array, ""]:
        """Whether `starts` could draw this day."""
        resumed = (day >= self.held_out[1] + self.period) & (day + length < self.end)
        return resumed | (day + length < self.held_out[0])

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
        target = jax.lax.fori_loop(0, 2, lambda _, weights: allocator.decide(None, past, weights)[1], target)
        target = self.history.mandate.capped(target, past.eligible)
        lots = ledger.affordable(cash, ledger.orders_for(cash, target, closes), closes, self.history.costs)
        return Portfolio(Wide.of(jnp.maximum(self.capital.high - (lots * closes).sum(), 0)), lots)

    def period_from(
        self, portfolio: Portfolio, day: Array, target: Array, eta: Array | float
    ) -> tuple[Portfolio, Array]:
        """Trade to a target decided at `day`'s close, and hold until the next decision. Returns the reward too."""
        after, closes = rebalance_one(self.history, self.broker, portfolio, day, target)[0], self.history.bars.close
        after = with_interest(self.history.bars, after, day + 1, day + self.period)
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
