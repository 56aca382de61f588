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
from hrpm_jax.runs.writing import write_parquet

_PROGRESS_TICKS = 50


class Curve(NamedTuple):
    """A row for each check, the first before any training. Rows not yet reached are NaN."""

    seconds: np.ndarray
    """Training time so far, without compilation and validation."""
    loss: np.ndarray
    score: np.ndarray


class Training(NamedTuple):
    """A checkpoint. Every array of `state` and `best` has a leading axis of seeds."""

    state: State
    best: Any
    """Each seed's parameters at its highest validation score."""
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


def train_learner(
    learner: Learner, seeds: Sequence[int], marks: np.ndarray, folder: Path, name: str
) -> Training:
    """Train all seeds at once, checking at `marks`, from the checkpoint in `folder` if there is one."""
    path, seed_array = folder / f"{name}.npz", np.array(seeds, np.int32)
    curve = Curve(np.full(len(marks), np.nan), *np.full((2, len(marks), len(seeds)), np.nan))
    if path.exists():
        shapes = jax.eval_shape(_init, learner, seed_array)
        state, best, curve = checkpoints.restore(path, Training(shapes, shapes.params, curve))
    else:
        state = _init(learner, seed_array)
        best = jax.device_get(state.params)
    done = int(np.isfinite(curve.seconds).sum())

    with progress_bar(f"Training the {name}", marks[-1], marks[max(done - 1, 0)]) as tick:
        if done < len(marks):
            state, _ = jax.block_until_ready(
                advance_seeds(learner, jax.device_put(state), 0)
            )  # compile off the clock
        for check in range(done, len(marks)):
            began, steps, loss = (
                time.perf_counter(),
                marks[check] - marks[max(check - 1, 0)],
                np.zeros(len(seeds)),
            )
            for part in np.diff(check_updates(steps, -(-_PROGRESS_TICKS // len(marks)))).tolist():
                state, part_loss = advance_seeds(learner, state, part)
                loss += np.asarray(part_loss) * part / steps
                tick(part)
            seconds = time.perf_counter() - began + curve.seconds[check - 1] if check else 0.0
            score, params = np.asarray(_score(learner, state.params)), jax.device_get(state.params)
            if not all(np.isfinite(array).all() for array in (loss, score, *jax.tree.leaves(params))):
                kept = f"; {path} keeps the last good checkpoint" if check else ""
                raise RunError(
                    f"the {name}'s loss is not a number by update {marks[check]}: lower the learning rate{kept}"
                )
            best = _where(score > curve.score[:check].max(axis=0, initial=-np.inf), params, best)
            curve.seconds[check], curve.loss[check], curve.score[check] = (
                seconds,
                loss if check else np.nan,
                score,
            )
            checkpoints.save(path, Training(state, best, curve))
    write_parquet(_curve_table(curve, seeds, marks), folder / f"{name}_curve.parquet")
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
        }
    )


def load_best(path: Path, params: Any, seeds: int, marks: np.ndarray) -> tuple[Any, np.ndarray]:
    """A finished training's chosen parameters and their scores. `params` gives one seed's shapes."""
    like = {
        "best": jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((seeds, *leaf.shape), leaf.dtype), params),
        "curve": {"score": np.empty((len(marks), seeds))},
    }
    saved = checkpoints.restore(path, like)
    if np.isnan(saved["curve"]["score"]).any():
        raise RunError(f"{path}: training has not finished; run its command again to resume it")
    return saved["best"], saved["curve"]["score"].max(axis=0)
