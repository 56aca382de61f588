"""The live executor on small books whose answers can be worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.errors import DataError
from hrpm_jax.execution.baselines import Blind, Twap, Vwap
from hrpm_jax.execution.env import Child
from hrpm_jax.execution.live import LiveExecutor
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.matching import MARKET

SCHEDULE = Schedule.of(ExecutionSettings())
BOOK = [(50.10, 10**6)], [(50.12, 10**6)]


@pytest.mark.parametrize(("start", "due"), [(0, 271 / 390), (90, 181 / 300)])
def test_an_order_first_asked_about_late_keeps_the_schedule_from_its_start(start, due):
    live = LiveExecutor(Vwap(SCHEDULE, 0.0), 60, steps=390, levels=5, lot=1)

    def first_child(**given):
        return live.begin("buy", 39_000, 1e7, 0.01, **given).next(*BOOK, 39_000, steps_left=120)

    # It catches up at market to the edge of its band, which is a tenth of the order.
    assert first_child(start=start) == ("buy", round(39_000 * (due - 0.1)), None)
    assert first_child().quantity == 39_000 / 120
    assert first_child(start=300) is None


@struct.dataclass
class TwoAndAHalfLots(Blind):
    def act(self, seen, book, order, step, remaining):
        return Child(book.bids.price[0], 2.5)


@pytest.mark.parametrize(("keep_queue", "sizes"), [(True, [3, 3, 3, 2]), (False, [3, 2, 3, 2])])
def test_a_resting_order_is_left_alone_and_so_is_what_remains_of_it(keep_queue, sizes):
    order = LiveExecutor(TwoAndAHalfLots(), 60, 390, 5, 1, keep_queue=keep_queue).begin("buy", 100, 1e7, 0.01)
    children = [order.next(*BOOK, left, 50 - step, []) for step, left in enumerate([100, 100, 100, 99])]
    assert children == [("buy", size, 50.10) for size in sizes]


@struct.dataclass
class Script:
    """A row for each step: the level of the bids to rest at, the lots, and the lots at market."""

    rows: jax.Array

    def observe(self, tape, side, order):
        return self.rows

    def act(self, seen, book, order, step, remaining):
        return Child(book.bids.price[seen[0].astype(int)], seen[1], seen[2])


def scripted(*rows, side="buy", keep_queue=True, **given):
    """An order of 100 lots of 10 shares, over 9 steps. The last row is repeated."""
    rows = np.float32([(*row, 0)[:3] for row in [*rows, *rows[-1:] * (10 - len(rows))]])
    return LiveExecutor(Script(rows), 60, 9, 3, 10, keep_queue=keep_queue).begin(side, 1000, 1e6, 0.01, **given)


def at_99(shares):
    return [(99, shares), (98, 700), (97, 700)], [(101, 500), (102, 500)]


def test_each_action():
    order = scripted((0, 0), (0, 5), (0, 5), (0, 8), (0, 4), (1, 4), (0, 0), (0, 0, 2), (0, 3, 1))
    left = [1000] * 8 + [980, 970]
    assert [order.decide(*at_99(200), left[step], 9 - step, []) for step in range(10)] == [
        ("wait", None, 0, None, 0, 0),
        ("new", ("buy", 50, 99), 0, 200, 0, 0),
        ("keep", ("buy", 50, 99), 0, 200, 0, 0),
        ("amend", ("buy", 80, 99), 0, 200, 30, 30),
        ("amend", ("buy", 40, 99), 0, 200, -40, 0),
        ("replace", ("buy", 40, 98), 0, 700, 0, 0),
        ("cancel", None, 0, None, 0, 0),
        ("wait", None, 20, None, 0, 0),
        ("new", ("buy", 30, 99), 10, 200, 0, 0),
        ("cancel", None, 970, None, 0, 0),
    ]


def test_an_order_of_one_step_is_replaced_at_the_same_price():
    order = scripted((0, 5), keep_queue=False)
    actions = [order.decide(*at_99(200), left, 9 - step, []).action for step, left in enumerate([1000, 990, 940])]
    assert actions == ["new", "replace", "new"]


@pytest.mark.parametrize(
    ("shown", "trades", "remaining", "ahead"),
    [
        (900, [], 1000, 200),  # others join behind it
        (900, [(99, 50), (101, 400), (99, 20)], 1000, 130),
        (60, [(99, 50)], 1000, 60),
        (900, [], 990, 0),  # a fill that the trades do not explain
        (900, [(98, 500)], 1000, 0),  # and trades that should have filled it
    ],
)
def test_its_place_follows_the_trades_the_book_and_above_all_the_fills(shown, trades, remaining, ahead):
    order = scripted((0, 5), (0, 5 - (1000 - remaining) // 10))
    order.decide(*at_99(200), 1000, 9, [])
    instruction = order.decide(*at_99(shown), remaining, 8, trades)
    assert (instruction.action, instruction.ahead) == ("keep", ahead)


def test_added_size_has_its_own_place_once_the_first_order_has_filled():
    order = scripted((0, 5), (0, 8), (0, 3))
    order.decide(*at_99(200), 1000, 9, [])
    order.decide(*at_99(600), 1000, 8, [])
    assert order.decide(*at_99(600), 950, 7, []) == ("keep", ("buy", 30, 99), 0, 600, 0, 0)


def test_the_fill_of_a_market_order_is_not_the_resting_orders():
    order = scripted((0, 5, 2), (0, 5))
    assert order.decide(*at_99(200), 1000, 9, []).market_quantity == 20
    assert order.decide(*at_99(200), 980, 8, [])[:4] == ("keep", ("buy", 50, 99), 0, 200)


def test_next_sends_the_market_order_alone_and_knows_that_nothing_rests():
    order = scripted((0, 5), (0, 5, 2), (0, 5))
    assert order.next(*at_99(200), 1000, 9, []) == ("buy", 50, 99)
    assert order.next(*at_99(900), 1000, 8, []) == ("buy", 20, None)
    assert order.decide(*at_99(900), 980, 7, [])[:4] == ("new", ("buy", 50, 99), 0, 900)


def test_a_finer_price_and_missed_steps_leave_the_order_in_its_place():
    order = scripted((0, 5))
    order.decide(*at_99(200), 1000, 9, [])
    instruction = order.decide(at_99(900)[0], [(100.25, 10)], 1000, 5, [(99, 30)])
    assert instruction[:4] == ("keep", ("buy", 50, 99), 0, 170)


@struct.dataclass
class FarBehind(Blind):
    def act(self, seen, book, order, step, remaining):
        return Child(book.bids.price[-1] - 5, 1)


def test_a_queue_that_has_never_been_in_view_is_unknown():
    order = LiveExecutor(FarBehind(), 60, 9, 3, 10).begin("buy", 1000, 1e6, 0.01)
    assert order.decide(*at_99(200), 1000, 9, [])[:4] == ("new", ("buy", 10, 92), 0, None)


@pytest.mark.parametrize(("included", "price", "ahead"), [(True, 102, 500), (False, 101, 50)])
def test_an_order_that_is_alone_at_its_price_is_not_taken_for_the_market(included, price, ahead):
    order = scripted((0, 5), side="sell", book_includes_order=included)
    order.decide(*at_99(200), 1000, 9, [])
    assert order.decide([(99, 200)], [(101, 50), (102, 500)], 1000, 8, [])[1:4] == (("sell", 50, price), 0, ahead)


def test_vwap_follows_the_profile_that_it_is_given():
    live = LiveExecutor(Vwap(SCHEDULE.replace(band=jnp.float32(1)), 1.0), 60, 4, 3, 1)
    orders = (live.begin("buy", 1000, 1e6, 0.01, volume_profile=each) for each in (None, [6, 1, 1, 2]))
    assert [order.next(*BOOK, 1000, 4).quantity for order in orders] == [250, 600]
    for profile in ([1, 1, 1], [1, -1, 1, 1], [0] * 4, [1, np.nan, 1, 1], "even"):
        with pytest.raises(DataError, match="volume_profile"):
            live.begin("buy", 1000, 1e6, 0.01, volume_profile=profile)


@struct.dataclass
class Signalled:
    def observe(self, tape, side, order):
        return tape.extra["size"].cumsum() + 100 * tape.extra["decoy"]

    def act(self, seen, book, order, step, remaining):
        return Child(book.bids.price[0], seen)


def test_columns_are_required_exactly_when_the_executor_has_them():
    order = LiveExecutor(Signalled(), 60, 9, 3, 1, columns=("size", "decoy")).begin("buy", 1000, 1e6, 0.01)
    for columns in (None, {"size": 1}, {"size": 1, "decoy": 0, "x": 0}, {"size": np.nan, "decoy": 0}):
        with pytest.raises(DataError, match="columns must"):
            order.next(*BOOK, 1000, 8, columns=columns)
    assert order.next(*BOOK, 1000, 8, columns={"decoy": 0, "size": 3}).quantity == 3
    assert order.next(*BOOK, 1000, 6, columns={"decoy": 0, "size": 10}).quantity == 3 + 3 + 10
    with pytest.raises(DataError, match="columns must"):
        scripted((0, 5)).next(*BOOK, 1000, 9, columns={"size": 1})


@struct.dataclass
class ByPosition(Blind):
    def observe(self, tape, side, order):
        return next(iter(tape.extra.values())) + tape.last

    def act(self, seen, book, order, step, remaining):
        return Child(MARKET, seen)


def test_the_tape_has_its_columns_in_the_order_of_training_and_lasts_to_the_close():
    order = LiveExecutor(ByPosition(), 60, 9, 3, 1, columns=("size", "decoy")).begin("buy", 1000, 1e6, 0.01)
    assert order.next(*BOOK, 1000, 8, columns={"size": 100, "decoy": 20}).quantity == 20 + 9


def test_the_cap_counts_volume_from_the_start():
    live = LiveExecutor(Twap(), 60, 10, 3, 1, max_participation=0.1)
    late, blind = live.begin("buy", 9000, 1e4, 0.01, start=0), live.begin("buy", 9000, 1e4, 0.01, start=0)
    assert late.next(*BOOK, 9000, 7, [(50.1, 400)]).quantity == 40
    with pytest.raises(DataError, match="must be given"):
        late.next(*BOOK, 8960, 6)
    assert late.next(*BOOK, 8960, 0, [(50.1, 250)]).quantity == 25
    assert blind.next(*BOOK, 9000, 7).quantity == 300  # the usual volume, at an even pace


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bids": [(99, 1, 2)]}, "pairs"),
        ({"asks": None}, "pairs"),
        ({"trades": [(99, -1)]}, "positive"),
        ({"bids": [(99.123456789, 100)]}, "significant digits"),
        ({"bids": [(99, 1e12)]}, "raise market.lot"),
        ({"bids": [(99, 0.5)], "asks": [(101, 0.5)], "steps_left": 3, "trades": [(99, 1e12)]}, "market.lot"),
        ({"steps_left": 9}, "decided already"),
        ({"steps_left": 7.5}, "steps_left"),
        ({"remaining": 1010}, "more than the whole order"),
    ],
)
def test_a_call_that_is_refused_changes_nothing(changes, cause):
    order = scripted((0, 5))
    order.decide(*at_99(200), 1000, 9, [])
    before, call = order.to_bytes(), dict(zip(("bids", "asks"), at_99(900), strict=True))
    call |= {"remaining": 1000, "steps_left": 8, "trades": [(99, 30)]}
    with pytest.raises(DataError, match=cause):
        order.decide(**call | changes)
    assert order.to_bytes() == before
    assert order.decide(**call)[:4] == ("keep", ("buy", 50, 99), 0, 170)


def test_no_call_compiles():
    traces = []

    @struct.dataclass
    class Counted(Twap):
        def observe(self, tape, side, order):
            traces.append(side)

    live = LiveExecutor(Counted(), 60, 9, 3, 1)
    orders = [live.begin(side, 90, 1e6, 0.01) for side in ("buy", "sell")]
    assert len(traces) == 1
    for order in orders:
        order.next(*BOOK, 90, 9)
        order.decide(*at_99(5), 80, 8, [(99, 5)])
    assert len(traces) == 1
