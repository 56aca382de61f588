"""Halts, calls and holes: the stretches of a day in which nothing can be traded.

Times are microseconds of trading time since the open. A day's rows are summed up as *runs*, each a row of
(first time, last time, `State`), since a day may come in many batches and files.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hrpm_jax.data.books.clocks import SECOND

_LONGEST_FLICKER = 30 * SECOND
"""Feeds lock, cross and empty for moments in continuous trading. The last sound book stands for this long."""
_IN_HOLES = "in holes of the recording (data.longest_gap_minutes)"
Stretches = list[tuple[float, float]]
"""Each is a start and an end."""


class State(IntEnum):
    SOUND = 0
    CROSSED = 1
    """Locked or crossed, as a book is while an auction collects orders."""
    EMPTY = 2
    """With no book, or one that the vendor doubts."""
    HALTED = 3
    RESUMED = 4
    CLOSED = 5
    """Snapshots that an imported tape marks already."""


class Closures(NamedTuple):
    tradable: np.ndarray
    """For each snapshot of the session."""
    auctions: Stretches
    """From each halt or call until the first snapshot after it."""
    minutes: dict[str, int]
    """The time lost, by its cause."""

    def in_auctions(self, times: np.ndarray) -> np.ndarray:
        """Which of these trades are an auction's. The row that starts a call reports the trades before it."""
        found = np.zeros(len(times), bool)
        for start, end in self.auctions:
            found |= (times > start) & (times <= end)
        return found


def runs_of(times: np.ndarray, states: np.ndarray, longest_gap: float) -> np.ndarray:
    """Rows in order of time, as runs of one state with no hole in them."""
    if not len(times):
        return np.empty((0, 3))
    breaks = np.flatnonzero((states[1:] != states[:-1]) | (times[1:] - times[:-1] > longest_gap))
    first, last = np.append(0, breaks + 1), np.append(breaks, len(times) - 1)
    return np.column_stack([times[first], times[last], states[first]])


def closures_of(runs: np.ndarray, session_steps: int, step: int, longest_gap: float, closing_call: float) -> Closures:
    """A day's closures. `closing_call` is when the exchange's own starts, or infinite if it has none."""
    runs = runs[runs[:, 0].argsort(kind="stable")]
    books, times = runs[runs[:, 2] <= State.EMPTY], np.arange(session_steps + 1) * step
    recorded = (times >= books[0, 0]) & (times < books[:, 1].max() + step)
    calls, blanks = _unsound(books)
    causes = (
        ("in halts", _halts(runs)),
        ("in call auctions", [*calls, (closing_call, np.inf)]),
        ("with no book", blanks),
        (_IN_HOLES, _holes(books, longest_gap, min(step, _LONGEST_FLICKER))),
    )
    tradable, auctions, minutes = np.ones(len(times), bool), [], {}
    for start, end, _ in runs[runs[:, 2] == State.CLOSED]:
        tradable[int(start // step) : int(end // step) + 1] = False
    for cause, stretches in causes:
        lost = 0
        for start, end in stretches:
            # Trading does not resume at the close.
            first, after = times.searchsorted([start, end if end < times[-1] else np.inf]).tolist()
            lost += int(np.count_nonzero(tradable[first:after] & recorded[first:after]))
            tradable[first:after] = False
            if cause != _IN_HOLES and start < times[-1]:  # the cross can print a moment after the book reopens
                auctions.append((start, after * step if after > first else end))
        minutes[f"minutes lost {cause}"] = -(-lost * step // (60 * SECOND))
    return Closures(tradable, auctions, minutes)


def _next_sound(books: np.ndarray) -> np.ndarray:
    """For each run, when the first sound one from it on starts."""
    return np.minimum.accumulate(np.where(books[:, 2] == State.SOUND, books[:, 0], np.inf)[::-1])[::-1]


def _unsound(books: np.ndarray) -> tuple[Stretches, Stretches]:
    """The stretches without a sound book that are more than flickers: those with a crossed one, and the rest."""
    sound = books[:, 2] == State.SOUND
    if sound.all():
        return [], []
    ends, latest = _next_sound(books), books[~sound, 1].max()
    if (books[sound, 1] > latest).any():  # the batches of a table out of order overlap, and so do their runs
        ends[np.isinf(ends)] = latest + 1
    lasting = np.minimum(ends, books[:, 1].max()) - books[:, 0] > _LONGEST_FLICKER
    first = ~sound & np.append(True, sound[:-1]) & lasting
    found, crossed = _pairs(books[first, 0], ends[first]), set(ends[books[:, 2] == State.CROSSED].tolist())
    return [each for each in found if each[1] in crossed], [each for each in found if each[1] not in crossed]


def _halts(runs: np.ndarray) -> Stretches:
    events = runs[(runs[:, 2] == State.HALTED) | (runs[:, 2] == State.RESUMED)].tolist()
    ends = [*(start for start, _, _ in events), np.inf][1:]
    return [(start, end) for (start, _, state), end in zip(events, ends, strict=True) if state == State.HALTED]


def _holes(books: np.ndarray, longest_gap: float, grace: int) -> Stretches:
    """The last book before a hole stands for `grace`, so that it reaches its snapshot."""
    known = np.maximum.accumulate(books[:-1, 1])
    gaps = books[1:, 0] - known > longest_gap
    return _pairs(known[gaps] + grace, _next_sound(books)[1:][gaps]) if gaps.any() else []


def _pairs(starts: np.ndarray, ends: np.ndarray) -> Stretches:
    return list(zip(starts.tolist(), ends.tolist(), strict=True))
