"""The one training loop: progress, validation, the choice of checkpoint, saving and resuming."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax.errors import RunError
from hrpm_jax.report.console import progress_bar
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.rl.learner import Learner, State
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.events import scalar_log
from hrpm_jax.runs.folder import curve_path
from hrpm_jax.runs.writing import write_parquet
from hrpm_jax.stats.gates import Trials, lower_bounds, shows_gain

_PROGRESS_TICKS = 30
_SHORTEST_TURN = 4


class Curve(NamedTuple):
    """A row for each check, the first before any training. Rows not yet reached are NaN."""

    seconds: np.ndarray
    """Training time so far, without compilation and validation."""
    loss: np.ndarray
    score: np.ndarray
    merit: np.ndarray
    """The score's gain on the untrained policy, less `evidence` standard errors of that gain.

    It is at most 0 once a training has ended whose checks, taken together, show no gain.
    """

    @staticmethod
    def blank(checks: int, seeds: int) -> Curve:
        return Curve(np.full(checks, np.nan), *np.full((3, checks, seeds), np.nan))

    @property
    def chosen(self) -> np.ndarray:
        """Each seed's check of greatest merit. It is the first unless training has shown a gain."""
        return np.nanargmax(self.merit, axis=0)

    @property
    def chosen_score(self) -> np.ndarray:
        return np.take_along_axis(self.score, self.chosen[None], axis=0)[0]


class Training(NamedTuple):
    """A checkpoint. Every array of `state` and `best` has a leading axis of the cohort's members."""

    state: State
    best: Any
    """Each seed's parameters at its chosen check."""
    curve: Curve
    gains: Any
    """[check, member, trial]: the validation scores, less the untrained policy's."""


