"""The stock-days on which executors are trained, chosen and compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from hrpm_jax import devices
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.devices import in_chunks
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.history import History
from hrpm_jax.market.tape import Tape
from hrpm_jax.workflows.study import Study, evenly

_KEY = np.zeros(2, np.uint32)
_LEAST_SIMULATED = _SIMULATED_AT_ONCE = 32
_MOST_SIMULATED_STEPS = 1_000_000
"""In one part. It keeps the tapes under a gigabyte, however short a step is."""


@dataclass(frozen=True)
class Sample:
    """Stock-days, stock by stock. Their tapes are made when they are first asked for."""

    study: Study
    days: np.ndarray
    stocks: np.ndarray

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, rows: np.ndarray | slice) -> Sample:
        return Sample(self.study, self.days[rows], self.stocks[rows])

    def __add__(self, other: "Sample") -> Sample:
        return Sample(self.study, np.append(self.days, other.days), np.append(self.stocks, other.stocks))

    @property
    def real(self) -> np.ndarray:
        return self.study.dataset.book_index[self.days, self.stocks] >= 0

    def spread_out(self, most: int) -> Sample:
        """Up to `most` stock-days, and no more than a shard, from all through the sample."""
        most = min(most, self.study.shard_tapes)
        return self if len(self) <= most else self[evenly(len(self), most)]

    @property
    def shard_count(self) -> int:
        return -(-len(self) // self.study.shard_tapes)

    def shard(self, number: int) -> Sample:
        """Shards are of one size, and each draws on all of the sample. Some end with a repeat to make up the size."""
        count = self.shard_count
        return (
            self if count == 1 else self[np.minimum(number + count * np.arange(-(-len(self) // count)), len(self) - 1)]
        )

    def costs(self, *measures: Callable[[Tape], Any]) -> list[Any]:
        """What each function makes of the tapes, shard by shard, as NumPy arrays with a row for each stock-day."""
        shards = map(self.shard, range(self.shard_count))
        parts = [jax.device_get([measure(shard.dealt) for measure in measures]) for shard in shards]
        return jax.tree.map(lambda *own: np.stack(own, axis=1).reshape(-1, *own[0].shape[1:])[: len(self)], *parts)

    @cached_property
    def dealt(self) -> Tape:
        """The tapes, dealt out to the devices, and padded if they do not divide among them."""
        history = self.study.history
        size = len(self) * history.tape_bytes / jax.device_count()
        devices.require(size, f"{len(self):,} tapes (lower execution.shard_steps)")
        return devices.dealt(lambda rows: self[rows].tapes(), len(self))

    def tapes(self) -> Tape:
        """The tapes, as NumPy arrays."""
        real, parts = self.real, []
        if real.any():
            parts.append(self.study.recordings.stacked(self.days[real], self.stocks[real]))
        if not real.all():
            parts.append(self[~real].simulated(self.study.history))
        places = np.argsort(np.argsort(~real, kind="stable"))
        return jax.tree.map(lambda *fields: np.concatenate(fields)[places], *parts)

    def simulated(self, history: History) -> Tape:
        """Simulated tapes of all the stock-days, as NumPy arrays."""
        parts = []
        for start in range(0, len(self), _SIMULATED_AT_ONCE):  # one size, so one compiled program
            rows = np.minimum(start + np.arange(_SIMULATED_AT_ONCE), len(self) - 1)
            parts.append(jax.device_get(tapes_of(history, _KEY, self.days[rows], self.stocks[rows])))
        return jax.tree.map(lambda *fields: np.concatenate(fields)[: len(self)], *parts)


class Samples(NamedTuple):
    train: Sample
    validation: Sample
    test: Sample


@jax.jit
def tapes_of(history: History, key: jax.Array, days: jax.Array, stocks: jax.Array) -> Tape:
    return in_chunks(lambda day, stock: history.tape(key, day, stock), 16)(days, stocks)


def _holds_window(book: BookDay, opening: int, deadline: int) -> bool:
    """Whether an order can be worked in this window and finished. One that falls due in a halt or a hole cannot.

    What it left unfilled would cost nothing, and so reward an executor for waiting.
    """
    steps = book.first + book.tradable_rows
    if not len(steps):
        return False
    due = min(deadline, steps[-1])
    return bool(due in steps and ((steps >= opening) & (steps < due)).any())


def _stock_order(study: Study) -> np.ndarray:
    """By their first bars, so that tickers do not decide what is drawn. A network for each needs them by number."""
    dataset, stocks = study.dataset, np.arange(len(study.dataset.symbols))
    first = dataset.has_bar.argmax(axis=0)
    return stocks if study.settings.execution.per_stock else np.lexsort((*dataset.prices[first, stocks].T, first))


def draw_samples(study: Study, parts: Sequence[Sequence[int]] | None = None) -> Samples:
    """Every real tape, and a bounded draw of simulated ones, from three sets of days: the split by default.

    Where a part has real books, simulated ones are kept from swamping them.
    """
    dataset, most, rng = study.dataset, study.settings.execution.simulated_days, np.random.default_rng(0)
    most = min(most, max(_MOST_SIMULATED_STEPS // study.history.steps, 1))
    opening = int(study.execution_params.opening)
    missed = [not _holds_window(book, opening, opening + study.execution_params.span) for book in dataset.books]
    # The last entry is for a day with no book.
    workable, chosen = dataset.tradable & ~np.array([*missed, False])[dataset.book_index], []
    order = _stock_order(study)
    for part, bound in zip(parts or study.split, (most, -(-most // 4), most), strict=True):
        tradable = (workable & np.isin(np.arange(len(dataset.dates)), part)[:, None]).T[order]
        if not tradable.any():
            raise SettingsError(
                f"execution.window_start_minutes and execution.window_minutes miss every book from "
                f"{dataset.dates[part[0]]} to {dataset.dates[part[-1]]}, or end where it cannot be traded"
            )
        kept = tradable & (dataset.book_index >= 0).T[order]
        others = np.flatnonzero(tradable & ~kept)
        count = min(bound, max(kept.sum(), _LEAST_SIMULATED) if kept.any() else bound, len(others))
        edges = np.linspace(0, len(others), count + 1).astype(int)  # strata, so that each stock has its share
        kept.flat[others[rng.integers(edges[:-1], edges[1:])]] = True
        stocks, days = np.nonzero(kept)
        chosen.append(Sample(study, days, order[stocks]))
    return Samples(*chosen)
