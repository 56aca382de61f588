import numpy as np
import pyarrow as pa
import pytest

from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.data.dataset import assemble
from tests.builders import book_day, dates

PRICES = ["open", "high", "low", "close"]
BARS = bars_from_returns(np.random.default_rng(1).normal(0, 0.015, (80, 1))).to_pandas()
BARS[PRICES] *= 20 / BARS["close"].mean()


def ticks_of(prices):
    return assemble(pa.Table.from_pandas(BARS.assign(**prices))).ticks[:, 0]


@pytest.mark.parametrize("tick", [0.01, 0.05, 1 / 16])
@pytest.mark.parametrize("saved", [np.float64, np.float32])
def test_the_tick_shows_through_an_adjustment(tick, saved):
    factors = np.where(np.arange(80) < 40, 0.4137, 0.8519)
    ticks = ticks_of(((BARS[PRICES] / tick).round() * tick * factors[:, None]).astype(saved).astype(float))
    for days in (slice(10, 40), slice(50, 80)):
        np.testing.assert_allclose(ticks[days], tick * factors[days], rtol=0.01)


def test_adjusted_prices_that_are_rounded_to_four_decimals_show_their_own_tick():
    ticks = ticks_of(((BARS[PRICES] / 6).round(2) * 0.8519).round(4))
    np.testing.assert_allclose(ticks[10:], 0.008519, rtol=0.03)


@pytest.mark.parametrize("price", [0.15, 500])
def test_a_cent_shows_at_any_price(price):
    np.testing.assert_allclose(ticks_of((BARS[PRICES] * price / 20).round(2))[30:], 0.01, rtol=0.01)


def test_closes_alone_show_it():
    assert np.nanmedian(ticks_of(dict.fromkeys(PRICES, BARS["close"].round(2)))) == pytest.approx(0.01)


def test_prices_on_no_grid_show_none():
    assert np.isnan(ticks_of(BARS[PRICES])).all()


def test_a_days_tick_uses_only_the_days_before():
    prices = BARS[PRICES].round(2)
    changed = prices.copy()
    changed[40:] = changed[40:].round(1)
    np.testing.assert_array_equal(ticks_of(prices)[:41], ticks_of(changed)[:41])
    assert ticks_of(changed)[-1] == pytest.approx(0.1)


def test_real_books_give_their_own_and_not_that_of_their_mids():
    books = [book_day("A", date, 50.025 + 0.05 * np.arange(5), half_spread=0.025) for date in dates(3)]
    np.testing.assert_allclose(assemble(None, books).ticks[:, 0], [np.nan, 0.05, 0.05])
