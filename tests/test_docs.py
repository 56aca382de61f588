"""The examples in the README and the docs."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from benchmarks.inputs import raw_books
from hrpm_jax import api, cli
from hrpm_jax.data.bars.corporate_actions import read_splits
from hrpm_jax.data.bars.reader import read_bars
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.builtin import bars_from_returns

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    """Each with the file name that follows its language, if any."""
    return [
        found for page in pages for found in re.findall(rf"^```{language} ?(.*)\n([^`]*)```", page.read_text(), re.M)
    ]


def test_python_examples(tmp_path):
    script = "\n".join(code for _, code in blocks("python")) + "\nprint('figures', markout_bps.mean(), rewards.std())"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    assert all(float(figure) > 0 for figure in printed.stdout.split("figures")[-1].split())
    assert "low_volatility" in (tmp_path / "runs" / "first" / "report.html").read_text()


def test_the_live_page_runs_by_itself(tmp_path):
    script = "\n".join(code for _, code in blocks("python", [ROOT / "docs" / "live.md"]))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        pytest.param(*each, id=each[0])
        for each in blocks("csv", [ROOT / "docs" / "data.md", ROOT / "docs" / "books.md"])
    ],
)
def test_data_examples(tmp_path, name, content):
    for each, text in blocks("csv"):
        (tmp_path / each).parent.mkdir(exist_ok=True)
        (tmp_path / each).write_text(text)
    if name.startswith("bars/"):
        assert read_bars(tmp_path / name, api.DataSettings())["close"][0].as_py() == pytest.approx(40.8)
    elif name == "splits.csv":
        assert read_splits(tmp_path / name, api.DataSettings())["ABC"] == {np.datetime64("2020-08-31"): 4}
    else:
        paths = sorted((tmp_path / name).parent.iterdir()) if name.startswith("tardis/") else tmp_path / name
        (day,) = read_books(paths, "XSHG" if name.startswith("china/") else "XNYS", api.DataSettings())
        assert day.quotes[0, :, 0].tolist() == [20.11, 1300, 20.13, 200] and day.trades.tolist() == [[0, 20.13, 100]]


QUICK = (
    "--checks 1 --market.session-minutes 5 --execution.updates 4 --execution.simulated-days 8 --portfolio.updates 2 "
)
QUICK += "--portfolio.learners hrpm --portfolio.no-compare --data.step-seconds 300 --portfolio.holding-days 1"


@pytest.mark.slow
def test_command_examples(tmp_path, monkeypatch):
    """Each page's, in order, on generated files and with little training. Those for other machines are only parsed."""
    (tmp_path / "my").mkdir()
    bars = bars_from_returns(np.random.default_rng(0).normal(0, 0.01, (4900, 2)))
    bars = bars.set_column(0, "symbol", [np.repeat(["ABC", "XYZ"], 4900)])
    bars = bars.set_column(1, "date", [np.tile(np.busday_offset("2000-01-03", np.arange(4900)), 2)])
    books = raw_books(pa.concat_tables([bars[3914:3944], bars[8814:8844]]))
    for name, table in {"bars/all": bars, "index": bars[:4900], "books/all": books}.items():
        (tmp_path / "my" / name).parent.mkdir(exist_ok=True)
        pyarrow.csv.write_csv(table, tmp_path / "my" / f"{name}.csv")
    (tmp_path / "my" / "holdings.csv").write_text(dict(blocks("csv"))["my/holdings.csv"])
    for page in PAGES:
        (tmp_path / page.stem).mkdir()
        monkeypatch.chdir(tmp_path / page.stem)
        Path("my").symlink_to(tmp_path / "my")
        Path("configs").symlink_to(ROOT / "configs")
        text = "\n".join(code for _, code in blocks("sh", [page])).replace("python -m hrpm_jax.", "hrpm ")
        for words in (
            shlex.split(line, comments=True) for line in re.findall(r"\bhrpm (.*)", text.replace("\\\n", ""))
        ):
            trains = words[0] in ("run", "pretrain", "train", "sweep")
            words = words[:1] + QUICK.split() * trains + words[1:] + ["--seeds", "1"] * trains
            words += ["--as-of", str(bars["date"][-1])] * (words[0] == "orders")
            if "configs/sweep_branches.toml" in words:
                words += ["--sweep", "execution.n_prices=7"]
            with monkeypatch.context() as patch:
                if any(word.startswith("--machine.") for word in words):
                    patch.setattr(f"hrpm_jax.workflows.{words[0]}.{words[0]}", lambda settings: None)
                assert cli.main(words) == 0, words
