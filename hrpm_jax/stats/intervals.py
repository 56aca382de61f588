"""Intervals for a mean over days and seeds, each of which is a source of noise."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import stdtrit

LEVEL = 0.95
_LEAST_BLOCKS = 4
_LEAST_EDGE = 0.01
_FLAT_BAND = 0.4
"""The part of an autoregression's half-power band that is used. Over it, the variance is understated by 5%."""


class Estimate(NamedTuple):
    """A figure with its interval. The ends are NaN where there is too little data for one."""

    mean: float
    low: float
    high: float


def mean_by_days(values: np.ndarray, dates: np.ndarray) -> Estimate:
    """The mean of [order] or [seed, order] values. A day's orders count as one, since they share its market.

    For a paired comparison, pass differences.
    """
    values, day = np.atleast_2d(values), np.unique(dates, return_inverse=True)[1]
    if day.max() == 0:
        return Estimate(float(values.mean()), np.nan, np.nan)
    return mean_of_series(pseudo_values(values, day, int(day.max()) + 1), worth=effective_days(day))


def mean_by_blocks(values: np.ndarray, block: int) -> Estimate:
    """The mean of [seed, day] values, where days less than `block` apart may depend on each other.

    The rows share the market, and are otherwise independent: seeds, or simulated price paths.
    """
    if values.shape[1] // block < _LEAST_BLOCKS:
        return Estimate(float(values.mean()), np.nan, np.nan)
    return mean_of_series(values, block)


def mean_of_series(values: np.ndarray, block: int = 1, worth: float = np.inf, level: float = LEVEL) -> Estimate:
    """The mean of [seed, day] values over two days or more. Days of unequal weight are `worth` fewer.

    The days' variance comes from the series' slowest cosine terms, which are nearly independent even where days
    are not. The seeds' comes from their means. Each gets the Student's t of its own count before they are added,
    since one t for both covers too little when there are two or three seeds.
    """
    (seeds, days), mean, market = values.shape, float(values.mean()), values.mean(axis=0)
    terms = max(round(min(days // block - 1, _independent_terms(market))), 1)
    cosines = dct(values.astype(np.float64), norm="ortho")[:, 1 : terms + 1]
    squared_t = stdtrit(np.maximum([min(terms, worth - 1), seeds - 1], 1), (1 + level) / 2) ** 2
    of_days, of_seeds = squared_t[0] * np.mean(cosines.mean(axis=0) ** 2) / days, 0.0
    if seeds > 1:
        # Each seed's own daily noise shows in both variances, and is counted once.
        in_both = min(squared_t[0] * cosines.var(axis=0, ddof=1).mean() / (seeds * days), of_days)
        of_seeds = max(squared_t[1] * values.mean(axis=1).var(ddof=1) / seeds - in_both, 0)
    reach = float(np.sqrt(of_days + of_seeds))
    return Estimate(mean, mean - reach, mean + reach)


def _independent_terms(series: np.ndarray) -> float:
    """How many cosine terms have about the variance of the mean's, if each day carries on a part of the last."""
    centred, days = series - series.mean(), len(series)
    if not centred.any():
        return days
    carried = centred[1:] @ centred[:-1] / (centred @ centred)
    carried += (1 + 3 * carried) / days + days**-0.5  # its bias in a short series, and one standard error
    return days if carried <= 0 else max(_FLAT_BAND * days * (1 - carried) / (np.pi * carried**0.5), 2)


def pseudo_values(values: np.ndarray, day: np.ndarray, days: int) -> np.ndarray:
    """[row, order] values as a [row, day] series with the same means, and the variance of the jackknife over days.

    `day` is each order's, from 0. Where all days have as many orders, the series is their means.
    """
    mean, counts = values.mean(axis=1, keepdims=True), np.bincount(day, minlength=days)
    excess = np.stack([np.bincount(day, row, days) for row in values - mean])
    influence = (days - 1) * excess / np.maximum(len(day) - counts, 1)
    return mean + influence - influence.mean(axis=1, keepdims=True)


def effective_days(day: np.ndarray) -> float:
    """How many days of equal weight the orders' days are worth."""
    return float(len(day) ** 2 / (np.bincount(day) ** 2).sum())


def verdict(edge: Estimate) -> str:
    """What a yearly edge shows. Two near copies of one portfolio can differ surely, but by too little to matter."""
    if edge.low * edge.high > 0 and abs(edge.mean) < _LEAST_EDGE:
        return "no evidence of an edge worth 1% a year"
    if edge.low > 0:
        return "evidence of an edge"
    return "evidence that it does worse" if edge.high < 0 else "no evidence of an edge"
