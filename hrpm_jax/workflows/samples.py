"""The stock-days on which executors are trained, chosen and compared."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from hrpm_jax.errors import SettingsError
from hrpm_jax.market.batching import in_chunks
from hrpm_jax.market.history import History
from hrpm_jax.market.tape import Tape
from hrpm_jax.workflows.study import Study

_LEAST_SIMULATED = 32
_MOST_SIMULATED_STEPS = 1_000_000
"""In one part. It keeps the tapes under a gigabyte, however short a step is."""


class Sample(NamedTuple):
    """Stock-days in order of stock, and their tapes."""

    days: np.ndarray
    stocks: np.ndarray
    tapes: Tape

    def spread_out(self, most: int) -> "Sample":
        """Up to `most` stock-days from all through the sample, as NumPy arrays."""
        rows = np.unique(np.linspace(0, len(self.days) - 1, most).astype(int))
        return jax.tree.map(lambda field: np.asarray(field)[rows], self)


class Samples(NamedTuple):
    train: Sample
    validation: Sample
    test: Sample


@jax.jit
def tapes_of(history: History, key: jax.Array, days: jax.Array, stocks: jax.Array) -> Tape:
    return in_chunks(lambda day, stock: history.tape(key, day, stock), 16)(days, stocks)


def draw_samples(study: Study, parts: Sequence[Sequence[int]] | None = None) -> Samples:
    """Every real tape, and a bounded draw of simulated ones, from three sets of days: the split by default.

    Where a part has real books, simulated ones are kept from swamping them.
    """
    dataset, most, rng = study.dataset, study.settings.execution.simulated_days, np.random.default_rng(0)
    most = min(most, max(_MOST_SIMULATED_STEPS // study.history.steps, 1))
    opening = int(study.terms.opening)
    # Recordings that the trading window misses. The last entry is for a day with no book.
    missed = [not opening - len(book.quotes) + 1 < book.first < opening + study.terms.span for book in dataset.books]
    workable, chosen = dataset.tradable & ~np.array([*missed, False])[dataset.book_index], []
    for part, bound in zip(parts or study.split, (most, -(-most // 4), most), strict=True):
        tradable = (workable & np.isin(np.arange(len(dataset.dates)), part)[:, None]).T
        if not tradable.any():
            raise SettingsError(
                f"execution.window_start_minutes and execution.window_minutes miss every book from "
                f"{dataset.dates[part[0]]} to {dataset.dates[part[-1]]}"
            )
        kept = tradable & (dataset.book_index >= 0).T
        others = np.flatnonzero(tradable & ~kept)
        count = min(bound, max(kept.sum(), _LEAST_SIMULATED) if kept.any() else bound, len(others))
        edges = np.linspace(0, len(others), count + 1).astype(int)  # strata, so that each stock has its share
        kept.flat[others[rng.integers(edges[:-1], edges[1:])]] = True
        chosen.append(np.nonzero(kept)[::-1])
    tapes = jax.device_get(tapes_of(study.history, jax.random.PRNGKey(0), *np.concatenate(chosen, axis=1)))

    def sample(days: np.ndarray, stocks: np.ndarray, end: int) -> Sample:
        return Sample(days, stocks, jax.device_put(jax.tree.map(lambda field: field[end - len(days) : end], tapes)))

    ends = np.cumsum([len(days) for days, _ in chosen])
    return Samples(*(sample(days, stocks, end) for (days, stocks), end in zip(chosen, ends, strict=True)))
