"""Linear forecasts of each stock's return over the others' in the next period, fitted on the host in float64."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from hrpm_jax.allocation.panel import Panel
from hrpm_jax.stats.gates import normal_score

_PERIODS_IN_A_BLOCK = 4
"""Returns overlap within a period, so their noise is measured on blocks of several."""
_SWEEPS, _LEAST_SLAB, _LEAST_CHANCE = 40, 9.0, 0.2
_PRIOR_FEATURES = 4.0
"""How many useless features are taken to have been seen already, in judging what share of them is of use."""
_DAILY_PREMIUM = 0.02
"""In percent: what stocks are taken to earn over cash, until the data say otherwise by `_SURE` standard errors."""
_SURE = 3.0
_PENALTIES = np.geomspace(1e-3, 1e3, 13)
_FOLDS = 5


class Forecast(NamedTuple):
    """Returns are in percent a period."""

    coefficients: Float[Array | np.ndarray, " feature"]
    spread: Float[Array | np.ndarray, ""]
    """The forecast's standard deviation across stocks."""
    market: Float[Array | np.ndarray, ""]
    """The mean stock's expected return."""
    persistence: Float[Array | np.ndarray, ""]
    """The share of a forecast that is left a period later."""

    @staticmethod
    def blank(features: int) -> Forecast:
        return Forecast(np.zeros(features, np.float32), *np.zeros(3, np.float32))


