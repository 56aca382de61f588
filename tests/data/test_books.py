import numpy as np
import pandas as pd
import pytest

from hrpm_jax.config import DataSettings
from hrpm_jax.data.book_reader import read_books
from hrpm_jax.errors import DataError, RunError, SettingsError
from hrpm_jax.workflows.importing import import_books

HEADER = "symbol,timestamp,trade_price,trade_size,bid_price_1,bid_size_1,ask_price_1,ask_size_1"


def write(tmp_path, rows, header=HEADER, name="books.csv"):
    (tmp_path / name).write_text("\n".join([header, *rows]) + "\n")
    return [tmp_path / name]


def random_events(seed):
    """Seconds since the open, a trade's price and size, and a book, which may be crossed or empty."""
    rng = np.random.default_rng(seed)
    for second in np.sort(rng.choice(np.arange(-40, 400, 2), 120, replace=False)):
        bid, shown = rng.integers(95, 100), rng.random(2) > 0.15
        ask = bid + rng.integers(-1, 4)
        yield (
            int(second),
            rng.integers(95, 100),
            rng.integers(0, 3),
            (bid * shown[0], 7 * shown[0], ask * shown[1], 9 * shown[1]),
        )


def rows_of(events, symbol="A"):
    opening = np.datetime64("2024-03-04T09:30:00")
    return [",".join(map(str, (symbol, opening + second, price, size, *book))) for second, price, size, book in events]


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_the_slow_twin(tmp_path, seed):
    events = list(random_events(seed))
    (day,) = read_books(write(tmp_path, rows_of(events)), "XNYS", DataSettings())
    books = [(at, book) for at, _, _, book in events if at >= 0 and any(book) and not 0 < book[2] <= book[0]]
    times = range(-(-books[0][0] // 30) * 30, books[-1][0] + 30, 30)
    assert (day.first, day.session_steps) == (times[0] // 30, 780)
    assert day.quotes[..., 0].tolist() == [list([book for at, book in books if at <= time][-1]) for time in times]
    traded = {}
    for step, time in enumerate(times[:-1]):
        for at, price, size, _ in events:
            if size and time < at <= time + 30:
                traded[step, price] = traded.get((step, price), 0) + size
    assert {(step, price): size for step, price, size in day.trades} == traded


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_equal(tuple(ours), tuple(theirs))


@pytest.mark.parametrize("step_seconds", [30, 90])
def test_imported_tapes_read_as_the_raw_file_does(tmp_path, step_seconds):
    raw = write(tmp_path, rows_of(random_events(0), "../../x")[::-1])
    import_books(raw, "XNYS", tmp_path / "store")
    settings = DataSettings(step_seconds=step_seconds)
    (stored,), (direct,) = read_books([tmp_path / "store"], None, settings), read_books(raw, "XNYS", settings)
    assert (stored.symbol, stored.first) == ("../../x", direct.first)
    np.testing.assert_array_equal(stored.quotes, direct.quotes[: len(stored.quotes)])
    np.testing.assert_array_equal(stored.trades, direct.trades[direct.trades[:, 0] < len(stored.quotes) - 1])


def test_a_store_keeps_its_days(tmp_path):
    import_books(write(tmp_path, rows_of(random_events(0))), "XNYS", tmp_path / "store")
    before = read_books([tmp_path / "store"], None, DataSettings())
    with pytest.raises(RunError, match="different tape"):
        import_books(write(tmp_path, rows_of(random_events(1))), "XNYS", tmp_path / "store")
    import_books(write(tmp_path, rows_of(random_events(1), "B")), "XNYS", tmp_path / "store")
    assert_same(read_books([tmp_path / "store"], None, DataSettings())[:1], before)


def test_offsets_are_honoured_and_the_lunch_break_is_left_out(tmp_path):
    times = ["03:29:30", "03:30:00", "04:00:00", "05:00:10"]
    rows = [f"A,2024-03-04T{time}Z,,,{10 + count},1,20,1" for count, time in enumerate(times)]
    (day,) = read_books(write(tmp_path, rows), "XSHG", DataSettings())
    assert (day.first, day.session_steps, day.quotes[:, 0, 0].tolist()) == (239, 480, [10, 11, 13])


def test_cumulative_volume_becomes_trades_without_the_opening_auction(tmp_path):
    rows = [
        "2024-03-04,90005000,100,500,99,1,101,1",
        "2024-03-04,90040000,101,503,0,0,0,0",
        "2024-03-04,90050000,,503,98,1,101,1",
    ]
    (day,) = read_books(
        write(tmp_path, rows, "date,time,lastPx,volume,BP1,BV1,SP1,SV1", "0050_md.csv"),
        "XTAI",
        DataSettings(),
    )
    assert (day.symbol, day.quotes[:, 0, 0].tolist(), day.trades.tolist()) == (
        "0050",
        [99, 98],
        [[0, 101, 3]],
    )


@pytest.mark.parametrize(
    ("row", "exchange", "error", "cause"),
    [
        ("A,2024-03-04 09:31:00,,,1,1,2,1", None, SettingsError, "--exchange"),
        ("A,2024-03-04 09:31:00,,,1,1,2,1", "MARS", SettingsError, "MARS"),
        ("A,2024-03-04 07:00:00,,,1,1,2,1", "XNYS", DataError, "trading hours"),
        ("A,soon,,,1,1,2,1", "XNYS", DataError, "must hold times"),
        ("A,2024-03-04 09:31:00,,,1,-1,2,1", "XNYS", DataError, "negative"),
    ],
)
def test_bad_input_is_refused(tmp_path, row, exchange, error, cause):
    with pytest.raises(error, match=cause):
        read_books(write(tmp_path, [row]), exchange, DataSettings())


def test_a_taiwan_day_agrees_with_pandas(shared):
    path = shared / "books" / "taiwan" / "1319_md_202304_202304.csv.gz"
    day, raw = read_books([path], "XTAI", DataSettings())[0], pd.read_csv(path)
    raw = raw[raw["date"] == str(day.date)]
    at_ten = raw[(raw["time"] <= 100000000) & (raw["BP1"] > 0)].iloc[-1]
    assert day.quotes[120 - day.first].tolist() == [
        [at_ten[f"{side}{n}"] for n in range(1, 6)] for side in ("BP", "BV", "SP", "SV")
    ]
    assert day.trades[:, 2].sum() == raw["volume"].max() - raw[raw["time"] <= 90030000]["volume"].max()


def test_a_row_after_the_close_leaves_the_next_days_volume_alone_and_tickers_stay_apart(tmp_path):
    day = ["90005000,100,5,99,1,101,1", "90040000,101,8,99,1,101,1", "133005000,101,900,99,1,101,1"]
    rows = [f"{ticker},2024-03-0{date},{row}" for ticker in "AB" for date in (4, 5) for row in day]
    days = read_books(write(tmp_path, rows, "ticker,date,time,lastPx,volume,BP1,BV1,SP1,SV1"), "XTAI", DataSettings())
    assert [(day.symbol, day.trades[:, 2].sum()) for day in days] == [("A", 3), ("A", 3), ("B", 3), ("B", 3)]
