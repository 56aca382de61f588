import pyarrow as pa
import pytest

from hrpm_jax.report import execution_tables as tables
from hrpm_jax.report.rule_tables import rule_tables
from tests.report.made import changed, compared, execution

COSTS = {"bdq": [1, 1], "pegged": 5}


def test_each_stock_has_its_own_saving_and_books():
    table = execution({"bdq": lambda day, stock, size: 7 - 4 * stock, "pegged": 5}, simulated=1)
    count, stocks = tables.stock_parts(compared(table))
    assert "on 1 of 2 stocks. The interval favours it on 1, and pegged on 1." in count
    assert stocks.rows == [
        ["S001", "10", "real", "5.00", "3.00", "+2.00 ±0.00", "3.00", "+2.00 ±0.00"],
        ["S000", "10", "simulated", "5.00", "7.00", "-2.00 ±0.00", "7.00", "-2.00 ±0.00"],
    ]


def test_of_500_stocks_the_ends_are_shown_and_the_rest_folded():
    table = execution({"bdq": lambda day, stock, size: -stock, "pegged": 5}, stocks=500)
    _, ends, folded = tables.stock_parts(compared(table))
    assert [row[0] for row in ends.rows[::10]] == ["S499", "…", "S000"] and len(folded.table.rows) == 500


def test_each_size_has_its_own_row():
    rows = tables.sizes_table(compared(execution({"bdq": lambda day, stock, size: size, "pegged": 5}, days=1))).rows
    assert [row[:4] for row in rows[::2]] == [["bdq", "0.1%", "0.00", "+5.00"], ["bdq", "1%", "1.00", "+4.00"]]


@pytest.mark.parametrize(
    ("step_seconds", "labels"),
    [
        (30, ["30 seconds", "5 minutes", "30 minutes"]),
        (20, ["40 seconds", "5 minutes", "30 minutes"]),
        (120, ["2 minutes", "4 minutes", "30 minutes"]),
        (600, ["10 minutes", "30 minutes"]),
    ],
)
def test_horizons_are_labelled_as_whole_steps_make_them(step_seconds, labels):
    assert tables.horizons_part(compared(execution(COSTS)), step_seconds).header[1:] == [*labels, "the close"]


def test_each_horizon_reads_its_own_column():
    savings, network, _ = tables.horizons_part(compared(execution(COSTS, days=1)), 30).rows
    assert (savings[1:], network[1:]) == (["+2.00", "+4.00", "+8.00", "+12.00"], ["0.50", "1.00", "2.00", "3.00"])


def test_risk_is_that_of_single_orders_and_not_of_the_sides_together():
    table = changed(execution(COSTS, days=1, stocks=1, sizes=[0.01]), "bdq", "shortfall_bps", lambda cost: 3 * cost)
    # bdq has 33 and -27 for each seed, and pegged has 15 and -5.
    assert tables.risk_table(compared(table)).rows == [["bdq", "42.4", "33.0"], ["pegged", "14.1", "14.0"]]


def test_messages_are_for_an_order_and_for_a_fill():
    assert tables.messages_part(compared(execution(COSTS, sizes=[0.01]))).rows[0] == ["bdq", "12", "3.0", "2.0"]


def test_rules_are_put_in_words_and_equal_regimes_share_a_row():
    plain = {"position": -1, "multiple": 32, "patience": 0, "cancel_at": 2, "cross_at": 2}
    keen = {"position": 0, "multiple": 4, "patience": 1, "cancel_at": 0.8, "cross_at": 0.5}
    tuned = [("pegged", 0.001, ticks, plain) for ticks in ("small", "large")]
    tuned += [("pegged", 0.01, "small", keen), ("pegged", 0.01, "large", plain)]
    tuned += [("submit_and_leave", 0.01, "all", {"offset": -2}), ("vwap", 0.01, "all", {"blend": 0.75, "new": 3})]
    rows = [
        {"rule": rule, "size_adv": size, "ticks": ticks, "parameter": name, "value": float(value)}
        for rule, size, ticks, values in tuned
        for name, value in values.items()
    ]
    pegged, submit_and_leave, vwap = rule_tables(pa.Table.from_pylist(rows))
    assert [row[:2] for row in pegged.rows] == [["0.1%", "all"], ["1%", "small"], ["1%", "large"]]
    assert pegged.rows[0][2:] == ["the touch", "32 steps of its schedule", "at once", "never", "never"]
    assert pegged.rows[1][5:] == ["while its side's share is under 10%", "while its side's share is over 75%"]
    assert "more passive" in submit_and_leave.rows[0][2]
    assert vwap.rows[0][2:] == ["75% by the volume profile, 25% even", "3"]
