"""The days on which allocators are trained and judged, in each walk-forward fold."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.workflows.study import Study

_LEAST_PERIODS = 12


def purged_folds(study: Study) -> int:
    """As many as the settings ask for, if each has three periods. With too few days for any, validation days serve."""
    own = study.settings.portfolio
    periods = (study.split.validation.stop - study.first_decision) // own.period
    return min(own.purged_folds, periods // 3) if periods >= _LEAST_PERIODS else 0


def arenas_of(study: Study, broker: CurveBroker, trains: bool = True) -> list[list[Arena]]:
    """For each walk-forward fold: its own arena, and then one with each purged fold held out.

    With purged folds, its own has every day before its test days. With none, it validates on as many days as the
    first fold does, just before its test days, and trains on all before those. All share one compiled learner.
    """
    own, count, first = study.settings.portfolio, purged_folds(study), study.first_decision
    arena = Arena.of(own, study.history, broker, study.split, study.panel if trains else None)
    if not count:
        return [[arena.until(end - len(study.split.validation))] for end in study.fold_starts]
    spans = [list(pairwise(np.linspace(first, end, count + 1).astype(int).tolist())) for end in study.fold_starts]
    room = min(max(start - first, study.fold_starts[0] - stop - own.period) for start, stop in spans[0])
    arena = replace(arena, room=room, held_out_periods=max(stop - start for start, stop in spans[-1]) // own.period)
    return [
        [arena.until(end, span) for span in (None, *held)] for end, held in zip(study.fold_starts, spans, strict=True)
    ]


def forecast_for(study: Study, arena: Arena) -> Forecast:
    """From the arena's training days alone."""
    return study.moments.without(int(arena.end)).without(*arena.held_out.tolist()).best()
