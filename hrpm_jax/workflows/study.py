"""What every training command starts from: checked settings, the data, and its split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.data.dataset import Dataset, assemble, read_sources
from hrpm_jax.data.split import Split, split_days
from hrpm_jax.errors import DataError
from hrpm_jax.execution.orders import Terms
from hrpm_jax.market.calibrate import calibrated
from hrpm_jax.market.history import History, build_history
from hrpm_jax.report.console import say

_PARTS = ("training", "validation", "test")


@dataclass(frozen=True)
class Study:
    settings: Settings
    dataset: Dataset
    split: Split
    history: History
    terms: Terms

    @staticmethod
    def open(settings: Settings) -> "Study":
        """Read and check the data. Nothing is written."""
        settings = config.checked(settings)
        study = Study.of(settings, assemble(*read_sources(settings)))
        say(study.provenance)
        return study

    @staticmethod
    def of(settings: Settings, dataset: Dataset) -> "Study":
        split = split_days(dataset.dates, settings.split)
        for name, part in zip(_PARTS, split, strict=True):
            if not dataset.tradable[part.start : part.stop].any():
                raise DataError(
                    f"too few days for the split: no stock can be traded on the {name} days. A stock needs "
                    "volume on the day, and on an earlier day for its trailing statistics"
                )
        history = build_history(dataset, settings, split.train)
        study = Study(settings, dataset, split, history, Terms.of(settings, history))
        return replace(study, history=study.simulating()) if history.simulates else study

    def simulating(self, hidden: np.ndarray | bool = False) -> History:
        """The history with a calibrated simulator, which also stands in for a mask of the real books."""
        history = calibrated(self.history, self.split.train, self.terms.mark_steps)
        return replace(history, recorded_index=jnp.where(hidden, -1, history.recorded_index), simulates=True)

    @property
    def provenance(self) -> str:
        dataset, given = self.dataset, self.settings.bars or self.settings.books
        source = "Your data" if given else "No data given, so this is the built-in market, whose prices are generated"
        real = (dataset.book_index >= 0)[dataset.tradable].mean()
        spans = ", ".join(f"{name} {self.dates(part)}" for name, part in zip(_PARTS, self.split, strict=True))
        return (
            f"{source}: {len(dataset.symbols)} stocks, {len(dataset.dates)} days. Books are real on "
            f"{real:.0%} of stock-days and simulated on the rest.\nDays: {spans}."
        )

    def dates(self, part: range) -> str:
        return f"{self.dataset.dates[part[0]]} to {self.dataset.dates[part[-1]]}"

    def seeds(self, default: int = 1) -> range:
        return range(self.settings.seed, self.settings.seed + (self.settings.seeds or default))

    @property
    def sizes(self) -> Array:
        return jnp.array(self.settings.execution.sizes, jnp.float32)

    def identity(self, *sections: str) -> dict[str, Any]:
        """All that decides a stage's result: the data, its split, the first seed and the named settings."""
        values = config.to_dict(self.settings)
        return {
            "data": self.dataset.fingerprint,
            **{f"{name} days": self.dates(part) for name, part in zip(_PARTS, self.split, strict=True)},
            **{name: values[name] for name in ("seed", "checks")},
            **{f"data.{name}": values["data"][name] for name in ("step_seconds", "levels")},
            **{f"{section}.{name}": value for section in sections for name, value in values[section].items()},
        }

    def saved_settings(self) -> dict[str, Any]:
        """The settings for the manifest, with paths that hold from any working folder."""
        values = config.to_dict(self.settings)
        for name in ("bars", "books"):
            values[name] = [str(Path(path).resolve()) for path in values[name]]
        for name in ("index", "executor"):
            values[name] = values[name] and str(Path(values[name]).resolve())
        del values["out"]
        return values
