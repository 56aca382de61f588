"""A run on generated real books, read in shards: its child orders, its live executor and its next day's orders."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.inputs import raw_books
from hrpm_jax import api
from hrpm_jax.cli import main
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.errors import DataError
from hrpm_jax.market.recordings import Recordings
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.trained import TrainedRun

pytestmark = pytest.mark.xdist_group("a run on books")
STEP, SHARD = 60, 16
BARS = bars_from_returns(np.random.default_rng(0).normal(0, 0.01, (60, 3)))
BARS = BARS.set_column(0, "symbol", [np.repeat(["000001", "=B", "C"], 60)])


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trading")
    # With one row a step, the backtest knows no more of the queue than a live executor does.
    api.import_books(raw_books(BARS, minutes=30, every=STEP), "XNYS", folder / "tapes")
    settings = api.settings(
        books=folder / "tapes",
        out=folder / "run",
        seeds=1,
        checks=2,
        child_orders=["hrpm", "olmar"],
        data={"step_seconds": STEP},
        market={"lot": 10},
        execution={"updates": 60, "evidence": 0, "window_start_minutes": 365, "shard_steps": SHARD * 390},
        portfolio={
            "updates": 5,
            "learners": ["hrpm"],
            "checkpoint": "last",
            "compare": False,
            "holding_days": 1,
            "capital": 1e6,
        },
    )
    stacked, loads = Recordings.stacked, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Recordings, "stacked", lambda self, days, stocks: loads.append(len(days)) or stacked(self, days, stocks)
        )
        api.run(settings)
    assert max(loads) == SHARD
    return settings


def test_shards_cover_every_tape_and_do_not_change_a_backtest(settings):
    study = api.load_data(settings)
    train, _, test = draw_samples(study)
    shards = [train.shard(number) for number in range(train.shard_count)]
    assert len(shards) > 3 and len(
        {pair for shard in shards for pair in zip(shard.days, shard.stocks, strict=True)}
    ) == len(train)
    assert test.costs(lambda tapes: tapes.books.mid)[0].tolist() == test.tapes().books.mid.tolist()
    run = TrainedRun.load(study)
    whole = api.load_data(api.settings_of(settings.out, execution={"shard_steps": 10**6}))
    at_once = TrainedRun(whole, run.executor, run.allocators, run.seen_books).record().value.to_host()
    np.testing.assert_allclose(pd.read_parquet(settings.out / "equity.parquet")["value"], at_once.T.ravel(), rtol=1e-9)


def test_child_orders_add_up_to_the_trades(settings):
    children, trades = (pd.read_parquet(settings.out / f"{name}.parquet") for name in ("child_orders", "trades"))
    children["filled"], keys = children["taken"] + children["rested"], ["strategy", "date", "symbol"]
    totals = children.assign(paid=children["filled"] * children["price"]).groupby(keys)[["filled", "paid"]].sum()
    trades = trades.query("strategy in ('hrpm', 'olmar') and kind == 'rebalance'").set_index(keys).sort_index()
    assert totals["filled"].to_dict() == trades["quantity"].to_dict()
    np.testing.assert_allclose(totals["paid"], trades["quantity"] * trades["price"], rtol=1e-9)


def test_the_live_executor_makes_the_backtests_orders(settings):
    dataset, executor = api.load_data(settings).dataset, api.load_executor(settings.out)
    children = pd.read_parquet(settings.out / "child_orders.parquet").query("strategy == 'olmar'")
    assert children["rested"].any() and children["taken"].any() and children["limit_price"].notna().any()
    for (date, symbol), expected in children.groupby(["date", "symbol"]):
        where = np.searchsorted(dataset.dates, np.datetime64(date)), dataset.symbols.index(symbol)
        book, filled = dataset.books[dataset.book_index[where]], (expected["taken"] + expected["rested"]).abs()
        side, made = "buy" if expected[["taken", "rested"]].sum().sum() > 0 else "sell", []
        order = executor.begin(side, filled.sum(), dataset.usual_volume[where], dataset.volatility[where], start=365)
        for row, quotes in enumerate(book.quotes):
            step, trades = book.first + row, book.trades[book.trades[:, 0] == row - 1, 1:]
            left = filled[expected["step"] >= step].sum()
            told = order.decide(quotes[:2].T, quotes[2:].T, left, 390 - step, trades)
            resting = told.order[1:] if told.order else (0, np.nan)
            made += [[step, resting[0] + told.market_quantity, *resting[1:]]] * bool(resting[0] + told.market_quantity)
        sent = expected.assign(quantity=expected["quantity"] + expected["market_quantity"]).query("quantity != 0")
        np.testing.assert_allclose(made, sent[["step", "quantity", "limit_price"]].abs(), rtol=1e-9)


def test_the_live_executor_refuses_what_makes_no_sense(settings):
    executor = api.load_executor(settings.out)
    with pytest.raises(DataError, match="whole lots of 10"):
        executor.begin("buy", 15, 1e6, 0.01)
    order = executor.begin("sell", 50, 1e6, 0.01)
    with pytest.raises(DataError, match="crossed"):
        order.next([(10.1, 50)], [(10, 50)], 50, 5)
    with pytest.raises(DataError, match="significant digits"):
        order.next([(10.0333333333, 50)], [(10.1, 50)], 50, 5)
    assert order.next([(10, 50)], [(10.1, 50)], 30, 0) == ("sell", 30, None)
    with pytest.raises(DataError, match="steps_left"):
        order.next([(10, 50)], [(10.1, 50)], 30, 0)


@pytest.fixture
def order_for(settings, tmp_path):
    def order_for(holdings, *words, bars=None):
        (tmp_path / "held.csv").write_text(holdings)
        (BARS.to_pandas() if bars is None else bars).to_csv(tmp_path / "bars.csv")
        paths = (
            "--run",
            settings.out,
            "--holdings",
            tmp_path / "held.csv",
            "--bars",
            tmp_path / "bars.csv",
            "--out",
            tmp_path,
        )
        last = str(pd.read_csv(tmp_path / "bars.csv")["date"].max())
        status = main(["orders", *map(str, paths), "--as-of", last, *words])
        return status or pd.read_csv(next(tmp_path.glob("orders_*.csv")), dtype={"symbol": str}, index_col=0)

    return order_for


def test_orders_are_whole_lots_at_traded_prices_with_their_costs(order_for):
    bars = BARS.to_pandas().assign(**{"adj close": lambda bars: 7 * bars["close"]})
    closes = bars.groupby("symbol")["close"].last()
    orders = order_for("Symbol;Shares\n1;1.000\n000001;2.000\nCash;50.000,50\n", "--strategy", "ucrp", bars=bars)
    third = (3000 * closes["000001"] + 50_000.5) / 3
    assert orders.index.tolist() == ["000001", "'=B", "C"] and orders["side"].tolist() == ["sell", "buy", "buy"]
    np.testing.assert_allclose(orders["price"], closes)
    np.testing.assert_allclose(orders["shares"], np.abs(third / closes - [3000, 0, 0]), rtol=0.005, atol=20)
    np.testing.assert_allclose(orders["commission"], 0.002 * orders["lots"] * 10 * orders["price"])
    assert (orders["value"] * [-1, 1, 1] + orders["commission"]).sum() <= 50_000.5
    assert orders["target_weight"].tolist() == [0.333333] * 3 and (orders["impact"] > 0).all()


def test_orders_aim_for_the_weights_that_the_backtest_did(settings, order_for):
    dataset, weights = api.load_data(settings).dataset, pd.read_parquet(settings.out / "weights.parquet")
    days = int(np.searchsorted(dataset.dates, np.datetime64(weights["date"][0]))) + 1
    bars = pd.DataFrame(dataset.prices[:days].reshape(-1, 4), columns=["open", "high", "low", "close"])
    bars = bars.assign(
        symbol=dataset.symbols * days, date=dataset.dates[:days].repeat(3), volume=dataset.volume[:days].ravel()
    )
    orders = order_for("symbol,quantity\n", "--cash", "1e6", bars=bars)
    np.testing.assert_allclose(orders["target_weight"], weights["weight"][:3], atol=2e-6)
    assert orders["target_weight"].nunique() == 3


def test_a_short_is_covered_and_a_longer_code_is_another_stock(order_for, capsys):
    orders = order_for("symbol,quantity\nC,-2000\n0000001,10\nCASH,2e5\n")
    assert orders["side"].tolist() == ["buy"] * 3 and orders["target_weight"].between(0.2, 0.5).all()
    assert "as they are: 0000001." in capsys.readouterr().out


def test_orders_name_stale_data_unknown_symbols_and_halts(order_for, capsys):
    bars = BARS.to_pandas()
    bars.loc[119, "volume"] = 0
    orders = order_for("symbol,quantity\nXYZ,5\n=B,105\nCASH,1e5\n", "--halted", "C", bars=bars.drop(179))
    printed = capsys.readouterr().out
    assert orders.index.tolist() == ["000001"] and orders["target_weight"].iloc[0] < 0.5
    for words in ("STALE: these orders are for 2015-03-26", "kept in cash: =B, C.", "as they are: XYZ.", "odd lot"):
        assert words in printed


@pytest.mark.parametrize(
    ("holdings", "words", "cause"),
    [
        ("symbol,quantity\nC,5\n", [], "give the cash once"),
        ("symbol,quantity\nCASH,5\n", ["--cash", "5"], "give the cash once"),
        ("symbol,quantity\nC,\nCASH,5\n", [], "C has no quantity"),
        ("symbol,weight\nC,1\n", [], "not a table of holdings"),
        ("symbol,quantity\nCASH,-5\n", ["--exclude", "000001"], "worth more than nothing"),
        ("symbol,quantity\n000001,10\nCASH,5\n", [], "000001: held, but not in the bars"),
        (
            "symbol,quantity\nCASH,5\n",
            ["--strategy", "dpm", "--exclude", "000001"],
            "strategy must be one of hrpm, ucrp",
        ),
    ],
)
def test_bad_holdings_are_refused(order_for, capsys, holdings, words, cause):
    assert order_for(holdings, *words, bars=BARS[60:].to_pandas()) == 2
    assert cause in capsys.readouterr().err
