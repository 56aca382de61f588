"""The Python API. docs/python.md has an example of each part."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import pyarrow as pa

from hrpm_jax import config
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.environment import PortfolioEnv
from hrpm_jax.allocation.portfolio import Allocator, Memoryless, Past, in_proportion
from hrpm_jax.config import DataSettings, OrdersSettings, RefitSettings, Settings
from hrpm_jax.data.split import require_days
from hrpm_jax.errors import UserError
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.baselines import Twap
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.episodes import OrderEnv
from hrpm_jax.execution.live import Instruction, LimitOrder, LiveExecutor, LiveOrder
from hrpm_jax.execution.rewards import StepOutcome
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book, Tape
from hrpm_jax.runs.folder import check_stage, executor_folder, read_stages
from hrpm_jax.workflows import evaluate as evaluation
from hrpm_jax.workflows.allocators import cost_curves
from hrpm_jax.workflows.audit import audit
from hrpm_jax.workflows.backtest import backtest
from hrpm_jax.workflows.importing import import_bars, import_books
from hrpm_jax.workflows.inherit import evaluating, inherited
from hrpm_jax.workflows.orders import orders
from hrpm_jax.workflows.pretrain import pretrain
from hrpm_jax.workflows.refit import refit
from hrpm_jax.workflows.run import run
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.saved_executor import read_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.sweep import sweep
from hrpm_jax.workflows.train import train

__all__ = [
    "MARKET",
    "Allocator",
    "Book",
    "Child",
    "DataSettings",
    "Executor",
    "Instruction",
    "LimitOrder",
    "LiveExecutor",
    "LiveOrder",
    "Memoryless",
    "Order",
    "OrderEnv",
    "OrdersSettings",
    "Past",
    "PortfolioEnv",
    "RefitSettings",
    "Settings",
    "StepOutcome",
    "Study",
    "Tape",
    "UserError",
    "audit",
    "backtest",
    "evaluate",
    "import_bars",
    "import_books",
    "in_proportion",
    "load_data",
    "load_executor",
    "order_env",
    "orders",
    "portfolio_env",
    "pretrain",
    "refit",
    "run",
    "settings",
    "settings_of",
    "sweep",
    "train",
]


def settings(file: Path | str | None = None, /, **changes: Any) -> Settings:
    """The defaults, then a TOML file's settings, then these. A section is a dict: `portfolio={"eta": 0.1}`."""
    return config.override(config.load(Path(file), Settings()) if file else Settings(), changes)


def settings_of(out: Path | str, /, **changes: Any) -> Settings:
    """The settings that a run's folder was made with, then these."""
    return config.override(replace(inherited("backtest", Settings(out=Path(out))), out=Path(out)), changes)


def load_data(settings: Settings) -> Study:
    """The data that the settings name, checked, as `dataset`, with its `split` into days."""
    return Study.open(settings)


def evaluate(run: Path | str, /, executors: Mapping[str, Executor] | None = None, **changes: Any) -> pa.Table:
    """Score a run's executors, and your own, on other `books`, into `out`. The changes are as for `settings`."""
    return evaluation.evaluate(config.override(evaluating(Path(run)), changes), executors)


def load_executor(out: Path | str, executor: str | Executor | None = None) -> LiveExecutor:
    """What a run deploys, or else a tuned rule or `bdq_rejected` by name, or an executor of your own.

    It needs none of the run's data.
    """
    allocator, saved = read_stages(Path(out)).get("allocator"), read_executor(executor_folder(Path(out)))
    check_stage(Path(out), "allocator", {"executor": saved.fingerprint})
    stage, own = saved.stage, saved.stage["settings"]
    working = (allocator or stage)["settings"]["execution"]  # as the run's backtest has them
    symbols, columns = (), tuple(own["data"].get("book_columns", ()))
    if (executor is None and not saved.deploys_rule) or (isinstance(executor, str) and executor == "bdq_rejected"):
        executor = saved.executor if executor is None else saved.rejected
        symbols = tuple(stage["symbols"]) if own["execution"]["per_stock"] else ()
        columns = columns if own["execution"].get("features") else ()
    elif executor is None or isinstance(executor, str):
        executor, columns = saved.rule("pegged" if executor is None else executor), ()
    return LiveExecutor(
        jax.device_put(executor),
        own["data"]["step_seconds"],
        stage["steps"],
        stage["levels"],
        own["market"]["lot"],
        symbols,
        working["keep_queue"],
        working.get("max_participation"),
        columns,
    )


def order_env(data: Study, days: Literal["train", "validation", "test"] = "train") -> OrderEnv:
    """The executor's environment, on up to a shard of one part's tapes."""
    tapes = jax.device_put(getattr(draw_samples(data), days).spread_out(data.shard_tapes).tapes())
    training_set = TrainingSet.of(data.settings, tapes, tapes, data.execution_params, len(data.dataset.symbols))
    return OrderEnv(jax.device_put(jax.device_get(training_set)))


def portfolio_env(data: Study, periods: int = 20, executor: Executor | None = None) -> PortfolioEnv:
    """The allocator's environment, on the training days and an executor's cost curves: by default TWAP's."""
    own = data.settings.portfolio
    require_days(data.split, data.dataset.dates, (own.window_days + own.period + 1, 0, 0), "the allocator")
    arena = Arena.of(
        own, data.history, cost_curves(Twap() if executor is None else executor, draw_samples(data)), data.split
    )
    return PortfolioEnv(arena, jnp.float32(own.eta), own.window_days, arena.periods_up_to(max(periods, 1)))
