"""The high-level MDP: decide at a close, trade through the next day, then hold."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market import ledger
from hrpm_jax.market.bars import Bars
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio, Trades
from hrpm_jax.market.rules import Rules
from hrpm_jax.market.wide import Wide


class Past(NamedTuple):
    """All that an allocator is shown of the market: the bars up to the decision's close.

    A stock with a shorter history repeats its first bar.
    """

    prices: Float[Array, "day stock 4"]
    """Open, high, low and close."""
    volume: Float[Array, "day stock"]
    benchmark: Float[Array, " day"]
    """The level of the index."""
    extra: Float[Array, "stock column"]
    """The latest values of the user's own columns, standardised on training days."""
    eligible: Bool[Array, " stock"]
    """Whether the stock traded that day and has a full window of history."""

    @property
    def closes(self) -> Float[Array, "day stock"]:
        return self.prices[..., 3]


class Allocator(Protocol):
    """A pytree that sets weights. Weights have cash first, and add up to 1."""

    @property
    def lookback(self) -> int:
        """The days of bars that it is shown."""

    def begin(self, stocks: int) -> Any:
        """Its memory before the first decision."""

    def decide(self, memory: Any, past: Past, weights: Float[Array, " asset"]) -> tuple[Any, Float[Array, " asset"]]:
        """Its new memory and target weights. A stock that is not eligible keeps its weight."""


class Memoryless:
    def begin(self, stocks: int) -> Any:
        return None


class Worked(NamedTuple):
    """One day's orders of several runs, as they stand at the close."""

    trades: Trades
    close_out: Callable[[Array], Trades]
    """Sends one run's further orders through the closing book."""
    sellable: Bool[Array, " stock"]
    """Whether that book has bids."""
    log: Any = None
    """Whatever the broker keeps of how it worked them."""


class Broker(Protocol):
    def opening(self, history: History, day: Int[Array, ""]) -> Float[Array, " stock"]:
        """The prices known when trading starts."""

    def work(self, history: History, day: Int[Array, ""], orders: Int[Array, "run stock"]) -> Worked:
        """Signed orders, in lots, over the trading window. All runs come at once, to share each tape."""


def past_at(bars: Bars, day: Int[Array, ""], lookback: int, stocks: Int[Array, " stock"] | None = None) -> Past:
    stocks = jnp.arange(bars.age.shape[1]) if stocks is None else stocks
    ago = jnp.arange(lookback - 1, -1, -1)
    days = day - jnp.minimum(ago[:, None], jnp.maximum(bars.age[day, stocks] - 1, 0)[None])
    rows = bars.ohlcv[days, stocks[None]]
    benchmark = bars.benchmark[jnp.maximum(day - ago, 0)]
    return Past(rows[..., :4], rows[..., 4], benchmark, bars.extra[day, stocks], bars.eligible[day, stocks])


def choosable(past: Past) -> Bool[Array, " asset"]:
    """Cash and the eligible stocks."""
    return jnp.append(True, past.eligible)


def around_frozen(split: Float[Array, " asset"], past: Past, weights: Float[Array, " asset"]) -> Array:
    """Target weights that carry the stocks that are not eligible, and divide the rest as `split` does."""
    free = choosable(past)
    return jnp.where(free, split * jnp.maximum(1 - jnp.where(free, 0, weights).sum(), 0), weights)


def in_proportion(amounts: Array, past: Past, weights: Float[Array, " asset"]) -> Float[Array, " asset"]:
    """Target weights in proportion to an amount for each eligible stock, or cash if all are zero."""
    amounts = jnp.where(past.eligible, amounts, 0).astype(jnp.float32)
    split = jnp.append(amounts.sum() == 0, amounts)
    return around_frozen(split / split.sum(), past, weights)


def all_cash(capital: Wide, stocks: int) -> Portfolio:
    return Portfolio(capital, jnp.zeros(stocks, jnp.int32))


def sized_orders(
    portfolio: Portfolio, target: Array, closes: Array, opening: Array, tradable: Array, rules: Rules
) -> Array:
    """Signed lots, sized at the decision's closes, with the buys cut to what can be afforded at the open."""
    orders = ledger.orders_for(portfolio, ledger.permitted(target, rules), closes)
    return ledger.affordable(portfolio, jnp.where(tradable, orders, 0), opening, rules)


def rebalance(
    history: History, broker: Broker, portfolios: Portfolio, day: Int[Array, ""], targets: Float[Array, "run asset"]
) -> tuple[Portfolio, Trades, Trades, Any]:
    """Trade portfolios through the day after `day`. Returns them, their trades and covering sales, and the log.

    An overdraft is covered through the closing book. If even that cannot, buys are cancelled instead.
    """
    bars, rules, opening = history.bars, history.rules, broker.opening(history, day + 1)
    tradable, closes = bars.tradable[day + 1], bars.close.high[day + 1]

    def size(portfolio: Portfolio, target: Array) -> Array:
        return sized_orders(portfolio, target, bars.close.high[day], opening, tradable, rules)

    def close(portfolio: Portfolio, trades: Trades) -> tuple[Portfolio, Trades, Trades]:
        trades = trades._replace(borrow=ledger.borrow_fee(portfolio.lots + trades.lots, closes, rules))
        traded = ledger.settle(portfolio, trades, rules)
        sales, covered = ledger.cover(traded, worked.close_out, tradable & worked.sellable, closes, rules)
        trades = ledger.within_means(trades, jnp.where(covered, 0, -traded.cash.high), rules)
        sales = jax.tree.map(lambda field: jnp.where(covered, field, 0), sales)
        return ledger.settle(ledger.settle(portfolio, trades, rules), sales, rules), trades, sales

    worked = broker.work(history, day + 1, jax.vmap(size)(portfolios, targets))
    return *jax.vmap(close)(portfolios, worked.trades), worked.log


def rebalance_one(
    history: History, broker: Broker, portfolio: Portfolio, day: Int[Array, ""], target: Float[Array, " asset"]
) -> tuple[Portfolio, Trades, Trades]:
    results = rebalance(history, broker, jax.tree.map(lambda field: field[None], portfolio), day, target[None])
    return jax.tree.map(lambda field: field[0], results[:3])
