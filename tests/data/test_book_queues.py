"""Queue bounds and arrivals, whichever way the same rows come in."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from hrpm_jax import api
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.errors import SettingsError
from tests.raw_rows import random_rows, table_of

ROWS = table_of(random_rows(np.random.default_rng(0), [99, 98, 97]))


def read(source, **settings):
    (day,) = read_books(source, "XNYS", api.DataSettings(**settings))
    return day


def assert_same(ours, theirs):
    for name in ("first", "session_steps", "quotes", "trades", "queues"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    if theirs.with_arrivals is not None:
        assert_same(ours.with_arrivals, theirs.with_arrivals)


@pytest.mark.parametrize("latency_ms", [0, 2000])
def test_files_parts_and_orders_of_rows_give_one_tape(tmp_path, latency_ms):
    whole = read(ROWS, latency_ms=latency_ms)
    pyarrow.csv.write_csv(ROWS, tmp_path / "A.csv")
    shuffled = ROWS.take(np.random.default_rng(0).permutation(len(ROWS)))
    for source in (tmp_path / "A.csv", [ROWS[:23], ROWS[23:]], ROWS[::-1], shuffled):
        assert_same(read(source, latency_ms=latency_ms), whole)


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ((30, 0), (30, 0)),
        ((30, 2500), (30, 2500)),
        ((30, 2500), (30, 0)),
        ((10, 2500), (30, 2500)),
        ((1, 0), (30, 2000)),
    ],
)
def test_a_store_gives_what_the_raw_rows_do_at_any_step_and_latency_that_it_serves(tmp_path, stored, asked):
    last = ROWS[-1:].set_column(0, "timestamp", [np.array(["2024-03-14T09:34:00"], "datetime64[ms]")])
    rows = pa.concat_tables([ROWS, last])
    api.import_books(rows, "XNYS", tmp_path, api.DataSettings(*stored))
    given = dict(zip(("step_seconds", "latency_ms"), asked, strict=True))
    assert_same(read(tmp_path, **given), read(rows, **given))


def test_a_latency_that_a_store_lacks_is_refused(tmp_path):
    api.import_books(ROWS, "XNYS", tmp_path)
    with pytest.raises(SettingsError, match=r"imported with 0 ms.*--data.latency-ms 10"):
        read(tmp_path, latency_ms=10)
    with pytest.raises(SettingsError, match="latency of 0 ms, and not of 10"):
        api.import_books(ROWS, "XNYS", tmp_path, api.DataSettings(latency_ms=10))


def test_a_latency_of_a_whole_step_is_refused():
    with pytest.raises(SettingsError, match="shorter than a step"):
        api.settings(data={"latency_ms": 30_000})
