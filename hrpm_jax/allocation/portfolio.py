"""The high-level MDP: decide at a close, trade through the next day, then hold."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market import ledger
from hrpm_jax.market.bars import Bars
from hrpm_jax.market.costs import CostModel
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio, Trades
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
    """Whether it is a member, has a full window of history, and traded that day or on its own market's last one."""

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

    def capacity(self, history: History, day: Int[Array, ""]) -> Int[Array, "stock 2"]:
        """The most lots that it can sell, and buy."""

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


def weights_at(bars: Bars, portfolio: Portfolio, day: Int[Array, ""]) -> Float[Array, " asset"]:
    """What an allocator is shown at a close. A stock that has ended, or has left the universe, is about to be cash."""
    return as_cash(ledger.weights(portfolio, bars.close.high[day]), bars.leaving[day])


def as_cash(weights: Float[Array, " asset"], stocks: Bool[Array, " stock"]) -> Float[Array, " asset"]:
    leaving = jnp.where(stocks, weights[1:], 0)
    return weights + jnp.append(leaving.sum(), -leaving)


def mandated(history: History, portfolio: Portfolio, day: Int[Array, ""], target: Array) -> Float[Array, " asset"]:
    """What is traded to, when an allocator asks for `target`: that within the market's rules and the mandate."""
    bars, costs = history.bars, history.costs
    weights = as_cash(ledger.weights(portfolio, bars.close.high[day]), bars.ended[day])
    return history.mandate.applied(
        ledger.permitted(target, costs), weights, bars.member[day], bars.eligible[day], costs.gross_exposure
    )


def with_interest(bars: Bars, portfolio: Portfolio, since: Int[Array, ""], day: Int[Array, ""]) -> Portfolio:
    return ledger.with_interest(portfolio, bars.interest[day] - bars.interest[since])


def scores_of(allocator: Allocator, past: Past, target: Float[Array, " asset"]) -> Float[Array, " stock"]:
    """How the allocator ranks the stocks: by its `scores(past)` if it has that, or else by its target."""
    return allocator.scores(past) if hasattr(allocator, "scores") else target[1:]


class Day(NamedTuple):
    """A portfolio's trades of one day, by `KINDS`."""

    worked: Trades
    covering: Trades
    delisted: Trades


KINDS = ("rebalance", "cover", "delisting")


def orders_at(history: History, portfolio: Portfolio, day: Int[Array, ""], target: Array) -> Int[Array, " stock"]:
    """Signed lots for a `mandated` target, sized at the closes of the day on which it was decided."""
    orders = ledger.orders_for(portfolio, target, history.bars.close.high[day])
    return jnp.where(history.bars.ended[day], 0, orders)


def for_members(portfolio: Portfolio, orders: Array, member: Bool[Array, " stock"]) -> Int[Array, " stock"]:
    """A stock that has left the universe since the decision may only be closed."""
    return jnp.where(member, orders, orders.clip(jnp.minimum(-portfolio.lots, 0), jnp.maximum(-portfolio.lots, 0)))


def sendable(
    portfolio: Portfolio, orders: Array, prices: Array, capacity: Array, costs: CostModel
) -> tuple[Array, Array]:
    """The orders with the buys cut to what can be afforded at these prices, and the same within `capacity`."""

    def within_means(orders: Array) -> Array:
        # Small sales go first, since they will pay for nothing. Cutting the buys can then make more small ones.
        orders = ledger.affordable(portfolio, ledger.worth_sending(portfolio, orders, prices, costs), prices, costs)
        return ledger.worth_sending(portfolio, orders, prices, costs)

    ordered = within_means(orders)
    return ordered, within_means(ordered.clip(-capacity[:, 0], capacity[:, 1]))


def trade_day(
    history: History,
    broker: Broker,
    portfolios: Portfolio,
    day: Int[Array, ""],
    orders: Int[Array, "run stock"],
    first: Bool[Array, ""] | bool = True,
) -> tuple[Portfolio, Day, Int[Array, "run stock"], Any]:
    """Trade portfolios through a day. Returns them, their trades, the orders that wait, and the broker's log.

    On the `first` day after a decision, stocks whose data have ended are sold, and borrow fees are paid. An order
    waits if its market is shut, and so do the buys that its sale would have paid for. An overdraft is covered
    through the closing book. If even that cannot, buys are cancelled instead.
    """
    bars, costs = history.bars, history.costs
    opening, capacity = broker.opening(history, day), broker.capacity(history, day)
    tradable, closes = bars.tradable[day], bars.close.high[day]

    def begin(portfolio: Portfolio, orders: Array) -> tuple[Portfolio, Trades, Array, Array, Array]:
        delisted = ledger.at_prices(jnp.where(first & bars.ended[day - 1], -portfolio.lots, 0), bars.close[day])
        portfolio = ledger.settle(portfolio, delisted, costs)
        orders = for_members(portfolio, orders, bars.member[day])
        ordered, sent = sendable(portfolio, jnp.where(tradable, orders, 0), opening, capacity, costs)
        waits = bars.closed[day] | (tradable & (bars.closed[day] & (orders < 0)).any())
        return portfolio, delisted, ordered, sent, jnp.where(waits, orders - ordered, 0)

    def close(portfolio: Portfolio, trades: Trades, waiting: Array) -> tuple[Portfolio, Trades, Trades]:
        trades = trades._replace(
            borrow=first * ledger.borrow_fee(portfolio.lots + trades.lots + waiting, closes, costs)
        )
        traded = ledger.settle(portfolio, trades, costs)
        held = jnp.where(costs.same_day_sales, traded.lots, jnp.minimum(traded.lots, portfolio.lots))
        saleable = jnp.minimum(held, capacity[:, 0] - jnp.abs(trades.lots)).clip(0) * (tradable & worked.sellable)
        sales, covered = ledger.cover(traded, worked.close_out, saleable, closes, costs)
        trades = ledger.within_means(trades, jnp.where(covered, 0, -traded.cash.high), costs)
        sales = jax.tree.map(lambda field: jnp.where(covered, field, 0), sales)
        return ledger.settle(ledger.settle(portfolio, trades, costs), sales, costs), trades, sales

    portfolios, delisted, ordered, sent, waiting = jax.vmap(begin)(portfolios, orders)
    worked = broker.work(history, day, sent)
    portfolios, trades, sales = jax.vmap(close)(portfolios, worked.trades._replace(ordered=ordered), waiting)
    return portfolios, Day(trades, sales, delisted), waiting, worked.log


def rebalance_one(
    history: History, broker: Broker, portfolio: Portfolio, day: Int[Array, ""], target: Float[Array, " asset"]
) -> tuple[Portfolio, Trades, Trades]:
    """Trade one portfolio through the day after `day`. Returns it, its worked trades and its covering sales."""
    orders = orders_at(history, portfolio, day, mandated(history, portfolio, day, target))
    batch = jax.tree.map(lambda field: field[None], (with_interest(history.bars, portfolio, day, day + 1), orders))
    after, trades, *_ = trade_day(history, broker, batch[0], day + 1, batch[1])
    return jax.tree.map(lambda field: field[0], (after, trades.worked, trades.covering))
