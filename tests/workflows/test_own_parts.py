"""A user's own encoder, head, features, reward and executors, from the examples, and `hrpm evaluate`."""

import functools
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from flax import struct

from benchmarks.inputs import raw_books
from examples import ppo
from examples.column_feature import signal_features
from examples.gru_encoder import GruEncoder
from examples.message_reward import reward
from hrpm_jax import api
from hrpm_jax.cli import main
from hrpm_jax.config import override
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.execution.own_parts import OwnParts
from hrpm_jax.import_paths import import_path
from hrpm_jax.workflows.points import points_of

pytestmark = pytest.mark.xdist_group("own parts")
HERE = __name__


def books(seed, days=40):
    """Ten minutes a day of two stocks. `signal` is the move that the mid is about to make."""
    bars = bars_from_returns(np.random.default_rng(seed).normal(0, 0.001, (days, 2)), seed)
    rows = raw_books(bars, every=30).to_pandas()
    mid = (rows["bid_price_1"] + rows["ask_price_1"]).groupby([rows["symbol"], rows["timestamp"].dt.date])
    return pa.Table.from_pandas(rows.assign(signal=(-50 * mid.diff(-2)).fillna(0)), preserve_index=False)


class OneLayer(nn.Module):
    width: int = 16

    @nn.compact
    def __call__(self, market, private):
        return nn.tanh(nn.Dense(self.width)(jnp.concatenate([market, private])))


class Matrix(nn.Module):
    def __call__(self, window):
        return window


def next_signal(tape, side):
    return jnp.roll(tape.extra["signal"], -1)


def standardised(tape, side):
    return tape.books.mid - tape.books.mid.mean()


def log_signal(tape, side):
    return jnp.log(tape.extra["signal"])


def depths(tape, side):
    return jnp.log1p(tape.books.bids.size)


def one_number(tape, side):
    return tape.step_volume


def in_numpy(tape, side):
    return np.asarray(tape.traded)


def for_each_fill(step):
    return -step.markout_bps / (step.taken + step.rested)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, market, private):
        return nn.BatchNorm(use_running_average=False)(market)


def other_column(tape, side):
    return tape.extra["alpha"]


