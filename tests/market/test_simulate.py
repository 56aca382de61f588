import jax
import numpy as np
import pyarrow as pa
import pytest

from benchmarks.simulator import GAINS, leak_figures
from hrpm_jax.data.builtin import bars_from_returns, builtin_bars
from hrpm_jax.data.dataset import assemble
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.baselines import Pegged, Twap
from hrpm_jax.execution.calibration import calibrated
from hrpm_jax.execution.evaluate import evaluate
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.simulate import Liquidity
from hrpm_jax.workflows.samples import tapes_of
from hrpm_jax.workflows.study import Study
from tests.builders import book_day, dates, history_of, settings_with

BARS = bars_from_returns(np.random.default_rng(0).normal(0, 0.015, (100, 1)))
PRICES, SCHEDULE = ["open", "high", "low", "close"], Schedule.of(settings_with().execution)
DAYS, STOCKS, KEY = np.arange(20, 100), np.zeros(80, int), jax.random.PRNGKey(0)


def test_books_are_sound_on_the_grid_and_run_from_the_open_to_the_close():
    history, _ = history_of(BARS, market={"tick": 0.02})
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    books, prices = tapes.books, tapes.books.mid * tapes.unit.high[:, None]
    np.testing.assert_allclose(tapes.unit.high, 0.02, rtol=1e-3)
    for step, name in ((0, "open"), (-1, "close")):
        assert np.abs(prices[:, step] - BARS[name].to_numpy()[DAYS]).mean() < 0.02
    ladder = np.concatenate([books.bids.price[..., ::-1], books.asks.price], axis=-1)
    assert (np.diff(ladder) > 0).all() and not (ladder % 1).any()
    assert (books.bids.size > 0).all()
    assert np.diff(books.mid[:, ::10]).std() / 10**0.5 / tapes.step_volatility.mean() == pytest.approx(1, abs=0.1)


def test_queues_last_between_steps_and_a_place_in_them_is_worth_keeping():
    history, params = history_of(BARS, market={"tick": 0.3})
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    price, size = (field[..., 0] for field in tapes.books.bids)
    assert (np.diff(size) == 0)[np.diff(price) == 0].mean() > 0.9
    kept, lost = (
        evaluate(Pegged(SCHEDULE), tapes, np.float32([0.01]), params.replace(keep_queue=keep)) for keep in (True, False)
    )
    assert kept.markout_bps.mean() < lost.markout_bps.mean() and 3 * kept.messages.sum() < lost.messages.sum()


@pytest.mark.parametrize("in_cents", [True, False])
def test_costs_do_not_depend_on_the_currencys_size(in_cents):
    def markouts(rate):
        bars = BARS.to_pandas()
        bars[PRICES] = (bars[PRICES].round(2) if in_cents else bars[PRICES]) * rate
        history, params = history_of(pa.Table.from_pandas(bars))
        tapes = tapes_of(history, KEY, DAYS, STOCKS)
        return evaluate(Twap(), tapes, np.float32([0.001, 0.05]), params).markout_bps.mean(axis=(0, 1))

    for rate in (1 / 64, 157.3):  # the draws differ, since they depend on the bar
        np.testing.assert_allclose(markouts(rate), markouts(1), rtol=0.02)


def test_a_cheap_stock_costs_half_its_tick_to_cross():
    bars = BARS.to_pandas()
    bars[PRICES] = (bars[PRICES] * 3.53 / bars["close"].mean()).round(2) * 0.86  # adjusted
    history, params = history_of(pa.Table.from_pandas(bars.assign(volume=1e8)))
    tapes = tapes_of(history, KEY, DAYS, STOCKS)
    half_a_tick = 1e4 * 0.005 * 0.86 / bars["close"][DAYS].mean()
    cost = evaluate(Twap(), tapes, np.float32([0.001]), params).shortfall_bps.mean()
    assert 0.99 * half_a_tick < cost < 1.3 * half_a_tick


