import gzip

import numpy as np
import pyarrow.parquet as pq
import pytest

from hrpm_jax.config import DataSettings
from hrpm_jax.data import store
from hrpm_jax.data.bar_reader import read_bars
from hrpm_jax.errors import DataError

HEADER = "Symbol,Date,Open,High,Low,Close,Volume"
ROWS = [
    "000001,2024-01-12,10,11,9,10.5,100",
    "000001,2024-01-15,10.5,12,10,11,200",
    "000001,2024-01-16,11,11,10,10,300",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def read(tmp_path, content, name="A.csv", **settings):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_bars([tmp_path / name], DataSettings(**settings)).to_pydict()


def test_values_and_the_stock_code_come_through(tmp_path):
    bars = read(tmp_path, CLEAN)
    assert (bars["symbol"], bars["close"], bars["volume"]) == (
        ["000001"] * 3,
        [10.5, 11, 10],
        [100, 200, 300],
    )
    assert str(bars["date"][0]) == "2024-01-12"


SAVED_FORMS = {
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "title and footer": "Prices\n\n" + CLEAN + "\n,,,,,,\nSource: a vendor\n",
    "newest first, with a repeat": "\n".join([HEADER, *ROWS[::-1], ROWS[0]]),
    "spaces": CLEAN.replace(",", ", "),
    "month first": CLEAN.replace("2024-01-12", "1/12/2024")
    .replace("2024-01-15", "1/15/2024")
    .replace("2024-01-16", "1/16/2024"),
    "chinese": CLEAN.replace(HEADER, "股票代码,日期,开盘价,最高价,最低价,收盘价,成交量").encode("gb18030"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, SAVED_FORMS[form]) == read(tmp_path, gzip.compress(CLEAN.encode()), "B.csv.gz")


def test_an_adjusted_close_puts_all_four_prices_on_one_basis(tmp_path):
    bars = read(
        tmp_path,
        "date,open,high,low,close,Adj Close,volume\n2024-01-02,98,102,96,100,50,10\n2024-01-03,49,51,48,50,50,20\n",
    )
    assert [bars[name] for name in ("open", "high", "low", "close", "volume")] == [
        [49] * 2,
        [51] * 2,
        [48] * 2,
        [50] * 2,
        [20] * 2,
    ]


def test_a_restated_previous_close_adjusts_and_turnover_shows_lots(tmp_path):
    text = (
        "date,open,high,low,close,pre_close,vol,amount\n20240102,20,20,20,20,20,5,10\n20240103,11,11,11,11,10,10,11\n"
    )
    bars = read(tmp_path, text)
    assert (bars["close"], bars["volume"]) == ([10, 11], [1000, 1000])


HALVED = CLEAN + "000001,2024-01-17,5,5,5,5,600\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,age\nAda,36\n", "not a table of daily bars"),
        (bytes(range(256)), "not a table of daily bars"),
        ("", "not a table of daily bars"),
        (HEADER + "\n", "no bars"),
        (
            CLEAN.replace(",12,10,11,", ",12,10,-11,"),
            "000001 on 2024-01-15: the close is blank, zero or negative",
        ),
        (CLEAN.replace(",12,10,11,", ",12,10,13,"), "outside the day's range"),
        (CLEAN + ROWS[0].replace("100", "101"), "two different bars on 2024-01-12"),
        (CLEAN.replace(",200", ',"1,200"'), "plain numbers"),
        (CLEAN + "000001,2024-01-17,10,11", "Expected 7 columns"),
        (f"{HEADER}\nA,01/02/2024,1,1,1,1,1\n", "date-order"),
        (HALVED, "2024-01-17: the price jumps"),
        ("\n".join([HEADER] + [f"A,2024-01-{day:02},1,1,1,1,1" for day in (5, 12, 19, 26)]), "every 7 days"),
    ],
)
def test_bad_files_are_refused_by_name_and_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=rf"(?s)A\.csv.*{cause}"):
        read(tmp_path, content)


def test_a_real_move_can_be_confirmed(tmp_path):
    assert read(tmp_path, HALVED, real_moves=("000001:2024-01-17",))["close"][-1] == 5


def test_a_newer_store_is_refused(tmp_path, monkeypatch):
    (tmp_path / "A.csv").write_text(CLEAN)
    with monkeypatch.context() as patch:
        patch.setitem(store.FORMAT_VERSIONS, "bars", 99)
        pq.write_table(read_bars([tmp_path / "A.csv"], DataSettings()), tmp_path / "bars.parquet")
    with pytest.raises(DataError, match="format 99"):
        read_bars([tmp_path / "bars.parquet"], DataSettings())


def test_us_bars_agree_with_pandas(shared):
    import pandas as pd

    path = shared / "bars" / "us" / "KO.csv.gz"
    bars, raw = read_bars([path], DataSettings()), pd.read_csv(path)
    np.testing.assert_allclose(bars["open"], raw["Open"] * raw["Adj Close"] / raw["Close"])
    np.testing.assert_allclose(bars["close"].to_numpy() * bars["volume"].to_numpy(), raw["Close"] * raw["Volume"])


def test_splits_are_adjusted_or_refused_across_files(tmp_path):
    def in_two_files(header, *rows):
        for name, row in zip("AB", rows, strict=True):
            (tmp_path / f"{name}.csv").write_text(f"code,date,open,high,low,close,volume,{header}\nX,{row}\n")
        return read_bars([tmp_path], DataSettings())["close"].to_pylist()

    rows = "2024-01-02,100,100,100,100,1,100", "2024-01-03,50,50,50,50,1,50"
    assert in_two_files("pre_close", *rows) == [50, 50]
    with pytest.raises(DataError, match="X on 2024-01-03: the price jumps"):
        in_two_files("other", *rows)
