import jax
import numpy as np
import pandas as pd
import pytest

from hrpm_jax import api
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.config import override
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.workflows import sweep
from hrpm_jax.workflows.points import groups_of, points_of, trains_allocators

pytestmark = pytest.mark.xdist_group("sweeps")
ETAS = [0, 0.3, 1, 3]
SMALL = api.settings(
    checks=15,
    market={"session_minutes": 5},
    execution={"updates": 10, "simulated_days": 16},
    portfolio={"updates": 30, "episodes": 4, "learning_rate": 0.01, "learners": ["hrpm"], "checkpoint": "last"},
)


@pytest.fixture(scope="module")
def etas(tmp_path_factory):
    settings = override(
        SMALL, {"sweep": {"portfolio": {"eta": ETAS}}, "seeds": 8, "out": tmp_path_factory.mktemp("etas")}
    )
    compiled, curves, measure = [], [], CurveBroker.measure

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CurveBroker, "measure", lambda *arguments: curves.append(1) or measure(*arguments))
        table = api.sweep(settings).to_pandas()
    jax.monitoring.unregister_event_duration_listener(listen)
    return settings, table, compiled, curves


def test_one_trainer_and_one_set_of_cost_curves_serve_every_eta_and_seed(etas):
    settings, table, compiled, curves = etas
    assert (compiled.count("jit(advance)"), len(curves)) == (2, 1)  # the executor's trainer, and the allocator's
    assert table[["portfolio.eta", "seed"]].values.tolist() == [[eta, seed] for eta in ETAS for seed in range(8)]
    means = table.groupby("portfolio.eta")[["effective_holdings"]].mean()
    assert means["effective_holdings"].is_monotonic_increasing
    assert "Of 4 settings tried" in (settings.out / "report.html").read_text()


def test_points_within_noise_of_each_other_name_no_best(etas, tmp_path):
    # The etas are too close to change a reward.
    executor, axes = next((etas[0].out / "executors").iterdir()), ["portfolio.eta=0,1e-30"]
    settings = override(SMALL, {"sweep": axes, "seeds": 3, "executor": executor, "out": tmp_path})
    table = api.sweep(settings).to_pandas()
    assert table["chosen_update"].all() and table["within_noise"].all() and not table["best"].any()
    assert "within noise of each other" in (settings.out / "report.html").read_text()


def test_untrained_points_name_no_best_even_if_they_differ(etas, tmp_path, capsys):
    executor, axes = next((etas[0].out / "executors").iterdir()), ["market.commission=0,0.002"]
    portfolio = {"checkpoint": "best", "evidence": 6}
    table = api.sweep(
        override(
            SMALL, {"sweep": axes, "portfolio": portfolio, "planted": False, "executor": executor, "out": tmp_path}
        )
    )
    assert not any(table["chosen_update"].to_pylist() + table["best"].to_pylist())
    assert not all(table["within_noise"].to_pylist())
    printed = capsys.readouterr().out
    assert "every point is untrained" in printed and "*" not in printed


def test_a_clear_winner_is_named_with_those_that_cannot_be_told_from_it(tmp_path, capsys):
    # One stock gains 0.5% a day. An eta of 1000 holds equal weights regardless.
    returns = np.random.default_rng(0).normal([0.005, 0, 0], 0.002, (500, 3))
    api.import_bars(bars_from_returns(returns), tmp_path / "bars.parquet")
    axes, out = ["portfolio.eta=0,1000,0.000001"], tmp_path / "sweep"
    settings = override(SMALL, {"bars": tmp_path / "bars.parquet", "sweep": axes, "seeds": 4, "out": out})
    settings = override(settings, {"portfolio": {"updates": 300, "learning_rate": 3e-3}})
    table = api.sweep(settings).to_pandas()
    points = table.groupby("portfolio.eta")[["validation_return", "best", "within_noise"]].mean()
    assert points["best"].tolist() == (points.index == points["validation_return"].idxmax()).tolist()
    assert points["within_noise"].tolist() == [1, 1, 0]
    assert "These cannot be told from it: portfolio.eta = " in capsys.readouterr().out

    # The first format's points have no trials, so they are scored again.
    # That release had fewer settings, so its executor's folder has another name.
    path = out / "points" / "1.parquet"
    pd.read_parquet(path).drop(columns=["trial_scores", "trial_days"]).to_parquet(path)
    renamed = next((out / "executors").iterdir()).rename(out / "executors" / "earlier")
    pd.testing.assert_frame_equal(api.sweep(settings).to_pandas(), table)
    assert list(renamed.parent.iterdir()) == [renamed]


def test_a_points_first_updates_match_a_single_runs(etas, tmp_path):
    settings, _, _, _ = etas
    executor = next((settings.out / "executors").iterdir())
    api.train(
        override(SMALL, {"portfolio": {"eta": 0.3}, "seed": 5, "seeds": 1, "executor": executor, "out": tmp_path})
    )
    alone, swept = (
        pd.read_parquet(folder / "hrpm_curve.parquet") for folder in (tmp_path, settings.out / "points" / "1")
    )
    columns = ["loss", "validation_score"]
    np.testing.assert_allclose(swept.query("point == 1 and seed == 5")[columns][:2], alone[columns][:2], rtol=1e-3)


def test_failures_are_recorded_and_a_stopped_sweep_redoes_nothing(tmp_path, monkeypatch):
    axes = ["execution.window_minutes=None,999,2", "execution.learning_rate=0.003,1e30"]
    settings, trained, rows = override(SMALL, {"sweep": axes, "out": tmp_path}), [], sweep._executor_rows

    def counted(study, group):
        trained.append(study.settings.execution.window_minutes)
        if trained == [None, 2]:
            raise KeyboardInterrupt
        return rows(study, group)

    monkeypatch.setattr(sweep, "_executor_rows", counted)
    with pytest.raises(KeyboardInterrupt):
        api.sweep(settings)
    table = api.sweep(settings).to_pandas()
    assert trained == [None, 2, 2]
    assert table["error"].str[-14:].fillna("").tolist() == [
        "",
        "s not a number",
        *[" has 5 minutes"] * 2,
        "",
        "s not a number",
    ]
    assert table["test_markout_bps"].notna().tolist() == table["error"].isna().tolist()
    with pytest.raises(RunError, match="holds a sweep"):
        api.pretrain(settings)
    with pytest.raises(RunError, match="made with sweep"):
        api.sweep(override(settings, {"sweep": axes[:1]}))


def test_only_settings_that_change_shapes_or_data_split_the_points():
    settings = override(SMALL, {"sweep": ["portfolio.eta=0,0.0,1", "portfolio.width=4,8", "execution.sizes=[0.1,0.2]"]})
    points = points_of(settings)
    assert trains_allocators(settings, points)
    assert [[tuple(point.values.values()) for point in group] for group in groups_of(points, True)] == [
        [(eta, width, [0.1, 0.2]) for eta in (0, 1)] for width in (4, 8)
    ]


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ([], "nothing to sweep"),
        (["replay.priority=0,1"], "change nothing"),
        (["dpm.updates=1,2"], "change nothing"),
        (["split.end=2019-01-01"], "cannot be swept"),
        (["eta=1"], "eta is not a setting"),
        (["portfolio.eta=1,-1"], "portfolio.eta = '-1'"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(tmp_path, axes, cause):
    with pytest.raises(SettingsError, match=cause):
        api.sweep(override(SMALL, {"sweep": axes, "out": tmp_path / "sweep"}))
    assert not list(tmp_path.iterdir())
