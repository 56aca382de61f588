import jax
import numpy as np
import pytest

from benchmarks.simulator import leak_figures
from hrpm_jax.data.builtin import bars_from_returns, builtin_bars
from hrpm_jax.data.dataset import assemble
from hrpm_jax.market.calibrate import calibrated
from hrpm_jax.market.simulate import Liquidity
from hrpm_jax.workflows.samples import tapes_of
from hrpm_jax.workflows.study import Study
from tests.builders import history_of, settings_with

BARS = bars_from_returns(np.random.default_rng(0).normal(0, 0.015, (100, 1)))
DAYS, STOCKS, KEY = np.arange(20, 100), np.zeros(80, int), jax.random.PRNGKey(0)


def test_books_are_sound_and_run_from_the_open_to_the_close():
    history, _ = history_of(BARS)
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    books, prices = tapes.books, tapes.books.mid * tapes.unit.high[:, None]
    np.testing.assert_allclose(prices[:, 0], BARS["open"].to_numpy()[DAYS], rtol=1e-5)
    np.testing.assert_allclose(prices[:, -1], BARS["close"].to_numpy()[DAYS], rtol=1e-5)
    ladder = np.concatenate([books.bids.price[..., ::-1], books.mid[..., None], books.asks.price], axis=-1)
    assert (np.diff(ladder) > 0).all()
    assert (books.bids.size > 0).all()
    assert np.diff(np.log(books.mid)).std(axis=1) / tapes.step_volatility == pytest.approx(1, abs=0.1)


def test_the_days_own_range_and_volume_play_no_part():
    changed = BARS
    for name, factor in (("high", 1.1), ("low", 0.9), ("volume", 5)):
        values = BARS[name].to_numpy() * np.where(np.arange(100) == 99, factor, 1)
        changed = changed.set_column(BARS.column_names.index(name), name, [values])
    first, second = (tapes_of(history_of(bars)[0], KEY, DAYS, STOCKS) for bars in (BARS, changed))
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_calibration_recovers_the_coefficients_that_made_the_books():
    history, terms = history_of(BARS)
    truth = Liquidity(*np.float32([[9.0], [3.0], [0.3], [0.6], [0.4], [0.2]]))
    tapes = tapes_of(history.replace(liquidity=truth), KEY, DAYS, STOCKS)
    index = np.where(np.arange(100) >= 20, np.arange(100) - 20, -1)[:, None]
    fitted = calibrated(
        history, lambda *_: history.replace(recorded=tapes, recorded_index=index), DAYS, STOCKS, terms.mark_steps
    ).liquidity
    np.testing.assert_allclose(fitted[:4], truth[:4], rtol=0.05)
    np.testing.assert_allclose(fitted[4:], truth[4:], atol=0.07)


def test_books_obey_price_limits():
    history, _ = history_of(BARS, market={"price_limit": 0.02})
    tapes = jax.device_get(tapes_of(history, KEY, DAYS, STOCKS))
    low, high = (np.asarray(history.bars.limits[DAYS, 0]) / tapes.unit.high[:, None]).T[..., None, None]
    for side in tapes.books[2:]:
        assert ((side.price >= low * (1 - 1e-6)) & (side.price <= high * (1 + 1e-6))).all()
    at_the_top = tapes.books.mid >= high[..., 0] * (1 - 1e-7)
    assert at_the_top.any() and not tapes.books.asks.size[at_the_top].any()


def assert_nothing_is_given_away(study, every):
    _, momentum, contrarian, resting = leak_figures(study, every)
    assert max(momentum, contrarian) < 1
    assert resting > 0


def test_nothing_is_given_away_on_the_builtin_market():
    assert_nothing_is_given_away(Study.of(settings_with(), assemble(builtin_bars())), every=2)


@pytest.mark.slow
def test_nothing_is_given_away_on_us_bars(shared):
    assert_nothing_is_given_away(Study.open(settings_with(bars=shared / "bars" / "us")), every=5)
