"""Whether a run deploys its networks or the tuned rule. It is decided on validation days alone."""

import numpy as np

from hrpm_jax.runs.folder import DEPLOYMENT
from hrpm_jax.runs.writing import write_json
from hrpm_jax.stats.intervals import mean_by_days
from hrpm_jax.workflows.loop import Course, Curve, Training


def deployed_places(curve: Curve) -> list[int]:
    """The places of the seeds whose networks work together: those that beat the rule, if half of all did.

    Otherwise there are none. If one were enough, more seeds would only give noise more chances.
    """
    passed = np.flatnonzero(curve.chosen).tolist()
    return passed if 2 * len(passed) >= len(curve.chosen) else []


def write_deployment(training: Training, course: Course, own_reward: bool, real_books: float) -> None:
    """The saving is each seed's at its chosen check, or at its last if none was chosen."""
    chosen, days, places = training.curve.chosen, course.trials.days, deployed_places(training.curve)
    assert days is not None
    saving = mean_by_days(training.gains[np.where(chosen > 0, chosen, -1), np.arange(len(chosen))], days)
    figures = {
        name: None if np.isnan(value) else value
        for name, value in zip(("gain_bps", "low", "high"), saving, strict=True)
    }
    deployment = {
        "deployed": "bdq" if places else "pegged",
        "seeds": [course.seeds[place] for place in places],
        "evidence": course.evidence,
        "validation": {"days": len(set(days)), "real_books": real_books, "own_reward": own_reward, **figures},
    }
    write_json(deployment, course.path.with_name(DEPLOYMENT))
