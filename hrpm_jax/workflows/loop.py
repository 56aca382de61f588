"""The one training loop: progress, validation, the choice of checkpoint, saving and resuming."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax.errors import RunError
from hrpm_jax.report.console import progress_bar
from hrpm_jax.rl.learner import Learner, State, advance
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import curve_path
from hrpm_jax.runs.writing import write_parquet
from hrpm_jax.stats.intervals import lower_bounds

_PROGRESS_TICKS = 50


class Curve(NamedTuple):
    """A row for each check, the first before any training. Rows not yet reached are NaN."""

    seconds: np.ndarray
    """Training time so far, without compilation and validation."""
    loss: np.ndarray
    score: np.ndarray
    merit: np.ndarray
    """The score's gain on the untrained policy, less `evidence` standard errors of that gain."""

    @staticmethod
    def blank(checks: int, seeds: int) -> "Curve":
        return Curve(np.full(checks, np.nan), *np.full((3, checks, seeds), np.nan))

    @property
    def chosen(self) -> np.ndarray:
        """Each seed's check of greatest merit. It is the first unless training has shown a gain."""
        return np.nanargmax(self.merit, axis=0)

    @property
    def chosen_score(self) -> np.ndarray:
        return np.take_along_axis(self.score, self.chosen[None], axis=0)[0]


class Training(NamedTuple):
    """A checkpoint. Every array of `state` and `best` has a leading axis of seeds."""

    state: State
    best: Any
    """Each seed's parameters at its chosen check."""
    curve: Curve


@jax.jit
def _init(learner: Learner, seeds: jax.Array) -> State:
    return jax.vmap(lambda seed: learner.init(jax.random.PRNGKey(seed)))(seeds)


@jax.jit
def _score(learner: Learner, params: Any) -> jax.Array:
    return jax.lax.map(learner.score, params)


advance_seeds = jax.jit(jax.vmap(advance, (None, 0, None)), donate_argnums=1)


def check_updates(updates: int, checks: int) -> np.ndarray:
    """The numbers of updates after which a learner is validated and saved."""
    return np.unique(np.linspace(0, updates, checks + 1).round().astype(int))


def train_learner(learner: Learner, seeds: Sequence[int], marks: np.ndarray, evidence: float, path: Path) -> Training:
    """Train all seeds at once, checking at `marks`, and going on from the checkpoint at `path` if there is one."""
    state, curve = _init(learner, np.array(seeds, np.int32)), Curve.blank(len(marks), len(seeds))
    best, untrained = jax.device_get((state.params, _score(learner, state.params)))
    if path.exists():
        state, best, curve = checkpoints.restore(path, Training(state, best, curve))
    else:
        curve.seconds[0], curve.score[0], curve.merit[0] = 0, untrained.mean(axis=1), 0
    done = int(np.isfinite(curve.seconds).sum())

    with progress_bar(f"Training {path.stem}", marks[-1], marks[done - 1]) as tick:
        if done < len(marks):  # compile off the clock
            state, _ = jax.block_until_ready(advance_seeds(learner, jax.device_put(state), 0))
        for check in range(done, len(marks)):
            began, steps, loss = time.perf_counter(), marks[check] - marks[check - 1], np.zeros(len(seeds))
            for part in np.diff(check_updates(steps, -(-_PROGRESS_TICKS // len(marks)))).tolist():
                state, part_loss = advance_seeds(learner, state, part)
                loss += np.asarray(part_loss) * part / steps
                tick(part)
            curve.seconds[check] = curve.seconds[check - 1] + time.perf_counter() - began
            params, scores = jax.device_get((state.params, _score(learner, state.params)))
            if not all(np.isfinite(array).all() for array in (loss, scores, *jax.tree.leaves(params))):
                kept = f" {path} keeps the last good checkpoint." if path.exists() else ""
                raise RunError(
                    f"the loss of {path.stem} is not a number by update {marks[check]}. "
                    f"Try a lower learning rate, with another --out.{kept}"
                )
            curve.loss[check], curve.score[check] = loss, scores.mean(axis=1)
            curve.merit[check] = lower_bounds(scores - untrained, evidence)
            best = _where(curve.chosen == check, params, best)
            checkpoints.save(path, Training(state, best, curve))
    write_parquet(_curve_table(curve, seeds, marks), curve_path(path))
    return Training(state, best, curve)


def _where(mask: np.ndarray, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)


def _curve_table(curve: Curve, seeds: Sequence[int], marks: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "seed": np.tile(seeds, len(marks)),
            "update": marks.repeat(len(seeds)),
            "seconds": curve.seconds.repeat(len(seeds)),
            "loss": curve.loss.ravel(),
            "validation_score": curve.score.ravel(),
            "chosen": (np.arange(len(marks))[:, None] == curve.chosen).ravel(),
        }
    )


def load_best(path: Path, params: Any, seeds: int, marks: np.ndarray) -> tuple[Any, Curve]:
    """A finished training's chosen parameters and its curve. `params` gives one seed's shapes."""
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((seeds, *leaf.shape), leaf.dtype), params)
    saved = checkpoints.restore(path, {"best": shapes, "curve": Curve.blank(len(marks), seeds)})
    if np.isnan(saved["curve"].seconds).any():
        raise RunError(f"{path}: training has not finished; run its command again to resume it")
    return saved["best"], saved["curve"]
