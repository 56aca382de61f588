import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hrpm_jax.cli import main

SMALL = """
checks = 4
market = { session_minutes = 5 }
execution = { updates = 12, simulated_days = 16, evidence = 0 }
portfolio = { updates = 12, learners = ["hrpm", "dueling_dqn"], evidence = 0 }
dueling_dqn = { updates = 12, capacity = 512 }
"""
STATUS = {"kill": -9, "full": 2, "ctrl-c": 130}
CUTS = {
    "pretrain": [("kill", 1), ("kill", 3), ("ctrl-c", 2), ("full", 2), ("kill", 4)],
    "train": [("kill", 3), ("ctrl-c", 2), ("kill", 5), ("full", 3)],
}


@pytest.mark.slow
def test_a_run_that_is_cut_short_again_and_again_ends_as_an_unbroken_one(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    for command, cuts in CUTS.items():
        words = [command, "--config", str(tmp_path / "small.toml"), "--seeds", "2", "--out"]
        assert main([*words, str(whole)]) == 0
        for how, count in cuts:
            script = [sys.executable, "-m", "tests.interrupted", how, str(count), *words, broken]
            assert subprocess.run(script, cwd=Path(__file__).parents[2], timeout=900).returncode == STATUS[how]
        assert main([*words, str(broken)]) == 0
    assert {path.name for path in broken.iterdir()} == {path.name for path in whole.iterdir()}
    for path in whole.glob("*.parquet"):
        ours, theirs = (
            pd.read_parquet(each).drop(columns="seconds", errors="ignore") for each in (path, broken / path.name)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    for path in whole.glob("*.npz"):
        ours, theirs = (dict(np.load(each)) | {"curve.seconds": None} for each in (path, broken / path.name))
        np.testing.assert_equal(ours, theirs)
