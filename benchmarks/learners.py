"""Validation markout against training time, for the grid and the replay learner.

Each point is a whole training at one budget of updates, with its checkpoint chosen as usual, averaged over
seeds that are trained one at a time. Compilation and validation are not on the clock.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from hrpm_jax.config import Settings, override
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.figures import new_figure
from hrpm_jax.workflows.executor import train_executor
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study

BUDGETS = {"grid": (15, 25, 50, 100, 200, 400), "replay": (5_000, 20_000, 60_000)}


def result(study, samples, learner, updates, seed):
    with tempfile.TemporaryDirectory() as folder:
        changes = {
            "execution": {"learner": learner, "updates": updates},
            "replay": {"updates": updates},
        }
        study = replace(study, settings=override(study.settings, changes | {"out": folder, "seed": seed, "seeds": 1}))
        curve = train_executor(study, samples)
    return curve.seconds[-1], -curve.chosen_score[0]


def main(settings):
    study = Study.open(settings)
    samples, rows, means = draw_samples(study), [], {}
    figure, (axes,) = new_figure()
    for learner, budgets in BUDGETS.items():
        runs = np.array(
            [
                [result(study, samples, learner, updates, seed) for seed in study.settings.seed_range()]
                for updates in budgets
            ]
        )
        seconds, markout = means[learner] = runs.mean(axis=1).T
        axes.plot(seconds, markout, marker="o", label=learner)
        axes.fill_between(seconds, runs[..., 1].min(axis=1), runs[..., 1].max(axis=1), alpha=0.2)
        rows += [[learner, str(n), f"{s:.2f}", f"{m:.2f}"] for n, s, m in zip(budgets, seconds, markout, strict=True)]
    axes.set(
        xscale="log", xlabel="training seconds", ylabel="validation markout, bp", title="Mean and range over seeds"
    )
    axes.legend()
    Path(settings.out).mkdir(parents=True, exist_ok=True)
    figure.savefig(settings.out / "learners.png")
    show_table(f"The plot is {settings.out / 'learners.png'}", ["learner", "updates", "seconds", "markout, bp"], rows)
    seconds, best = means["replay"][:, means["replay"][1].argmin()]
    sooner = means["grid"][0][means["grid"][1] <= best]
    reached = f"in {sooner[0]:.2f} s, {seconds / sooner[0]:.0f} times sooner" if len(sooner) else "at no budget"
    say(f"Replay's best is {best:.2f} bp, after {seconds:.1f} s. The grid learner reaches it {reached}.")


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
