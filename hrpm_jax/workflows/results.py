"""A backtest's record as the tables of a run's folder, in shares and currency."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax.allocation.backtest import Record, Schedule
from hrpm_jax.allocation.portfolio import KINDS
from hrpm_jax.stats.intervals import mean_by_blocks, verdict
from hrpm_jax.stats.metrics import effective_holdings, performance, until_ruin
from hrpm_jax.workflows.allocators import LEARNERS
from hrpm_jax.workflows.study import Study

Runs = Sequence[tuple[str, int]]
"""Each run's strategy and seed."""
_LEAST_TRACKING_ERROR = 1e-4
"""Under this a strategy is a copy of the benchmark, and has no information ratio."""


def _keys(runs: Runs, run: np.ndarray, dates: np.ndarray) -> dict[str, np.ndarray]:
    strategies, seeds = map(np.array, zip(*runs, strict=True))
    return {"strategy": strategies[run], "seed": seeds[run], "date": dates}


def _shares(lots: Any, lot: float) -> np.ndarray:
    return np.asarray(lots, np.int64) * lot


def weights_table(study: Study, record: Record, runs: Runs, schedule: Schedule) -> pa.Table:
    """Target weights of stocks. Cash is what they leave."""
    weights = np.asarray(record.targets, np.float64).transpose(1, 0, 2)[..., 1:]
    run, period, stock = np.indices(weights.shape).reshape(3, -1)
    keys = _keys(runs, run, study.dataset.dates[schedule.decisions][period])
    return pa.table(keys | {"symbol": np.array(study.dataset.symbols)[stock], "weight": weights.ravel()})


def trades_table(study: Study, record: Record, runs: Runs, schedule: Schedule, real: np.ndarray) -> pa.Table:
    """A row for each order or borrow fee. `real` is a [day, stock] mask of the real books."""
    trades, lot = record.trades, study.settings.market.lot
    run, period, kind, stock = np.nonzero(np.asarray((trades.ordered != 0) | (trades.borrow > 0)).transpose(1, 0, 2, 3))
    rows, days = (period, run, kind, stock), schedule.trading_days[period]
    ordered, quantity = (_shares(lots[rows], lot) for lots in (trades.ordered, trades.lots))
    return pa.table(
        {
            **_keys(runs, run, study.dataset.dates[days]),
            "symbol": np.array(study.dataset.symbols)[stock],
            "quantity": quantity,
            "price": np.divide(
                trades.notional.to_host()[rows],
                quantity,
                study.dataset.prices[days, stock, 3],
                where=quantity != 0,
            ),
            "commission": record.commission.to_host()[rows],
            "impact": np.asarray(trades.impact, np.float64)[rows],
            "slippage": record.slippage.to_host()[rows],
            "unfilled": ordered - quantity,
            "borrow": np.asarray(trades.borrow, np.float64)[rows],
            "kind": np.array(KINDS)[kind],
            "book": np.where(real[days, stock], "real", "simulated"),
        }
    )


def children_table(study: Study, record: Record, runs: Runs, schedule: Schedule) -> pa.Table:
    """A row for each step in which a logged run had an order or sent a message. Sales have negative quantities."""
    log, lot = record.log, study.settings.market.lot
    run, period, stock, step = np.nonzero(
        ((log.sent != 0) | (log.messages > 0) | (log.rested != 0)).transpose(2, 0, 1, 3)
    )
    own = jax.tree.map(lambda field: field[period, stock, run, step], log)
    filled, step = _shares(own.taken + own.rested, lot), int(study.execution_params.opening) + step
    limit_price = own.limit_price.to_host() / lot
    return pa.table(
        {
            **_keys(runs, run, study.dataset.dates[schedule.trading_days[period]]),
            "symbol": np.array(study.dataset.symbols)[stock],
            "step": step,
            "minutes": step * study.settings.data.step_seconds / 60,
            "quantity": _shares(own.sent, lot),
            "limit_price": pa.array(limit_price, mask=~np.isfinite(limit_price)),
            "taken": _shares(own.taken, lot),
            "rested": _shares(own.rested, lot),
            "price": pa.array(own.notional.to_host() / np.where(filled, filled, 1), mask=filled == 0),
            "market_quantity": _shares(own.at_market, lot),
            "messages": own.messages,
        }
    )


def equity_table(study: Study, record: Record, runs: Runs, index: np.ndarray | None) -> pa.Table:
    values, cash = record.value.to_host().T, record.cash.to_host().T
    if index is not None:
        runs, followed = [*runs, ("index", study.settings.seed)], values[0, 0] * index / index[0]
        values, cash = (
            np.vstack([values, followed]),
            np.vstack([cash, followed * (np.arange(len(index)) == 0)]),
        )
    run, day = np.indices(values.shape).reshape(2, -1)
    return pa.table(
        _keys(runs, run, study.dataset.dates[study.split.test][day]) | {"value": values.ravel(), "cash": cash.ravel()}
    )


