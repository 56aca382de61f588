"""The user's own columns of the books, from raw rows and stores to an executor."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from flax import struct

from benchmarks.inputs import raw_books
from hrpm_jax import api
from hrpm_jax.cli import main
from hrpm_jax.data.account import sentences
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.sources import Sources
from hrpm_jax.data.tables import sheets
from hrpm_jax.market.recordings import Recordings
from hrpm_jax.market.tape import SELL, facing, policy_view
from hrpm_jax.workflows.audit import scrambled
from hrpm_jax.workflows.look_ahead import audit_executor
from hrpm_jax.workflows.samples import draw_samples

BLANK = np.nan
ROWS = {
    "09:30:05": None,
    "09:30:31": 7,
    "09:31:00": 1.5,
    "09:31:00.001": -2,
    "09:31:20": None,
    "09:31:50": None,
    "09:32:10": 9,
    "09:32:25": 0,
    "09:32:55": 4,
    "09:33:00": None,
}
SIGNAL = [BLANK, 1.5, -2, -2, 0, 4]
"""From 9:30:30 to 9:33:00."""


def books(rows=ROWS, date="2024-03-14", name="signal", **others):
    fixed = {"symbol": "A", "trade_price": 20.13, "trade_size": 100}
    fixed |= {"bid_price_1": 20.11, "bid_size_1": 1300, "ask_price_1": 20.13, "ask_size_1": 200}
    columns = {"timestamp": np.array([f"{date}T{time}" for time in rows], "datetime64[ms]")}
    columns |= {key: [value] * len(rows) for key, value in fixed.items()}
    return pa.table(columns | {name: list(rows.values())} | others)


def given(*names, **settings):
    return api.DataSettings(book_columns=names or ("signal",), **settings)


def signal(source, exchange="XNYS", **settings):
    return read_books(source, exchange, given(**settings))[-1].extra["signal"]


def written(table, path):
    pyarrow.csv.write_csv(table, path)
    return path


def assert_equal(ours, expected):
    np.testing.assert_array_equal(ours, np.array(expected, np.float32))


@pytest.mark.parametrize("latency_ms", [0, 2000])
@pytest.mark.parametrize("batch_rows", [3, 100])
def test_a_snapshot_has_the_last_value_up_to_its_time_however_the_rows_come(
    tmp_path, monkeypatch, latency_ms, batch_rows
):
    monkeypatch.setattr(sheets, "BATCH_ROWS", batch_rows)
    rows = books()
    for name, table in {"plain": rows, "newest_first": rows[::-1]}.items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    for source in (
        *tmp_path.iterdir(),
        written(rows, tmp_path / "A.csv"),
        rows.take([8, 0, 9, 3, 1, 6, 2, 7, 4, 5]),
        [rows[4:], rows[:4]],
        [rows, rows],
    ):
        assert_equal(signal(source, latency_ms=latency_ms), SIGNAL)


def test_a_blank_does_not_bring_back_a_value_that_another_batch_has_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "BATCH_ROWS", 2)
    rows = {"09:30:10": 1, "09:35:00": None, "09:32:00": 2, "09:33:00": None}
    pq.write_table(books(rows), tmp_path / "A.parquet")
    assert_equal(signal(tmp_path / "A.parquet"), [1] * 3 + [2] * 7)


def test_each_column_and_symbol_has_its_own_values():
    rows = {"09:30:10": 1, "09:30:40": None, "09:31:10": 3}
    both = [books(rows, other=[None, 5, None]), books(rows, other=[8, None, 6], symbol=["B"] * 3)]
    first, second = read_books(pa.concat_tables(both).sort_by("timestamp"), "XNYS", given("other", "signal"))
    assert_equal([first.extra["signal"], first.extra["other"]], [[1, 1, 3], [BLANK, 5, 5]])
    assert_equal(second.extra["other"], [8, 8, 6])


def test_a_value_on_a_row_whose_book_is_passed_over_counts():
    rows = {"09:30:10": 1, "09:30:25": 2, "09:30:40": None}
    assert_equal(signal(books(rows, bid_price_1=[20.11, 20.15, 20.11])), [2, 2])


def test_the_trades_beside_the_books_may_have_the_column_or_not():
    rows = books({"09:30:10": 1, "09:30:40": None}).drop_columns(["trade_price", "trade_size"])
    trades = {"symbol": ["A"], "local_timestamp": ["2024-03-14 09:30:35"], "side": ["buy"], "price": [20.13]}
    trades["amount"] = [100]
    assert_equal(signal([rows, pa.table(trades)]), [1, 1])
    assert_equal(signal([rows, pa.table(trades | {"signal": [2]})]), [1, 2])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_a_value_from_before_the_open_counts_but_not_one_from_the_day_before(zone):
    def zoned(*tables):
        table = pa.concat_tables(tables, promote_options="permissive")
        return table.set_column(0, "timestamp", pc.assume_timezone(table[0], zone)) if zone else table

    eve = books({"15:58:00": 5, "15:59:00": 5, "23:59:59": 6}, "2024-03-13")
    day = books({"09:30:10": None, "09:30:40": 1, "09:31:10": None})
    assert_equal(signal(zoned(eve, day), timezone="America/New_York"), [BLANK, 1, 1])
    assert_equal(signal(zoned(eve, books({"00:00:00": 3}), day), timezone="America/New_York"), [3, 1, 1])


def test_a_value_from_the_lunch_break_shows_only_after_it():
    rows = {"11:29:10": 1, "11:30:00": 2, "12:00:00": 3, "13:00:00": 4, "13:00:10": None, "13:00:40": 5}
    assert_equal(signal(books(rows), "XSHG", timezone="Asia/Shanghai"), [1, 2, 4, 5])


def test_names_match_loosely_and_are_kept_as_given(tmp_path):
    api.import_books(books(name="My Signal (bp)"), "XNYS", tmp_path, given("my_signal"))
    (day,) = read_books(tmp_path, None, given("MySignal"))
    assert list(day.extra) == ["MySignal"]
    assert_equal(signal(books(name="phase"), columns=("signal=phase",)), SIGNAL)


def test_the_columns_decimal_commas_are_read_where_no_price_shows_them(tmp_path):
    lines = ["timestamp;bid;bid_size;ask;ask_size;signal", "2024-03-14 09:30:10;20;1;21;1;0,5"]
    (tmp_path / "A.csv").write_text("\n".join([*lines, "2024-03-14 09:30:40;20;1;21;1;-1,250"]))
    assert_equal(signal(tmp_path / "A.csv"), [0.5, -1.25])


@pytest.mark.parametrize(
    ("value", "name", "message"),
    [
        (1, "sginal", "has no column 'sginal', which data.book_columns names"),
        ("up", "signal", "'up' in the column for signal is not a number"),
        (-np.inf, "signal", "signal holds an infinite value"),
        (-1e39, "signal", r"A at 2024-03-14 09:30:40.*signal is -1e\+39, too large for float32"),
        *((1, name, "one of the book's own fields") for name in ("Bid Size 1", "trade_price", "timestamp", "symbol")),
    ],
)
def test_a_column_that_cannot_be_used_is_refused(tmp_path, value, name, message):
    rows = books({"09:30:10": None, "09:30:40": value})
    for source in (rows, written(rows, tmp_path / "A.csv")):
        with pytest.raises(api.UserError, match=message):
            read_books(source, "XNYS", given(name))


def test_files_that_overlap_must_agree_on_the_column():
    with pytest.raises(api.UserError, match="and differ"):
        signal([books(), books(ROWS | {"09:32:55": 5})])


@pytest.mark.parametrize(
    ("stored", "asked", "expected"),
    [
        ((30, 0), (30, 0), SIGNAL),
        ((30, 0), (60, 0), [1.5, -2, 4]),
        ((10, 2500), (30, 2500), SIGNAL),
        ((30, 2500), (30, 0), SIGNAL),
        ((1, 0), (30, 2000), SIGNAL),
    ],
)
def test_a_store_has_the_values_at_any_step_and_latency_that_it_serves(tmp_path, stored, asked, expected):
    api.import_books(books(), "XNYS", tmp_path, given(step_seconds=stored[0], latency_ms=stored[1]))
    assert_equal(signal(tmp_path, step_seconds=asked[0], latency_ms=asked[1]), expected)


def test_a_value_carries_into_a_store_of_the_rest_of_the_day(tmp_path):
    api.import_books(books()[5:], "XNYS", tmp_path, given())
    assert_equal(signal([books()[:5], tmp_path]), SIGNAL)


def test_a_store_says_which_columns_it_lacks_and_which_are_unused(tmp_path):
    command = ["import", "books", str(written(books(), tmp_path / "A.csv")), "--exchange", "XNYS"]
    assert main([*command, "--out", str(tmp_path / "store"), "--data.book-columns", "signal"]) == 0
    (day,) = read_books(tmp_path / "store", None, api.DataSettings())
    assert not day.extra and "the store's column signal is not used, as data.book_columns omits it" in day.notes

    api.import_books(books(date="2024-03-15"), "XNYS", tmp_path / "store")
    with pytest.raises(api.UserError, match=r"2024-03-15.parquet: .* new store with --data.book-columns signal"):
        signal(tmp_path / "store")


@pytest.mark.parametrize("latency_ms", [0, 2000])
def test_a_day_is_in_the_store_already_only_if_its_values_are(tmp_path, latency_ms):
    settings = given(latency_ms=latency_ms)
    for again in (settings, settings, api.DataSettings(latency_ms=latency_ms)):
        api.import_books(books(), "XNYS", tmp_path, again)
    with pytest.raises(api.UserError, match="holds a different tape"):
        api.import_books(books(ROWS | {"09:32:55": 5}), "XNYS", tmp_path, settings)
    with pytest.raises(api.UserError, match="imported without the column 'other'"):
        api.import_books(books(name="other"), "XNYS", tmp_path, given("other", latency_ms=latency_ms))
    assert_equal(signal(tmp_path), SIGNAL)


def test_the_fingerprint_covers_the_values_of_named_columns_only(tmp_path):
    def fingerprint(source, settings):
        return assemble(None, read_books(source, "XNYS", settings)).fingerprint

    rows, other, plain = books(ROWS | {"09:32:55": 0.1}), books(ROWS | {"09:30:05": -1}), api.DataSettings()
    api.import_books(rows, "XNYS", tmp_path, given())
    assert fingerprint(tmp_path, given()) == fingerprint(rows, given())
    assert fingerprint(tmp_path, plain) == fingerprint(other, plain) == fingerprint(rows.drop_columns("signal"), plain)
    assert len({fingerprint(each, given()) for each in (rows, other, books())} | {fingerprint(rows, plain)}) == 4


@pytest.mark.parametrize("latency_ms", [0, 2000])
def test_a_tape_is_0_until_a_value_is_known_and_holds_the_last_for_either_side(latency_ms):
    def tape_of(settings):
        dataset = assemble(None, read_books(books(), "XNYS", settings))
        tapes = Recordings(dataset, 1, 780, 5).stacked(np.zeros(1, int), np.zeros(1, int))
        return dataset, jax.tree.map(lambda field: field[0], tapes)

    dataset, tape = tape_of(given(latency_ms=latency_ms))
    assert tape.extra["signal"].dtype == np.float32
    assert_equal(policy_view(facing(tape, SELL)).extra["signal"], [0, 0, 1.5, -2, -2, 0] + [4] * 775)
    assert "Snapshots at which signal is 0, since the day has had no value of it yet: 1 (A)." in sentences(
        dataset.notes
    )
    assert tape_of(api.DataSettings())[1].extra is None


def test_the_audit_changes_later_days_even_where_they_are_all_0():
    days = read_books([books(dict.fromkeys(ROWS, 0), date) for date in ("2024-03-14", "2024-03-15")], "XNYS", given())
    kept, changed = scrambled(Sources(None, days), days[0].date).books
    assert not kept.extra["signal"].any() and changed.extra["signal"].all()


@struct.dataclass
class OnSignal:
    ahead: int = 0

    def observe(self, tape, side, order):
        signal = tape.extra["signal"]
        return side * signal[jnp.minimum(jnp.arange(len(signal)) + self.ahead, tape.steps)]

    def act(self, seen, book, order, step, remaining):
        return api.Child(jnp.float32(api.MARKET), (1 + (seen > 40)) * remaining / 10)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two stocks, of which one has real books, with a signal that is 0 on all but a few rows."""
    folder, bars = (
        tmp_path_factory.mktemp("mixed"),
        bars_from_returns(np.random.default_rng(0).normal(0, 0.01, (80, 2))),
    )
    rows = raw_books(bars[:80], minutes=390, every=300)
    rows = rows.append_column("signal", [50.0 * (np.arange(len(rows)) % 500 == 5)])
    return api.settings(
        bars=[written(bars, folder / "bars.csv")],
        books=[written(rows, folder / "books.csv")],
        exchange="XNYS",
        out=folder / "run",
        checks=1,
        data={"step_seconds": 1800, "levels": 3, "book_columns": ["signal"]},
        execution={"updates": 2, "simulated_days": 8, "history": 4, "encoder_width": 8, "head_width": 8},
        portfolio={"updates": 2, "learners": ["hrpm"], "compare": False, "holding_days": 1, "window_days": 10},
    )


def test_simulated_tapes_have_zeros_beside_real_ones_and_the_run_says_so(mixed):
    study = api.load_data(mixed)
    tapes = draw_samples(study).train.tapes()
    assert tapes.extra["signal"][tapes.real].max() == 50
    assert not tapes.real.all() and not tapes.extra["signal"][~tapes.real].any()
    assert "Simulated books have 0 for signal (data.book_columns)." in study.assumptions


@pytest.mark.parametrize("ahead", [0, 1])
def test_the_audit_catches_reading_the_next_row_of_a_column_that_is_mostly_0(mixed, ahead):
    findings = audit_executor(draw_samples(api.load_data(mixed)).test, OnSignal(ahead))
    assert any(finding.changed for finding in findings) == bool(ahead)
    assert any(finding.changed_later for finding in findings)


@pytest.mark.slow
def test_a_run_on_real_and_simulated_books_is_backtested_and_audited_with_an_executor_that_reads_the_column(mixed):
    api.run(mixed)
    api.backtest(mixed, executor=OnSignal())
    assert "Simulated books have 0 for signal" in (mixed.out / "report.html").read_text()
    assert not any(finding.changed for finding in api.audit(mixed, executor=OnSignal()))
