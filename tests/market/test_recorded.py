import jax
import numpy as np
import pytest

from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.errors import DataError
from hrpm_jax.execution.baselines import Twap
from hrpm_jax.execution.env import Order
from hrpm_jax.execution.features import market_features
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.market.recorded import price_unit, to_books, to_tape
from hrpm_jax.market.tape import policy_view
from tests.builders import book_day, dates, history_of, new_order


def day_of(bids, asks, trades=(), later_asks=None):
    quotes = np.array([[bids, [10] * len(bids), own, [10] * len(bids)] for own in (asks, later_asks or asks)], float)
    return BookDay("A", dates(1)[0], 1, 0, quotes, None if trades is None else np.array(trades, float).reshape(-1, 3))


def first_book(day):
    return jax.tree.map(lambda field: field[0], to_books(day, price_unit(day), 1.0, 2, 5))


@pytest.mark.parametrize(
    ("bids", "asks", "tick"),
    [
        ([49.90, 49.85, 49.80], [49.95, 50.0, 50.1], 5),
        ([50.00, 49.95, 49.90], [50.1, 50.2, 50.3], 10),  # 50.05 is not a price in the band above 50
        ([49.95, 49.90, 49.85], [50.1, 50.2, 50.3], 15),
        ([303.25, 303.20, 303.17], [303.46, 303.47, 303.48], 1),
    ],
)
def test_the_tick_never_offers_a_price_off_the_grid(bids, asks, tick):
    assert first_book(day_of(bids, asks))[0].tick == tick


def test_merged_trade_prices_never_give_more_than_really_traded():
    rng = np.random.default_rng(0)
    trades = np.column_stack([np.zeros(12), np.arange(90, 102), rng.integers(1, 50, 12)])
    step = first_book(day_of([89, 88], [103, 104], trades))
    fills = [int(new_order(*step, np.float32(price), np.int32(10_000)).rested) for price in range(90, 102)]
    assert (fills <= trades[:, 2].cumsum()).all()
    assert fills[-1] == trades[:, 2].sum()


def test_without_trades_only_the_next_snapshots_crossing_depth_fills():
    step = first_book(day_of([99, 98], [101, 102], None, later_asks=[99, 101]))
    assert [int(new_order(*step, np.float32(price), np.int32(50)).rested) for price in (98, 99, 100)] == [
        0,
        10,
        10,
    ]


def test_prices_too_fine_for_float32_are_refused():
    with pytest.raises(DataError, match="significant digits"):
        price_unit(day_of([612345.67, 612345.0], [612346.01, 612347.0]))


def halted_books(closed, days=3):
    """Twenty steps of a rising price, with trades in each."""
    trades = np.column_stack([np.arange(20), 99 + np.arange(20), np.full(20, 1e6)])
    tradable = ~np.isin(np.arange(21), closed)
    return [
        book_day("A", date, 100 + np.arange(21), half_spread=1)._replace(trades=trades, tradable=tradable)
        for date in dates(days)
    ]


@pytest.mark.parametrize(
    ("closed", "filled"), [(range(17, 21), True), (range(5, 12), True), (range(4), True), (range(21), False)]
)
def test_an_order_is_finished_where_the_market_trades(closed, filled):
    history, params = history_of(books=halted_books(closed))
    tape = history.tape(jax.random.PRNGKey(0), 2, 0)
    outcome, results = rollout(Twap(), tape, np.int32(1), Order(np.int32(1000), *params.window(tape)), params)
    assert (outcome.unfilled, results.fill.quantity[np.array(closed)].sum()) == (0 if filled else 1000, 0)
    assert (
        np.isfinite([outcome.shortfall, outcome.markout]).all()
        and np.isfinite(market_features(policy_view(tape), 16)).all()
    )


def test_a_late_recordings_first_trades_are_not_seen_before_they_happen():
    def features(lots):
        day = book_day("A", dates(1)[0], [100] * 4, half_spread=1)._replace(session_steps=9, first=6)
        tape = to_tape(day._replace(trades=np.array([[0, 99.0, lots]])), (1, 1), 1e4, 0.01, 1, 9, 5)
        return np.array(market_features(policy_view(tape), 16))

    assert (features(10) != features(500)).any(axis=1).tolist() == [False] * 7 + [True] * 3


def test_without_trades_the_books_of_a_halt_fill_nothing_before_it():
    day = day_of([99, 98], [101, 102], None, later_asks=[99, 101])._replace(tradable=np.array([True, False]))
    assert new_order(*first_book(day), np.float32(100), np.int32(50)).rested == 0
