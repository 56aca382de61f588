"""`hrpm orders` on a morning's ordinary mishaps. It is Saturday 2027-01-02, and the bars end on the Friday."""

import shutil

import numpy as np
import pandas as pd
import pytest

from hrpm_jax import api
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.cli import main
from hrpm_jax.workflows import latest_bars, sizing
from tests.builders import TRAINED_EXECUTOR

pytestmark = pytest.mark.xdist_group("a run for orders")
ALL_CASH = "symbol,quantity\nCASH,400000\n"


@pytest.fixture(scope="module")
def trained(inputs, tmp_path_factory):
    settings = api.settings(
        bars=inputs / "bars" / "market",
        out=tmp_path_factory.mktemp("orders") / "run",
        seeds=1,
        checks=1,
        **TRAINED_EXECUTOR,
        execution={"simulated_days": 8},
        portfolio={"learners": []},
    )
    api.train(settings)
    return settings.out


@pytest.fixture
def bars(inputs):
    files = sorted((inputs / "bars" / "market").iterdir())
    return pd.concat([pd.read_csv(path).assign(Symbol=path.stem) for path in files], ignore_index=True)


@pytest.fixture
def ask(trained, inputs, tmp_path, monkeypatch, capsys):
    """The new file's orders, or None if there is no new file, or the message of a refusal."""
    run = shutil.copytree(trained, tmp_path / "run")

    def ask(holdings=ALL_CASH, *words, bars=inputs / "bars" / "market", today="2027-01-02"):
        monkeypatch.setattr(latest_bars, "_today", lambda: np.datetime64(today))
        if isinstance(bars, pd.DataFrame):
            bars.to_csv(bars := tmp_path / "bars.csv", index=False)
        path = inputs / "holdings" / holdings if holdings.endswith(".csv") else tmp_path / "held.txt"
        if not holdings.endswith(".csv"):
            path.write_text(holdings)
        before = set(tmp_path.rglob("orders_*.csv"))
        status = main(
            ["orders", *map(str, ["--run", run, "--holdings", path, "--bars", bars, "--strategy", "ucrp", *words])]
        )
        new, ask.printed = set(tmp_path.rglob("orders_*.csv")) - before, capsys.readouterr()
        assert status in (0, 2) and not (status and new)
        return ask.printed.err if status else pd.read_csv(new.pop(), index_col=0) if new else None

    return ask


def held(orders, symbol):
    """The shares that the orders take to be held, from their weight and size."""
    row = orders.loc[symbol]
    change = row["shares"] * (1 if row["side"] == "buy" else -1)
    return change * row["weight"] / (row["target_weight"] - row["weight"])


def test_bars_of_one_stock_a_day_further(ask, bars):
    ahead = bars[(bars["Date"] < "2027") | (bars["Symbol"] == "ZORA")]
    refusal = ask(bars=ahead)
    assert "QUIL (2026-12-31)" in refusal and "--as-of 2026-12-31" in refusal
    assert ask(ALL_CASH, "--as-of", "2026-12-31", bars=ahead)["target_weight"].tolist() == [0.25] * 4
    orders = ask(ALL_CASH, "--halted", "BRK-Z", "QUIL", "VEXA", "--rebalance", bars=ahead)
    assert orders["value"].to_dict() == {"ZORA": pytest.approx(100_000, abs=50)}


def test_a_halted_stock_keeps_its_share_and_one_that_is_missing_is_refused(ask, bars):
    bars.loc[len(bars) - 1, "Volume"] = 0
    assert ask(bars=bars)["value"].to_dict() == dict.fromkeys(["BRK-Z", "QUIL", "VEXA"], pytest.approx(1e5, abs=50))
    assert "--exclude ZORA" in ask(bars=bars[bars["Symbol"] != "ZORA"])
    assert "ZORA: the strategy needs 10 days" in ask(
        bars=bars[(bars["Symbol"] != "ZORA") | (bars["Date"] > "2026-12-28")]
    )
    assert ask(ALL_CASH, "--exclude", "ZORA", bars=bars)["target_weight"].tolist() == [0.333333] * 3


