"""Bootstrap intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
_DRAWS = 2000


class Estimate(NamedTuple):
    """A figure with its interval. The ends are NaN where there is too little data for one."""

    mean: float
    low: float
    high: float


def mean_by_days(values: np.ndarray, dates: np.ndarray) -> Estimate:
    """The mean, with an interval from resampling whole days, since a day's orders share its market.

    For a paired comparison, pass differences. The interval is the bootstrap's standard error times
    Student's t, because with few days the bootstrap's own percentiles are too narrow.
    """
    _, day = np.unique(dates, return_inverse=True)
    totals, counts = np.bincount(day, values), np.bincount(day)
    mean, days = float(values.mean()), len(counts)
    if days < 2:
        return Estimate(mean, np.nan, np.nan)
    drawn = np.random.default_rng(0).integers(days, size=(_DRAWS, days))
    error = (totals[drawn].sum(axis=1) / counts[drawn].sum(axis=1)).std() * (days / (days - 1)) ** 0.5
    reach = float(stdtrit(days - 1, (1 + LEVEL) / 2) * error)
    return Estimate(mean, mean - reach, mean + reach)