class Moments(NamedTuple):
    """Sums over the stocks and decision days of each period, from which any set of periods can be fitted."""

    first: np.ndarray
    """Each period's first decision day."""
    observations: np.ndarray
    gram: np.ndarray
    """Features by features."""
    lagged: np.ndarray
    """Features by those of a period before."""
    cross: np.ndarray
    """Features by returns."""
    market: np.ndarray
    period: int

    @staticmethod
    def of(panel: Panel, days: range, period: int) -> Moments:
        """A stock counts on a day when it could have been both bought and sold, which leaves out locked limits."""
        features, returns, stocks = (np.asarray(field) for field in (panel.features, panel.returns, panel.stocks))
        usable, rows = np.asarray(panel.eligible) & (np.asarray(panel.capacity) > 0).all(axis=-1), []
        for first in days[::period]:
            own = np.arange(first, min(first + period, days.stop))
            mask, earlier = usable[own], np.maximum(own - period, 0)
            market = (returns[own] * mask).sum(axis=1) / mask.sum(axis=1).clip(1)
            x, y = features[own][mask].astype(float), (returns[own] - market[:, None])[mask]
            before = (features[earlier] * (stocks[earlier] == stocks[own])[..., None])[mask]
            rows.append((first, len(y), x.T @ x, x.T @ before, x.T @ y, market.mean()))
        firsts, count, gram, lagged, cross, market = map(np.array, zip(*rows, strict=True))
        return Moments(firsts, count, gram, lagged, cross, market, period)

    def without(self, start: float, stop: float = np.inf) -> Moments:
        """Purged of every period whose returns touch these days, and of the one after them."""
        kept = (self.first + 2 * self.period < start) | (self.first >= stop + self.period)
        return self._only(kept)

    def _only(self, kept: np.ndarray) -> Moments:
        first, count, gram, lagged, cross, market = (field[kept] for field in self[:-1])
        return Moments(first, count, gram, lagged, cross, market, self.period)

    def sparse(self) -> Forecast:
        """The posterior mean under a spike-and-slab prior, by coordinate-wise variational Bayes.

        Each useless feature in a forecast adds a standard error of noise, and each is paid for in turnover. So a
        feature gets a weight only as far as it stands out, given how many others do. Its standard error comes from
        the scatter between blocks of days, which allows for stocks that move together.
        """
        gram, cross = self.gram.sum(axis=0), self.cross.sum(axis=0)
        if len(self.first) < 2 * _PERIODS_IN_A_BLOCK:
            return self._forecast(cross * 0)
        sizes, starts = np.diag(gram).clip(1e-6 * self.observations.sum() + 1e-30), self.first[::_PERIODS_IN_A_BLOCK]
        residuals = self.cross - self.gram @ self._ridge(_PENALTIES[0])
        blocks = np.add.reduceat(residuals, np.searchsorted(self.first, starts))
        errors = np.sqrt((blocks**2).sum(axis=0) * len(blocks) / (len(blocks) - 1)).clip(1e-9 * sizes) / sizes
        coefficients, chances, scores = np.zeros((3, len(cross)))
        share, slab = 1 / (1 + _PRIOR_FEATURES), _LEAST_SLAB
        order = np.argsort(-np.abs(cross) / np.sqrt(sizes), kind="stable")  # or a proxy could take a feature's place
        for _ in range(_SWEEPS):
            kept, prior = slab / (1 + slab), np.log(share / (1 - share)) - np.log1p(slab) / 2
            for place in order:
                estimate = (
                    cross[place] - gram[place] @ coefficients + gram[place, place] * coefficients[place]
                ) / sizes[place]
                scores[place] = estimate / errors[place]
                chances[place] = expit(prior + kept * scores[place] ** 2 / 2)
                coefficients[place] = chances[place] * kept * estimate * (chances[place] > _LEAST_CHANCE)
            share = (chances.sum() + 0.1) / (len(chances) + _PRIOR_FEATURES)
            slab = max(float(chances @ scores**2 / chances.sum().clip(1e-30)) - 1, _LEAST_SLAB)
        return self._forecast(coefficients)

    def ridge(self) -> Forecast:
        """With the penalty whose squared error is least over purged folds."""
        return self._forecast(self._ridge(_PENALTIES[self._ridge_errors().sum(axis=1).argmin()]))

    def best(self) -> Forecast:
        """Whichever errs less over purged folds. To displace a sparse one that works, the ridge needs a clear lead.

        One strong column among many useless ones suits the first. Real prices have many weak signs, which suit the
        second, and none of which stands out alone.
        """
        if len(self.first) < 3 * _PERIODS_IN_A_BLOCK:
            return self.sparse()
        ridge, sparse = (
            min(self._ridge_errors(), key=np.sum),
            self._errors(lambda rest: [rest.sparse().coefficients])[0],
        )
        starts = np.arange(0, len(ridge), _PERIODS_IN_A_BLOCK)
        lead, proof = (normal_score(np.add.reduceat(gains, starts)) for gains in (sparse - ridge, -sparse))
        return self.ridge() if lead > np.clip(proof, 0, 1) else self.sparse()

    def _ridge_errors(self) -> np.ndarray:
        return self._errors(lambda rest: list(map(rest._ridge, _PENALTIES)))

    def _errors(self, fits: Callable[[Moments], list]) -> np.ndarray:
        """[fit, period]: squared errors less those of no forecast, each fold's from coefficients fitted without it."""
        errors = [np.zeros((len(fits(self._only(self.first < 0))), 0))]  # for when there is no period at all
        for held in filter(len, np.array_split(self.first, _FOLDS)):
            own = self._only(np.isin(self.first, held))
            each = np.array(fits(self.without(held[0], held[-1] + self.period)), float)
            errors.append(np.einsum("kf,pfk->kp", each, own.gram @ each.T) - 2 * each @ own.cross.T)
        return np.hstack(errors)

    def _ridge(self, penalty: float) -> np.ndarray:
        """The penalty is on features scaled to unit variance, for each observation."""
        gram = self.gram.sum(axis=0)
        sizes = np.diag(gram).clip(1e-6 * self.observations.sum() + 1e-30)
        return np.linalg.solve(gram + np.diag(penalty * sizes), self.cross.sum(axis=0))

    def _forecast(self, coefficients: np.ndarray) -> Forecast:
        variance, lagged = (coefficients @ field.sum(axis=0) @ coefficients for field in (self.gram, self.lagged))
        market = _DAILY_PREMIUM * self.period
        if len(surprises := self.market - market) > 2 * _PERIODS_IN_A_BLOCK:
            # Each is a mean of overlapping returns, which hides a third of their variance.
            noise = _SURE**2 * 1.5 * surprises.var(ddof=1) / len(surprises)
            market += surprises.mean() * max(1 - noise / max(surprises.mean() ** 2, 1e-30), 0)
        spread, persistence = np.sqrt(max(variance, 0) / max(self.observations.sum(), 1)), lagged / max(variance, 1e-30)
        return Forecast(*(np.asarray(each, np.float32) for each in (coefficients, spread, market, persistence)))
