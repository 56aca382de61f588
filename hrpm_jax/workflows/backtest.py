"""`hrpm backtest`: every strategy through the test days, with the executor working each order."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hrpm_jax import config
from hrpm_jax.allocation.backtest import Record, Schedule
from hrpm_jax.allocation.brokers import ExecutorBroker, InstantBroker
from hrpm_jax.allocation.portfolio import Allocator, Broker
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import closes_on
from hrpm_jax.data.sources import read_index
from hrpm_jax.errors import DataError, RunError
from hrpm_jax.execution.baselines import MarketOrder, Twap
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.report.console import progress_bar, say, show_table
from hrpm_jax.report.page import write_report
from hrpm_jax.report.portfolio_tables import metrics_table, verdict_sentences
from hrpm_jax.runs.folder import locked, read_stages
from hrpm_jax.runs.writing import write_csv, write_parquet
from hrpm_jax.stats.metrics import performance
from hrpm_jax.workflows import results
from hrpm_jax.workflows.allocators import schedule_of
from hrpm_jax.workflows.caveats import caveats
from hrpm_jax.workflows.look_ahead import check_own_executors
from hrpm_jax.workflows.own_strategies import record_own_strategies
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study, start
from hrpm_jax.workflows.train import holds_capital
from hrpm_jax.workflows.trained import TrainedRun, as_trained, check_benchmark

_CAPITAL_MULTIPLES = (0.1, 10, 100)


def backtest(
    settings: Settings, allocators: Mapping[str, Allocator] | None = None, executor: Executor | None = None
) -> pa.Table:
    """Backtest the run in `settings.out`. Returns the rows of `metrics.csv`.

    Your own `allocators` go through it beside the others, and your own `executor` works every order instead.
    """
    study = Study.open(as_trained(start(settings)))
    index = index_on_test_days(config.checked(settings), study)
    with locked(study.settings.out):
        trained = TrainedRun.load(study).joined_by(allocators or {}, executor)
        if executor is not None:
            check_own_executors(draw_samples(study).test, {type(executor).__name__: executor})
        return backtest_in(trained, index)


def index_on_test_days(settings: Settings, study: Study) -> np.ndarray | None:
    if (index := read_index(settings)) is None:
        return None
    dates = study.dataset.dates[study.split.test]
    closes = closes_on(index, dates)
    if np.isnan(closes).any():
        raise DataError(f"{settings.index}: the index has no close for the test day {dates[np.isnan(closes)][0]}")
    return closes


def backtest_in(trained: TrainedRun, index: np.ndarray | None) -> pa.Table:
    study, out, schedule = trained.study, trained.study.settings.out, schedule_of(trained.study)
    check_benchmark(study.settings, list(trained.allocators), index is not None)
    broker = trained.broker(study.settings.child_orders, (MarketOrder(), Twap()) * study.settings.portfolio.compare)
    with progress_bar("Backtesting", 1) as tick:
        record = trained.record(broker)
        tick(1)
    _check_targets(trained, record, schedule)
    record_own_strategies(trained)
    if broker.logged:
        write_parquet(
            results.children_table(study, record, [trained.runs[run] for run in broker.logged], schedule),
            out / "child_orders.parquet",
        )
    elif (out / "child_orders.parquet").exists():
        say("child_orders.parquet is from an earlier backtest; --child-orders writes it again.")
    weights = results.weights_table(study, record, trained.runs, schedule)
    trades = results.trades_table(study, record, trained.runs, schedule, trained.real_books)
    equity = results.equity_table(study, record, trained.runs, index)
    metrics = results.metrics_of(equity, record, schedule, study.days_a_year)
    correlations = results.rank_correlations(study, record, trained.runs, schedule)
    benchmark = study.settings.portfolio.benchmark
    verdicts = results.verdicts_of(equity, schedule.period, study.days_a_year, benchmark, correlations)
    for name, table in (("weights", weights), ("trades", trades), ("equity", equity)):
        write_parquet(table, out / f"{name}.parquet")
    write_csv(metrics, out / "metrics.csv")
    write_csv(verdicts, out / "verdicts.csv")
    if study.settings.portfolio.compare:
        write_parquet(_comparison(trained, broker, record), out / "comparison.parquet")
    noted = caveats(study, record, trained.runs, schedule)
    write_report(out, trained.executor_name, study.settings.portfolio.compare, [*noted, *study.assumptions])
    show_table(*metrics_table(metrics, trades))
    say("\n".join(filter(None, [*verdict_sentences(verdicts), read_stages(out)["allocator"]["executor_note"], *noted])))
    return metrics


def _check_targets(trained: TrainedRun, record: Record, schedule: Schedule) -> None:
    """The built-in strategies are defined within the market's rules. The user's own must keep to them too."""
    settings = trained.study.settings
    for run, (name, _) in enumerate(trained.runs):
        if not np.isfinite(np.asarray(record.targets[:, run])).all():
            raise RunError(f"{name} gave a weight that is not a number")
        if name in trained.own and record.cut[:, run].any():
            date = trained.study.dataset.dates[schedule.decisions[record.cut[:, run].argmax()]]
            raise RunError(
                f"the weights of {name} on {date} are {'short, or ' * (not settings.market.shorting)}over "
                f"{settings.market.gross_exposure:.0%} in all. Change the strategy, or train a run that allows them "
                "with market.shorting and market.gross_exposure"
            )


def _comparison(trained: TrainedRun, broker: ExecutorBroker, record: Record) -> pa.Table:
    """What the hierarchy adds: each strategy's return with other executors, and with other amounts of capital."""
    capital, name = trained.study.settings.portfolio.capital, trained.executor_name
    cases: list[tuple[str, float, Broker]] = [
        ("instant", capital, InstantBroker()),
        ("market", capital, replace(broker, choice=1)),
        ("twap", capital, replace(broker, choice=2)),
    ]
    amounts = [capital * multiple for multiple in _CAPITAL_MULTIPLES]
    cases += [(name, amount, broker) for amount in amounts if holds_capital(trained.study, amount)]
    values = {(name, capital): record.value}
    with progress_bar("Comparing executors and capital", len(cases)) as tick:
        for executor, amount, own in cases:
            values[executor, amount] = trained.record(own, amount, fees=executor != "instant").value
            tick(1)
    year = trained.study.days_a_year
    rows = [
        {"strategy": strategy, "seed": seed, "executor": executor, "capital": amount, **performance(curve, year)}
        for (executor, amount), value in values.items()
        for (strategy, seed), curve in zip(trained.runs, value.to_host().T, strict=True)
    ]
    return pa.Table.from_pylist(rows)
