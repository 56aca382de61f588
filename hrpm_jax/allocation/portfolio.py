"""The high-level MDP: decide at a close, trade through the next day, then hold."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market import ledger
from hrpm_jax.market.history import Bars, History
from hrpm_jax.market.ledger import Portfolio, Trades
from hrpm_jax.market.wide import Wide


class Past(NamedTuple):
    """All that an allocator is shown of the market: the bars up to the decision's close."""

    prices: Float[Array, "day stock 4"]
    """Open, high, low and close."""
    volume: Float[Array, "day stock"]
    eligible: Bool[Array, " stock"]
    """Whether the stock traded that day and has a full window of history."""


class Allocator(Protocol):
    """A pytree that sets weights. Weights have cash first, and add up to 1."""

    def begin(self, stocks: int) -> Any:
        """Its memory before the first decision."""

    def decide(self, memory: Any, past: Past, weights: Float[Array, " asset"]) -> tuple[Any, Float[Array, " asset"]]:
        """Its new memory and target weights. A stock that is not eligible keeps its weight."""


class Desk(NamedTuple):
    """One day's ways to turn signed orders, in lots, into trades."""

    work: Callable[[Array], Trades]
    """Over the trading window."""
    close_out: Callable[[Array], Trades]
    """At once, through the closing book."""
    sellable: Bool[Array, " stock"]
    """Whether that book has bids."""


class Broker(Protocol):
    def desk(self, history: History, day: Int[Array, ""]) -> Desk: ...


def past_at(bars: Bars, day: Int[Array, ""], window: int) -> Past:
    days = jnp.maximum(day + jnp.arange(1 - window, 1), 0)
    prices = jnp.stack([field[days] for field in (bars.open.high, bars.high, bars.low, bars.close.high)], axis=-1)
    return Past(prices, bars.volume[days], (bars.volume[day] > 0) & (bars.age[day] >= window))


def choosable(past: Past) -> Bool[Array, " asset"]:
    """Cash and the eligible stocks."""
    return jnp.append(True, past.eligible)


def around_frozen(split: Float[Array, " asset"], past: Past, weights: Float[Array, " asset"]) -> Array:
    """Target weights that carry the stocks that are not eligible, and divide the rest as `split` does."""
    free = choosable(past)
    return jnp.where(free, split * (1 - jnp.where(free, 0, weights).sum()), weights)


def all_cash(capital: Wide, stocks: int) -> Portfolio:
    return Portfolio(capital, jnp.zeros(stocks, jnp.int32))


def rebalance(
    history: History,
    broker: Broker,
    portfolio: Portfolio,
    day: Int[Array, ""],
    target: Float[Array, " asset"],
) -> tuple[Portfolio, Trades, Trades]:
    """Trade through the day after `day`. Returns the new portfolio, the trades and the covering sales.

    Orders are sized at the decision's close, and buys are cut to what can be afforded at the next open.
    An overdraft is covered through the closing book. If even that cannot, buys are cancelled instead.
    """
    bars, rate, desk = history.bars, history.charges.commission, broker.desk(history, day + 1)
    tradable = bars.tradable[day + 1]
    orders = jnp.where(tradable, ledger.orders_for(portfolio, target, bars.close.high[day]), 0)
    trades = desk.work(ledger.affordable(portfolio, orders, bars.open.high[day + 1], rate))
    traded = ledger.settle(portfolio, trades, rate)
    sales = ledger.cover(traded, desk.close_out, tradable & desk.sellable, bars.close.high[day + 1], rate)

    covered = ledger.settle(traded, sales, rate).cash.high >= 0
    trades = ledger.within_means(trades, jnp.where(covered, 0, -traded.cash.high), rate)
    sales = jax.tree.map(lambda field: jnp.where(covered, field, 0), sales)
    return ledger.settle(ledger.settle(portfolio, trades, rate), sales, rate), trades, sales
