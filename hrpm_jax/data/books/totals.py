"""Volume that is given as the day's total so far."""

import numpy as np

_TELLING_TOTALS = 3


def counts_up(sizes: np.ndarray, least_rises: int = 0) -> bool:
    """Whether a volume column is the day's total so far. A row's own volume falls as often as it rises."""
    changes = np.diff(sizes)
    rises = np.count_nonzero(changes > 0)
    return bool(rises >= least_rises and 10 * np.count_nonzero(changes < 0) <= rises)


def traded_sizes(totals: np.ndarray) -> np.ndarray:
    """What traded up to each row since the one before, or NaN where that is not known."""
    if not (totals[1:] < totals[:-1]).any():
        return np.append(np.nan, np.diff(totals))[: len(totals)]
    parts = np.split(totals, _restarts(totals))
    return np.concatenate([_rises(part, ends_day=place == len(parts)) for place, part in enumerate(parts, 1)])


def _restarts(totals: np.ndarray) -> list[int]:
    """The rows from which the count starts afresh, as when a new trading day begins within a session."""
    rows = np.flatnonzero(totals > 0)
    rows = rows[np.diff(totals[rows], prepend=0) != 0]
    values = totals[rows]
    falls = np.flatnonzero(values[1:] < values[:-1] / 2) + 1
    return [
        int(rows[fall])
        for fall in falls[falls <= len(values) - _TELLING_TOTALS].tolist()
        if values[fall : fall + _TELLING_TOTALS].max() < values[max(fall - 2, 0)]
    ]


def _rises(totals: np.ndarray, ends_day: bool) -> np.ndarray:
    """A total that the count never reaches again is yesterday's, and one that steps back is a late row."""
    highest = totals[-_TELLING_TOTALS:].max(initial=0) if ends_day else np.inf
    return np.diff(np.fmax.accumulate(np.where(totals > highest, np.nan, totals)), prepend=np.nan)