def test_unfinished_bars_and_placeholders_are_refused(ask, bars):
    last = bars["Date"] > "2027"
    assert "seems unfinished" in ask(bars=bars.assign(Volume=bars["Volume"] // np.where(last, 20, 1)))
    assert "no stock traded" in ask(bars=bars.assign(Volume=bars["Volume"] * ~last))
    bars.iloc[-1, 1:] = bars.iloc[-2, 1:]
    assert "ZORA (2026-12-31)" in ask(bars=bars)


def test_a_day_before_a_split_in_the_bars_cannot_be_decided_on(ask, bars):
    bars.iloc[-1, 1:5] /= 2
    bars["split"] = [1] * (len(bars) - 1) + [2]
    assert "ZORA are adjusted for 2027-01-01" in ask("balanced.csv", "--as-of", "2026-12-31", bars=bars)


def test_prices_after_a_recent_split_are_the_traded_ones(ask, inputs):
    assert ask("balanced.csv", bars=inputs / "bars" / "recent_split").empty
    assert ask(bars=inputs / "bars" / "recent_split")["price"]["ZORA"] == 48.78


def test_qlibs_normalised_prices_are_divided_by_their_factor(ask, bars):
    factor = 1 / bars.groupby("Symbol")["Close"].transform("first")
    normal = bars.assign(**{name: bars[name] * factor for name in ("Open", "High", "Low", "Close")}, factor=factor)
    for table in (normal, normal.assign(adjclose=bars["Close"])):
        orders = ask(bars=table.assign(Volume=bars["Volume"] / factor))
        assert orders.loc["ZORA", ["price", "shares"]].tolist() == pytest.approx([48.78, 2045], rel=1e-3)


def test_no_orders_until_the_holding_period_ends(ask, bars, tmp_path):
    def on(day, holdings=ALL_CASH, *words):
        return ask(holdings, *words, bars=bars[bars["Date"] <= day], today=day)

    bought = on("2026-12-23")["shares"]
    assert on("2026-12-24") is None and "5 trading days after 2026-12-24" in ask.printed.out
    assert on("2026-12-30") is None
    assert on("2026-12-24", bought.to_csv() + "CASH,0", "--out", tmp_path / "thursday") is None
    assert len(on("2026-12-24", ALL_CASH, "--out", tmp_path / "another account")) == 4
    assert on("2026-12-24", ALL_CASH, "--out", tmp_path / "new", "--last-rebalance", "2026-12-21") is None
    assert len(on("2026-12-31")) == len(on("2027-01-01", ALL_CASH, "--rebalance")) == 4


def test_stale_bars_are_refused_unless_confirmed_and_then_marked(ask):
    assert "--as-of 2027-01-01" in ask(today="2027-01-25")
    assert (
        ask(ALL_CASH, "--as-of", "2027-01-01", today="2027-01-25")["note"].tolist()
        == ["stale bars: none for 2027-01-04"] * 4
    )
    assert ask(today="2027-01-04")["for_date"].tolist() == ["2027-01-04"] * 4


def test_one_missing_weekday_may_be_a_holiday_unless_the_calendar_says_otherwise(ask, bars):
    new_year = bars[bars["Date"] < "2027"]
    assert ask(bars=new_year).iloc[0][["for_date", "note"]].tolist() == [
        "2027-01-04",
        "stale bars: none for 2027-01-01",
    ]
    assert ask(ALL_CASH, "--exchange", "XNYS", bars=new_year)["note"].isna().all()
    assert "the bars are stale" in ask(ALL_CASH, "--exchange", "XNYS", today="2027-01-05")
    assert "the bars are stale" in ask(today="2027-01-06")


@pytest.mark.parametrize("zora", ["ZORA,4000,", "ZORA,4000,48.78", "ZORA,8000,24.39"])
def test_a_split_that_takes_effect_tomorrow(ask, tmp_path, zora):
    (tmp_path / "splits.csv").write_text("symbol,date,ratio\nZORA,2027-01-04,2\n")
    orders = ask(f"symbol,quantity,price\n{zora}\nCASH,0,\n", "--data.splits", tmp_path / "splits.csv")
    assert orders.loc["ZORA", ["side", "shares", "price", "note"]].tolist() == ["sell", 6000, 24.39, "after a split"]


def test_a_split_on_a_row_of_its_own_after_the_last_bar(ask, bars):
    announced = pd.concat([bars, pd.DataFrame([{"Symbol": "ZORA", "Date": "2027-01-04", "Stock Splits": 2}])])
    assert ask(bars=announced)["price"]["ZORA"] == 24.39


def test_a_second_call_keeps_the_first_file(ask, tmp_path):
    ask()
    first = (path := tmp_path / "run" / "orders_ucrp_after_2027-01-01.csv").read_bytes()
    assert ask("symbol,quantity\nCASH,800000\n")["value"].sum() > 790_000 and path.read_bytes() == first


def test_no_order_passes_a_share_of_daily_volume(ask, bars):
    orders = ask("symbol,quantity\nCASH,1e9\n", "--max-participation", "0.05")
    usual = bars.groupby("Symbol").tail(20).groupby("Symbol")["Volume"].mean()
    np.testing.assert_allclose(orders["shares"], 0.05 * usual, rtol=0.1)
    assert set(orders["note"]) == {"cut to the limit on volume"}


def test_orders_that_would_sell_more_than_is_held_are_not_written(ask, monkeypatch):
    decide = sizing._decide
    monkeypatch.setattr(sizing, "_decide", lambda *given: [*decide(*given)[:3], np.full(4, -5), *decide(*given)[4:]])
    assert "sell more than is held" in ask()


def test_expected_costs_rise_with_size_and_are_not_negative(ask):
    noisy = np.array([[-3, 2, -1, 0, 1, 0, 2, 1, 5, 4, 9], [-1, -4, 2, 0, 0, 2, 1, 3, 2, 8, 9]]) / 10
    curve = np.asarray(CurveBroker.fitted(noisy, 0.5).costs)
    np.testing.assert_allclose(curve, [[0, 0, 0.025, 0.025, 0.05, 0.1, 0.15, 0.2, 0.35, 0.6, 0.9]] * 2, atol=1e-6)
    small, large = (ask(f"symbol,quantity\nCASH,{cash}\n").eval("execution_cost / value") for cash in (1e4, 1e7))
    assert (small >= 0).all() and (large > small).all()


@pytest.mark.parametrize(
    ("holdings", "words", "symbol", "shares"),
    [
        ("two_dates.csv", ["--keep", "date=2027-01-01"], "ZORA", 1000),
        (
            "date,symbol,quantity,price\n2020-01-02,ZORA,6,9\n2021-01-04,ZORA,94,9\n,CASH,0,\n",
            ["--ignore", "date", "price"],
            "ZORA",
            100,
        ),
        ("short_side.csv", [], "ZORA", -1000),
        ("class_share.csv", [], "BRK-Z", 500),
        ("two_tables_long.csv", ["--cash", "1000"], "ZORA", 60),
        ("cash_in_value.csv", [], "ZORA", 1000),
        ("cash_in_value.csv", ["--cash", "5000"], "ZORA", 1000),
        ("account,symbol,quantity\nA,ZORA,500\nB,ZORA,500\nA,CASH,0\n", [], "ZORA", 1000),
        ("acquired,symbol,quantity\n2020-01-02,ZORA,500\n2021-01-04,ZORA,500\n,CASH,0\n", [], "ZORA", 1000),
        ("symbol,quantity,type\nZORA,-300,Short\nCASH,1e5,\n", [], "ZORA", -300),
        ("symbol,quantity\nZORA,1000\nZORA.L,5\nCASH,0\nTotal,1005\n", ["--exclude", "ZORA.L"], "ZORA", 1000),
    ],
)
def test_holdings_as_brokers_export_them(ask, holdings, words, symbol, shares):
    assert held(ask(holdings, *words), symbol) == pytest.approx(shares, rel=0.025)


@pytest.mark.parametrize(
    ("holdings", "cause"),
    [
        ("two_dates.csv", "lists ZORA under more than one 'date'"),
        ("level,symbol,quantity\nSummary,ZORA,9\nLot,ZORA,5\nLot,ZORA,4\n,CASH,5\n", "more than one 'level'"),
        ("symbol,quantity\nZORA,9\nZORA,5\nZORA,4\nCASH,5\n", "may be listed twice"),
        ("account,symbol,quantity\nA,ZORA,9\nAll,ZORA,9\nA,CASH,5\n", "may be listed twice"),
        ("symbol,quantity\nBRK.Z,9\nBRK-Z,9\nCASH,5\n", "may be listed twice"),
        ("symbol,currency,quantity\nCASH,USD,9\nCASH,JPY,900\n", "more than one 'currency'"),
        *((f"symbol,quantity\n{name},9\nCASH,5\n", "near spelling") for name in ("ZORA.US", "NYSE:ZORA", "BRKZ")),
        ("symbol,side,quantity\nZORA,Sell,9\nCASH,,5\n", "a trade, not a holding"),
        ("symbol,quantity,value\nZORA,9,-439\nCASH,5,5\n", "negative value"),
        ("symbol,quantity,price,value\nZORA,10,48.78,48780\nCASH,5,1,5\n", "is not its value"),
        ("symbol,quantity,value\nZORA,500,48780\nCASH,5,5\n", "from before a split"),
        ("day,symbol,quantity\n20261231,ZORA,10\n20270101,ZORA,12\n,CASH,5\n", "more than one 'day'"),
        ("date,symbol,quantity\n2026-10-01,ZORA,10\n2027-01-01,CASH,5\n", "more than one 'date'"),
        ("date,symbol,quantity\n2026-10-01,ZORA,10\n2026-10-01,CASH,5\n", "is dated 2026-10-01"),
        ("type,symbol,quantity\nTrade date,ZORA,10\nSettled,ZORA,12\n,CASH,5\n", "more than one 'type'"),
        ("symbol,quantity,price\nZORA,100,48.78\nZORA,5000,1.2\nCASH,5,\n", "not one security"),
        ("symbol,quantity,ccy\nZORA,100,USD\nCASH,5,JPY\n", "more than one 'ccy'"),
        ("symbol,quantity,type\nZORA,9,Short Sale\nCASH,5,\n", "not surely long or short"),
        ("symbol,quantity\nCASH,5000\nShort positions,\nZORA,9\n", "has a heading"),
        ("symbol,quantity,value\nZORA,10,487.8\nCash,5,5\nMargin Balance,,-120\n", "cash or a loan"),
        ("symbol,quantity (lots)\nZORA,5\nCASH,5\n", "must be in shares"),
        ("symbol,quantity\nQUIL,5\nZORA,1,000\nCASH,5\n", "3 cells under 2 names"),
    ],
)
def test_holdings_that_cannot_be_read_surely_are_refused(ask, holdings, cause):
    assert cause in ask(holdings)