@struct.dataclass
class OnSignal:
    ahead: int = struct.field(pytree_node=False)

    def observe(self, tape, side, order):
        return jnp.roll(side * tape.extra["signal"], -self.ahead)

    def act(self, seen, book, order, step, remaining):
        return api.Child(api.MARKET, remaining / 2 * (seen > 0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for name, seed in (("books", 0), ("other", 1)):
        rows = books(seed)
        rows = rows.set_column(0, "symbol", [np.char.add(name, rows["symbol"].to_numpy().astype(str))])
        data = api.DataSettings(book_columns=("signal",))
        api.import_books(rows, "XNYS", folder / name, data)
    return folder


def settings_in(folder, out, **execution):
    window = {"window_start_minutes": 380, "updates": 120, "sizes": [0.02], "windows": 16, "mark_minutes": 1}
    return api.settings(
        books=folder / "books",
        out=out,
        checks=2,
        data={"book_columns": ["signal"], "levels": 3},
        execution=window | execution,
    )


PARTS = {"encoder": GruEncoder(width=6, lookback=2), "head": OneLayer(), "features": signal_features, "reward": reward}


@pytest.fixture(scope="module")
def trained(folder):
    settings = replace(settings_in(folder, folder / "run"), seeds=2)
    return settings, api.pretrain(settings, {"mine": OnSignal(0)}, **PARTS).to_pandas()


def test_own_parts_are_trained_and_their_signal_is_earned(trained):
    settings, execution = trained
    markout = execution.groupby("executor")["markout_bps"].mean()
    assert markout["bdq"] < markout["pegged"] - 0.2 and {"mine", "bdq_deployed"} <= set(markout.index)
    assert json.loads((settings.out / "deployment.json").read_text())["seeds"] == [0, 1]
    page = (settings.out / "report.html").read_text()
    assert "Deploy the network" in page and "your executor mine" in page and "by your own reward" in page
    with np.load(settings.out / "executor.npz", allow_pickle=False) as saved:
        assert saved["best.params.encoder.GRUCell_0.hn.kernel"].shape == (2, 1, 6, 6)
        assert saved["best.params.head.Dense_0.bias"].shape == (2, 1, 16)


def test_they_are_resumed_from_the_settings_that_the_run_kept(trained):
    settings, execution = trained
    kept = api.settings_of(settings.out, seeds=2)
    assert kept.execution.encoder == "examples.gru_encoder:GruEncoder(width=6, lookback=2)"
    before = (settings.out / "executor.npz").read_bytes()
    again = api.pretrain(kept, {"mine": OnSignal(0)}).to_pandas()
    assert again.equals(execution) and (settings.out / "executor.npz").read_bytes() == before
    assert api.pretrain(kept).to_pandas().query("executor == 'mine'")["markout_bps"].tolist() == (
        execution.query("executor == 'mine'")["markout_bps"].tolist()
    )
    with pytest.raises(api.UserError, match=r"made with execution\.encoder = examples"):
        api.pretrain(settings)


def test_they_are_deployed_and_so_is_any_rule(trained):
    def first_order(executor, **given):
        order = executor.begin("buy", 2000, daily_volume=1e5, daily_volatility=0.005, start=770)
        return order.decide([(50.10, 300), (50.09, 800)], [(50.12, 400), (50.13, 900)], 2000, 10, [], **given)

    network = api.load_executor(trained[0].out)
    rising, falling = (first_order(network, columns={"signal": value}) for value in (4, -4))
    assert rising.market_quantity > falling.market_quantity
    assert first_order(api.load_executor(trained[0].out, "twap")).market_quantity == 200
    assert first_order(api.load_executor(trained[0].out, "pegged")).order.limit_price in (50.10, 50.11)
    with pytest.raises(api.UserError, match="not a rule; they are pegged, passive"):
        api.load_executor(trained[0].out, "iceberg")
    with pytest.raises(api.UserError, match="no bdq_rejected"):
        api.load_executor(trained[0].out, "bdq_rejected")


def test_rejected_networks_can_be_tried_live(trained, monkeypatch):
    deployed = api.load_executor(trained[0].out).executor
    monkeypatch.setattr("hrpm_jax.workflows.saved_executor.deployed_places", lambda curve: [])
    assert api.load_executor(trained[0].out).columns == ()
    rejected = api.load_executor(trained[0].out, "bdq_rejected")
    assert rejected.columns == ("signal",)
    chex.assert_trees_all_equal_shapes(rejected.executor.params, deployed.params)
    assert rejected.executor.params["params"]["streams"]["kernel"].any(axis=(1, 2, 3)).all()


def test_a_run_whose_code_has_changed_is_refused(trained, monkeypatch):
    monkeypatch.setattr("examples.column_feature.signal_features", lambda tape, side: -signal_features(tape, side))
    for use in (api.load_executor, lambda out: api.pretrain(api.settings_of(out, seeds=2))):
        with pytest.raises(api.UserError, match=r"execution\.features = \S+ no longer computes"):
            use(trained[0].out)


def test_evaluate_scores_other_books_and_leaves_out_days_that_were_trained_on(trained, folder, tmp_path, capsys):
    settings, execution = trained
    again = api.evaluate(settings.out, {"mine": OnSignal(0)}, books=folder / "books", out=tmp_path / "same")
    pd.testing.assert_frame_equal(again.to_pandas(), execution)

    words = ["evaluate", "--run", str(settings.out), "--books", str(folder / "other"), "--out", str(tmp_path / "new")]
    assert main([*words, "--split.start", str(execution["date"].min())]) == 0
    scored = pq.read_table(tmp_path / "new" / "execution.parquet").to_pandas()
    assert set(scored["date"]) == set(execution["date"]) and scored["symbol"].str.startswith("other").all()
    assert "Evaluation days" in capsys.readouterr().out + (tmp_path / "new" / "report.html").read_text()

    for more, message in (
        (["--execution.updates", "9"], "execution.updates would change nothing"),
        (["--data.book-columns"], "trained with signal in data.book_columns"),
        (["--out", str(settings.out)], "holds a run"),
        (["--out", str(tmp_path / "seen"), "--books", str(folder / "books"), "--split.end", "2015-01-20"], "every one"),
        (["--run", str(tmp_path)], "holds no executor"),
        (["--run", str(tmp_path / "same")], "holds an evaluation"),
    ):
        assert main([*words, *more]) == 2 and message in capsys.readouterr().err


def test_the_help_of_evaluate_lists_only_what_it_takes(capsys):
    with pytest.raises(SystemExit):
        main(["evaluate", "--help"])
    flags = set(re.findall(r"--[\w.-]+", capsys.readouterr().out))
    assert {"--run", "--books", "--split.start", "--market.lot", "--execution.sizes", "--data.format"} <= flags
    assert not {"--executor", "--seeds", "--execution.updates", "--portfolio.eta", "--market.commission"} & flags


def test_a_run_of_format_1_is_evaluated_once_its_command_has_added_the_rules(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "formats" / "v1", tmp_path / "saved"))
    given, weights = {"books": folder / "other", "out": "scored"}, Path("run/executor.npz").read_bytes()
    with pytest.raises(api.UserError, match="did not keep its tuned rules"):
        api.evaluate("run", **given)
    first = {"updates": 20, "simulated_days": 4, "head_width": 8, "evidence": 0}
    api.pretrain(api.settings(bars="bars.parquet", out="run", checks=1, market={"session_minutes": 5}, execution=first))
    assert Path("run/executor.npz").read_bytes() == weights
    assert {"bdq", "pegged"} <= set(api.evaluate("run", **given)["executor"].to_pylist())


@pytest.mark.parametrize(
    ("name", "path", "message"),
    [
        ("features", f"{HERE}:next_signal", "looks ahead"),
        ("features", f"{HERE}:standardised", "looks ahead"),
        ("features", f"{HERE}:log_signal", "not a finite number everywhere for books"),
        ("features", f"{HERE}:one_number", "must return an array of"),
        ("features", f"{HERE}:other_column", "alpha.*data.book_columns names signal"),
        ("features", f"{HERE}:in_numpy", "failed .Tracer.*use jax.numpy"),
        ("reward", f"{HERE}:for_each_fill", "not a finite number for a step with .* taken = 0, rested = 0"),
        ("head", f"{HERE}:Normalised", "no batch statistics"),
        ("features", "mine.py:signal", "leave out .py"),
        ("features", "nowhere:signal", "cannot be imported"),
        ("features", "os:system('ls')", "must name a function, with no arguments"),
        ("encoder", "os:system('ls')", "must name a subclass"),
        ("encoder", f"{HERE}:Matrix", "must return one vector"),
        ("encoder", "examples.gru_encoder:GruEncoder(depth=2)", "must be the class's own"),
        ("encoder", "examples.gru_encoder:GruEncoder(width=len('ab'))", "numbers, text or tuples"),
        ("encoder", "examples.gru_encoder:GruEncoder(lookback=0)", "lookback must be from 1"),
    ],
)
def test_parts_that_cannot_be_right_are_refused_before_anything_is_trained(folder, tmp_path, name, path, message):
    with pytest.raises(api.UserError, match=message):
        api.pretrain(settings_in(folder, tmp_path, **{name: path}))
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    ("executors", "message"),
    [({"mine": OnSignal(1)}, "mine looks ahead"), ({"pegged": OnSignal(0)}, "must be new"), ({"a": 1}, "not an Exec")],
)
def test_own_executors_that_cannot_be_shown_are_refused(folder, tmp_path, executors, message):
    with pytest.raises(api.UserError, match=message):
        api.pretrain(settings_in(folder, tmp_path), executors)
    assert not list(tmp_path.iterdir())