def test_a_tick_in_the_wrong_unit_is_refused():
    with pytest.raises(SettingsError, match="over a tenth of the price of SIM000"):
        history_of(BARS, market={"tick": 100})


def test_with_a_latency_an_order_meets_a_later_book():
    history, _ = history_of(BARS, data={"latency_ms": 3000})
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    late = (tapes.arrival.book.bids.price + tapes.arrival.book.asks.price)[:, :-1, 0] / 2 - tapes.books.mid[:, :-1]
    assert 0.1 < late.var() / np.diff(tapes.books.mid).var() < 0.2  # a tenth, and the rounding to the grid


def test_the_days_own_range_and_volume_play_no_part():
    changed = BARS
    for name, factor in (("high", 1.1), ("low", 0.9), ("volume", 5)):
        values = BARS[name].to_numpy() * np.where(np.arange(100) == 99, factor, 1)
        changed = changed.set_column(BARS.column_names.index(name), name, [values])
    first, second = (tapes_of(history_of(bars)[0], KEY, DAYS, STOCKS) for bars in (BARS, changed))
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_calibration_recovers_the_coefficients_that_made_the_books():
    history, params = history_of(
        bars_from_returns(np.random.default_rng(0).normal(0, 0.015, (820, 1))), market={"session_minutes": 120}
    )
    truth, days, stocks = (
        Liquidity(*np.float32([[9.0], [3.0], [0.3], [0.6], [0.8]])),
        np.arange(20, 820),
        np.zeros(800, int),
    )
    tapes = tapes_of(history.replace(liquidity=truth), KEY, days, stocks)
    real = history.replace(recorded=tapes, recorded_index=np.maximum(np.arange(820) - 20, -1)[:, None])
    fitted = calibrated(history, lambda *_: real, days, stocks, params.mark_steps).liquidity
    np.testing.assert_allclose(fitted[:4], truth[:4], rtol=0.1)
    np.testing.assert_allclose(fitted.adverse, truth.adverse, atol=0.2)


def test_books_of_one_level_leave_the_deeper_ones_their_usual_depth():
    books = [book_day("A", date, [100.5] * 9, half_spread=0.5, depth=500) for date in dates(4)]
    history, params = history_of(books=books)
    fitted = calibrated(history, lambda *_: history, np.arange(1, 4), np.zeros(3, int), params.mark_steps).liquidity
    assert fitted.deep_depth == history.liquidity.deep_depth and fitted.touch_depth != history.liquidity.touch_depth


def test_books_obey_price_limits():
    history, _ = history_of(BARS, market={"price_limit": 0.02})
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    low, high = (np.asarray(history.bars.limits[DAYS, 0]) / tapes.unit.high[:, None]).T[..., None, None]
    for side in (tapes.books.bids, tapes.books.asks, tapes.flow.sold, tapes.flow.bought):
        assert ((side.price >= low * (1 - 1e-6)) & (side.price <= high * (1 + 1e-6))).all()
    at_the_top = tapes.books.bids.price[..., 0] > high[..., 0] - 1
    assert at_the_top.any() and not tapes.books.asks.size[at_the_top].any()


def assert_nothing_is_given_away(study, every):
    figures = leak_figures(study, every)[1]
    gains = [figures.pop(name) for name in GAINS]
    assert max(gain.low for gain in gains) < 1
    assert min(shortfall.high for shortfall in figures.values()) > 0
    assert figures["pegged"].low > 0
    return figures


def test_nothing_is_given_away_on_the_builtin_market():
    assert_nothing_is_given_away(Study.of(settings_with(), assemble(builtin_bars())), every=7)


@pytest.mark.slow
@pytest.mark.parametrize("market", ["us", "china"])
def test_nothing_is_given_away_on_real_bars_and_crossing_costs_half_a_tick(shared, market):
    figures = assert_nothing_is_given_away(Study.open(settings_with(bars=shared / "bars" / market)), every=25)
    assert figures["twap"].mean > figures["half a tick"].mean > (0.5 if market == "us" else 4)
