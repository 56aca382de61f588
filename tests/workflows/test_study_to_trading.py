"""One run with a universe, a mandate and the user's own parts: its backtest, orders, refit and sweep."""

import shlex
import tomllib

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from examples import own_allocation
from hrpm_jax import api, config
from hrpm_jax.cli import main
from hrpm_jax.data.builtin import planted_bars
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.runs.folder import read_stages
from tests.builders import TRAINED_EXECUTOR

pytestmark = pytest.mark.xdist_group("a run with a mandate")
BARS = planted_bars().to_pandas().groupby("symbol").head(700)
DATES = BARS["date"].astype(str).unique()
LEAVES, JOINS = DATES[580], DATES[600]
SPELLS = "symbol,start,end\n" + "".join(f"SIM00{stock},2010-01-01,\n" for stock in range(2, 8))
SPELLS += f"SIM000,2010-01-01,{LEAVES}\nSIM001,{JOINS},\n"
MANDATE = {
    "max_weight": 0.3,
    "max_turnover": 0.5,
    "group_caps": {"banks": 0.4},
    "min_trade": 5000,
    "cash_interest": 0.05,
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mandate")
    BARS.to_csv(folder / "bars.csv", index=False)
    (folder / "members.csv").write_text(SPELLS)
    (folder / "groups.csv").write_text("symbol,sector\n" + "".join(f"SIM00{n},{'banks' * (n > 4)}\n" for n in range(8)))
    files = {"bars": folder / "bars.csv", "universe": folder / "members.csv", "groups": folder / "groups.csv"}
    portfolio = {
        "updates": 40,
        "learners": ["hrpm"],
        "compare": False,
        "benchmark": "min_variance",
        "checkpoint": "last",
    }
    api.train(
        api.settings(
            **files,
            out=folder / "run",
            seeds=1,
            checks=1,
            **TRAINED_EXECUTOR,
            execution={"simulated_days": 8},
            portfolio=portfolio | MANDATE,
        ),
        {"calm": own_allocation.LowVolatility(40)},
        network=own_allocation.Interactions(4),
        features=own_allocation.overnight_gap,
    )
    assert main(["backtest", "--out", str(folder / "run")]) == 0
    return api.settings_of(folder / "run")


def table(settings, name):
    return pd.read_parquet(settings.out / f"{name}.parquet").astype({"date": str})


def test_a_stock_that_leaves_is_sold_at_its_cost_and_one_that_joins_is_bought(settings):
    trades = table(settings, "trades").query("strategy == 'ucrp'")
    leaver, joiner = (trades.query(f"symbol == '{symbol}'") for symbol in ("SIM000", "SIM001"))
    sale = leaver.iloc[-1]
    assert leaver["quantity"].sum() == 0 and LEAVES < sale["date"] < DATES[588] and sale["kind"] == "rebalance"
    assert sale["commission"] > 1000 and sale["impact"] > 0 and JOINS < joiner["date"].min() < DATES[608]


def test_no_order_is_under_the_smallest_trade_unless_it_closes_a_position(settings):
    trades = table(settings, "trades")
    left = trades.groupby(["strategy", "symbol"])["quantity"].cumsum()
    values = ((trades["quantity"] + trades["unfilled"]) * trades["price"]).abs()[
        (left > 0) & (trades["kind"] == "rebalance")
    ]
    assert 4500 < values.min() < 6000


def test_cash_earns_interest_over_calendar_days(settings):
    equity, trades = (table(settings, name).query("strategy == 'winner'") for name in ("equity", "trades"))
    paid = trades.eval("quantity * price + commission + impact").groupby(trades["date"]).sum()
    cash, days = equity["cash"].to_numpy(), np.diff(equity["date"].to_numpy("datetime64[D]")).astype(int)
    expected = cash[:-1] * 1.05 ** (days / 365) - paid.reindex(equity["date"][1:]).fillna(0)
    np.testing.assert_allclose(cash[1:], expected, atol=0.5)
    assert cash.mean() > 3e6


def test_verdicts_are_against_the_benchmark_with_its_information_ratio(settings):
    from scipy.stats import spearmanr

    verdicts = pd.read_csv(settings.out / "verdicts.csv", index_col=0)
    growth = np.log(table(settings, "equity").pivot(index="date", columns="strategy", values="value")).diff()
    excess = growth["calm"] - growth["min_variance"]
    assert set(verdicts["against"]) == {"min_variance"} and "min_variance" not in verdicts.index
    assert verdicts["information_ratio"]["calm"] == pytest.approx(excess.mean() / excess.std() * 261**0.5, rel=0.01)
    closes, ranks = BARS.pivot(index="date", columns="symbol", values="close"), []
    for day in range(525, 693, 6):
        own = closes.loc[:, [DATES[day] <= LEAVES, DATES[day] >= JOINS, *[True] * 6]].to_numpy()
        ranks.append(spearmanr(own[day - 21] / own[day - 252], own[day + 7] / own[day + 1]).statistic)
    assert verdicts["rank_correlation"]["momentum"] == pytest.approx(np.mean(ranks))
    with pytest.raises(SettingsError, match="needs the index's bars"):
        api.backtest(api.settings_of(settings.out, portfolio={"benchmark": "index"}))


def orders(settings, folder, strategy, day, run=None, bars=None):
    """From the backtest's holdings at the close of that day."""
    trades = table(settings, "trades").query(f"strategy == '{strategy}' and date <= '{DATES[day]}'")
    cash = table(settings, "equity").query(f"strategy == '{strategy}' and date == '{DATES[day]}'")["cash"].item()
    trades.groupby("symbol")["quantity"].sum().to_csv(folder / "held.csv")
    given = {"cash": cash, "strategy": strategy, "as_of": DATES[day], "out": folder, "rebalance": True}
    return api.orders(
        api.OrdersSettings(run or settings.out, folder / "held.csv", bars or settings.bars, **given)
    ).to_pandas()


@pytest.mark.parametrize(("strategy", "day"), [("hrpm", 585), ("anticor", 573), ("mean_variance", 585), ("calm", 603)])
def test_orders_are_those_of_the_backtest(settings, tmp_path, strategy, day):
    ours = orders(settings, tmp_path, strategy, day).set_index("symbol")
    theirs = (
        table(settings, "weights").query(f"strategy == '{strategy}' and date == '{DATES[day]}'").set_index("symbol")
    )
    assert len(ours) > 1
    np.testing.assert_allclose(ours["target_weight"], theirs["weight"][ours.index], atol=2e-4)


def test_orders_need_the_history_that_the_strategy_reads(settings, tmp_path):
    BARS.groupby("symbol").tail(200).to_csv(tmp_path / "short.csv", index=False)
    with pytest.raises(api.UserError, match="needs 253 days"):
        orders(settings, tmp_path, "momentum", 699, bars=tmp_path / "short.csv")


def test_a_part_whose_code_has_changed_is_refused(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(own_allocation, "overnight_gap", lambda past: past.closes[-1])
    with pytest.raises(RunError, match=r"portfolio\.features = .* no longer computes"):
        orders(settings, tmp_path, "hrpm", 699)


@pytest.mark.slow
def test_refit_trains_on_every_day_for_orders(settings, tmp_path):
    assert main(["audit", "--out", str(settings.out)]) == 0
    assert (
        main(["refit", "--run", str(settings.out), "--bars", str(settings.bars[0]), "--out", str(tmp_path / "new")])
        == 0
    )
    before, after = (read_stages(folder)["allocator"] for folder in (settings.out, tmp_path / "new"))
    assert after["identity"]["validation days"].endswith(DATES[-1]) and after["ridge"] != before["ridge"]
    assert after["identity"]["executor"] == before["identity"]["executor"]
    assert 0 < orders(settings, tmp_path, "hrpm", 699, tmp_path / "new")["target_weight"].max() <= 0.3 + 1e-6
    with pytest.raises(SettingsError, match="no days are left to test on"):
        api.backtest(api.settings_of(tmp_path / "new"))


def test_a_sweep_compares_rules_and_writes_the_command_of_each_point(settings, tmp_path, monkeypatch):
    changes = {"out": tmp_path / "my sweep", "sweep": ["baselines.buffer=1,2"]}
    swept = config.override(settings, changes | {"portfolio": {"learners": []}, "dueling_dqn": {"huber": None}})
    rows = api.sweep(swept).to_pandas().set_index(["strategy", "baselines.buffer"])
    assert rows.loc["ridge_top_k", "test_arr"].nunique() == 2 and rows.loc["calm", "test_arr"].nunique() == 1
    metrics = pyarrow.csv.read_csv(settings.out / "metrics.csv").to_pandas().set_index("strategy")
    assert rows.loc["calm", "test_arr"].iloc[0] == pytest.approx(metrics["arr"]["calm"], abs=1e-5)
    runs, row = [], rows.loc["ridge_top_k", 2]
    monkeypatch.setattr("hrpm_jax.workflows.run.run", runs.append)
    assert main(shlex.split(row["command"])[1:]) == 0
    assert runs == [config.override(swept, {"out": runs[0].out, "sweep": (), "baselines": {"buffer": 2}})]
    assert tomllib.loads((tmp_path / row["config"]).read_text())["baselines"]["buffer"] == 2