def test_features_may_have_a_column_for_each_level(folder, tmp_path):
    data = api.load_data(settings_in(folder, tmp_path, features=f"{HERE}:depths"))
    training_set = api.order_env(data).training_set
    assert training_set.policy.feature_count == training_set.batch.features.shape[-1] == 29 + data.history.levels


def test_a_part_is_named_by_its_import_path_or_refused():
    paths = {name: import_path(name, part) for name, part in PARTS.items()}
    assert OwnParts.of(api.settings(execution=paths).execution) == OwnParts(**PARTS)
    with pytest.raises(api.UserError, match="top level of a module"):
        import_path("reward", lambda step: 0)
    with pytest.raises(api.UserError, match="wrapper of another function"):
        import_path("reward", functools.wraps(reward)(lambda step: reward(step) - 1))


@pytest.mark.slow
def test_own_encoders_are_swept_with_either_learner(folder, tmp_path, monkeypatch):
    encoders = ["examples.gru_encoder:GruEncoder(width=4, lookback=2)", None]
    settings = override(
        settings_in(folder, tmp_path, updates=4, features="examples.column_feature:signal_features"),
        {"sweep": {"execution": {"encoder": encoders, "learner": ["grid", "replay"]}}, "replay": {"updates": 4}},
    )
    assert [point.settings.execution.encoder for point in points_of(settings)][::2] == encoders
    rows = api.sweep(settings).to_pandas()
    assert len(rows) == 4 and rows["error"].isna().all() and np.isfinite(rows["test_markout_bps"]).all()
    assert api.sweep(settings).to_pandas().equals(rows)
    monkeypatch.setattr("examples.column_feature.signal_features", lambda tape, side: -signal_features(tape, side))
    with pytest.raises(api.UserError, match="no longer computes"):
        api.sweep(settings)


@pytest.mark.slow
def test_the_ppo_example_learns_and_lands_in_the_paired_table(folder, tmp_path):
    settings = settings_in(folder, tmp_path, updates=1, features="examples.column_feature:signal_features")
    markout = ppo.main(settings, updates=60).to_pandas().groupby("executor")["markout_bps"].mean()
    assert markout["ppo"] < markout["twap"] - 0.5
    assert "your executor ppo" in (tmp_path / "report.html").read_text()


def test_the_examples_use_only_public_names():
    sources = [path.read_text() for path in Path(ppo.__file__).parent.glob("*.py")]
    assert {line for text in sources for line in re.findall(r"^.*import.*$", text, re.M) if "hrpm_jax" in line} == {
        "from hrpm_jax import api"
    }
    assert {name for text in sources for name in re.findall(r"\bapi\.(\w+)", text)} <= set(api.__all__)
