import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from hrpm_jax import api, devices, hosts
from hrpm_jax.config import MachineSettings
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import blank_rules
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.workflows.executor import executor_learners
from hrpm_jax.workflows.samples import draw_samples


@pytest.mark.parametrize("most", [1, 3, 7])
def test_chunks_change_neither_results_nor_gradients(most):
    items = jnp.arange(7.0)
    assert devices.spread(jnp.square, most)(items).tolist() == (items**2).tolist()
    report, gradient = devices.mean_gradient(lambda weight, item: (weight * item**2, item), 2.0, items, most)
    assert (report, gradient) == pytest.approx((3, 13))


def test_a_grid_too_large_is_refused_with_an_estimate_before_anything_is_written(tmp_path):
    large = {"grid_points": 64, "head_width": 4096, "simulated_days": 4}
    with pytest.raises(SettingsError, match=r"grid_points would need about 1\d\.\d GB, and a device has 1"):
        api.pretrain(api.settings(out=tmp_path, execution=large, machine={"memory_gb": 1}))
    devices.limit_memory(None)
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def test_the_estimate_covers_what_the_compiler_allocates_however_many_windows():
    study = api.load_data(api.settings(execution={"simulated_days": 4, "windows": 64, "grid_points": 32}))
    rules = blank_rules(3, Schedule.of(study.settings.execution))
    (learner,) = executor_learners(study, draw_samples(study), [(study.settings, rules)])(0)
    cohort = Cohort.of([learner], [0])
    used = Cohort.advance.lower(cohort, jax.eval_shape(cohort.init), 1).compile().memory_analysis().temp_size_in_bytes
    assert used < learner.footprint.working < 4 * used
    assert learner.footprint.working < replace(learner, in_flight=64).footprint.working / 10


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine with no accelerator")
@pytest.mark.parametrize("device", ["gpu", "tpu"])
def test_an_absent_accelerator_is_an_error(device):
    with pytest.raises(SettingsError, match=f"{device}, but JAX is on cpu"):
        hosts.start(MachineSettings(device=device))


def test_a_detected_coordinator_listens_only_on_its_own_address(monkeypatch):
    calls = []
    for name, value in {
        "JOB_ID": "1",
        "STEP_NODELIST": "localhost",
        "NTASKS": "2",
        "PROCID": "1",
        "LOCALID": "1",
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **named: calls.append((given[:3], named)))
    hosts._join(MachineSettings(coordinator="auto"))
    (((address, count, host), named),) = calls
    assert address.startswith("localhost:") and (count, host, named) == (2, 1, {"coordinator_bind_address": address})


@pytest.mark.slow
def test_one_device_four_devices_and_two_hosts_agree(tmp_path):
    api.import_bars(bars_from_returns(np.random.default_rng(0).normal(0, 0.01, (120, 5))), tmp_path / "bars.parquet")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = {"coordinator": f"127.0.0.1:{probe.getsockname()[1]}", "hosts": 2}

    def start(name, count, **machine):
        command = [sys.executable, "-m", "tests.on_devices", tmp_path / name, json.dumps(machine)]
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}
        return subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[1])

    for processes in ([("one", 1, {}), ("four", 4, {})], [("hosts", 1, cluster | {"host": host}) for host in (0, 1)]):
        running = [start(name, count, **machine) for name, count, machine in processes]
        try:
            assert [process.wait(1800) for process in running] == [0, 0]
        finally:
            for process in running:
                process.kill()
    one, *others = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("one_0", "four_0", "hosts_0", "hosts_1")
    )
    assert [(each["devices"], each["loaded"]) for each in (one, *others)] == [(1, 34), (4, 36), (2, 18), (2, 18)]
    # Rounding can tip a state's fill or greedy action. One window counted twice would be many times this.
    for other in others:
        assert other["gradients"][0] == pytest.approx(one["gradients"][0], rel=2e-3)  # the loss
        ours, theirs = (np.array(each["gradients"][1:]) for each in (one, other))
        assert np.linalg.norm(theirs - ours) < 0.01 * np.linalg.norm(ours)
    for name, columns in {
        "execution": "markout_bps",
        "weights": "weight",
        "equity": "value",
        "hrpm_curve": "loss",
    }.items():
        alone, *spread = (
            pd.read_parquet(tmp_path / run / f"{name}.parquet")[columns] for run in ("one", "four", "hosts")
        )
        for each in spread:
            np.testing.assert_allclose(each, alone, rtol=1e-3, atol=1e-4)


REPLAY = """
from hrpm_jax import api
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.workflows.samples import draw_samples

execution = {"simulated_days": 4, "encoder": "examples.gru_encoder:GruEncoder(lookback=2)"}
study = api.load_data(api.settings(market={"session_minutes": 5}, execution=execution, replay={"capacity": 256}))
tapes = draw_samples(study).train.dealt
training_set = TrainingSet.of(study.settings, tapes, tapes, study.execution_params, 8)
cohort = Cohort.of([ReplayLearner.of(study.settings.replay, training_set)], [0, 1])
state, loss = cohort.advance(cohort.init(), 2)
assert len(loss.devices()) == 2 and (loss > 0).all()
"""


@pytest.mark.slow
def test_the_replay_learner_trains_on_tapes_that_are_dealt_out_to_two_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", REPLAY], env=environment, cwd=Path(__file__).parents[1], check=True)
