"""A strategy's decision on the latest bars, as a table of orders that a desk's checks have passed."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import Allocator, for_members, mandated, orders_at, past_at, sendable, weights_at
from hrpm_jax.config import MarketSettings, Settings
from hrpm_jax.errors import DataError, RunError
from hrpm_jax.market import ledger
from hrpm_jax.market.history import History
from hrpm_jax.market.impact import size_charge
from hrpm_jax.market.wide import Wide
from hrpm_jax.workflows.latest_bars import LatestBars

COSTS = ("commission", "execution_cost", "impact")


@jax.jit
def _decide(
    history: History,
    allocator: Allocator,
    memory: Any,
    curves: CurveBroker,
    portfolio: ledger.Portfolio,
    most: jax.Array,
    members: jax.Array,
    window: int,
) -> tuple[jax.Array, ...]:
    """The weights, the targets, the lots wanted and sent, and their execution cost and impact as fractions.

    A halted stock is shown as eligible, so that its share is not handed to the others.
    """
    bars, day = history.bars, jnp.int32(len(history.bars.age) - 2)
    history = replace(history, bars=(bars := replace(bars, eligible=bars.member & (bars.age >= window))))
    _, target = allocator.decide(memory, past_at(bars, day, allocator.lookback), weights_at(bars, portfolio, day))
    weights, target = ledger.weights(portfolio, bars.close.high[day]), mandated(history, portfolio, day, target)
    orders = for_members(portfolio, jnp.where(most > 0, orders_at(history, portfolio, day, target), 0), members)
    wanted, lots = sendable(portfolio, orders, bars.close.high[day], jnp.column_stack([most, most]), history.costs)
    impact = size_charge(history.costs.size_charge, lots, bars.usual_volume[day + 1], bars.volatility[day + 1])
    return weights[1:], target[1:], wanted, lots, curves.cost(history, day + 1, lots), impact


def order_table(
    latest: LatestBars,
    history: History,
    allocator: Allocator,
    memory: Any,
    curves: CurveBroker,
    shares: np.ndarray,
    cash: float,
    settings: Settings,
) -> tuple[pa.Table, float]:
    """A row for each stock to be traded, sales first, and the portfolio's value."""
    dataset, market, lot = latest.dataset, settings.market, settings.market.lot
    prices, whole = dataset.prices[-2, :, 3], np.trunc(np.round(shares / lot, 6))
    if np.abs(whole).max() > ledger.MOST_HELD or not (value := cash + whole * lot @ prices) > 0:
        raise DataError(
            f"the holdings and cash must be worth more than nothing, in up to {ledger.MOST_HELD:,} lots of a stock"
        )
    most = (
        np.floor(market.max_participation * dataset.usual_volume[-1] / lot).clip(max=ledger.MOST_HELD) * ~latest.halted
    )
    portfolio = ledger.Portfolio(Wide.from_host(cash), jnp.asarray(whole.astype(np.int32)))
    limits = most.astype(np.int32), latest.members, settings.portfolio.window_days
    decided = _decide(history, allocator, memory, curves, portfolio, *limits)
    weights, targets, wanted, lots, execution, impact = jax.device_get(decided)
    if not np.isfinite([targets, execution, impact]).all():
        raise RunError("the strategy gave a weight or a cost that is not a number, so there are no orders")
    size = np.abs(lots).astype(np.int64)
    notional, fee = size * lot * prices, market.commission + market.sales_tax * (lots < 0)
    cash_after = cash - (np.sign(lots) + fee + market.highest_exchange_fee) @ notional
    _check(np.array(dataset.symbols), whole, lots, most, cash_after, value, market)
    marks = {
        f"stale bars: none for {latest.missed}": np.full(len(lots), latest.missed is not None),
        "after a split": np.isin(dataset.symbols, list(latest.splits)),
        "cut to the limit on volume": np.abs(wanted) > most,
    }
    columns = {
        "symbol": dataset.symbols,
        "side": np.where(lots > 0, "buy", "sell"),
        "lots": size,
        "shares": size * lot,
        "price": prices,
        "value": notional,
        "weight": weights.astype(float).round(6),
        "target_weight": targets.astype(float).round(6),
        **{name: notional * share for name, share in zip(COSTS, (fee, execution, impact), strict=True)},
        "for_date": latest.trading_days,
        "note": ["; ".join(mark for mark, where in marks.items() if where[stock]) for stock in range(len(lots))],
    }
    return pa.table(columns).filter(lots != 0).sort_by([("side", "descending")]), value


def _check(
    symbols: np.ndarray,
    held: np.ndarray,
    lots: np.ndarray,
    most: np.ndarray,
    cash_after: float,
    value: float,
    market: MarketSettings,
) -> None:
    """The last look before anything is written, made in float64 and apart from the code that sized the orders."""
    faults = {
        "sell more than is held": (lots < 0) & (held + lots < 0) & (not market.shorting),
        f"pass {market.max_participation:.3g} of the usual daily volume": np.abs(lots) > most,
        "cost more than the cash and the sales bring": (lots > 0) & (cash_after < -1e-6 * value),
    }
    for fault, found in faults.items():
        if found.any():
            raise RunError(f"the orders for {', '.join(symbols[found][:20])} would {fault}, so none are written")
