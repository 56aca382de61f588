"""A backtest's record as the tables of a run's folder, in shares and currency."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hrpm_jax.allocation.backtest import Record, Schedule
from hrpm_jax.data.bar_reader import read_bars
from hrpm_jax.errors import DataError
from hrpm_jax.stats.metrics import performance
from hrpm_jax.workflows.study import Study

Runs = Sequence[tuple[str, int]]
"""Each run's strategy and seed."""

_STALE_INDEX_DAYS = 7


def _keys(runs: Runs, run: np.ndarray, dates: np.ndarray) -> dict[str, np.ndarray]:
    strategies, seeds = map(np.array, zip(*runs, strict=True))
    return {"strategy": strategies[run], "seed": seeds[run], "date": dates}


def weights_table(study: Study, record: Record, runs: Runs, schedule: Schedule) -> pa.Table:
    """Target weights of stocks. Cash is what they leave."""
    weights = np.asarray(record.targets, np.float64).transpose(1, 0, 2)[..., 1:]
    run, period, stock = np.indices(weights.shape).reshape(3, -1)
    keys = _keys(runs, run, study.dataset.dates[schedule.decisions][period])
    return pa.table(keys | {"symbol": np.array(study.dataset.symbols)[stock], "weight": weights.ravel()})


def trades_table(study: Study, record: Record, runs: Runs, schedule: Schedule, real: np.ndarray) -> pa.Table:
    """A row for each order. `real` is a [day, stock] mask of the real books."""
    trades, lot = record.trades, study.settings.market.lot
    run, period, kind, stock = np.nonzero(np.asarray(trades.ordered).transpose(1, 0, 2, 3))
    rows, days = (period, run, kind, stock), np.array(schedule.decisions)[period] + 1
    ordered, quantity = (np.asarray(lots, np.int64)[rows] * lot for lots in (trades.ordered, trades.lots))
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
            "kind": np.array(["rebalance", "cover"])[kind],
            "book": np.where(real[days, stock], "real", "simulated"),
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


def metrics_of(equity: pa.Table) -> pa.Table:
    curves = equity.group_by(["strategy", "seed"], use_threads=False).aggregate([("value", "list")]).to_pylist()
    return pa.Table.from_pylist(
        [
            {
                "strategy": curve["strategy"],
                "seed": curve["seed"],
                **performance(np.array(curve["value_list"])),
            }
            for curve in curves
        ]
    )


def index_closes(study: Study) -> np.ndarray | None:
    """The latest close of the index on each test day, if there is an index."""
    path, dates = study.settings.index, study.dataset.dates[study.split.test]
    if path is None:
        return None
    bars = read_bars([path], study.settings.data)
    if len(bars["symbol"].unique()) > 1:
        raise DataError(f"{path}: holds more than one symbol, so it is not one index")
    known = bars["date"].to_numpy()
    latest = np.searchsorted(known, dates, side="right") - 1
    if (missing := (latest < 0) | ((dates - known[latest]).astype(int) > _STALE_INDEX_DAYS)).any():
        raise DataError(f"{path}: the index has no close for the test day {dates[missing][0]}")
    return bars["close"].to_numpy()[latest]
