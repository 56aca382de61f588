"""Training, validation and test days."""

import datetime
from typing import NamedTuple

import numpy as np

from hrpm_jax.config import SplitSettings
from hrpm_jax.errors import DataError, SettingsError


class Split(NamedTuple):
    """Consecutive ranges of day numbers."""

    train: range
    validation: range
    test: range


def _after(dates: np.ndarray, date: datetime.date) -> int:
    return int(np.searchsorted(dates, np.datetime64(date), side="right"))


def days_between(dates: np.ndarray, settings: SplitSettings) -> range:
    """From `split.start` to `split.end`, which by default is every day."""
    start = int(np.searchsorted(dates, np.datetime64(settings.start))) if settings.start else 0
    return range(start, _after(dates, settings.end) if settings.end else len(dates))


def split_days(dates: np.ndarray, settings: SplitSettings) -> Split:
    """Split by the dates given. Boundaries that are not given keep the proportions 60, 15 and 25."""
    days = days_between(dates, settings)
    start, end = days.start, days.stop
    if not settings.test:
        if settings.train_end or settings.validation_end:
            raise SettingsError("without split.test, split.train_end and split.validation_end cannot be set")
        # The last day stands for the test days, where anything is measured on those.
        train_end = start + round(0.8 * (end - start))
        split = Split(range(start, train_end), range(train_end, end), range(end - 1, end))
        require_days(split, dates, (2, 1, 1), "the executor")
        return split
    train_end = _after(dates, settings.train_end) if settings.train_end else start + round(0.6 * (end - start))
    validation_end = train_end + round(0.375 * (end - train_end))
    if settings.validation_end:
        validation_end = _after(dates, settings.validation_end)
        train_end = train_end if settings.train_end else start + round(0.8 * (validation_end - start))
    split = Split(range(start, train_end), range(train_end, validation_end), range(validation_end, end))
    require_days(split, dates, (2, 1, 1), "the executor")
    return split


def require_days(split: Split, dates: np.ndarray, least: tuple[int, int, int], purpose: str) -> None:
    """Refuse a split whose parts are shorter than `least`."""
    if any(len(part) < count for part, count in zip(split, least, strict=True)):
        raise DataError(
            f"too few days for the split: the {len(dates)} from {dates[0]} to {dates[-1]} give "
            f"{len(split.train)} for training, {len(split.validation)} for validation and {len(split.test)} for "
            f"testing, and {purpose} needs {least[0]}, {least[1]} and {least[2]}; give more data, or move "
            "split.train_end and split.validation_end"
        )
