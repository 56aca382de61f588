"""A run's executor and strategies, ready to go through its test days."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hrpm_jax.allocation.backtest import Record, run_backtest
from hrpm_jax.allocation.brokers import ExecutorBroker, usual_paces
from hrpm_jax.allocation.own_parts import behaviour, own_allocators
from hrpm_jax.allocation.portfolio import Allocator, Broker
from hrpm_jax.config import Settings
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.agents.first_network import FirstNetwork
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.import_paths import Behaviour, require_same_code
from hrpm_jax.market.history import History
from hrpm_jax.market.wide import Wide
from hrpm_jax.runs.folder import check_stage, read_stages
from hrpm_jax.workflows import results
from hrpm_jax.workflows.allocators import (
    LEARNERS,
    RESERVED,
    allocator_identity,
    allocator_seeds,
    load_allocators,
    schedule_of,
)
from hrpm_jax.workflows.comparison import check_name, require_numbers
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.saved_executor import load_executor
from hrpm_jax.workflows.study import Study

_PACE_TAPES = 32


@dataclass(frozen=True)
class TrainedRun:
    study: Study
    executor: Executor
    allocators: dict[str, Allocator]
    seen_books: np.ndarray
    """A [day, stock] mask of the books that the executor was trained or chosen on."""
    own: tuple[str, ...] = ()
    """The names of the user's allocators."""

    @staticmethod
    def load(study: Study) -> TrainedRun:
        settings = study.settings
        require_test_days(settings)
        saved = load_executor(settings.executor or settings.out, study)
        identity = allocator_identity(study) | {"executor": saved.fingerprint}
        check_stage(settings.out, "allocator", identity)
        own_behaviour(settings, study.dataset.extra.shape[-1], stage := allocator_stage(settings.out))
        trained = TrainedRun(
            study, saved.executor, load_allocators(study, identity, stage), saved.seen_test_books(study)
        )
        return trained.joined_by(named_allocators(study), None)

    def joined_by(self, allocators: Mapping[str, Allocator], executor: Executor | None) -> TrainedRun:
        """With the user's own strategies. Each is one run, and is the same in every fold."""
        for name in allocators:
            check_name(name, {*RESERVED, *self.own})
        require_numbers((allocators, executor))
        shape = self.study.settings.portfolio.folds, 1
        own = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (*shape, *np.shape(leaf))), dict(allocators))
        joined = self.allocators | {name: own[name] for name in allocators}
        executor = self.executor if executor is None else executor
        return replace(self, allocators=joined, executor=executor, own=(*self.own, *allocators))

    @property
    def executor_name(self) -> str:
        return "bdq" if isinstance(self.executor, Bdq | FirstNetwork) else "custom"

    @property
    def runs(self) -> results.Runs:
        seeds = allocator_seeds(self.study)
        return [(name, seed) for name in self.allocators for seed in (seeds if name in LEARNERS else seeds[:1])]

    @property
    def real_books(self) -> np.ndarray:
        """No order is worked on a book that the executor has seen: a simulated one stands in."""
        return (self.study.dataset.book_index >= 0) & ~self.seen_books

    @cached_property
    def history(self) -> History:
        return (
            self.study.simulating()
            if self.seen_books.any() and not self.study.history.simulates
            else self.study.history
        )

    def broker(self, logged: Sequence[str] = (), others: tuple[Executor, ...] = ()) -> ExecutorBroker:
        """`logged` names the strategies whose first seed's child orders are kept."""
        names = [name for name, _ in self.runs]
        if strangers := set(logged) - set(names):
            raise SettingsError(f"child_orders names {min(strangers)}, which is not among {', '.join(self.allocators)}")
        runs = tuple(sorted(set(map(names.index, logged))))
        params, paces = self.study.execution_params, None
        if self.history.simulates:
            tapes = draw_samples(self.study).train.spread_out(_PACE_TAPES).simulated(self.history)
            paces = jax.device_get(usual_paces((self.executor, *others), tapes, params))
        return ExecutorBroker(self.executor, params, jax.random.PRNGKey(1), others, logged=runs, paces=paces)

    def record(self, broker: Broker | None = None, capital: float | None = None, fees: bool = True) -> Record:
        """A backtest, by default with the run's own executor and capital."""
        history, nothing = self.history, Wide.from_host(0)
        if not fees:
            history = replace(
                history, costs=history.costs._replace(buy_fee=nothing, sale_fee=nothing, exchange_fee=nothing.high)
            )
        start, broker = Wide.from_host(capital or self.study.settings.portfolio.capital), broker or self.broker()
        segments = self._segments(history, broker) if isinstance(broker, ExecutorBroker) else None
        return run_backtest(history, broker, list(self.allocators.values()), start, schedule_of(self.study), segments)

    def _segments(self, history: History, broker: ExecutorBroker) -> Iterator[tuple[History, slice]]:
        """As many trading days at a time as have a shard's worth of real tapes, or of logged ones."""
        days = schedule_of(self.study).trading_days
        real = self.real_books[days]
        each = real.shape[1] if broker.logged else max(real.sum(axis=1).max(), 1)
        length = max(self.study.shard_tapes // each, 1) if real.any() or broker.logged else len(days)
        parts = [slice(first, first + length) for first in range(0, len(days), length)]
        room = max(int(real[part].sum()) for part in parts)
        for part in parts:
            day, stock = np.nonzero(real[part])
            yield self.study.recordings.onto(history, days[part][day], stock, room), part


def require_test_days(settings: Settings) -> None:
    if not settings.split.test:
        raise SettingsError(
            f"{settings.out}: split.test is off, as after `hrpm refit`, so no days are left to test on. Backtest or "
            "audit the run that it came from"
        )


def named_allocators(study: Study) -> dict[str, Allocator]:
    """Those of `portfolio.allocators`."""
    own = own_allocators(study.settings.portfolio, study.dataset.extra.shape[-1])
    for name in own:
        check_name(name, RESERVED)
    require_numbers(own)
    return own


def own_behaviour(settings: Settings, columns: int, stage: dict[str, Any] | None = None) -> Behaviour:
    """Of the user's features and network. They are refused if it is not what a trained `stage` recorded."""
    now = behaviour(settings.portfolio, columns)
    if stage:
        require_same_code(settings.out, "portfolio", settings.portfolio, stage.get("own_parts", {}), now)
    return now


def check_benchmark(settings: Settings, strategies: Sequence[str], has_index: bool) -> None:
    if (name := settings.portfolio.benchmark) == "index" and not has_index:
        raise SettingsError("portfolio.benchmark = index needs the index's bars, as --index")
    if name not in (*strategies, "index"):
        raise SettingsError(f"portfolio.benchmark = {name} must be index or one of {', '.join(strategies)}")


def allocator_stage(folder: Path) -> dict[str, Any]:
    if (stage := read_stages(folder).get("allocator")) is None:
        raise RunError(f"{folder}: holds no allocator; make one with `hrpm train --out {folder}`")
    return stage


def as_trained(settings: Settings) -> Settings:
    """The settings with the index that the run's allocators were trained to see."""
    stage = allocator_stage(settings.out)
    index = stage["settings"]["index"] and Path(stage["settings"]["index"])
    moved = index and settings.index and not index.exists()
    return settings if moved else replace(settings, index=index)
