"""The ledger of one portfolio (Definitions 1 to 3 and 7, Eqs. 1 to 3). Prices are for one lot."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market.wide import Wide

MOST_HELD = 2**30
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


def value(portfolio: Portfolio, prices: Wide) -> Wide:
    """v of Definition 3."""
    return portfolio.cash + (prices * portfolio.lots).sum()


def weights(portfolio: Portfolio, prices: Float[Array, " stock"]) -> Float[Array, " asset"]:
    """w of Eq. 1, cash first. At a holding period's closing prices it is w' of Eq. 2."""
    values = jnp.append(portfolio.cash.high, portfolio.lots * prices)
    return values / values.sum()


def orders_for(portfolio: Portfolio, target: Float[Array, " asset"], prices: Float[Array, " stock"]) -> Array:
    """The paper's q_target = v' (w - w') / p', signed and to the nearest lot."""
    worth = portfolio.cash.high + (portfolio.lots * prices).sum()
    change = (target - weights(portfolio, prices))[1:]
    change = jnp.where(jnp.abs(change) > 1e-6, change, 0)  # smaller ones are float32 noise
    lots = jnp.round(worth * change / prices).clip(-MOST_HELD, MOST_HELD).astype(jnp.int32)
    return jnp.where(target[1:] > 0, lots.clip(-portfolio.lots, MOST_HELD - portfolio.lots), -portfolio.lots)


def affordable(portfolio: Portfolio, orders: Array, prices: Float[Array, " stock"], rate: Wide) -> Array:
    """The orders, with the buys cut pro rata to what cash and the sales would pay for at these prices."""
    notional = orders * prices
    budget = portfolio.cash.high - jnp.minimum(notional, 0).sum() * (1 - rate.high)
    wanted = jnp.maximum(notional, 0).sum() * (1 + rate.high)
    cut = jnp.floor(orders * (budget / jnp.maximum(wanted, 1e-30)).clip(0, 1)).astype(jnp.int32)
    return jnp.where((orders > 0) & (wanted > budget), jnp.minimum(cut, orders), orders)


def commission(trades: Trades, rate: Wide) -> Wide:
    """c_com of Definition 7, on buys and on sales."""
    return trades.notional * jnp.sign(trades.lots).astype(jnp.float32) * rate


def slippage(trades: Trades, closes: Wide) -> Wide:
    """c_slippage of Definition 7: what was paid over the price at the end of the trading period."""
    return trades.notional - closes * trades.lots


def settle(portfolio: Portfolio, trades: Trades, rate: Wide) -> Portfolio:
    """The cash and assets terms of Eq. 3, with impact paid from cash."""
    paid = trades.notional + commission(trades, rate) + trades.impact
    return Portfolio(portfolio.cash - paid.sum(), portfolio.lots + trades.lots)


def cover(
    portfolio: Portfolio,
    sell: Callable[[Array], Trades],
    sellable: Bool[Array, " stock"],
    closes: Array,
    rate: Wide,
) -> Trades:
    """The pro rata sales that pay off an overdraft: none if there is none, and all it can if that is short.

    `sell` prices orders in the closing book. The share sold grows until their proceeds are enough.
    """
    lots = jnp.where(sellable, portfolio.lots, 0)
    overdraft = jnp.maximum(-portfolio.cash.high, 0)

    def sales(share: Array) -> Trades:
        return sell(-jnp.minimum(jnp.ceil(share * lots).astype(jnp.int32), lots))

    def short(state: tuple[Array, Trades]) -> Array:
        share, trades = state
        return (settle(portfolio, trades, rate).cash.high < 0) & (share < 2)

    def grow(state: tuple[Array, Trades]) -> tuple[Array, Trades]:
        share, _ = state
        return jnp.maximum(share * 1.25, 1e-12), sales(share)

    none = Trades(lots * 0, lots * 0, Wide.of(closes * 0), closes * 0)
    share = overdraft * (1.02 + rate.high) / jnp.maximum((lots * closes).sum(), 1e-30)
    return jax.lax.while_loop(short, grow, (jnp.minimum(share, 1), none))[1]


def within_means(trades: Trades, overdraft: Array, rate: Wide) -> Trades:
    """The trades, with enough of the buys cancelled pro rata to undo an overdraft. A last resort."""
    paid = jnp.where(trades.lots > 0, trades.notional.high * (1 + rate.high) + trades.impact, 0)
    share = (1 - 1e-6 - overdraft / jnp.maximum(paid.sum(), 1e-30)).clip(0, 1)
    cut = (trades.lots > 0) & (overdraft > 0)
    lots = jnp.where(cut, jnp.floor(trades.lots * share).astype(jnp.int32), trades.lots)
    kept = jnp.where(cut, lots / jnp.maximum(trades.lots, 1), 1.0)
    return Trades(trades.ordered, lots, trades.notional * kept, trades.impact * kept)
