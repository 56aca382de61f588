import numpy as np
import pandas as pd
import pytest

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.tables import sheets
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
    return [
        ",".join(map(str, (symbol, opening + np.timedelta64(second, "s"), price, size, *book)))
        for second, price, size, book in events
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("arranged", ["in order", "newest first", "in two files"])
def test_agrees_with_the_slow_twin(tmp_path, monkeypatch, seed, arranged):
    monkeypatch.setattr(sheets, "BATCH_BYTES", 500)
    events = list(random_events(seed))
    rows = rows_of(events)[:: -1 if arranged == "newest first" else 1]
    cut = 50 if arranged == "in two files" else 0
    paths = write(tmp_path, rows[cut:]) + (write(tmp_path, rows[:cut], name="rest.csv") if cut else [])
    (day,) = read_books(paths, "XNYS", DataSettings())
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
        ("A,3/14/2024 9:31,,,1,1,2,1", "XNYS", DataError, "to the second"),
        ("A,1.78175E+12,,,1,1,2,1", "XNYS", DataError, "a spreadsheet has rounded"),
        ("A,2024-03-04 09:31:00,,,1,1,2,1", "XNYS", DataError, "span a step"),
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


OPENING = pd.Timestamp("2024-03-14 09:30", tz="America/New_York")
CLOCKS = {
    "nanoseconds": lambda at: at.value,
    "microseconds": lambda at: at.value // 1000,
    "seconds": lambda at: at.value / 1e9,
    "utc": lambda at: at.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "american": lambda at: at.strftime("%m/%d/%Y %I:%M:%S.%f %p"),
    "with offset": lambda at: at.strftime("%Y/%m/%d %H:%M:%S.%f %z"),
    "digits": lambda at: at.strftime("%Y%m%d%H%M%S%f")[:-3],
    "seconds since midnight": lambda at: (at - at.normalize()).total_seconds(),
    "time of day": lambda at: at.strftime("%H:%M:%S.%f"),
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("volumes", [(5, 7, 3, 9, 2), (5, 12, 15, 24, 26)])
def test_every_clock_and_either_kind_of_volume(tmp_path, clock, volumes):
    times = [CLOCKS[clock](OPENING + pd.Timedelta(seconds=second)) for second in (1, 30, 30.25, 60.25, 3600 * 4)]
    rows = [f"{time},10,{volumes[row]},{row + 1},1,20,1" for row, time in enumerate(times)]
    paths = write(tmp_path, rows, "时间,最新价,成交量,买一价,买一量,卖一价,卖一量", "600000_20240314.csv")
    (day,) = read_books(paths, "XNYS", DataSettings())
    assert (day.symbol, day.first, day.quotes[:3, 0, 0].tolist()) == ("600000", 1, [2, 3, 4])
    assert day.trades.tolist() == [[0, 10, 3], [1, 10, 9], [478, 10, 2]]


def test_a_row_whose_clock_stepped_back_is_not_shown_early(tmp_path):
    events = [(second, 0, 0, (bid, 1, 99, 1)) for bid, second in enumerate((1, 20, 31, 29, 50, 61), 1)]
    (day,) = read_books(write(tmp_path, rows_of(events)), "XNYS", DataSettings())
    assert day.quotes[:, 0, 0].tolist() == [2, 5, 6]


def test_times_in_utc_without_an_offset_are_caught(tmp_path):
    paths = write(tmp_path, [f"A,2024-03-04 {hour}:30:00,,,{hour},1,99,1" for hour in range(14, 21)])
    with pytest.raises(DataError, match=r"data\.timezone"):
        read_books(paths, "XNYS", DataSettings())
    assert read_books(paths, "XNYS", DataSettings(timezone="UTC"))[0].quotes[[0, 120], 0, 0].tolist() == [14, 15]


def test_a_half_day_and_its_closing_auction(tmp_path):
    rows = [
        f"A,2024-11-29 {time},10,{size},9,1,11,1"
        for time, size in (("12:59:00", 1), ("12:59:50", 2), ("13:00:00", 500))
    ]
    (day,) = read_books(write(tmp_path, rows), "XNYS", DataSettings())
    assert (day.session_steps, day.trades.tolist()) == (420, [[1, 10, 2]])


def test_a_copy_of_a_day_counts_once_and_another_version_is_refused(tmp_path):
    rows = rows_of(random_events(0))
    once = read_books(write(tmp_path, rows), "XNYS", DataSettings())
    write(tmp_path, rows, name="copy.csv")
    assert_same(read_books(tmp_path, "XNYS", DataSettings()), once)
    write(tmp_path, rows[:60], name="copy.csv")
    with pytest.raises(DataError, match="both hold A"):
        read_books(tmp_path, "XNYS", DataSettings())


def test_a_failed_import_adds_nothing(tmp_path):
    paths = write(tmp_path, rows_of(random_events(0))) + write(
        tmp_path, ["B,2024-03-04 07:00:00,,,1,1,2,1"], name="b.csv"
    )
    with pytest.raises(DataError):
        import_books(paths, "XNYS", tmp_path / "store")
    assert not list((tmp_path / "store").rglob("*.parquet"))


def one_trade(paths, exchange="XNYS"):
    (day,) = read_books(paths, exchange, DataSettings())
    return day.symbol, day.first, day.quotes[..., 0].tolist(), day.trades.tolist()


ONE_TRADE = "ABC", 1, [[20.1, 5, 20.2, 7], [20.1, 5, 0, 0]], [[0, 20.2, 7]]


def test_lobster_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "BATCH_BYTES", 64)
    messages, books = (tmp_path / f"ABC_2024-03-14_34200000_57600000_{kind}_1.csv" for kind in ("message", "orderbook"))
    messages.write_text(
        "34230.0,1,1,5,201000,1\n34230.000000001,4,2,7,202000,-1\n34240,6,0,99,201000,1\n34250,7,0,0,-1,-1\n"
    )
    with pytest.raises(DataError, match="come in pairs"):
        one_trade(messages)
    books.write_text("202000,7,201000,5\n" + "9999999999,0,201000,5\n" * 3)
    assert one_trade(messages) == one_trade(tmp_path) == ONE_TRADE
    books.write_text("202000,7,201000,5\n")
    with pytest.raises(DataError, match="different numbers of rows"):
        one_trade(tmp_path)


@pytest.mark.parametrize(("bid", "ask", "none"), [(20.1, 20.2, ""), (20_100_000_000, 20_200_000_000, 2**63 - 1)])
def test_databento_in_plain_and_fixed_point_prices(tmp_path, bid, ask, none):
    header = "ts_recv,ts_event,instrument_id,action,price,size,bid_px_00,ask_px_00,bid_sz_00,ask_sz_00,symbol"
    events = (20, f"A,{bid},5,{bid},{ask},5,7"), (40, f"T,{ask},7,{bid},{ask},5,7"), (41, f"C,{ask},7,{bid},{none},5,0")
    rows = [f"{OPENING.value + second * 10**9},{OPENING.value},38,{rest},ABC" for second, rest in events]
    assert one_trade(write(tmp_path, rows, header)) == ONE_TRADE


def test_tardis_snapshots_with_their_trades(tmp_path):
    def row(second, rest):
        return f"x,ABC,0,{1710374400_000000 + second * 10**6},{rest}"

    start = "exchange,symbol,timestamp,local_timestamp,"
    trades = write(tmp_path, [row(40, "1,buy,20.2,7")], start + "id,side,price,amount", "trades.csv")
    with pytest.raises(DataError, match="no books go with them"):
        one_trade(trades, "24/7")
    write(
        tmp_path,
        [row(20, "20.2,7,20.1,5"), row(41, ",,20.1,5")],
        start + "asks[0].price,asks[0].amount,bids[0].price,bids[0].amount",
    )
    assert one_trade(tmp_path, "24/7") == ONE_TRADE


def test_dbn_files(tmp_path):
    import databento_dbn as dbn

    def record(second, action, ask, ask_size):
        levels = [dbn.BidAskPair(20_100_000_000, ask, 5, ask_size)] + [dbn.BidAskPair()] * 9
        at = OPENING.value + second * 10**9
        return bytes(dbn.MBP10Msg(1, 38, at, 20_200_000_000, 7, action, dbn.Side.NONE, 0, at, levels=levels))

    raw = dbn.SType.RAW_SYMBOL
    metadata = dbn.Metadata("XNAS.ITCH", OPENING.value, raw, dbn.SType.INSTRUMENT_ID, dbn.Schema.MBP_10)
    records = record(20, dbn.Action.ADD, 20_200_000_000, 7) + record(40, dbn.Action.TRADE, dbn.UNDEF_PRICE, 0)
    (tmp_path / "ABC.dbn").write_bytes(metadata.encode() + records)
    assert one_trade(tmp_path) == ONE_TRADE
    (tmp_path / "ABC.dbn").write_bytes(b"DBN\x02 and no more")
    with pytest.raises(DataError, match="cannot be read"):
        one_trade(tmp_path)


def test_a_lobster_hour_agrees_with_pandas(shared):
    stem = str(shared / "books" / "formats" / "lobster" / "AAPL_2012-06-21_{}_50.csv.gz")
    messages, books = (pd.read_csv(stem.format(kind), header=None) for kind in ("message", "orderbook"))
    (day,) = read_books(stem.format("message"), "XNAS", DataSettings())
    rows = np.searchsorted(messages[0], 34200 + 30 * (day.first + np.arange(len(day.quotes))), side="right") - 1
    np.testing.assert_array_equal(day.quotes[..., 0], books.iloc[rows, [2, 3, 0, 1]] / [1e4, 1, 1e4, 1])
    assert day.trades[:, 2].sum() == messages[messages[1].isin([4, 5]) & (messages[0] > 34230)][3].sum()


@pytest.mark.parametrize(
    ("name", "clock"), [("sz002796-2026-06-18", "server_time"), ("sh513130-2025-12-08", "tx_local_time")]
)
def test_china_days_agree_with_pandas(shared, name, clock):
    path = shared / "books" / "china" / f"{name}.csv.gz"
    (day,), raw = read_books(path, "XSHG", DataSettings()), pd.read_csv(path)
    since_midnight = (
        pd.to_timedelta(raw[clock]).dt.seconds if clock == "server_time" else (raw[clock] / 1e3 + 28800) % 86400
    )
    at_two = raw[since_midnight <= 14 * 3600].iloc[-1]
    assert day.quotes[360 - day.first, :, 4].tolist() == at_two[["bp5", "bv5", "sp5", "sv5"]].tolist()


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("SH_600000_20240314", "SH_600000"),
        ("20240314_600000", "600000"),
        ("BRK_B-2024-03-14", "BRK_B"),
        ("2024-03-14", "folder"),
        ("2015_md_202403_20240314", "2015"),
    ],
)
def test_the_symbol_in_a_files_name_and_a_stale_total(tmp_path, name, symbol):
    (tmp_path / "folder").mkdir()
    rows = [f"09:3{row}:05,10,{total},9,1,11,1" for row, total in enumerate((900_000, 100, 300, 700))]
    paths = write(tmp_path / "folder", rows, "time,price,cum_volume,bp1,bv1,sp1,sv1", f"{name}.csv")
    (day,) = read_books(paths, "XNYS", DataSettings())
    assert (day.symbol, day.trades[:, 2].tolist()) == (symbol, [200, 400])


def test_signed_sizes_all_count(tmp_path):
    events = [(30 * row + 5, 10, size, (9, 1, 11, 1)) for row, size in enumerate((0, -300, 100))]
    assert read_books(write(tmp_path, rows_of(events)), "XNYS", DataSettings())[0].trades[:, 2].tolist() == [300, 100]
