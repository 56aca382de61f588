"""One small run on generated bars, through the command line, and all that is made of it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from flax import struct

from hrpm_jax import api, config
from hrpm_jax.allocation import backtest
from hrpm_jax.cli import main
from hrpm_jax.config import Settings
from hrpm_jax.data import dataset
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.data.sources import read_sources
from hrpm_jax.execution.baselines import Twap
from hrpm_jax.execution.env import Child
from hrpm_jax.market.matching import MARKET
from hrpm_jax.workflows import audit
from hrpm_jax.workflows.inherit import inherited
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.trained import TrainedRun

pytestmark = pytest.mark.xdist_group("one small run")

SYMBOLS = ["000001", "<script>document.title='x'</script>", "=1+1 $a_$"]
SMALL = """
seeds = 2
checks = 2
market = { session_minutes = 10, lot = 10 }
execution = { updates = 10, simulated_days = 24 }
portfolio = { updates = 20, evidence = 0, folds = 2, capital = 3e6 }
dpm = { updates = 20 }
dueling_dqn = { updates = 20 }
"""


def hrpm(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    returns = np.random.default_rng(0).normal(0, 0.015, (260, 3))
    pyarrow.csv.write_csv(
        bars_from_returns(returns).set_column(0, "symbol", [np.repeat(SYMBOLS, 260)]), folder / "bars.csv"
    )
    pyarrow.csv.write_csv(bars_from_returns(returns[:, :1]), folder / "index.csv")
    pyarrow.csv.write_csv(bars_from_returns(returns[:20]), folder / "short.csv")
    pyarrow.csv.write_csv(bars_from_returns(returns[:20, :1]), folder / "old_index.csv")
    (folder / "small.toml").write_text(SMALL)
    (folder / "typo.toml").write_text("[portfolio]\netta = 1\n")
    (folder / "letter.csv").write_text("Dear Sir,\nno prices here.\n")
    return folder


@pytest.fixture(scope="module")
def out(inputs):
    out = inputs / "run"
    assert hrpm("import", "bars", inputs / "bars.csv", "--out", inputs / "bars.parquet") == 0
    assert hrpm("pretrain", "--bars", inputs / "bars.parquet", "--config", inputs / "small.toml", "--out", out) == 0
    assert hrpm("train", "--out", out, "--seeds", 2) == 0
    assert hrpm("backtest", "--out", out, "--index", inputs / "index.csv") == 0
    return out


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_trades_and_closes_alone_rebuild_every_equity_curve(inputs, out):
    trades, equity = (pd.read_parquet(out / f"{name}.parquet") for name in ("trades", "equity"))
    closes = pd.read_parquet(inputs / "bars.parquet").pivot(index="date", columns="symbol", values="close")
    trades["paid"] = trades["quantity"] * trades["price"] + trades["commission"] + trades["impact"]
    assert not (trades["quantity"] % 10).any()
    np.testing.assert_allclose(trades["commission"], 0.002 * trades["quantity"].abs() * trades["price"])
    on_the_day = closes.stack()[list(zip(trades["date"], trades["symbol"], strict=True))].to_numpy()
    np.testing.assert_allclose(trades["slippage"], (trades["price"] - on_the_day) * trades["quantity"], atol=1e-4)
    assert trades.groupby(["strategy", "seed"]).ngroups == 3 * 2 + 12
    for run, own in trades.groupby(["strategy", "seed"]):
        curve = equity[(equity["strategy"] == run[0]) & (equity["seed"] == run[1])].set_index("date")
        cash = 3e6 - own.groupby("date")["paid"].sum().reindex(curve.index, fill_value=0).cumsum()
        shares = own.pivot_table("quantity", "date", "symbol", "sum").reindex(curve.index).fillna(0).cumsum()
        np.testing.assert_allclose(curve["cash"], cash, atol=1e-3, rtol=0)
        np.testing.assert_allclose(
            curve["value"], cash + (shares * closes.loc[curve.index]).sum(axis=1), atol=1e-3, rtol=0
        )
        yearly = own["commission"].sum() * 261 / (len(curve) - 1) / curve["value"].mean()
        assert pd.read_csv(out / "metrics.csv", index_col=[0, 1]).loc[run, "commission"] == pytest.approx(yearly)
        assert curve["value"].iloc[0] == curve["cash"].iloc[0] == 3e6


def test_the_files_hold_every_executor_and_strategy(out):
    execution, metrics = pd.read_parquet(out / "execution.parquet"), pd.read_csv(out / "metrics.csv")
    rules = dict.fromkeys(["pegged", "market", "twap", "vwap", "passive", "submit_and_leave", "nevmyvaka"], 24 * 6)
    deployed = len(json.loads((out / "deployment.json").read_text())["seeds"])
    others = {"bdq_deployed": 24 * 6} if deployed else {"bdq_rejected": 2 * 24 * 6}
    assert execution["executor"].value_counts().to_dict() == {"bdq": 2 * 24 * 6} | others | rules
    assert set(execution["book"]) == {"simulated"} and set(execution["symbol"]) == set(SYMBOLS)
    assert len(set(metrics["strategy"])) == 16 and np.isfinite(metrics[["arr", "asr", "mdd", "ddr"]]).all(axis=None)
    assert set(pd.read_parquet(out / "trades.parquet").query("strategy == 'buy_and_hold'")["date"]) == {
        pd.read_parquet(out / "equity.parquet")["date"][1]
    }


def test_costs_rise_from_free_fills_to_one_market_order(out):
    arr = (
        pd.read_parquet(out / "comparison.parquet")
        .query("strategy == 'olmar'")
        .set_index(["executor", "capital"])["arr"]
    )
    assert arr["twap", 3e6] > arr["market", 3e6] and arr["bdq", 3e5] > arr["bdq", 3e7]
    assert arr["instant", 3e6] > arr["market", 3e6]


def test_each_fold_decides_with_its_own_training(out):
    run = TrainedRun.load(Study.open(replace(inherited("backtest", Settings(out=out)), out=out)))
    allocator, second = run.allocators["hrpm"], len(run.record().targets) // 2 + 1
    blank = jax.tree.map(lambda field: np.stack([field[0], 0 * field[1] + 0.1]), allocator)
    ours, theirs = (
        each.record().targets[:, 0] for each in (run, replace(run, allocators=run.allocators | {"hrpm": blank}))
    )
    assert (ours != theirs).any(axis=1).tolist() == [period >= second for period in range(len(ours))]


def test_running_again_on_the_raw_file_changes_nothing(inputs, out):
    assert hrpm("backtest", "--out", out, "--index", inputs / "index.csv") == 0
    before = contents(out)
    words = ["--bars", inputs / "bars.csv", "--config", inputs / "small.toml", "--out", out]
    assert hrpm("train", *words) == 0
    assert contents(out) == before


def test_another_runs_executor_can_be_used(inputs, out, tmp_path, capsys):
    words = ["--bars", inputs / "bars.csv", "--config", inputs / "small.toml", "--executor", out, "--out", tmp_path]
    assert hrpm("run", *words, "--portfolio.no-compare") == 0
    assert "comes from another run" in capsys.readouterr().out
    assert api.load_executor(tmp_path).lot == 10
    assert hrpm("run", *words[:4], "--out", tmp_path) == 2 and not (tmp_path / "executor.npz").exists()
    trades = (pd.read_parquet(folder / "trades.parquet") for folder in (out, tmp_path))
    pd.testing.assert_frame_equal(*trades, atol=0.01)  # to the cent, since the two programs round differently


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--bars", "nowhere"], "nowhere: no such file"),
        (["run", "--bars", "letter.csv"], "letter.csv: is not a table of daily bars"),
        (["pretrain", "--books", "bars.csv", "--exchange", "XNYS"], "bars.csv: is not a table of order books"),
        (["run", "--bars", "short.csv"], "too few days for the split"),
        (["run", "--config", "typo.toml"], "typo.toml: portfolio.etta is not a setting"),
        (["run", "--config", "letter.csv"], "letter.csv: cannot be read as TOML"),
        (["run", "--portfolio.eta", "-1"], "portfolio.eta = -1.0"),
        (["run", "--portfolio.eta", "nan"], "portfolio.eta = nan"),
        (["run", "--execution.window-minutes", "999"], "run past the close"),
        (["run", "--portfolio.capital", "1"], "does not buy one lot"),
        (["train", "--portfolio.eta", "0.3"], "portfolio.eta = 0.005, not 0.3"),
        (["pretrain"], "choose another --out"),
        (["backtest", "--index", "short.csv"], "short.csv: holds more than one symbol"),
        (["backtest", "--index", "old_index.csv"], "old_index.csv: the index has no close"),
    ],
)
def test_bad_input_gets_status_2_and_loses_nothing(inputs, out, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(inputs)
    before = contents(out)
    assert hrpm(*words, "--out", out) == 2
    assert cause in capsys.readouterr().err
    assert contents(out) == before


def test_the_audit_passes_an_honest_run(out, capsys):
    assert hrpm("audit", "--out", out) == 0
    assert "No earlier decision changed" in capsys.readouterr().out


def test_the_audit_catches_a_statistic_that_is_not_trailing(out, monkeypatch):
    trailing = dataset._trailing_mean
    monkeypatch.setattr(dataset, "_trailing_mean", lambda *arguments: np.roll(trailing(*arguments), -1, axis=0))
    assert hrpm("audit", "--out", out) == 1


@struct.dataclass
class Peeking:
    peeks_at: str = struct.field(pytree_node=False)

    def observe(self, tape, side, order):
        books = tape.books
        return (
            jnp.roll(books.mid, -1) / books.mid if self.peeks_at == "mid" else jnp.roll(books.sold.size.sum(axis=1), -1)
        )

    def act(self, seen, book, order, step, remaining):
        return Child(jnp.float32(MARKET), seen * remaining / 1e6)


@pytest.mark.parametrize("peeks_at", ["mid", "trades"])
def test_the_audit_catches_an_executor_that_sees_one_step_ahead(out, peeks_at):
    study = Study.open(inherited("audit", Settings(out=out)))
    assert all(finding.changed for finding in audit.audit_executor(draw_samples(study).test, Peeking(peeks_at)))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_in_a_browser(out, tmp_path):
    probe = "document.body.dataset.drawn = [...document.images].filter(image => image.naturalWidth > 500).length"
    page = (out / "report.html").read_text()
    assert "<script" not in page and "://" not in page
    # The copy lets a script of ours run, and so would let one of the user's.
    copy = tmp_path / "report.html"
    copy.write_text(page.replace("default-src 'none';", "") + f"<script>onload = () => {{ {probe} }}</script>")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run(
        ["chromium", *flags, copy.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    assert 'data-drawn="11"' in shown and "<title>HRPM report</title>" in shown
    assert (
        shown.index("<h2>Verdict") < shown.index("all trading was on simulated books") < shown.index("<h2>Performance")
    )


@pytest.mark.parametrize("module", ["hrpm_jax", "hrpm_jax.pretrain"])
def test_help_does_not_import_jax(module):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True, check=True
    )
    assert "usage" in result.stdout and " jax\n" not in result.stderr


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[2] / "configs").iterdir()), ids=lambda path: path.name)
def test_every_preset_loads(path):
    assert config.load(path, Settings()) != Settings()


def test_the_audit_catches_an_allocator_that_is_shown_tomorrow(out, monkeypatch):
    settings, honest = inherited("audit", Settings(out=out)), backtest.past_at
    sources = read_sources(settings)
    run = TrainedRun.load(Study.of(replace(settings, out=out), dataset.assemble(*sources)))
    monkeypatch.setattr(backtest, "past_at", lambda bars, day, lookback: honest(bars, day + 1, lookback))
    run = replace(run, allocators={"olmar": run.allocators["olmar"]}, executor=Twap())
    assert any(finding.changed for finding in audit.audit_allocators(run, sources))
