"""`hrpm backtest`: every strategy through the test days, with the executor working each order."""

from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax import config
from hrpm_jax.allocation.backtest import Record, run_backtest
from hrpm_jax.allocation.brokers import ExecutorBroker, InstantBroker
from hrpm_jax.allocation.portfolio import Allocator, Broker
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import closes_on, read_index
from hrpm_jax.errors import DataError, RunError
from hrpm_jax.execution.bdq import Bdq
from hrpm_jax.execution.orders import Executor
from hrpm_jax.execution.rules import MarketOrder, Twap
from hrpm_jax.market.history import History
from hrpm_jax.market.wide import Wide
from hrpm_jax.report.console import progress_bar, say, show_table
from hrpm_jax.report.page import write_report
from hrpm_jax.report.portfolio_tables import metrics_table, verdict_sentences
from hrpm_jax.runs.folder import check_stage, locked, read_stages
from hrpm_jax.runs.writing import write_csv, write_parquet
from hrpm_jax.stats.metrics import performance
from hrpm_jax.workflows import results
from hrpm_jax.workflows.allocators import LEARNERS, allocator_identity, allocator_seeds, load_allocators, schedule_of
from hrpm_jax.workflows.executor import load_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.train import holds_capital

_CAPITAL_MULTIPLES = (0.1, 10, 100)


@dataclass(frozen=True)
class TrainedRun:
    """A run's executor and strategies, ready to go through its test days."""

    study: Study
    executor: Bdq
    allocators: dict[str, Allocator]
    seen_books: np.ndarray
    """A [day, stock] mask of the books that the executor was trained or chosen on."""

    @staticmethod
    def load(study: Study) -> "TrainedRun":
        settings = study.settings
        saved = load_executor(settings.executor or settings.out, study)
        check_stage(settings.out, "allocator", allocator_identity(study) | {"executor": saved.fingerprint})
        return TrainedRun(study, saved.executor, load_allocators(study), saved.seen_test_books(study))

    @property
    def runs(self) -> results.Runs:
        seeds = allocator_seeds(self.study)
        return [(name, seed) for name in self.allocators for seed in (seeds if name in LEARNERS else seeds[:1])]

    def history(self) -> History:
        """No order is worked on a book that the executor has seen: a simulated one stands in."""
        return self.study.simulating(self.seen_books) if self.seen_books.any() else self.study.history

    def broker(self, executor: Executor) -> ExecutorBroker:
        return ExecutorBroker(executor, self.study.terms, jax.random.PRNGKey(1))

    def record(self, history: History, broker: Broker | None = None, capital: float | None = None) -> Record:
        """A backtest, by default with the learned executor and the run's own capital."""
        start = Wide.from_host(capital or self.study.settings.portfolio.capital)
        allocators, schedule = list(self.allocators.values()), schedule_of(self.study)
        return jax.device_get(run_backtest(history, broker or self.broker(self.executor), allocators, start, schedule))


def as_trained(settings: Settings) -> Settings:
    """The settings with the index that the run's allocators were trained to see."""
    stage = read_stages(settings.out).get("allocator")
    if stage is None:
        raise RunError(f"{settings.out}: holds no allocator; make one with `hrpm train --out {settings.out}`")
    index = stage["settings"]["index"] and Path(stage["settings"]["index"])
    moved = index and settings.index and not index.exists()
    return settings if moved else replace(settings, index=index)


def backtest(settings: Settings) -> pa.Table:
    """Backtest the run in `settings.out`. Returns the rows of `metrics.csv`."""
    settings = config.checked(settings)
    study = Study.open(as_trained(settings))
    index = index_on_test_days(settings, study)
    with locked(settings.out):
        return backtest_in(study, index)


def index_on_test_days(settings: Settings, study: Study) -> np.ndarray | None:
    if (index := read_index(settings)) is None:
        return None
    dates = study.dataset.dates[study.split.test]
    closes = closes_on(index, dates)
    if np.isnan(closes).any():
        raise DataError(f"{settings.index}: the index has no close for the test day {dates[np.isnan(closes)][0]}")
    return closes


def backtest_in(study: Study, index: np.ndarray | None) -> pa.Table:
    out, trained, schedule = study.settings.out, TrainedRun.load(study), schedule_of(study)
    history = trained.history()
    with progress_bar("Backtesting", 1) as tick:
        record = trained.record(history)
        tick(1)
    weights = results.weights_table(study, record, trained.runs, schedule)
    trades = results.trades_table(study, record, trained.runs, schedule, np.asarray(history.recorded_index) >= 0)
    equity = results.equity_table(study, record, trained.runs, index)
    metrics, verdicts = results.metrics_of(equity, record), results.verdicts_of(equity, schedule.period)
    for name, table in (("weights", weights), ("trades", trades), ("equity", equity)):
        write_parquet(table, out / f"{name}.parquet")
    write_csv(metrics, out / "metrics.csv")
    write_csv(verdicts, out / "verdicts.csv")
    if study.settings.portfolio.compare:
        write_parquet(_comparison(trained, history, record), out / "comparison.parquet")
    write_report(out)
    show_table(*metrics_table(metrics, trades))
    say("\n".join(filter(None, [*verdict_sentences(verdicts), read_stages(out)["allocator"]["executor_note"]])))
    return metrics


def _comparison(trained: TrainedRun, history: History, record: Record) -> pa.Table:
    """What the hierarchy adds: each strategy's return with other executors, and with other amounts of capital."""
    capital, nothing = trained.study.settings.portfolio.capital, Wide.from_host(0)
    free = replace(history, rules=history.rules._replace(buy_fee=nothing, sale_fee=nothing))
    cases: list[tuple[str, float, History, Broker | None]] = [
        ("instant", capital, free, InstantBroker()),
        ("market", capital, history, trained.broker(MarketOrder())),
        ("twap", capital, history, trained.broker(Twap())),
    ]
    amounts = [capital * multiple for multiple in _CAPITAL_MULTIPLES]
    cases += [("bdq", amount, history, None) for amount in amounts if holds_capital(trained.study, amount)]
    values = {("bdq", capital): record.value}
    with progress_bar("Comparing executors and capital", len(cases)) as tick:
        for executor, amount, market, broker in cases:
            values[executor, amount] = trained.record(market, broker, amount).value
            tick(1)
    rows = [
        {"strategy": strategy, "seed": seed, "executor": executor, "capital": amount, **performance(curve)}
        for (executor, amount), value in values.items()
        for (strategy, seed), curve in zip(trained.runs, value.to_host().T, strict=True)
    ]
    return pa.Table.from_pylist(rows)
