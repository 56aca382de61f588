"""All that training reads of each day's members, worked out once."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax import devices
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import past_at
from hrpm_jax.allocation.signals import Signals
from hrpm_jax.market.history import History


class Panel(NamedTuple):
    """A row for a decision at each day's close. A slot holds one stock for as long as that is a member."""

    stocks: Int[Array, "day slot"]
    member: Bool[Array, "day slot"]
    leaving: Bool[Array, "day slot"]
    eligible: Bool[Array, "day slot"]
    features: Float[Array, "day slot feature"]
    returns: Float[Array, "day slot"]
    """In percent, from the next day's trading to that of a period later."""
    volatility: Float[Array, "day slot"]
    turnover: Float[Array, "day slot"]
    """The value usually traded in a day."""
    capacity: Float[Array, "day slot 2"]
    """The most value that can be sold, and bought, on the next day."""

    def on(self, day: Int[Array, "..."]) -> Panel:
        return jax.tree.map(lambda field: field[day], self)


@partial(jax.jit, static_argnames="signals")
def build_panel(
    history: History, broker: CurveBroker, slots: Int[Array, "day slot"], period: int, signals: Signals
) -> Panel:
    """For as many days as `slots` has. Of the broker, only the time at which it trades matters."""
    bars, last = history.bars, len(history.bars.age) - 1

    def on(day: Array, stocks: Array) -> Panel:
        trading, later = jnp.minimum(day + 1, last), jnp.minimum(day + 1 + period, last)
        now, then = (broker.expected_prices(history, each)[stocks] for each in (trading, later))
        past, close = past_at(bars, day, signals.lookback, stocks), bars.close.high[day, stocks]
        return Panel(
            stocks,
            bars.member[day, stocks],
            bars.leaving[day, stocks],
            past.eligible,
            signals(past),
            jnp.where(bars.age[day, stocks] > 0, 100 * (then / now - 1), 0),
            bars.volatility[trading, stocks],
            bars.usual_volume[trading, stocks] * close,
            bars.capacity[trading, stocks] * (close * bars.tradable[trading, stocks])[:, None],
        )

    most = devices.in_flight(64 * signals.lookback * slots.shape[1], "a year of every member's bars")
    return devices.whole(devices.spread(on, most)(jnp.arange(len(slots)), slots))
