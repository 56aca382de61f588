import numpy as np
import pytest

from hrpm_jax.errors import RunError
from hrpm_jax.runs import checkpoints


def test_damage_to_an_optional_array_is_refused_by_name(tmp_path):
    path, gains = tmp_path / "learner.npz", np.arange(64, dtype=np.float32)
    checkpoints.save(path, {"gains": gains}, {})
    assert checkpoints.optional(path, "other") is None and (checkpoints.optional(path, "gains") == gains).all()
    path.write_bytes(path.read_bytes().replace(gains.tobytes(), gains[::-1].tobytes()))
    with pytest.raises(RunError, match=r"learner\.npz: the checkpoint is missing or damaged"):
        checkpoints.optional(path, "gains")
