"""The user's own columns of the books, each as it was last known at a snapshot.

A day may come in many batches and files, so its values wait as *updates*, each a row of (time, column, value).
Times are microseconds of trading time since the open, and a column is a place in `data.book_columns`.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from hrpm_jax.data.books.sampling import Sampling


def updates_of(times: np.ndarray, columns: Iterable[np.ndarray], sampling: Sampling) -> np.ndarray:
    """From rows in order of time: each column's last value for each row of the sampling. NaN is a blank."""
    updates = [np.empty((0, 3))]
    for column, values in enumerate(columns):
        rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(times))
        rows = rows[np.diff(sampling.rows(times[rows]), append=np.inf) != 0]
        updates.append(np.column_stack([times[rows], np.full(len(rows), column), values[rows]]))
    return np.vstack(updates)


def known_at(times: np.ndarray, updates: Iterable[np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Each column's latest value at each time, or NaN before its first. Of updates at one time, the last counts."""
    if not names:
        return {}
    rows, known = np.concatenate(list(updates)), {}
    rows = rows[rows[:, 0].argsort(kind="stable")]
    for column, name in enumerate(names):
        when, _, values = rows[rows[:, 1] == column].T
        known[name] = np.append(np.nan, values)[when.searchsorted(times, side="right")]
    return known
