"""Backtests that respect the bar: locked days, volume, stocks that end, and each market's own days."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct

from hrpm_jax import api, config
from hrpm_jax.allocation.rules import rules_of
from hrpm_jax.data.bars.reader import read_bars
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.data.dataset import assemble
from hrpm_jax.errors import RunError
from hrpm_jax.execution.baselines import Pegged, Twap
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.stats.metrics import days_a_year, performance
from hrpm_jax.workflows import results
from hrpm_jax.workflows.allocators import schedule_of
from hrpm_jax.workflows.caveats import caveats
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.trained import TrainedRun
from tests.builders import TRAINED_EXECUTOR, settings_with

pytestmark = pytest.mark.xdist_group("backtests of small markets")
PRICES = ["Open", "High", "Low", "Close"]


def frame(folder):
    return pd.concat(
        [pd.read_csv(path).assign(Symbol=path.stem) for path in sorted(folder.iterdir())], ignore_index=True
    )


class Backtest:
    """Some rules, worked by TWAP on simulated books."""

    def __init__(self, bars, allocators=None, key=1, executor=None, **changes):
        changes["market"] = {"session_minutes": 30} | changes.get("market", {})
        settings = settings_with(**changes)
        self.study = study = Study.of(settings, assemble(read_bars(bars, settings.data)))
        rules = {name: rules_of(settings)[name] for name in ("ucrp", "winner", "loser", "buy_and_hold")}
        run = TrainedRun(study, executor or Twap(), allocators or rules, np.zeros_like(study.dataset.tradable))
        record, schedule = run.record(run.broker().replace(key=jax.random.PRNGKey(key))), schedule_of(study)
        self.trades = results.trades_table(study, record, run.runs, schedule, run.real_books).to_pandas()
        self.trades["date"] = self.trades["date"].astype(str)
        equity = results.equity_table(study, record, run.runs, None)
        self.equity = equity.to_pandas().astype({"date": str}).set_index(["strategy", "date"])
        self.metrics = results.metrics_of(equity, record, schedule, study.days_a_year).to_pandas().set_index("strategy")
        self.caveats = " ".join(caveats(study, record, run.runs, schedule))

    def assert_trades_and_closes_rebuild_the_equity(self):
        dataset = self.study.dataset
        closes = pd.DataFrame(dataset.prices[..., 3], dataset.dates.astype(str), dataset.symbols)
        for strategy, own in self.trades.groupby("strategy"):
            equity = self.equity.loc[strategy]
            shares = own.pivot_table("quantity", "date", "symbol", "sum").reindex(equity.index).fillna(0).cumsum()
            paid = own.eval("quantity * price + commission + impact + borrow").groupby(own["date"]).sum()
            cash = equity["value"].iloc[0] - paid.reindex(equity.index).fillna(0).cumsum()
            np.testing.assert_allclose(
                equity["value"], cash + (shares * closes.loc[equity.index]).sum(axis=1), rtol=1e-9
            )
            assert equity["cash"].min() >= 0


@pytest.fixture(scope="module")
def seven_days(inputs):
    return frame(inputs / "bars" / "seven_days")


def test_fees_latency_and_a_cap_reach_the_ledger(seven_days):
    pegged = Pegged(Schedule.of(settings_with().execution))
    market = {"commission": 0, "maker_fee": -0.0002, "taker_fee": 0.003}
    given = {"data": {"latency_ms": 500}, "execution": {"max_participation": 0.001}, "portfolio": {"capital": 1e9}}
    run = Backtest(seven_days, executor=pegged, market=market, **given)
    run.assert_trades_and_closes_rebuild_the_equity()
    trades = run.trades.query("kind == 'rebalance' and quantity != 0")
    rates = trades["commission"] / (trades["quantity"] * trades["price"]).abs()
    assert rates.between(-0.0002001, 0.0030001).all() and rates.min() < 0.002 < rates.max()
    dataset = run.study.dataset
    usual = pd.DataFrame(dataset.usual_volume, dataset.dates.astype(str), dataset.symbols).stack()
    shares = trades["quantity"].abs().to_numpy() / usual[zip(trades["date"], trades["symbol"], strict=True)].to_numpy()
    assert shares.max() == pytest.approx(0.001, rel=0.01) and trades["unfilled"].any()


@pytest.fixture(scope="module")
def daily(seven_days):
    return Backtest(seven_days, portfolio={"holding_days": 0})


def test_a_locked_day_trades_on_one_side_at_its_price_within_its_volume(daily, seven_days):
    trades = daily.trades.merge(seven_days, left_on=["symbol", "date"], right_on=["Symbol", "Date"])
    locked = trades.query("High == Low")
    assert locked["quantity"].max() == 0 and locked["quantity"].min() == -900 and locked["unfilled"].max() > 0
    np.testing.assert_allclose(locked["price"], locked["Close"], rtol=1e-6)
    traded = trades.assign(share=trades["quantity"].abs() / trades["Volume"]).groupby(["strategy", "symbol", "date"])
    assert 0.0999 < traded["share"].sum().max() <= 0.1
    assert "for winner" in daily.caveats
    daily.assert_trades_and_closes_rebuild_the_equity()


def test_a_stock_whose_bars_end_is_sold_at_its_last_close_and_named(daily):
    own = daily.trades.query("strategy == 'ucrp' and symbol == 'GONE'")
    assert own.iloc[-1][["kind", "date", "price"]].tolist() == ["delisting", "2026-11-05", pytest.approx(86.83)]
    assert own["quantity"].sum() == 0 and "GONE (2026-11-03)" in daily.caveats


@pytest.mark.parametrize("stated", ["by a price of 0", "by the setting"])
def test_a_total_loss(daily, seven_days, stated):
    zero = pd.DataFrame([{"Symbol": "GONE", "Date": "2026-11-04", **dict.fromkeys([*PRICES, "Volume"], 0)}])
    given = {"market": {"delisting_return": -1}} if "setting" in stated else {"bars": pd.concat([seven_days, zero])}
    lost = Backtest(**{"bars": seven_days} | given, portfolio={"holding_days": 0})
    ratio = lost.equity.loc["ucrp", "value"] / daily.equity.loc["ucrp", "value"]
    assert ratio[:"2026-11-03"].eq(1).all() and ratio["2026-11-04":].between(0.73, 0.77).all()
    assert "GONE" in lost.caveats and np.isfinite(lost.metrics["arr"]).all()


def test_a_year_is_the_datas_own(daily):
    values = daily.equity.loc["ucrp", "value"]
    assert daily.metrics["arr"]["ucrp"] == pytest.approx(
        (values.iloc[-1] / values.iloc[0] - 1) * 365 / (len(values) - 1)
    )
    assert [days_a_year(np.busday_offset("2020-01-06", np.arange(days))) for days in (3, 12, 1000)] == [252, 261, 261]


def test_real_years(shared):
    for name, days in (("DJI.csv.gz", 252), ("CSI300.csv.gz", 243)):
        dates = read_bars(shared / "bars" / "index" / name, config.DataSettings())["date"].to_numpy()
        assert days_a_year(dates, 1000) == pytest.approx(days, abs=1)


@pytest.mark.parametrize("first_day", ["Friday", "Saturday"])
def test_orders_wait_for_each_assets_own_next_day(inputs, first_day):
    bars, before = frame(inputs / "bars" / "stocks_and_a_coin"), {"Friday": "2026-10-08", "Saturday": "2026-10-09"}
    mixed = Backtest(bars, split={"validation_end": before[first_day]})
    bought = mixed.trades.query("strategy == 'buy_and_hold' and kind == 'rebalance'").set_index("symbol")
    np.testing.assert_allclose(bought["quantity"] * bought["price"], [2.5e6] * 4, rtol=0.06)
    assert bought["date"]["ZORA"] == "2026-10-12" > bought["date"]["COIN-USD"]
    assert set(zip(mixed.trades["symbol"], mixed.trades["date"], strict=True)) <= set(
        zip(bars["Symbol"], bars["Date"], strict=True)
    )
    mixed.assert_trades_and_closes_rebuild_the_equity()


def test_results_do_not_depend_on_tickers_and_hardly_on_the_simulated_path(inputs):
    bars = frame(inputs / "bars" / "market")
    named, renamed = (Backtest(each).metrics["arr"] for each in (bars, bars.replace({"ZORA": "A", "BRK-Z": "Z"})))
    np.testing.assert_allclose(named, renamed, atol=1e-5)
    np.testing.assert_allclose(named, Backtest(bars, key=2).metrics["arr"], atol=0.004)


@struct.dataclass
class Chase:
    """Everything once the price has risen, and otherwise nothing until the deadline."""

    def observe(self, tape, side, order):
        return tape.books.mid - tape.books.mid[0] > 0.006

    def act(self, seen, book, order, step, remaining):
        return api.Child(jnp.float32(api.MARKET), remaining * seen)


def test_taking_out_the_paths_noise_does_not_reward_chasing_the_price():
    bars = bars_from_returns(np.random.default_rng(0).normal(0, 0.02, (1200, 20)), turnover=1e11).to_pandas()
    run = Backtest(bars, executor=Chase(), portfolio={"holding_days": 0})
    trades = run.trades.query("strategy == 'ucrp' and quantity != 0").merge(
        bars.astype({"date": str}), on=["symbol", "date"]
    )
    paid = 1e4 * np.sign(trades["quantity"]) * (trades["price"] / trades["open"] - 1)
    assert len(paid) > 5000 and abs(paid.mean()) < 8


def test_a_new_listing_can_be_locked_from_its_first_day(inputs):
    bars = frame(inputs / "bars" / "market")
    price, days = 10 * 1.1 ** np.arange(20), bars["Date"].unique()[-20:]
    new = pd.DataFrame({"Symbol": "NEW", "Date": days, **dict.fromkeys(PRICES, price), "Volume": 1e5})
    own = Backtest(pd.concat([bars, new]), portfolio={"holding_days": 0}).trades.query("symbol == 'NEW'")
    assert own["unfilled"].max() > 0 == own["quantity"].max()


def test_a_dead_stock_that_is_padded_with_idle_bars_leaves_too(daily, seven_days):
    days = seven_days.query("Symbol == 'LOCK' and Date > '2026-11-03'")["Date"]
    padding = pd.DataFrame({"Symbol": "GONE", "Date": days, **dict.fromkeys(PRICES, 86.83), "Volume": 0})
    padded = Backtest(pd.concat([seven_days, padding]), portfolio={"holding_days": 0})
    np.testing.assert_allclose(padded.metrics["arr"], daily.metrics["arr"], rtol=1e-6)


def test_capital_too_small_for_the_lots_is_said(inputs):
    small = Backtest(frame(inputs / "bars" / "market"), market={"lot": 100}, portfolio={"capital": 15_000})
    assert "The capital is too small for lots of 100" in small.caveats


@struct.dataclass
class Fixed(api.Memoryless):
    lookback = 1
    stocks: tuple = struct.field(pytree_node=False)

    def decide(self, memory, past, weights):
        return memory, jnp.array([1 - sum(self.stocks), *self.stocks], float)


def test_metrics_stop_at_ruin(seven_days):
    short = Backtest(
        seven_days,
        {"short": Fixed((0, -2, 0, 0))},
        market={"shorting": True, "gross_exposure": 2},
        portfolio={"capital": 1e6},
    )
    row = short.metrics.loc["short"]
    assert (row["mdd"], row["cagr"]) == (1, -1) and row["turnover"] > 0 and "Ruined" in short.caveats
    assert performance(np.array([1, 0.5, -0.5, 3]), 2)["arr"] == -1


def test_no_sale_on_the_day_of_purchase_in_the_china_preset(inputs, pytestconfig):
    def round_trips(same_day_sales):
        trades = Backtest(frame(inputs / "bars" / "market"), market={"same_day_sales": same_day_sales}).trades
        trades["before"] = trades.groupby(["strategy", "symbol"])["quantity"].cumsum() - trades["quantity"]
        days = trades.assign(sold=-trades["quantity"].clip(upper=0)).groupby(["strategy", "symbol", "date"])
        return (days["sold"].sum() > days["before"].first()).sum()

    preset = api.settings(pytestconfig.rootpath / "configs" / "paper_china.toml")
    assert round_trips(preset.market.same_day_sales) == 0 < round_trips(True)


def test_weights_that_are_not_allowed_are_refused_and_the_report_lists_what_was_assumed(inputs, tmp_path):
    api.import_bars(inputs / "bars" / "seven_days", tmp_path / "bars.parquet")
    settings = api.settings(
        bars=tmp_path / "bars.parquet",
        out=tmp_path / "run",
        seeds=1,
        checks=1,
        **TRAINED_EXECUTOR,
        execution={"simulated_days": 8},
        portfolio={"learners": [], "compare": False},
    )
    api.run(settings)
    page = (tmp_path / "run" / "report.html").read_text()
    section = page[page.index("Assumptions and repairs") : page.index("<h2>Performance")]
    assert all(words in section for words in ("GONE (2026-11-03)", "returns are of prices only", "365 trading days"))
    for stocks in ((0, -0.2, 0.5, 0.5), (0, 0.5, 0.5, 0.5)):
        with pytest.raises(RunError, match=r"the weights of mine on 2026-10-13 are short, or over 100%"):
            api.backtest(settings, allocators={"mine": Fixed(stocks)})