def _curves(equity: pa.Table) -> list[dict[str, Any]]:
    """Each run's strategy, seed and values, in the order of the runs."""
    days = len(equity["date"].unique())
    keys, values = equity.select(["strategy", "seed"])[::days].to_pylist(), equity["value"].to_numpy().reshape(-1, days)
    return [key | {"values": own} for key, own in zip(keys, values, strict=True)]


def metrics_of(equity: pa.Table, record: Record, schedule: Schedule, year: int) -> pa.Table:
    """A row for each strategy and seed, up to any ruin. Turnover and costs are a year's, over the mean value."""
    trades, rows = record.trades, []
    flows = {
        "turnover": np.abs(trades.notional.to_host()),
        "commission": record.commission.to_host(),
        "slippage": record.slippage.to_host(),
        "impact": np.asarray(trades.impact, np.float64),
        "borrow": np.asarray(trades.borrow, np.float64),
    }
    for run, curve in enumerate(_curves(equity)):
        values = until_ruin(curve["values"])
        end = schedule.days[len(values) - 1]
        row = {"strategy": curve["strategy"], "seed": curve["seed"], **performance(values, year)}
        if curve["strategy"] != "index":
            targets = np.asarray(record.targets[np.array(schedule.decisions) < end, run, 1:], np.float64)
            row["effective_holdings"] = effective_holdings(targets)
            scale = year / (len(values) - 1) / values.mean()
            row |= {name: flow[schedule.trading_days <= end, run].sum() * scale for name, flow in flows.items()}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def rank_correlations(study: Study, record: Record, runs: Runs, schedule: Schedule) -> dict[str, np.ndarray]:
    """[seed, decision]: Spearman's, over the eligible stocks, of a strategy's scores with the next period's returns.

    Those run from the close of the trading day. A strategy that never ranks the stocks is left out.
    """
    from scipy.stats import rankdata  # it is slow to import, and only a backtest needs it

    days = np.array([day for day in schedule.decisions if day + 1 + schedule.period <= schedule.days[-1]], int)
    closes, eligible = study.dataset.prices[..., 3], np.asarray(study.history.bars.eligible)[days]
    correlations, ranked = np.zeros((len(runs), len(days))), np.zeros(len(runs), bool)
    for place, (day, own) in enumerate(zip(days, eligible, strict=True)):
        returns = closes[day + 1 + schedule.period, own] / closes[day + 1, own].clip(1e-30)
        ranks = rankdata(np.vstack([returns, record.scores[place][:, own]]), axis=1) - (own.sum() + 1) / 2
        units = ranks / np.linalg.norm(ranks, axis=1, keepdims=True).clip(1e-30)
        correlations[:, place] = units[1:] @ units[0]
        ranked |= ranks[1:].any(axis=1)
    names = np.array([name for name, _ in runs])
    return {name: correlations[names == name] for name in dict.fromkeys(names[ranked].tolist())}


def _columns(name: str, prefix: str, estimate: Iterable[float]) -> dict[str, float | None]:
    names = name, f"{prefix}low", f"{prefix}high"
    return {key: value if np.isfinite(value) else None for key, value in zip(names, estimate, strict=True)}


def verdicts_of(
    equity: pa.Table, period: int, year: int, against: str = "ucrp", correlations: Mapping[str, np.ndarray] = {}
) -> pa.Table:
    """Each strategy's yearly log growth less the benchmark's, with its interval and what that shows."""
    growth: dict[str, list[np.ndarray]] = {}
    for curve in _curves(equity):
        solvent = np.minimum.accumulate(curve["values"]) > 0  # shorts can lose everything
        values = np.maximum(curve["values"] * solvent, 1e-9 * curve["values"][0])
        growth.setdefault(curve["strategy"], []).append(year * np.diff(np.log(values)))
    baseline, rows = np.mean(growth.pop(against), axis=0), []
    for strategy, own in growth.items():
        excess = np.array(own) - baseline
        edge = mean_by_blocks(excess, max(2 * period, round(len(baseline) ** (1 / 3))))
        tracking_error = float(np.sqrt(excess.var(axis=1).mean() / year))
        ratio = np.array(edge) / (tracking_error if tracking_error > _LEAST_TRACKING_ERROR else np.nan)
        correlation = mean_by_blocks(correlations[strategy], 1) if strategy in correlations else [np.nan] * 3
        rows.append(
            {"strategy": strategy, "learned": strategy in LEARNERS, "seeds": len(own)}
            | _columns("edge", "", edge)
            | {"verdict": verdict(edge), "against": against}
            | _columns("information_ratio", "information_ratio_", ratio)
            | _columns("rank_correlation", "rank_correlation_", correlation)
        )
    return pa.Table.from_pylist(rows)
