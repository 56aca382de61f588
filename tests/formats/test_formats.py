"""Stores and runs of every format version open, and give what they gave when they were made."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from hrpm_jax import api
from hrpm_jax.data import store
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.data.dataset import assemble
from hrpm_jax.runs.folder import FORMAT_VERSION

NEWEST = store.FORMAT_VERSIONS | {"run": FORMAT_VERSION}


@pytest.fixture
def saved(request, tmp_path, monkeypatch):
    """A version's folder holds the kinds that have reached it."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(f"v{request.param}"), tmp_path / "saved"))
    return request.param


def each_version(kind):
    return pytest.mark.parametrize("saved", range(1, NEWEST[kind] + 1), indirect=True)


@each_version("bars")
def test_bars(saved):
    assert store.stamp_of(pq.read_table("bars.parquet"))["version"] == saved
    closes = api.load_data(api.settings(bars="bars.parquet")).dataset.prices[:, 0, 3]
    np.testing.assert_allclose(closes, builtin_bars()["close"][:120])


@each_version("tapes")
def test_tapes(saved):
    (day,), rows = read_books("tapes", None, api.DataSettings()), pd.read_parquet("tapes/SIM000/2015-01-02.parquet")
    assert day.quotes[:, 2].tolist() == rows["ask_price"].map(list).tolist()
    assert day.trades[:, 2].sum() == rows["trade_size"].map(sum).sum() > 0
    if saved == 1:
        assert day.tradable is None
        assert (day.queues <= day.quotes[:, 1::2]).all()  # from its snapshots
        assert assemble(None, [day]).fingerprint == "6fe373f34e08e3cd"  # what runs on this store have recorded
    else:
        assert day.tradable.tolist() == rows["tradable"].tolist() != [True] * len(rows)
        assert day.queues[:, 1].tolist() == rows["ask_queue"].map(list).tolist()
        assert day.notes["minutes lost in halts"] == 1


@each_version("run")
def test_runs(saved):
    def results():
        weights, equity = (
            pd.read_parquet(f"run/{name}.parquet").query("strategy == 'hrpm'") for name in ("weights", "equity")
        )
        return weights["weight"], equity["value"]

    weights, values = results()
    api.backtest(api.settings_of("run"))
    np.testing.assert_allclose(results()[0], weights, rtol=1e-4)
    # Format 1's first purchase has the noise of one simulated path in its price. Its later trades are small.
    np.testing.assert_allclose(results()[1][:2], values[:2], rtol=5e-3)
    np.testing.assert_allclose(results()[1].pct_change()[2:], values.pct_change()[2:], atol=2e-4)


@each_version("run")
def test_orders_last_one_step_in_a_run_of_format_1_and_for_its_executor(saved):
    assert api.load_executor("run").keep_queue == api.settings_of("run").execution.keep_queue == (saved > 1)
    for given in ({"out": "run"}, {"out": "other", "executor": "run"}):
        study = api.load_data(api.settings(bars="bars.parquet", **given))
        assert study.execution_params.keep_queue == (saved > 1)


@pytest.mark.parametrize("saved", [1], indirect=True)
def test_a_sweep_of_format_1_is_ranked_again_from_its_checkpoints(saved):
    before, weights = pd.read_parquet("sweep/sweep.parquet"), Path("sweep/points/1/executor.npz").read_bytes()
    first = {"updates": 150, "simulated_days": 8, "head_width": 8, "evidence": 0}
    settings = api.settings(
        bars="bars.parquet",
        out="sweep",
        seeds=2,
        checks=1,
        market={"session_minutes": 20},
        execution=first,
        sweep=["execution.learning_rate=0.003,0.02"],
    )
    after = api.sweep(settings).to_pandas()
    assert Path("sweep/points/1/executor.npz").read_bytes() == weights
    assert after["error"].isna().all() and before["chosen_update"].all()
    kept = ["execution.learning_rate", "seed", "chosen_update", "episodes_per_second"]
    pd.testing.assert_frame_equal(after[kept], before[kept])
    assert after["test_markout_bps"].nunique() == 4 and "within_noise" in after  # each member has its own weights
