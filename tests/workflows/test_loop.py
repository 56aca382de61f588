import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hrpm_jax.errors import RunError
from hrpm_jax.rl.learner import Footprint, State
from hrpm_jax.runs import checkpoints
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.loop import Course, check_updates, load_best, train_cohort

MARKS = check_updates(100, 4)


@struct.dataclass
class Walker:
    """Its parameter counts the updates, with a little noise. It scores best at 50."""

    breaks_at: int = 1000
    scatter: float = 0.0

    footprint = Footprint(100)

    def forget(self, state):
        return state._replace(params=state.params + 1000)

    def init(self, key):
        return State(jnp.float32(0), (), key, jnp.int32(0))

    def update(self, state):
        params = state.params + 1 + 0.01 * jax.random.normal(state.step_key)
        return state._replace(params=params, update=state.update + 1), jnp.where(
            state.update >= self.breaks_at, jnp.nan, 1.0
        )

    def score(self, params):
        return -jnp.abs(params - 50) + self.scatter * params * jnp.array([-1, 1, -1, 1])


def train_learner(learner, seeds, marks, evidence, path):
    return train_cohort(lambda shard: [learner], Course(path, seeds, marks, evidence, {}, trials=Trials()))


def best_of(path, seeds):
    return load_best(Course(path, range(seeds), MARKS, 0, {}), jnp.float32(0))[0]


def test_each_seed_keeps_its_best_checkpoint_and_seeds_differ(tmp_path):
    training = train_learner(Walker(), [3, 4], MARKS, 0, tmp_path / "walker.npz")
    assert training.best == pytest.approx([50, 50], abs=0.5)
    assert training.best[0] != training.best[1]
    np.testing.assert_array_equal(best_of(tmp_path / "walker.npz", 2), training.best)


def test_a_gain_within_the_noise_is_not_chosen(tmp_path):
    chosen = [train_learner(Walker(scatter=1.0), [0], MARKS, z, tmp_path / f"{z}.npz").curve.chosen for z in (1, 2)]
    assert chosen == [2, 0]


@struct.dataclass
class Gambler(Walker):
    """Its parameters are its scores on 12 days of 3 trials each, drawn afresh at each update, with a mean of 0."""

    def init(self, key):
        return State(jnp.zeros(12), (), key, jnp.int32(0))

    def update(self, state):
        after, loss = super().update(state)
        return after._replace(params=jax.random.normal(state.step_key, (12,))), loss

    def score(self, params):
        return params.repeat(3)


def gambled(path, evidence, seeds=200, **learner):
    course = Course(path, range(seeds), check_updates(10, 10), evidence, {}, trials=Trials(np.arange(12).repeat(3)))
    return train_cohort(lambda shard: [Gambler(**learner)], course)


def test_noise_is_chosen_at_the_stated_rate_over_all_checks_and_the_rest_stay_untrained(tmp_path):
    training = gambled(tmp_path / "gambler.npz", 2, seeds=1000)
    assert 0.012 < np.mean(training.curve.chosen > 0) < 0.035
    assert training.best.any(axis=1).tolist() == (training.curve.chosen > 0).tolist()


def test_no_evidence_asked_for_is_the_best_mean(tmp_path):
    curve = gambled(tmp_path / "gambler.npz", 0).curve
    assert curve.chosen.tolist() == curve.score.argmax(axis=0).tolist()


def test_a_resumed_training_is_judged_on_the_checks_before_the_break_too(tmp_path):
    with pytest.raises(RunError):
        gambled(tmp_path / "resumed.npz", 1, breaks_at=7)
    with np.load(tmp_path / "resumed.npz") as saved:
        np.savez(tmp_path / "first_format.npz", **{name: saved[name] for name in saved if name != "gains"})
    resumed, unbroken, older = (gambled(tmp_path / f"{name}.npz", 1) for name in ("resumed", "whole", "first_format"))
    assert 0 < np.min(unbroken.curve.chosen, where=unbroken.curve.chosen > 0, initial=10) < 7
    np.testing.assert_array_equal(resumed.curve.merit, unbroken.curve.merit)
    np.testing.assert_array_equal(resumed.best, unbroken.best)
    np.testing.assert_array_equal(older.state.params, unbroken.state.params)


def test_a_nan_loss_stops_the_run_and_resuming_gives_the_unbroken_result(tmp_path):
    path = tmp_path / "walker.npz"
    with pytest.raises(RunError, match="not a number by update 75"):
        train_learner(Walker(breaks_at=60), [0], MARKS, 0, path)
    with pytest.raises(RunError, match="has not finished"):
        best_of(path, 1)
    unbroken = train_learner(Walker(), [0], MARKS, 0, tmp_path / "other.npz")
    assert checkpoints.restore(path, unbroken, {}).state.update == 50
    resumed = train_learner(Walker(), [0], MARKS, 0, path)
    jax.tree.map(
        np.testing.assert_array_equal,
        (*resumed[:2], resumed.curve.score),
        (*unbroken[:2], unbroken.curve.score),
    )


def test_one_learner_that_diverges_leaves_the_others_to_go_on(tmp_path):
    course = Course(tmp_path / "walker.npz", [0, 1], MARKS, None, {})
    training = train_cohort(lambda shard: [Walker(breaks_at=60), Walker()], course)
    assert np.isnan(training.curve.loss[-1]).tolist() == [True, True, False, False]
    assert training.best == pytest.approx([50, 50, 100, 100], abs=0.5)


def test_shards_take_turns_and_what_pointed_into_the_last_is_forgotten(tmp_path):
    asked = []
    course = Course(tmp_path / "walker.npz", [0], MARKS, None, {}, shards=3)
    training = train_cohort(lambda shard: asked.append(shard) or [Walker()], course)
    assert asked == [0, 1, 2, 0, 1, 2] and training.best == pytest.approx(5100, abs=0.5)


def test_tensorboard_reads_the_whole_curve_once_after_a_resume(tmp_path):
    with pytest.raises(RunError):
        train_learner(Walker(breaks_at=60), [7], MARKS, 0, tmp_path / "walker.npz")

    def scores():
        events = EventAccumulator(str(tmp_path / "tensorboard" / "walker")).Reload().Scalars("validation_score/seed_7")
        return [(event.step, round(event.value)) for event in events]

    assert scores() == [(0, -50), (25, -25), (50, 0)]
    train_learner(Walker(), [7], MARKS, 0, tmp_path / "walker.npz")
    assert scores() == [(0, -50), (25, -25), (50, 0), (75, -25), (100, -50)]
