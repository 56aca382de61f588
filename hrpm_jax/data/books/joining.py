"""A symbol's day, put together from the pieces that its tables have left in the spill."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hrpm_jax.config import DataSettings
from hrpm_jax.data.account import Account
from hrpm_jax.data.books import tapes, totals
from hrpm_jax.data.books.clocks import SECOND
from hrpm_jax.data.books.closures import State, closures_of, runs_of
from hrpm_jax.data.books.extra import known_at, updates_of
from hrpm_jax.data.books.queues import queue_bounds, sightings_of
from hrpm_jax.data.books.rows import CROSSES, Piece, book_rows
from hrpm_jax.data.books.sampling import Sampling
from hrpm_jax.data.books.spill import Slot, Spill
from hrpm_jax.data.books.stubs import without_stubs
from hrpm_jax.data.books.tapes import SIDES, BookDay
from hrpm_jax.errors import DataError

Key = tuple[str, np.datetime64]
_WHOLE_DAY = 0.95
_ARRAYS = ("books", "sightings", "trades", "runs", "updates")


@dataclass
class Recording:
    """One table's pieces of one symbol's day, in order."""

    source: str
    size_field: str | None
    has_books: bool
    imported: bool = False
    session_steps: int = 0
    closing_call: float = np.inf
    span: tuple[float, float] = (np.inf, -np.inf)
    slots: dict[str, list[Slot]] = field(default_factory=lambda: {name: [] for name in _ARRAYS})
    """Of each piece's arrays."""
    notes: Counter[str] = field(default_factory=Counter)

    def add(self, piece: Piece, spill: Spill, first: bool = False) -> None:
        self.session_steps, self.closing_call = piece.session_steps, piece.closing_call
        self.span = min(self.span[0], piece.span[0]), max(self.span[1], piece.span[1])
        for name, slots in self.slots.items():
            slots.insert(0 if first else len(slots), spill.put(getattr(piece, name)))
        self.notes.update(piece.notes)


def _pieces(recordings: Iterable[Recording], name: str, spill: Spill) -> Iterator[np.ndarray]:
    return (spill.get(slot) for each in recordings for slot in each.slots[name])


