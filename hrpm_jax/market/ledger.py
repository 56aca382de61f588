"""The ledger of one portfolio (Definitions 1 to 3 and 7, Eqs. 1 to 3). Prices are for one lot."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market.costs import CostModel
from hrpm_jax.market.wide import Wide

MOST_HELD = 2**30 - 64
"""Lots of one stock. Targets stop here, so that no sum of lots overflows."""


class Portfolio(NamedTuple):
    cash: Wide
    lots: Int[Array, " stock"]


class Trades(NamedTuple):
    """What each stock's order came to."""

    ordered: Int[Array, " stock"]
    lots: Int[Array, " stock"]
    """Filled, and negative for a sale."""
    notional: Wide
    """Lots times average price, with the sign of the lots."""
    impact: Float[Array, " stock"]
    borrow: Float[Array, " stock"]
    """The fee on what is left short, paid ahead up to the next trading day."""
    exchange_fee: Float[Array, " stock"]
    """Maker and taker fees, less rebates."""


def value(portfolio: Portfolio, prices: Wide) -> Wide:
    """v of Definition 3."""
    return portfolio.cash + (prices * portfolio.lots).sum()


def weights(portfolio: Portfolio, prices: Float[Array, " stock"]) -> Float[Array, " asset"]:
    """w of Eq. 1, cash first. At a holding period's closing prices it is w' of Eq. 2."""
    values = jnp.append(portfolio.cash.high, portfolio.lots * prices)
    return values / values.sum()


def permitted(target: Float[Array, " asset"], costs: CostModel) -> Float[Array, " asset"]:
    """The target without shorts unless they are allowed, and scaled down to the cap on gross exposure."""
    stocks = jnp.where(costs.shorting, target[1:], jnp.maximum(target[1:], 0))
    gross = jnp.abs(stocks).sum()
    stocks *= jnp.where(gross > costs.gross_exposure + 1e-5, costs.gross_exposure / gross, 1)
    return jnp.append(1 - stocks.sum(), stocks)


def orders_for(portfolio: Portfolio, target: Float[Array, " asset"], prices: Float[Array, " stock"]) -> Array:
    """The paper's q_target = v' (w - w') / p', signed and to the nearest lot."""
    worth = portfolio.cash.high + (portfolio.lots * prices).sum()
    change = (target - weights(portfolio, prices))[1:]
    change = jnp.where(jnp.abs(change) > 1e-6, change, 0)  # smaller ones are float32 noise
    lots = jnp.round(worth * change / prices).clip(-MOST_HELD, MOST_HELD).astype(jnp.int32)
    lots = (portfolio.lots + lots).clip(
        jnp.where(target[1:] < 0, -MOST_HELD, 0), jnp.where(target[1:] > 0, MOST_HELD, 0)
    )
    return jnp.where(worth > 0, lots, 0) - portfolio.lots


def affordable(portfolio: Portfolio, orders: Array, prices: Float[Array, " stock"], costs: CostModel) -> Array:
    """The orders, with the buys cut pro rata to what cash and the sales would pay for at these prices."""
    notional = orders * prices
    budget = portfolio.cash.high - jnp.minimum(notional, 0).sum() * (1 - costs.sale_fee.high - costs.exchange_fee)
    wanted = jnp.maximum(notional, 0).sum() * (1 + costs.buy_fee.high + costs.exchange_fee)
    cut = jnp.floor(orders * (budget / jnp.maximum(wanted, 1e-30)).clip(0, 1)).astype(jnp.int32)
    return jnp.where((orders > 0) & (wanted > budget), jnp.minimum(cut, orders), orders)


def worth_sending(portfolio: Portfolio, orders: Array, prices: Float[Array, " stock"], costs: CostModel) -> Array:
    """The orders, without those under the smallest trade that would not close a position."""
    return jnp.where((jnp.abs(orders) * prices >= costs.min_trade) | (orders == -portfolio.lots), orders, 0)


def with_interest(portfolio: Portfolio, log_growth: Float[Array, ""]) -> Portfolio:
    return portfolio._replace(cash=portfolio.cash + portfolio.cash.high * jnp.expm1(log_growth))


def commission(trades: Trades, costs: CostModel) -> Wide:
    """c_com of Definition 7, on buys and on sales, with any tax on sales and the exchange's fees."""
    rate = jax.tree.map(lambda buy, sale: jnp.where(trades.lots > 0, buy, -sale), costs.buy_fee, costs.sale_fee)
    return trades.notional * rate + trades.exchange_fee


def borrow_fee(lots: Int[Array, " stock"], closes: Float[Array, " stock"], costs: CostModel) -> Float[Array, " stock"]:
    return costs.borrow_fee * jnp.maximum(-lots, 0) * closes


def slippage(trades: Trades, closes: Wide) -> Wide:
    """c_slippage of Definition 7: what was paid over the price at the end of the trading period."""
    return trades.notional - closes * trades.lots


def settle(portfolio: Portfolio, trades: Trades, costs: CostModel) -> Portfolio:
    """The cash and assets terms of Eq. 3, with impact and borrow fees paid from cash."""
    paid = trades.notional + commission(trades, costs) + trades.impact + trades.borrow
    return Portfolio(portfolio.cash - paid.sum(), portfolio.lots + trades.lots)


def at_prices(lots: Int[Array, " stock"], prices: Wide) -> Trades:
    """Trades that fill in full at these prices, with no impact."""
    return Trades(lots, lots, prices * lots, *jnp.zeros((3, len(lots))))


def cover(
    portfolio: Portfolio, sell: Callable[[Array], Trades], lots: Int[Array, " stock"], closes: Array, costs: CostModel
) -> tuple[Trades, Bool[Array, ""]]:
    """The pro rata sales that pay off an overdraft, if there is one, and whether they are enough.

    `sell` prices orders in the closing book. The share sold of these `lots` grows until the proceeds suffice.
    """

    def grow(state: tuple[Array, Trades, Array]) -> tuple[Array, Trades, Array]:
        share = state[0]
        sales = sell(-jnp.minimum(jnp.ceil(jnp.minimum(share, 1) * lots).astype(jnp.int32), lots))
        return share * 1.25, sales, settle(portfolio, sales, costs).cash.high >= 0

    none = at_prices(lots * 0, Wide.of(closes))
    share = -portfolio.cash.high * (1.02 + costs.sale_fee.high) / jnp.maximum((lots * closes).sum(), 1e-30)
    start = share.clip(1e-12, 1), none, portfolio.cash.high >= 0
    return jax.lax.while_loop(lambda state: ~state[2] & (state[0] < 1.3), grow, start)[1:]


def within_means(trades: Trades, overdraft: Array, costs: CostModel) -> Trades:
    """The trades, with enough of the buys cancelled pro rata to undo an overdraft. A last resort."""
    paid = trades.notional.high * (1 + costs.buy_fee.high) + trades.impact + trades.exchange_fee
    paid = jnp.where(trades.lots > 0, paid, 0)
    share = (1 - 1e-6 - overdraft / jnp.maximum(paid.sum(), 1e-30)).clip(0, 1)
    cut = (trades.lots > 0) & (overdraft > 0)
    lots = jnp.where(cut, jnp.floor(trades.lots * share).astype(jnp.int32), trades.lots)
    kept = jnp.where(cut, lots / jnp.maximum(trades.lots, 1), 1.0)
    return trades._replace(
        lots=lots, notional=trades.notional * kept, impact=trades.impact * kept, exchange_fee=trades.exchange_fee * kept
    )
