"""What would not fit in memory is refused from its shapes alone."""

import jax
import pytest

from benchmarks import optimum
from hrpm_jax import devices
from hrpm_jax.cli import main
from hrpm_jax.config import override
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.rl.cohort import Cohort


@pytest.fixture(autouse=True)
def four_gigabytes(monkeypatch):
    monkeypatch.setattr(devices, "_memory_limit", 4e9)
    monkeypatch.setattr("hrpm_jax.workflows.loop.Cohort.advance", lambda *_: pytest.fail("training began"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--portfolio.samples 4096 --portfolio.episodes 4096 --portfolio.periods 30", "portfolio.episodes by"),
        ("--portfolio.no-forecast --portfolio.width 4096 --seeds 64", "64 of Reinforce"),
        ("--dpm.episodes 4096 --dpm.periods 100", "5 of Dpm"),
        ("--dueling-dqn.batch 65536 --dueling-dqn.width 4096", "5 of DuelingDqn"),
        ("--dueling-dqn.width 4096 --seeds 256", "256 of DuelingDqn"),
        ("--dueling-dqn.capacity 16777216", "5 of DuelingDqn"),
    ],
)
def test_allocators_too_large_are_refused_before_any_work(tmp_path, capsys, flags, cause):
    assert main(["run", *flags.split(), "--machine.memory-gb", "4", "--out", str(tmp_path / "run")]) == 2
    message = capsys.readouterr().err
    assert cause in message and "would need about" in message and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("seeds", "execution", "replay"),
    [
        (2, {"learner": "replay"}, {"capacity": 2**24}),
        (1, {"learner": "replay", "n_prices": 129, "n_quantities": 2}, {"batch": 2**16, "episodes": 2**16}),
        (1024, {"encoder_width": 1024, "head_width": 1024}, {}),
    ],
)
def test_executors_too_large_are_refused(seeds, execution, replay):
    settings = override(optimum.SETTINGS, {"execution": execution, "replay": replay})
    tapes = jax.device_put(optimum.market(50, 2, 0))
    training_set = TrainingSet.of(settings, tapes, tapes, optimum.PARAMS, 1)
    learner = (
        ReplayLearner.of(settings.replay, training_set) if replay else GridLearner.of(settings.execution, training_set)
    )
    with pytest.raises(SettingsError, match="would need about"):
        Cohort.of([learner], range(seeds))
