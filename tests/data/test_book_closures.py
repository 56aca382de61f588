"""Halts, calls and holes, from the raw file through the store to the matching engine."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest

from hrpm_jax.config import DataSettings
from hrpm_jax.data import store
from hrpm_jax.data.books import tapes
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.books.rows import CROSSES
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.tables import sheets
from hrpm_jax.errors import DataError, RunError, SettingsError
from hrpm_jax.market.matching import Resting, match, take
from hrpm_jax.market.recorded import to_tape
from hrpm_jax.market.tape import BUY, SELL, facing
from hrpm_jax.workflows.importing import import_books
from tests.data.test_book_layouts import DATABENTO, INPUTS, at, read
from tests.data.test_books import HEADER, write

HOLES = "minutes lost in holes of the recording (data.longest_gap_minutes)"


def tape_of(day):
    return to_tape(day, (1, 1), 1e4, 0.01, 1, day.session_steps, 5)


def steps_that_fill(day):
    """Those of the recording in which a market order, or one that rests at any price, fills on either side."""
    tape, filled, lots = tape_of(day), 0, np.int32(10**6)
    for side in (BUY, SELL):
        seen = facing((tape.books, tape.flow), side)
        for order in ((np.float32(0), 0 * lots, lots), (np.float32(1e7), lots, 0 * lots)):
            filled += jax.vmap(match, (None, 0, 0, None, None, None))(Resting.nothing(lots), *seen, *order)[1].quantity
    return [step for step in np.flatnonzero(filled).tolist() if day.first <= step < day.first + len(day.quotes)]


def closed(day):
    return [] if day.tradable is None else (day.first + np.flatnonzero(~day.tradable)).tolist()


def rows_at(seconds, book="9,5,11,5", trade=",", rest=""):
    opening = np.datetime64("2024-03-14T09:30:00")
    return [f"A,{opening + np.timedelta64(second, 's')},{trade},{book}{rest}" for second in seconds]


def test_a_lobster_halt():
    (day,) = read(INPUTS / "lobster_halt")
    assert steps_that_fill(day) == [1, 12, 13]
    assert (day.notes["minutes lost in halts"], day.trades.tolist()) == (5, [[0, 20.13, 100]])


def test_a_halt_lasts_through_its_quoting_period_or_to_the_close(tmp_path):
    messages = "34205,1,1,5,100000,1\n34240,7,0,0,-1,-1\n34270,7,0,0,0,-1\n34300,1,2,5,100000,1\n34400,1,3,5,100000,1\n"
    (tmp_path / "A_2024-03-14_message_1.csv").write_text(messages)
    (tmp_path / "A_2024-03-14_orderbook_1.csv").write_text("110000,5,100000,5\n" * 5)
    assert steps_that_fill(read(tmp_path)[0]) == [1]


def test_a_closing_call_and_the_deadline_before_it():
    (day,) = read(INPUTS / "closing_call", "XSHG")
    assert steps_that_fill(day) == [470, 471, 472, 473, 474]
    assert (tape_of(day).last, day.notes["minutes lost in call auctions"]) == (474, 3)
    assert assemble(None, [day]).prices[0, 0, 3] == pytest.approx(10.005)


def test_a_closing_call_whose_books_look_sound(tmp_path):
    times = {"13:24:10": 10, "13:24:50": 20, "13:27:00": 20, "13:29:55": 20, "13:30:00": 9000}
    rows = [f"2024-03-14 {time},10,{total},9,5,11,5" for time, total in times.items()]
    (day,) = read(write(tmp_path, rows, "time,price,cum_volume,bp1,bv1,sp1,sv1", "A.csv"), "XTAI")
    assert (steps_that_fill(day), day.trades[:, 2].sum()) == ([529, 530], 10)


@pytest.mark.parametrize("arranged", ["in order", "newest first", "in two files", "shuffled"])
@pytest.mark.parametrize(("book", "cause"), [("10,5,10,5", "in call auctions"), ("0,0,0,0", "with no book")])
def test_a_call_in_the_day_and_its_cross(tmp_path, monkeypatch, arranged, book, cause):
    rows = rows_at(range(5, 100, 10), trade="10,1") + rows_at(range(105, 220, 10), book)
    rows += rows_at([225], trade="10,9000") + rows_at(range(245, 300, 10), trade="10,1")
    if arranged == "shuffled":
        rows = [*rows[::2], *rows[1::2]]
    else:
        monkeypatch.setattr(sheets, "BATCH_BYTES", 300)
    if arranged == "in two files":
        write(tmp_path, rows[15:], name="rest.csv")
    write(tmp_path, {"newest first": rows[::-1], "in two files": rows[:15]}.get(arranged, rows))
    (day,) = read(tmp_path)
    assert (closed(day), day.trades[:, 2].sum()) == ([4, 5, 6, 7], 7 + 6)
    assert (day.notes[f"minutes lost {cause}"], day.notes[CROSSES]) == (2, 1)


def test_a_book_that_locks_for_a_moment_is_no_call(tmp_path):
    (day,) = read(write(tmp_path, rows_at([5, 40]) + rows_at([59], "10,5,10,5", "10,3") + rows_at([62, 100])))
    assert (closed(day), day.trades[:, 2].sum()) == ([], 3)


def test_a_databento_cross_is_not_volume():
    (day,) = read(INPUTS / "db_cross")
    assert (day.trades.tolist(), day.notes[CROSSES]) == ([[1, 20.11, 100]], 1)


def test_hidden_orders_trade_but_a_cross_within_the_spread_does_not(tmp_path):
    events = (5, "A,B,20.1,1"), (35, "T,N,20.15,40"), (36, "T,N,20.15,90000"), (37, "T,N,20.3,7"), (65, "A,B,20.1,1")
    (day,) = read(write(tmp_path, [f"{at(s)},{rest},128,20.1,20.2,50,70,X" for s, rest in events], DATABENTO))
    assert day.trades.tolist() == [[0, 20.15, 40]]


def test_books_that_databento_doubts(tmp_path):
    rows = [f"{at(30 * row + 5)},A,B,20.1,1,{flags},20.1,20.2,5,7,X" for row, flags in enumerate((128, 132, 4, 130))]
    assert closed(read(write(tmp_path, rows, DATABENTO))[0]) == [2, 3]


def test_databentos_statuses_beside_its_books(tmp_path):
    statuses = (-9000, "N"), (0, "Y"), (50, "N"), (70, "~"), (130, "Y")
    header = "ts_recv,instrument_id,action,is_trading,is_quoting,symbol"
    write(tmp_path, [f"{at(second)},7,1,{value},Y,X" for second, value in statuses], header, "status.csv")
    with pytest.raises(DataError, match="holds halts, and no books"):
        read(tmp_path)
    write(tmp_path, [f"{at(30 * row + 5)},A,B,20.1,1,128,20.1,20.2,5,7,X" for row in range(6)], DATABENTO)
    assert closed(read(tmp_path)[0]) == [2, 3, 4]


def test_a_column_of_statuses(tmp_path):
    statuses = "TRADE", "Halted", "", "Volatility auction", "TRADE", "TRADE"
    rows = [rows_at([30 * row + 5], rest=f",{status}")[0] for row, status in enumerate(statuses)]
    assert closed(read(write(tmp_path, rows, HEADER + ",Trading Status"))[0]) == [2, 3, 4]


@pytest.fixture
def holed(tmp_path):
    """Books stop at 9:31:05 and resume two hours on. Trades go on being printed."""
    rows = rows_at([5, 35, 65], trade="10,1") + rows_at(range(300, 7200, 300), ",,,", "10,1")
    return write(tmp_path, rows + rows_at([7265, 7295], "19,5,21,5", "20,1"))


def test_a_hole(holed):
    (day,) = read(holed)
    assert (steps_that_fill(day), day.notes[HOLES]) == ([1, 2, 3, 243, 244], 120)
    assert closed(read(holed, longest_gap_minutes=150)[0]) == []


def test_a_lunch_break_is_no_hole(tmp_path):
    rows = [f"A,2024-03-14 {time},,,9,5,11,5" for time in ("11:26:00", "13:04:00", "13:15:00")]
    assert closed(read(write(tmp_path, rows), "XSHG")[0]) == list(range(249, 270))


@pytest.mark.parametrize("step_seconds", [30, 90])
def test_marks_and_notes_travel_with_the_store(tmp_path, holed, step_seconds):
    import_books(holed, "XNYS", tmp_path / "store")
    (raw,), (stored,) = read(holed, step_seconds=step_seconds), read(tmp_path / "store", step_seconds=step_seconds)
    assert closed(stored) == closed(raw) != []
    assert stored.notes == read(holed)[0].notes
    assert assemble(None, [stored]).notes["A"][HOLES] == 120


def test_real_recordings_with_a_hole_about_lunch(shared):
    day = read(shared / "books" / "ashare" / "A1.parquet", "XSHG")[0]
    assert closed(day) == list(range(221, 261))  # from 11:20:30 to 13:10:00


@pytest.mark.parametrize("case", ["db_stub_bid", "db_stub_ask"])
def test_a_book_with_a_stub_can_be_traded_and_the_stub_cannot(case):
    tape = tape_of(read(INPUTS / case)[0])
    for side in (BUY, SELL):
        book = jax.tree.map(lambda field: field[1], facing(tape.books, side))
        taken, premium = take(book, np.int32(1000))
        assert taken == 1000 and 0.01 <= premium * tape.unit.high / 1000 < 0.05


def test_a_stub_at_the_touch_moves_no_mid(tmp_path):
    rows = rows_at([5]) + rows_at([35], "9,5,199999.99,1") + rows_at([65], "0.01,1,199999.99,1") + rows_at([95])
    (day,) = read(write(tmp_path, rows))
    assert (tapes.mids(day.quotes).tolist(), closed(day)) == ([10, 9, 9, 10], [3])


def test_a_store_takes_neither_another_spelling_nor_another_step(tmp_path):
    def add(symbol, **settings):
        rows = [symbol + row[1:] for row in rows_at([5, 35, 65])]
        import_books(write(tmp_path, rows), "XNYS", tmp_path / "store", DataSettings(**settings))

    add("ABC")
    with pytest.raises(DataError, match="'ABC' and 'abc'"):
        add("abc")
    with pytest.raises(SettingsError, match=r"ABC on 2024-03-14.*--data.step-seconds 30"):
        add("XYZ", step_seconds=7)
    add("XYZ")
    assert [day.symbol for day in read(tmp_path / "store")] == ["ABC", "XYZ"]


def test_a_store_of_format_1_opens_whole_and_can_be_added_to(tmp_path, holed, monkeypatch):
    out = shutil.copytree(Path(__file__).parents[1] / "formats" / "v1" / "tapes", tmp_path / "store")
    import_books(holed, "XNYS", out)
    new, old = read_books(out, None, DataSettings())
    assert (closed(old), old.notes[tapes.UNMARKED], new.notes[HOLES]) == ([], 1, 120)

    path = out / "A" / "2024-03-14.parquet"
    monkeypatch.setitem(store.FORMAT_VERSIONS, "tapes", 1)
    pq.write_table(tapes.to_table(new, 30, 0).drop_columns(["tradable", "bid_queue", "ask_queue"]), path)
    monkeypatch.undo()
    before = path.read_bytes()
    import_books(holed, "XNYS", out)
    assert path.read_bytes() == before and closed(read(out)[0]) == []
    with pytest.raises(RunError, match="different tape"):
        import_books(write(tmp_path, rows_at([5, 35])), "XNYS", out)