class Course(NamedTuple):
    """How a cohort is trained."""

    path: Path
    """Of its checkpoint."""
    seeds: Sequence[int]
    marks: np.ndarray
    evidence: float | None
    """Standard errors by which training must beat the untrained policy, over all checks. None chooses the last."""
    identity: Mapping[str, Any]
    """All that decides the result. A checkpoint made for another is refused."""
    shards: int = 1
    trials: Trials = Trials.of_periods()
    """Of the learners' `score`."""
    judges: int = 0
    """How many more members each learner has. They are trained and saved, but have no curve and are never chosen."""

    @property
    def turns(self) -> np.ndarray:
        """The updates at which each shard's turn begins. They go round twice, if that leaves each enough updates."""
        updates = int(self.marks[-1])
        return check_updates(
            updates, 1 if self.shards == 1 else min(2 * self.shards, max(updates // _SHORTEST_TURN, 1))
        )[:-1]


def check_updates(updates: int, checks: int) -> np.ndarray:
    """The numbers of updates after which a learner is validated and saved."""
    return np.unique(np.linspace(0, updates, checks + 1).round().astype(int))


def train_cohort(
    learners: Callable[[int], Sequence[Learner]],
    course: Course,
    judges: Sequence[Learner] = (),
    score: Callable[[Cohort, Any], Any] = Cohort.score,
) -> Training:
    """Train every seed of the learners at once, going on from the course's checkpoint if there is one.

    `learners` gives them with a shard of their data. A learner whose loss stops being a number is left with NaN
    in its curve while the others go on; it is an error once that is so of all. `score` gives [member, trial] for
    all but the `judges`, from the parameters of all.
    """
    path, marks, turns, held = course.path, course.marks, course.turns, dict[int, Cohort]()

    def cohort_at(update: int) -> Cohort:
        shard = int(np.searchsorted(turns, update, side="right") - 1) % course.shards
        if shard not in held:
            held.clear()
            held[shard] = Cohort.of(learners(shard), course.seeds, judges)
        return held[shard]

    state = jax.device_get(cohort_at(0).init())
    members, first = len(state.update) - len(judges), state.params

    def of_seeds(tree: Any) -> Any:
        return jax.tree.map(lambda field: field[:members], tree)

    start, best, curve = of_seeds(first), of_seeds(first), Curve.blank(len(marks), members)
    if path.exists():
        like = {"state": state, "best": best, "curve": curve}
        state, best, curve = itemgetter(*like)(checkpoints.restore(path, like, course.identity))
    gains: Any = checkpoints.optional(path, "gains")
    if (done := max(int(np.isfinite(curve.seconds).sum()), 1)) < len(marks):
        untrained = np.asarray(score(cohort_at(0), first))
        curve.seconds[0], curve.score[0], curve.merit[0] = 0, untrained.mean(axis=1), 0
        blank = np.zeros((len(marks), *untrained.shape), np.float32)  # checks saved without theirs show none
        gains = blank if gains is None else checkpoints.restore(path, {"gains": blank}, course.identity)["gains"]
        with progress_bar(f"Training {path.stem}", marks[-1], marks[done - 1]) as tick, scalar_log(path) as log:
            for check in range(done):
                log(marks[check], _scalars(curve, check, course.seeds))
            jax.block_until_ready(cohort_at(marks[done - 1]).advance(state, 0))  # compile off the clock
            for check in range(done, len(marks)):
                began = time.perf_counter()
                state, loss = _between(cohort_at, state, marks[check - 1], marks[check], turns, len(marks), tick)
                curve.seconds[check] = curve.seconds[check - 1] + time.perf_counter() - began
                scores = np.asarray(score(cohort_at(marks[check] - 1), state.params))
                params = of_seeds(state.params)
                gains[check] = _record(curve, check, params, loss[:members], scores, untrained, course)
                if check == len(marks) - 1:
                    _discard_luck(curve, gains, course)
                best = _where(curve.chosen == 0, start, _where(curve.chosen == check, params, best))
                checkpoints.save(path, Training(state, best, curve, gains)._asdict(), course.identity)
                log(marks[check], _scalars(curve, check, course.seeds))
    write_parquet(_curve_table(curve, course.seeds, marks), curve_path(path))
    return Training(state, best, curve, gains)


def _discard_luck(curve: Curve, gains: np.ndarray, course: Course) -> None:
    """Leave untrained each member whose best check is no better than the best of as many would be by chance."""
    if course.evidence:
        lucky = [not shows_gain(own, course.evidence, course.trials) for own in gains.swapaxes(0, 1)]
        curve.merit[:, lucky] = np.minimum(curve.merit[:, lucky], 0)


def _between(
    cohort_at: Callable[[int], Cohort],
    state: State,
    first: int,
    last: int,
    turns: np.ndarray,
    checks: int,
    tick: Callable,
) -> tuple[State, np.ndarray]:
    """The state at the next check, and each member's mean loss on the way."""
    ticks = first + check_updates(last - first, -(-_PROGRESS_TICKS // checks))
    loss = np.zeros(len(state.update))
    for start, end in pairwise(np.union1d(ticks, turns[(first < turns) & (turns < last)]).tolist()):
        if start and start in turns:
            state = jax.device_get(cohort_at(start).forget(state))
        state, own = jax.device_get(cohort_at(start).advance(state, end - start))
        loss += own * (end - start) / (last - first)
        tick(end - start)
    return state, loss


def _record(
    curve: Curve, check: int, params: Any, loss: np.ndarray, scores: np.ndarray, untrained: np.ndarray, course: Course
) -> np.ndarray:
    """Fill in a check's row of the curve. Returns each member's gain in each trial."""
    arrays = loss, scores, *jax.tree.leaves(params)
    sound = np.all([np.isfinite(array).reshape(len(loss), -1).all(axis=1) for array in arrays], axis=0)
    if not sound.reshape(-1, len(course.seeds)).all(axis=1).any():
        kept = f" {course.path} keeps the last good checkpoint." if course.path.exists() else ""
        raise RunError(
            f"the loss of {course.path.stem} is not a number by update {course.marks[check]}. "
            f"Try a lower learning rate, with another --out.{kept}"
        )
    scores = np.where(sound[:, None], scores, untrained)
    merit = check if course.evidence is None else lower_bounds(scores - untrained, course.evidence, course.trials)
    curve.loss[check], curve.score[check], curve.merit[check] = (
        np.where(sound, each, np.nan) for each in (loss, scores.mean(axis=1), merit)
    )
    return scores - untrained


def _scalars(curve: Curve, check: int, seeds: Sequence[int]) -> dict[str, float]:
    members = range(curve.score.shape[1])
    names = [
        f"point_{each // len(seeds)}_" * (len(members) > len(seeds)) + f"seed_{seeds[each % len(seeds)]}"
        for each in members
    ]
    rows = {"loss": curve.loss[check], "validation_score": curve.score[check]}
    return {
        f"{tag}/{name}": value
        for tag, row in rows.items()
        for name, value in zip(names, row, strict=True)
        if np.isfinite(value)
    }


def _where(mask: np.ndarray, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: np.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old)


def _curve_table(curve: Curve, seeds: Sequence[int], marks: np.ndarray) -> pa.Table:
    check, member = np.indices(curve.score.shape).reshape(2, -1)
    return pa.table(
        {
            **({"point": member // len(seeds)} if member.max() >= len(seeds) else {}),
            "seed": np.array(seeds)[member % len(seeds)],
            "update": marks[check],
            "seconds": curve.seconds[check],
            "loss": curve.loss.ravel(),
            "validation_score": curve.score.ravel(),
            "chosen": check == curve.chosen[member],
        }
    )


def load_best(course: Course, params: Any, learners: int = 1) -> tuple[Any, Any, Curve]:
    """A finished training's chosen parameters, its last ones and its curve. `params` gives one seed's shapes."""
    members = learners * len(course.seeds)

    def shapes(count: int) -> Any:
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape), leaf.dtype), params)

    state = {"params": shapes(members + learners * course.judges)}
    like = {"best": shapes(members), "state": state, "curve": Curve.blank(len(course.marks), members)}
    saved = checkpoints.restore(course.path, like, course.identity)
    if np.isnan(saved["curve"].seconds).any():
        raise RunError(f"{course.path}: training has not finished; run its command again to resume it")
    return saved["best"], saved["state"]["params"], saved["curve"]
