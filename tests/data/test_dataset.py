import datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from hrpm_jax.config import SplitSettings
from hrpm_jax.data.books.tapes import to_table
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.sources import read_sources
from hrpm_jax.data.split import split_days
from hrpm_jax.errors import DataError
from tests.builders import book_day, dates, flat_bars, settings_with


def test_a_gap_repeats_the_last_close_and_a_late_listing_stays_blank():
    dataset = assemble(flat_bars([[10, np.nan], [np.nan, 5], [20, 5]], volume=7))
    np.testing.assert_array_equal(dataset.prices[..., 3], [[10, np.nan], [10, 5], [20, 5]])
    assert dataset.volume[:, 0].tolist() == [7, 0, 7]
    assert dataset.tradable.tolist() == [[False, False], [False, False], [True, True]]


def test_trailing_statistics_agree_with_a_loop_over_earlier_traded_days():
    rng = np.random.default_rng(0)
    closes, volume = rng.uniform(9, 11, (60, 1)), rng.integers(0, 4, (60, 1)) * 100.0
    dataset = assemble(flat_bars(closes, volume))
    for day in range(30, 60):
        earlier = np.flatnonzero(volume[:day, 0])[-20:]
        assert dataset.usual_volume[day, 0] == pytest.approx((volume * closes)[earlier].mean() / closes[day - 1, 0])
        moves = np.diff(np.log(closes[:, 0]), prepend=np.log(closes[0, 0]))[earlier]
        assert dataset.volatility[day, 0] == pytest.approx(np.sqrt((moves**2).mean()))


def test_a_real_book_is_put_on_the_basis_of_the_bars():
    books = [book_day("S00", date, [400] * 5, half_spread=1) for date in dates(3)]
    np.testing.assert_allclose(
        assemble(flat_bars([[100]] * 3, volume=np.array([[8e8], [8e8], [1]])), books).book_basis, [[0.25, 8]] * 2
    )


def test_books_of_an_unknown_symbol_are_refused():
    with pytest.raises(DataError, match="books of X match no symbol"):
        assemble(flat_bars([[100]]), [book_day("X", dates(1)[0], [1, 1])])


def test_splits():
    assert split_days(dates(100), SplitSettings()) == (range(60), range(60, 75), range(75, 100))
    chosen = SplitSettings(train_end=datetime.date(2020, 1, 11), validation_end=datetime.date(2020, 1, 14))
    assert split_days(dates(10), chosen) == (range(5), range(5, 7), range(7, 10))
    with pytest.raises(DataError, match="too few days"):
        split_days(dates(6), chosen)


def test_a_split_between_two_days_of_books_is_refused(tmp_path):
    days = [book_day("A", date, [price] * 3, half_spread=1) for date, price in zip(dates(2), (2000, 100), strict=True)]
    for day in days:
        pq.write_table(to_table(day, 30, 0), tmp_path / f"{day.date}.parquet")
    with pytest.raises(DataError, match="split: A on 2020-01-07"):
        read_sources(settings_with(books=tmp_path))
