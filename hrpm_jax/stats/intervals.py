"""Bootstrap intervals."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

LEVEL = 0.95
_DRAWS = 2000
_LEAST_BLOCKS = 4
_LEAST_EDGE = 0.01


class Estimate(NamedTuple):
    """A figure with its interval. The ends are NaN where there is too little data for one."""

    mean: float
    low: float
    high: float


def mean_by_days(values: np.ndarray, dates: np.ndarray) -> Estimate:
    """The mean, with an interval from resampling whole days, since a day's orders share its market.

    For a paired comparison, pass differences.
    """
    _, day = np.unique(dates, return_inverse=True)
    totals, counts = np.bincount(day, values), np.bincount(day)
    mean, days = float(values.mean()), len(counts)
    if days < 2:
        return Estimate(mean, np.nan, np.nan)
    drawn = np.random.default_rng(0).integers(days, size=(_DRAWS, days))
    return _around(mean, totals[drawn].sum(axis=1) / counts[drawn].sum(axis=1), days)


def mean_by_blocks(values: np.ndarray, block: int) -> Estimate:
    """The mean of [seed, day] values, with an interval from resampling both seeds and circular blocks of days.

    Blocks keep the dependence between nearby days. All seeds share each draw of days, as they share the market.
    """
    seeds, days = values.shape
    mean, blocks, rng = float(values.mean()), days // block, np.random.default_rng(0)
    if blocks < _LEAST_BLOCKS:
        return Estimate(mean, np.nan, np.nan)
    block_means = np.mean([np.roll(values, -lag, axis=1) for lag in range(block)], axis=0)
    by_seed = rng.multinomial(blocks, np.full(days, 1 / days), _DRAWS) @ block_means.T / blocks
    return _around(
        mean, np.take_along_axis(by_seed, rng.integers(seeds, size=(_DRAWS, seeds)), axis=1).mean(axis=1), blocks
    )


def _around(mean: float, draws: np.ndarray, units: int) -> Estimate:
    """The bootstrap's standard error times Student's t. With few units its own percentiles are too narrow."""
    reach = float(stdtrit(units - 1, (1 + LEVEL) / 2) * draws.std() * (units / (units - 1)) ** 0.5)
    return Estimate(mean, mean - reach, mean + reach)


def lower_bounds(gains: np.ndarray, evidence: float) -> np.ndarray:
    """The mean of each row of trials, less `evidence` standard errors, widened by Student's t for few trials."""
    trials = gains.shape[1]
    if evidence == 0:
        return gains.mean(axis=1)
    if trials < 2:
        return np.full(len(gains), -np.inf)
    return gains.mean(axis=1) - stdtrit(trials - 1, ndtr(evidence)) * gains.std(axis=1, ddof=1) / trials**0.5


def verdict(edge: Estimate) -> str:
    """What a yearly edge shows. Two near copies of one portfolio can differ surely, but by too little to matter."""
    if edge.low * edge.high > 0 and abs(edge.mean) < _LEAST_EDGE:
        return "no evidence of an edge worth 1% a year"
    if edge.low > 0:
        return "evidence of an edge"
    return "evidence that it does worse" if edge.high < 0 else "no evidence of an edge"
