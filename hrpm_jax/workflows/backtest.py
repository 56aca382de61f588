"""`hrpm backtest`: every strategy through the test days, with the executor working each order."""

from typing import Any

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv

from hrpm_jax.allocation.backtest import Schedule, run_backtest
from hrpm_jax.allocation.brokers import ExecutorBroker
from hrpm_jax.allocation.network import Evaluator, Hrpm
from hrpm_jax.allocation.rules import BuyAndHold, Ucrp
from hrpm_jax.config import Settings
from hrpm_jax.errors import RunError
from hrpm_jax.market.wide import Wide
from hrpm_jax.report.console import progress_bar, say, show_table
from hrpm_jax.report.page import write_report
from hrpm_jax.report.tables import metrics_table
from hrpm_jax.runs.folder import check_stage, locked, read_stages
from hrpm_jax.runs.writing import replacing, write_parquet
from hrpm_jax.workflows import results
from hrpm_jax.workflows.executor import load_executor
from hrpm_jax.workflows.loop import check_updates, load_best
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.train import allocator_identity


def backtest(settings: Settings) -> pa.Table:
    """Backtest the run in `settings.out`. Returns the rows of `metrics.csv`."""
    if "allocator" not in read_stages(settings.out):
        raise RunError(f"{settings.out}: holds no allocator; make one with `hrpm train --out {settings.out}`")
    study = Study.open(settings)
    index = results.index_closes(study)
    with locked(study.settings.out):
        return backtest_in(study, index)


def backtest_in(study: Study, index: np.ndarray | None) -> pa.Table:
    settings, portfolio = study.settings, study.settings.portfolio
    saved = load_executor(settings.executor or settings.out, study)
    check_stage(settings.out, "allocator", allocator_identity(study) | {"executor": saved.fingerprint})
    schedule = Schedule(study.split.test, portfolio.holding_days + 1, portfolio.window_days)
    hidden = saved.seen_books(study) & (study.dataset.book_index >= 0)
    hidden[: schedule.days.start] = False
    if settings.executor:
        trained = saved.stage["identity"]
        say(
            f"The executor was trained on {trained['training days']} and chosen on {trained['validation days']}. "
            f"Simulated books stand in for the {hidden.sum()} real ones of the test days that it has seen."
        )

    allocators: dict[str, Any] = {
        "hrpm": _load_allocator(study),
        "ucrp": Ucrp(),
        "buy_and_hold": BuyAndHold(),
    }
    runs = [("hrpm", seed) for seed in study.seeds] + [(name, settings.seed) for name in list(allocators)[1:]]
    history = study.simulating(hidden) if hidden.any() else study.history
    broker = ExecutorBroker(saved.executor, study.terms, jax.random.PRNGKey(1))
    with progress_bar("Backtesting", 1) as tick:
        counts = (settings.seeds, 1, 1)
        record = run_backtest(
            history, broker, list(allocators.values()), Wide.from_host(portfolio.capital), counts, schedule
        )
        record = jax.device_get(record)
        tick(1)

    trades = results.trades_table(study, record, runs, schedule, np.asarray(history.recorded_index) >= 0)
    equity = results.equity_table(study, record, runs, index)
    metrics = results.metrics_of(equity)
    write_parquet(results.weights_table(study, record, runs, schedule), settings.out / "weights.parquet")
    write_parquet(trades, settings.out / "trades.parquet")
    write_parquet(equity, settings.out / "equity.parquet")
    with replacing(settings.out / "metrics.csv") as stream:
        pyarrow.csv.write_csv(metrics, stream)
    write_report(settings.out)
    show_table(*metrics_table(metrics, trades))
    return metrics


def _load_allocator(study: Study) -> Hrpm:
    settings = study.settings
    network = Evaluator(settings.portfolio.width)
    shapes = jax.eval_shape(
        lambda: network.fresh(jax.random.PRNGKey(0), study.history.bars, settings.portfolio.window_days)
    )
    marks = check_updates(settings.portfolio.updates, settings.checks)
    return Hrpm(load_best(settings.out / "allocator.npz", shapes, settings.seeds, marks)[0], network)
