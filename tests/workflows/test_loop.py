import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from hrpm_jax.errors import RunError
from hrpm_jax.rl.learner import State
from hrpm_jax.runs import checkpoints
from hrpm_jax.workflows.loop import Curve, Training, check_updates, load_best, train_learner

MARKS = check_updates(100, 4)


@struct.dataclass
class Walker:
    """Its parameter counts the updates, with a little noise. It scores best at 50."""

    breaks_at: int = 1000
    scatter: float = 0.0

    def init(self, key):
        return State(jnp.float32(0), (), key, jnp.int32(0))

    def update(self, state):
        params = state.params + 1 + 0.01 * jax.random.normal(state.step_key)
        return state._replace(params=params, update=state.update + 1), jnp.where(
            state.update >= self.breaks_at, jnp.nan, 1.0
        )

    def score(self, params):
        return -jnp.abs(params - 50) + self.scatter * params * jnp.array([-1, 1, -1, 1])


def test_each_seed_keeps_its_best_checkpoint_and_seeds_differ(tmp_path):
    training = train_learner(Walker(), [3, 4], MARKS, 0, tmp_path / "walker.npz")
    assert training.best == pytest.approx([50, 50], abs=0.5)
    assert training.best[0] != training.best[1]
    np.testing.assert_array_equal(load_best(tmp_path / "walker.npz", jnp.float32(0), 2, MARKS)[0], training.best)


def test_a_gain_within_the_noise_is_not_chosen(tmp_path):
    chosen = [train_learner(Walker(scatter=1.0), [0], MARKS, z, tmp_path / f"{z}.npz").curve.chosen for z in (1, 2)]
    assert chosen == [2, 0]


def test_a_nan_loss_stops_the_run_and_resuming_gives_the_unbroken_result(tmp_path):
    path = tmp_path / "walker.npz"
    with pytest.raises(RunError, match="not a number by update 75"):
        train_learner(Walker(breaks_at=60), [0], MARKS, 0, path)
    with pytest.raises(RunError, match="has not finished"):
        load_best(path, jnp.float32(0), 1, MARKS)
    unbroken = train_learner(Walker(), [0], MARKS, 0, tmp_path / "other.npz")
    assert checkpoints.restore(path, Training(unbroken.state, unbroken.best, Curve.blank(5, 1))).state.update == 50
    resumed = train_learner(Walker(), [0], MARKS, 0, path)
    jax.tree.map(
        np.testing.assert_array_equal,
        (*resumed[:2], resumed.curve.score),
        (*unbroken[:2], unbroken.curve.score),
    )
