import json

import numpy as np
import pytest

from hrpm_jax.errors import RunError
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import claim_stage, locked, read_stages
from hrpm_jax.runs.writing import replacing


def test_another_run_is_refused_by_the_setting_that_differs(tmp_path):
    claim_stage(tmp_path, "executor", {"seed": 0, "band": 0.1})
    claim_stage(tmp_path, "executor", {"seed": 0, "band": 0.1})
    with pytest.raises(RunError, match=r"band = 0\.1, not 0\.2"):
        claim_stage(tmp_path, "executor", {"seed": 0, "band": 0.2})


def test_two_writers_are_refused(tmp_path):
    with locked(tmp_path), pytest.raises(RunError, match="another process"), locked(tmp_path):
        pass


def test_a_strangers_file_is_not_overwritten(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(RunError, match=r"metrics\.csv"), locked(tmp_path):
        pass


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(RunError, match="format 99"):
        read_stages(tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RunError, match="No space"), replacing(path) as stream:
        stream.write(b"new")
        raise OSError("No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_checkpoints_of_another_shape_or_with_a_flipped_bit_are_refused(tmp_path):
    path, tree = tmp_path / "a.npz", {"w": np.arange(1000.0)}
    checkpoints.save(path, tree, {"symbols": "A"})
    with pytest.raises(RunError, match="another run, made with symbols = A, not B"):
        checkpoints.restore(path, tree, {"symbols": "B"})
    with pytest.raises(RunError, match="other settings"):
        checkpoints.restore(path, {"w": np.zeros(999)}, {})
    damaged = bytearray(path.read_bytes())
    damaged[4000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(RunError, match="damaged"):
        checkpoints.restore(path, tree, {})


def test_a_checkpoint_of_a_newer_format_or_with_a_pickle_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", label=json.dumps({"format": 99}))
    with pytest.raises(RunError, match="format 99"):
        checkpoints.restore(tmp_path / "a.npz", {}, {})
    np.savez(tmp_path / "a.npz", label=json.dumps({"format": 1, "identity": {}}), w=np.array([{}]))
    with pytest.raises(RunError, match=r"damaged.*allow_pickle"):
        checkpoints.restore(tmp_path / "a.npz", {"w": np.zeros(1)}, {})
