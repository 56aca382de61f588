"""What every training command starts from: checked settings, the data, and its split."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hrpm_jax import config, devices, hosts
from hrpm_jax.allocation.backtest import Schedule
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.forecast import Moments
from hrpm_jax.allocation.own_parts import signals_of
from hrpm_jax.allocation.panel import Panel, build_panel
from hrpm_jax.config import Settings
from hrpm_jax.data.account import Account, sentences
from hrpm_jax.data.builtin import PLANTED
from hrpm_jax.data.dataset import Dataset, assemble
from hrpm_jax.data.sources import read_sources
from hrpm_jax.data.split import Split, split_days
from hrpm_jax.data.universe import slots_of
from hrpm_jax.errors import DataError, SettingsError
from hrpm_jax.execution.calibration import calibrated
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.market.bars import extra_scales
from hrpm_jax.market.history import History, build_history
from hrpm_jax.market.mandate import check_groups
from hrpm_jax.market.recordings import Recordings
from hrpm_jax.report.console import say
from hrpm_jax.report.tables import counted
from hrpm_jax.stats.metrics import days_a_year
from hrpm_jax.workflows.inherit import as_first_format

_PARTS = ("training", "validation", "test")
_NO_TICK = (
    "On {:.0%} of the simulated stock-days the prices show no tick, so it is taken as 0.01% of the price. "
    "market.tick sets it."
)


def start(settings: Settings) -> Settings:
    """Check the settings, and make ready the machines that they name."""
    settings = as_first_format(config.checked(settings))
    hosts.start(settings.machine)
    devices.limit_memory(settings.machine.memory_gb)
    return settings


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` places from all through `count`."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


@dataclass(frozen=True)
class Study:
    settings: Settings
    dataset: Dataset
    split: Split
    history: History
    execution_params: ExecutionParams

    @staticmethod
    def open(settings: Settings) -> Study:
        """Read and check the data. Nothing is written."""
        settings, account = start(settings), Account()
        study = Study.of(settings, assemble(*read_sources(settings, account)))
        say("\n".join([study.provenance, *account.summary()]))
        return study

    @staticmethod
    def of(settings: Settings, dataset: Dataset) -> Study:
        split = split_days(dataset.dates, settings.split)
        for name, part in zip(_PARTS, split, strict=True):
            if not dataset.tradable[part.start : part.stop].any():
                raise DataError(
                    f"too few days for the split: no stock can be traded on the {name} days. A stock needs "
                    "volume on the day, and on an earlier day for its trailing statistics"
                )
        check_groups(settings.portfolio, dataset.groups)
        history = build_history(dataset, settings, extra_scales(dataset, split.train))
        study = Study(settings, dataset, split, history, ExecutionParams.of(settings, history))
        return replace(study, history=study.simulating()) if history.simulates else study

    @cached_property
    def recordings(self) -> Recordings:
        return Recordings(self.dataset, self.settings.market.lot, self.history.steps, self.history.levels)

    @property
    def first_decision(self) -> int:
        """The first training day with a full window."""
        return self.split.train.start + self.settings.portfolio.window_days - 1

    @cached_property
    def fold_starts(self) -> list[int]:
        """The first test day of each walk-forward fold. Allocators are fitted on the days before it."""
        own = self.settings.portfolio
        numbers = Schedule(self.split.test, own.period, own.folds).fold_numbers
        return [self.split.validation.stop + bisect_left(numbers, fold) * own.period for fold in range(own.folds)]

    @cached_property
    def panel(self) -> Panel:
        """The members of each day, up to the last fold's test days."""
        slots, own = slots_of(self.dataset.member[: self.fold_starts[-1]]), self.settings.portfolio
        broker = CurveBroker.costless(CurveBroker.midpoint_of(self.execution_params, self.history.steps))
        panel = build_panel(self.history, broker, slots, own.period, signals_of(own))
        if not (finite := np.isfinite(np.asarray(panel.features)).all(axis=(1, 2))).all():
            raise SettingsError(
                f"portfolio.features = {own.features} is not a finite number on {self.dataset.dates[finite.argmin()]}. "
                "A new stock repeats its first bar, and a halted one has no volume"
            )
        return panel

    @cached_property
    def moments(self) -> Moments:
        return Moments.of(self.panel, range(self.first_decision, self.fold_starts[-1]), self.settings.portfolio.period)

    @property
    def shard_tapes(self) -> int:
        """The most tapes on the devices at once."""
        return max(1, self.settings.execution.shard_steps // self.history.steps)

    def simulating(self) -> History:
        """The history with its simulator calibrated on up to a shard of the training days' real books."""
        train = slice(self.split.train.start, self.split.train.stop)
        stocks, days = np.nonzero(((self.dataset.book_index >= 0) & self.dataset.tradable)[train].T)
        rows = evenly(len(days), self.shard_tapes)
        history = calibrated(
            self.history, self.recordings.onto, train.start + days[rows], stocks[rows], self.execution_params.mark_steps
        )
        return replace(history, simulates=True)

    @property
    def provenance(self) -> str:
        dataset, given = self.dataset, self.settings.bars or self.settings.books
        source = "Your data" if given else "No data given, so this is the built-in market, whose prices are generated"
        source += f" {PLANTED}" * (self.settings.planted and not given)
        real = (dataset.book_index >= 0)[dataset.tradable].mean()
        parts = list(zip(_PARTS, self.split, strict=True))[: None if self.settings.split.test else -1]
        spans = ", ".join(f"{name} {self.dates(part)}" for name, part in parts)
        return (
            f"{source}: {counted(len(dataset.symbols), 'stock')}, {len(dataset.dates)} days. Books are real on "
            f"{real:.0%} of stock-days and simulated on the rest.\nDays: {spans}."
            + "".join(f"\n{line}" for line in self.assumptions)
        )

    @property
    def assumptions(self) -> list[str]:
        """What was dropped, repaired or assumed in the data, and in the books that stand in for missing ones."""
        dataset, notes = self.dataset, sentences(self.dataset.notes)
        if self.history.simulates and (names := self.settings.data.book_columns):
            notes.append(f"Simulated books have 0 for {', '.join(names)} (data.book_columns).")
        if not self.history.simulates or self.settings.market.tick:
            return notes
        unknown = np.isnan(dataset.ticks[dataset.tradable & (dataset.book_index < 0)]).mean()
        return notes + [_NO_TICK.format(unknown)] * bool(unknown >= 0.05)

    def dates(self, part: range) -> str:
        return f"{self.dataset.dates[part[0]]} to {self.dataset.dates[part[-1]]}"

    @cached_property
    def days_a_year(self) -> int:
        """As the data have them, over the test days or at least a quarter."""
        return days_a_year(self.dataset.dates[: self.split.test.stop], len(self.split.test))

    @property
    def sizes(self) -> Array:
        return jnp.asarray(np.array(self.settings.execution.sizes, np.float32))

    def identity(self, *sections: str) -> dict[str, Any]:
        """All that decides a stage's result: the data, its split, the first seed and the named settings."""
        values = config.to_dict(self.settings)
        return {
            "symbols": f"{', '.join(self.dataset.symbols[:8])} ({len(self.dataset.symbols)} in all)",
            "data": self.dataset.fingerprint,
            **{f"{name} days": self.dates(part) for name, part in zip(_PARTS, self.split, strict=True)},
            **{name: values[name] for name in ("seed", "checks")},
            **{f"data.{name}": values["data"][name] for name in ("step_seconds", "latency_ms", "levels")},
            **{f"{section}.{name}": value for section in sections for name, value in values[section].items()},
        }

    def saved_settings(self) -> dict[str, Any]:
        return resolved(self.settings)


def resolved(settings: Settings) -> dict[str, Any]:
    """The settings as they are saved, with paths that hold from any working folder."""
    values = config.to_dict(settings)
    for name in ("bars", "books"):
        values[name] = [str(Path(path).resolve()) for path in values[name]]
    for name in ("index", "executor", "universe", "groups"):
        values[name] = values[name] and str(Path(values[name]).resolve())
    for name in ("splits", "answers"):
        values["data"][name] = values["data"][name] and str(Path(values["data"][name]).resolve())
    return {name: value for name, value in values.items() if name not in ("out", "machine", "child_orders")}
