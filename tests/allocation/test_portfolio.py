import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.allocation.brokers import CurveBroker, ExecutorBroker
from hrpm_jax.allocation.portfolio import rebalance_one
from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.execution.baselines import MarketOrder, Twap
from hrpm_jax.market import ledger
from hrpm_jax.market.ledger import Portfolio
from hrpm_jax.market.wide import Wide
from hrpm_jax.workflows.samples import tapes_of
from tests.builders import NO_IMPACT, book_day, books_at, dates, flat_bars, history_of

step = jax.jit(rebalance_one)
KEY = jax.random.PRNGKey(0)


def trade(books, cash, lots, target, executor=None, bars=None, **market):
    history, params = history_of(bars, books, market=NO_IMPACT | market)
    held = Portfolio(Wide.from_host(cash), jnp.array(lots, jnp.int32))
    return step(history, ExecutorBroker(executor or Twap(), params, KEY), held, 0, jnp.array(target, jnp.float32))


def test_commission_is_reserved_when_sizing():
    after, *_ = trade(books_at([[100], [100]]), 1000, [0], [0, 1])
    assert (after.lots.tolist(), after.cash.to_host()) == ([9], pytest.approx(98.2, abs=1e-9))


def test_fills_at_three_prices_add_up_to_the_cent():
    first, second = books_at([[10], [10]])
    quotes = np.array([[[10, 0, 0], [1, 0, 0], [10, 10.01, 10.03], [30, 50, 20]]] * 5, float)
    after, trades, _ = trade([first, second._replace(quotes=quotes)], 2000, [0], [0.5, 0.5], MarketOrder())
    assert after.lots.tolist() == [100]
    assert trades.notional.to_host() == pytest.approx(1001.10, abs=1e-9)
    assert after.cash.to_host() == pytest.approx(2000 - 1001.10 - 2.0022, abs=1e-9)


def test_a_million_shares_lose_no_cent():
    after, *_ = trade(books_at([[220.01], [220.01]]), 440_020_000, [0], [0.5, 0.5])
    assert (after.lots.tolist(), after.cash.to_host()) == (
        [10**6],
        pytest.approx(219_569_980, abs=1e-3, rel=0),
    )


def test_going_back_to_equal_weights_trades_only_the_difference():
    after, trades, _ = trade(books_at([[0.012, 0.01]] * 2), 0, [50_000, 50_000], [0, 0.5, 0.5])
    assert np.abs(trades.notional.to_host()).sum() == pytest.approx(100, abs=0.3)
    assert 1100 - ledger.value(after, Wide.from_host([0.012, 0.01])).to_host() == pytest.approx(0.2, abs=0.001)


def test_an_order_earns_none_of_the_overnight_gap():
    after, trades, _ = trade(books_at([[100], [110]]), 1e6, [0], [0, 1], commission=0)
    assert trades.notional.to_host() / trades.lots == pytest.approx(110)
    assert ledger.value(after, Wide.from_host([110])).to_host() == pytest.approx(1e6)


def test_lots_are_whole():
    after, trades, _ = trade(books_at([[7], [7]]), 10_000, [0], [0, 1], lot=100)
    assert (after.lots.tolist(), trades.notional.to_host()) == ([14], pytest.approx(9800))


@pytest.mark.parametrize("closing_bids", [True, False])
def test_cash_is_not_negative_when_the_sale_fails_and_the_buy_gaps_up(closing_bids):
    a, _, b, _ = books_at([[100, 100], [100, 100]])
    stuck = book_day("S00", dates(2)[1], [90] * 5, bids=False)
    rising = book_day("S01", dates(2)[1], [110] * 5, bids=[True] * 4 + [closing_bids])
    after, trades, sales = trade([a, stuck, b, rising], 1000, [1000, 0], [0, 0, 1])
    assert 0 <= after.cash.to_host() < 1000
    assert (after.lots[0], trades.lots[0], trades.ordered[0]) == (1000, 0, -1000)
    assert after.lots[1] == trades.lots[1] + sales.lots[1] >= 0
    assert (sales.lots[1] < 0) == closing_bids


def test_a_stock_with_no_bar_is_carried_and_its_value_is_not_spent():
    bars = flat_bars([[100, 100], [np.nan, 100]])
    after, *_ = trade([], 1000, [50, 0], [0, 0, 1], bars=bars)
    assert after.lots.tolist() == [50, 9]


def test_cash_and_shares_stay_sound_whatever_is_asked():
    history, params = history_of(builtin_bars(), market={"session_minutes": 10})
    broker, rng = ExecutorBroker(Twap(), params, KEY), np.random.default_rng(0)
    for capital in (500, 1e7, 3e9):
        held = Portfolio(Wide.from_host(capital), jnp.zeros(8, jnp.int32))
        for day in range(20, 60):
            target = np.append(0, rng.dirichlet(np.full(8, 0.3))).astype(np.float32)
            after, trades, sales = step(history, broker, held, day, target)
            paid = sum(
                (t.notional.to_host() + 0.002 * np.abs(t.notional.to_host()) + t.impact.astype(float)).sum()
                for t in jax.device_get((trades, sales))
            )
            assert after.cash.to_host() == pytest.approx(held.cash.to_host() - paid, abs=1e-3, rel=0)
            np.testing.assert_array_equal(after.lots, held.lots + trades.lots + sales.lots)
            assert min(after.cash.to_host(), after.lots.min()) >= 0
            held = after


def test_the_cost_curves_cost_what_the_executor_does():
    history, params = history_of(builtin_bars(), market={"session_minutes": 30})
    days, stocks = np.arange(30, 230).repeat(8), np.tile(np.arange(8), 200)
    curves = CurveBroker.measure(Twap(), tapes_of(history, KEY, days, stocks), params)

    @jax.jit
    def round_trip(broker):
        def cost(day):
            lots = (0.03 * history.bars.usual_volume[day]).astype(jnp.int32)
            both = [broker.work(history, day, orders[None]).trades for orders in (lots, -lots)]
            return sum(trades.notional.high + trades.impact for trades in both) / (lots * history.bars.open.high[day])

        return jax.lax.map(cost, jnp.arange(300, 400)).mean()

    assert round_trip(curves) == pytest.approx(float(round_trip(ExecutorBroker(Twap(), params, KEY))), rel=0.03)


def test_a_short_pays_its_borrow_fee_and_gains_from_a_fall():
    after, trades, _ = trade(books_at([[100], [100]]), 10_000, [0], [1.5, -0.5], shorting=True, borrow_fee=0.042)
    assert (after.lots.tolist(), trades.borrow.tolist()) == ([-50], pytest.approx([5000 * 0.042 * 6 / 252]))
    assert ledger.value(after, Wide.from_host([90])).to_host() == pytest.approx(10_000 + 500 - 10 - 5)


def test_a_day_locked_at_its_limit_fills_no_buy_in_simulation_or_in_training():
    history, params = history_of(flat_bars([[100, 100], [110, 105]]), market={"price_limit": 0.1, "session_minutes": 5})
    held = Portfolio(Wide.from_host(1e5), jnp.zeros(2, jnp.int32))
    for broker in (ExecutorBroker(Twap(), params, KEY), CurveBroker.costless()):
        _, trades, _ = step(history, broker, held, 0, jnp.array([0.5, 0.25, 0.25]))
        assert (trades.ordered.tolist(), trades.lots.tolist()) == ([250, 250], [0, 250])
