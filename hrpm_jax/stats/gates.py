"""Whether a training's gain on validation days is more than noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, owens_t, stdtr, stdtrit

from hrpm_jax.stats.intervals import effective_days, pseudo_values


class Trials(NamedTuple):
    """How the trials of a validation depend on each other. By default they are independent."""

    days: np.ndarray | None = None
    """Each one's day. Those of one day share its market."""
    overlap: float = 0.0
    """The correlation of each with the next."""

    @staticmethod
    def of_periods(days: float = np.inf) -> Trials:
        """Successive periods of so many days, each averaged over its first days. The longer, the more they overlap."""
        return Trials(overlap=(1 - days**-2) / (4 + 2 * days**-2))

    def series(self, gains: np.ndarray) -> tuple[np.ndarray, float]:
        """[row, trial] gains with each day's trials as one, and how many independent trials those are worth."""
        if self.days is None:
            return gains, gains.shape[1]
        day = np.unique(self.days, return_inverse=True)[1]
        return pseudo_values(gains, day, int(day.max()) + 1), effective_days(day)

    def standard_errors(self, gains: np.ndarray) -> tuple[np.ndarray, float]:
        """Of each row's mean, and their degrees of freedom. With one trial they are infinite."""
        series, worth = self.series(gains)
        if (count := series.shape[1]) < 2:
            return np.full(len(gains), np.inf), 1
        # Overlap adds to the mean's variance, and hides some of it from the trials' own.
        widening = (count + 2 * self.overlap * (count - 1)) / (count - 2 * self.overlap)
        freedom = max((worth - 1) / (1 + 2 * self.overlap**2), 1)
        return np.sqrt(widening * series.var(axis=1, ddof=1) / count), freedom


def lower_bounds(gains: np.ndarray, evidence: float, trials: Trials) -> np.ndarray:
    """The mean of each row of trials, less `evidence` standard errors, widened by Student's t for few trials."""
    if evidence == 0:
        return gains.mean(axis=1)
    errors, freedom = trials.standard_errors(gains)
    return gains.mean(axis=1) - stdtrit(freedom, ndtr(evidence)) * errors


def shows_gain(gains: np.ndarray, evidence: float, trials: Trials) -> bool:
    """Whether the best of a training's [check, trial] gains is as rare in noise as `evidence` standard errors are.

    That is 2.3% of trainings for 2, however many checks each has. An `evidence` of 0 asks only for a gain.
    """
    gains = gains[gains.any(axis=1)].astype(np.float64)  # a check that changed nothing had no chance to pass
    if evidence == 0 or not len(gains):
        return bool((gains.mean(axis=1) > 0).any())
    errors, freedom = trials.standard_errors(gains)
    best = -ndtri(stdtr(freedom, -np.max(gains.mean(axis=1) / np.maximum(errors, 1e-100))))
    return bool(best > evidence and _chance_of_any(best, trials.series(gains)[0]) < ndtr(-evidence))


def _chance_of_any(score: float, series: np.ndarray) -> float:
    """At most how often noise takes any check past a normal score, given each check's row of trials.

    Either the first check passes, or some check passes and the one before it does not. That is rare where the two
    are alike, so a check that repeats the last costs nothing. Sidak's rate for independent checks is the limit.
    """
    centred = series - series.mean(axis=1, keepdims=True)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-100)
    angles = np.arccos((units[1:] * units[:-1]).sum(axis=1).clip(-1, 1))
    one = ndtr(-score)
    return min(one + 2 * owens_t(score, np.tan(angles / 2)).sum(), -np.expm1(len(series) * np.log1p(-one)))


def normal_score(trials: np.ndarray) -> float:
    """How many standard errors independent trials' mean is above 0, as a normal score, up to 20 either way."""
    if len(trials) < 2 or not trials.any():
        return 0.0
    score = trials.mean() / max(trials.std(ddof=1) / len(trials) ** 0.5, 1e-100)
    return float(np.sign(score) * min(-ndtri(stdtr(len(trials) - 1, -abs(score))), 20))
