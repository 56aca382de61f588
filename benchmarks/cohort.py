"""4 etas by 8 seeds trained as one program, beside a warm loop over the 32 points, on 23 generated stocks."""

from pathlib import Path

import jax
import tyro

from benchmarks.inputs import raw_bars
from benchmarks.timing import repeated, report
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.reinforce import Reinforce
from hrpm_jax.config import Settings, override
from hrpm_jax.data.dataset import assemble
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.workflows.study import Study


def main(json: Path | None = None, updates: int = 30):
    """Each starts, trains for `updates` and is validated. Both share one executor's cost curves, and compile once."""
    study = Study.of(Settings(), assemble(raw_bars(3000, 23)))
    arena = Arena.of(study.settings.portfolio, study.history, CurveBroker.costless(), study.split, study.panel)
    fitted = study.moments.without(study.split.train.stop).ridge()
    learners = [
        Reinforce.of(override(study.settings, {"portfolio": {"eta": eta}}), arena, fitted)
        for eta in (0, 0.01, 0.05, 0.1)
    ]

    def train(cohorts):
        """As the training loop does, it fetches the state after each call."""
        for cohort in cohorts:
            state, _ = jax.device_get(cohort.advance(jax.device_get(cohort.init()), updates))
            jax.device_get(cohort.score(state.params))

    ways = {
        "one program": [Cohort.of(learners, range(8))],
        "a loop": [Cohort.of([each], [seed]) for each in learners for seed in range(8)],
    }
    work = 32 * updates * learners[0].footprint.episodes
    rows = [repeated(name, "episode", work, lambda own=own: train(own), 3)[0] for name, own in ways.items()]
    columns = {
        "seconds": ("seconds", 1, ".2f"),
        "episodes a second": ("per_second", 1, ",.0f"),
        "spread": ("spread", 1, ".0%"),
    }
    report("A sweep's training", rows, columns, json)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