def recording_of(day: BookDay, stored: Sampling, source: str, settings: DataSettings, spill: Spill) -> Recording:
    """An imported tape, as a recording to join with others. Its own marks stand, and no others are looked for."""
    step, times = settings.step_seconds * SECOND, stored.times(day.first + np.arange(len(day.quotes)))
    quotes, decisions = day.quotes[..., : settings.levels], times % step == 0
    first, last = -(-times[0] // step), times[-1] // step
    span, within = (first * step, last * step), (times >= first * step) & (times <= last * step)
    closed = times[:0] if day.tradable is None else times[decisions & ~day.tradable]
    runs = np.vstack([[*span, State.SOUND], runs_of(closed, np.full(len(closed), State.CLOSED), step)])
    trades = np.empty((0, 3)) if day.trades is None else day.trades
    ends = stored.times(day.first + 1 + trades[:, 0])
    sightings = [sightings_of(times, quotes)]
    if day.queues is not None:  # a bound does what a book of that size would do at the end of its step
        bounds = day.quotes[:-1].copy()
        bounds[:, 1::2] = day.queues[:-1]
        sightings.append(sightings_of(times[1:], bounds[..., : settings.levels]))
    piece = Piece(
        day.symbol,
        day.date,
        day.session_steps // stored.rows_per_step * stored.step // step,
        np.inf,
        span,
        book_rows(times[within], quotes[within]),
        np.vstack(sightings),
        np.column_stack([ends, -(-ends // step), trades[:, 1:]]),
        runs,
        updates_of(times, (day.extra[name] for name in settings.book_columns), stored),
        day.notes,
    )
    recording = Recording(source, None if day.trades is None else "trade_size", True, imported=True)
    recording.add(piece, spill)
    return recording


def joined(
    key: Key, recordings: list[Recording], spill: Spill, settings: DataSettings, account: Account
) -> BookDay | None:
    """A day from all its recordings. Those that overlap must be copies, since trades would otherwise count twice."""
    kept: list[Recording] = []
    for recording in sorted(recordings, key=lambda recording: recording.span):
        for other in kept:
            alike = (recording.has_books and other.has_books) or (recording.size_field and other.size_field)
            if alike and (recording.span[0] < other.span[1] or recording.span == other.span):
                ours, theirs = (_tape(key, [each], spill, settings) for each in (recording, other))
                if not recording.has_books or not other.has_books or not tapes.same(ours, theirs):
                    raise DataError(
                        f"{other.source} and {recording.source} both hold {key[0]} at one time on {key[1]}, "
                        "and differ; leave one of them out"
                    )
                account.note(key[0], "days that a second file repeats", 1)
                break
        else:
            kept.append(recording)
    day = _tape(key, kept, spill, settings)
    if day is None:
        recorded = any(each.span[1] >= 0 and (each.has_books or each.size_field) for each in kept)
        account.note(key[0], "days dropped with under one step of books", recorded)
    return day


def _tape(key: Key, recordings: list[Recording], spill: Spill, settings: DataSettings) -> BookDay | None:
    """The books and trades, where they could be traded, and what was done to them."""
    sampling = Sampling.asked_for(settings)
    if (books := _snapshots(recordings, sampling, spill)) is None:
        return None
    (first, rows), steps = books, recordings[0].session_steps
    quotes = rows[:: sampling.rows_per_step]
    closures = closures_of(
        np.concatenate(list(_pieces(recordings, "runs", spill))),
        steps,
        sampling.step,
        settings.longest_gap_minutes * 60 * SECOND,
        min(each.closing_call for each in recordings),
    )
    counts, trades = Counter(closures.minutes), None
    if size_fields := sorted({each.size_field for each in recordings if each.size_field}):
        time, snapshot, price, size = np.hstack([_trades(recordings, name, spill, counts) for name in size_fields])
        traded = (size > 0) & (price > 0) & (snapshot > first) & (snapshot < first + len(quotes))
        crosses = traded & closures.in_auctions(time)
        counts[CROSSES] += int(crosses.sum())
        trades = np.compress(traded & ~crosses, [time, price, size], axis=1).T

    def tape(own: Sampling, shown: np.ndarray) -> BookDay:
        every = own.rows_per_step
        tradable = closures.tradable[first : first + len(quotes)].repeat(every)[: len(shown)]
        day = BookDay(*key, every * steps, every * first, shown, None, tradable=None if tradable.all() else tradable)
        times = own.times(day.first + np.arange(len(shown)))
        day = day._replace(extra=known_at(times, _pieces(recordings, "updates", spill), settings.book_columns))
        if trades is not None:
            stepped = np.column_stack([own.rows(trades[:, 0]) - 1 - day.first, trades[:, 1:]])
            day = day._replace(trades=tapes.add_up_trades(stepped))
        if not all(each.imported for each in recordings):
            day = without_stubs(day, touch_only=True)
        if trades is None:
            return day
        return day._replace(queues=queue_bounds(times, day.quotes, trades, _pieces(recordings, "sightings", spill)))

    day = tape(sampling._replace(latency=0), quotes)
    if sampling.latency:
        day = day._replace(with_arrivals=tape(sampling, rows))
    if day.quotes is not quotes:
        counts["snapshots whose best price was a stub quote"] = int((day.quotes != quotes).any((1, 2)).sum())

    notes = +counts
    for each in recordings:
        notes.update(each.notes)
    for what, holds in (
        ("part days", len(quotes) < _WHOLE_DAY * steps),
        ("days with no record of trades", trades is None),
    ):
        notes.pop(what, None)  # an imported tape has said so of itself
        if holds:
            notes[what] = 1
    return day._replace(notes={what: int(count) for what, count in sorted(notes.items())})


def _snapshots(recordings: list[Recording], sampling: Sampling, spill: Spill) -> tuple[int, np.ndarray] | None:
    """The first step that has a book, and the latest book at each row of the sampling from there to the last step."""
    pieces = list(_pieces((each for each in recordings if each.has_books), "books", spill))
    if sum(map(len, pieces)) < 2:
        return None
    sides = [piece[:, 1:].reshape(len(piece), len(SIDES), (piece.shape[1] - 1) // len(SIDES)) for piece in pieces]
    levels = min(each.shape[2] for each in sides)
    quotes, time = (
        np.concatenate([each[..., :levels] for each in sides]),
        np.concatenate([each[:, 0] for each in pieces]),
    )
    order = time.argsort(kind="stable")
    first, last = (-(-time[order[[0, -1]]] // sampling.step)).astype(int).tolist()
    if first == last:
        return None
    times = sampling.times(np.arange(first * sampling.rows_per_step, last * sampling.rows_per_step + 1))
    return first, quotes[order[time[order].searchsorted(times, side="right") - 1]]


def _trades(recordings: list[Recording], size_field: str, spill: Spill, counts: Counter[str]) -> np.ndarray:
    """[(time, snapshot, price, own size), row], from the recordings that give their volume in this way."""
    rows = np.concatenate(
        list(_pieces((each for each in recordings if each.size_field == size_field), "trades", spill))
    )
    rows = rows.T.take(rows[:, 0].argsort(kind="stable"), axis=1)
    if size_field == "total" or (size_field == "volume" and totals.counts_up(rows[3])):
        counts["days whose volume column is taken as the total so far"] += size_field == "volume"
        counts["totals of volume that stepped back"] += int((np.diff(rows[3]) < 0).sum())
        rows[3] = totals.traded_sizes(rows[3])
    elif size_field == "volume":
        counts["days whose volume column is taken as each row's own"] += 1
    return rows
