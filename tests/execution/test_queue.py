"""Orders over several steps, from raw rows through the import to the environment, against a row-by-row twin."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.execution.baselines import Pegged
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.recorded import to_tape
from hrpm_jax.market.tape import BUY, SELL
from tests.builders import params, settings_with
from tests.raw_rows import STEPS, random_rows, table_of


@struct.dataclass
class Script:
    """A row of (price, lots, lots at market) for each step."""

    rows: jax.Array

    def observe(self, tape, side, order):
        return self.rows

    def act(self, seen, book, order, step, remaining):
        return Child(*seen)


def tape_of(rows, latency_ms=0, snapshots_only=False):
    last = [(30 * STEPS, None, *rows[-1][2:])] * int(rows[-1][0] < 30 * STEPS)
    (day,) = read_books(table_of([*rows, *last]), "XNYS", DataSettings(latency_ms=latency_ms))
    day = day._replace(queues=None) if snapshots_only else day
    return to_tape(day, (1, 1), 1e4, 0.01, 1, STEPS, 5)._replace(traded=np.zeros(STEPS + 1, np.float32))


_results = jax.jit(lambda *arguments: rollout(*arguments)[1])


def run(day, script, side=BUY, **given):
    """The script's orders. Its last is left as it is."""
    rows = np.float32([(*row, 0)[:3] for row in [*script, *script[-1:] * (STEPS + 1 - len(script))]])
    rows[:, 0] = np.where(np.isinf(rows[:, 0]), MARKET, side * rows[:, 0] / day.unit.high)
    order = Order(np.int32(10**6), np.int32(0), np.int32(STEPS))
    results = _results(Script(rows), day, side, order, params(STEPS, **given))
    return jax.tree.map(lambda field: np.asarray(field)[:STEPS], results)


def at_99(*rows):
    """From (seconds, lots traded at 99, lots then bid at 99)."""
    return [
        (time, traded and (99, traded), [(99, bid), (98, 70)][not bid :], [(101, 500)]) for time, traded, bid in rows
    ]


@pytest.mark.parametrize(("traded", "filled"), [(230, 30), (150, 0)])
def test_a_resting_buy_waits_behind_the_queue(traded, filled):
    assert run(tape_of(at_99((0, None, 200), (5, traded, 50))), [(99, 50)]).fill.rested[0] == filled


@pytest.mark.parametrize(("keep_queue", "filled"), [(True, 30), (False, 0)])
def test_an_order_that_is_left_alone_keeps_its_place(keep_queue, filled):
    day = tape_of(at_99((0, None, 200), (5, 150, 50), (20, None, 200), (35, 80, 120)))
    assert run(day, [(99, 50)], keep_queue=keep_queue).fill.rested[:2].tolist() == [0, filled]


@pytest.mark.parametrize(("snapshots_only", "filled"), [(False, 20), (True, 0)])
def test_a_level_that_falls_and_grows_within_a_step_leaves_us_near_its_front(snapshots_only, filled):
    rows = at_99((0, None, 200), (5, None, 40), (10, None, 500), (15, 60, 440))
    assert run(tape_of(rows, snapshots_only=snapshots_only), [(99, 50)]).fill.rested[0] == filled


@pytest.mark.parametrize(("traded", "filled"), [(100, 50), (350, 50), (360, 60), (400, 80)])
def test_added_size_joins_at_the_back(traded, filled):
    day = tape_of(at_99((0, None, 0), (10, None, 300), (35, traded, max(300 - traded, 0))))
    assert run(day, [(99, 50), (99, 80)]).fill.rested[:2].tolist() == [0, filled]


@pytest.mark.parametrize(
    ("second", "filled", "orders", "changes"),
    [((99, 50), 50, 0, 0), ((99, 20), 20, 0, 1), ((99, 50, 5), 50, 1, 0), ((98, 50), 0, 1, 1), ((99, 0), 0, 0, 1)],
    ids=["kept", "reduced", "kept beside a market order", "moved", "cancelled"],
)
def test_what_keeps_a_place_and_what_it_sends(second, filled, orders, changes):
    results = run(tape_of(at_99((0, None, 0), (10, None, 300), (65, 100, 200))), [(99, 50), second, (99, second[1])])
    assert (results.fill.rested[2], *(own[1] for own in results.messages)) == (filled, orders, changes)


def test_a_row_with_no_bids_moves_nobody_up():
    rows = at_99((0, None, 200), (5, None, 200), (6, None, 200), (10, 60, 140))
    rows[1] = (5, None, [], [(101, 500)])
    assert not run(tape_of(rows), [(99, 50)]).fill.rested.any()


def test_an_order_behind_the_touch_keeps_its_place_until_the_market_comes_to_it():
    asks = [(101, 500)]
    rows = [(0, None, [(99, 10), (98, 70)], asks), (40, None, [(98, 900)], asks), (70, (98, 80), [(98, 820)], asks)]
    assert run(tape_of(rows), [(98, 50)]).fill.rested[:3].tolist() == [0, 0, 10]


def test_a_queue_that_has_never_been_in_view_is_not_taken_to_be_empty():
    deep = [(99, 10), (98, 10), (97, 10)], [(101, 500)]
    assert run(tape_of([(0, None, *deep), (5, (96, 40), *deep), (35, (95, 7), *deep)]), [(96, 50)]).fill.rested[
        :2
    ].tolist() == [0, 7]


@pytest.mark.parametrize(("latency_ms", "price"), [(0, 101), (40, 101), (50, 103), (1000, 103)])
def test_a_market_order_meets_the_book_of_its_arrival(latency_ms, price):
    day = tape_of([(0, None, [(99, 5)], [(101, 50)]), (0.05, None, [(99, 5)], [(103, 50)])], latency_ms)
    assert 100 + run(day, [(MARKET, 10)]).fill.premium[0] / 10 == price


@pytest.mark.parametrize(("latency_ms", "filled"), [(0, 0), (100, 30)])
def test_an_order_can_fill_while_its_cancel_is_on_the_way(latency_ms, filled):
    day = tape_of(at_99((0, None, 10), (30.05, 40, 0)), latency_ms)
    assert run(day, [(99, 50), (99, 0)]).fill.rested.sum() == filled


@pytest.mark.parametrize(("keep_queue", "filled"), [(True, 30), (False, 0)])
def test_asks_that_come_down_to_an_order_fill_it_at_its_own_price(keep_queue, filled):
    day = tape_of([(0, None, [(99, 200)], [(101, 50)]), (20, None, [(96, 200)], [(98, 30)])])
    fill = run(day, [(99, 40), (96, 40)], keep_queue=keep_queue).fill
    assert (fill.rested.sum(), fill.taken.sum(), fill.premium.sum()) == (filled, 0, -filled)


def test_asks_that_an_order_has_crossed_never_fill_it_as_a_maker():
    fill = run(tape_of([(0, None, [(99, 200)], [(101, 50)])]), [(101, 500)]).fill
    assert (fill.taken[:2].tolist(), fill.rested.sum()) == ([50, 50], 0)


def test_a_price_that_is_not_a_number_cancels():
    results = run(tape_of(at_99((0, None, 0), (35, 100, 0))), [(99, 50), (np.nan, 50)])
    assert not results.fill.quantity.any() and not results.paid_over_mid.any()


def test_makers_and_takers_pay_their_own_fees():
    results = run(tape_of(at_99((0, None, 200), (5, 230, 0))), [(99, 50, 10), (99, 0)], fees=(-0.001, 0.003))
    assert results.fees[0] == pytest.approx(0.003 * 10 * 101 - 0.001 * 30 * 99, abs=1e-5)


def test_no_more_fills_than_the_cap_on_participation_allows():
    day = tape_of(at_99((0, None, 5), *((30 * step + 5, 100, 5) for step in range(STEPS))))
    day = day._replace(traded=100 * np.arange(STEPS + 1, dtype=np.float32))
    for child in ((MARKET, 1000), (99, 1000), (99, 1000, 4)):
        assert run(day, [child], max_participation=0.1).fill.quantity.tolist() == [0] + [10] * (STEPS - 1)


def test_pegged_leaves_its_order_alone_and_keeps_its_place_as_it_catches_up():
    rule, day = (
        Pegged(Schedule.of(settings_with().execution)),
        tape_of(at_99((0, None, 200), (9, None, 900), (95, 205, 695))),
    )
    results = _results(rule, day, BUY, Order(np.int32(80), np.int32(0), np.int32(STEPS)), params(STEPS))
    assert results.fill.taken[:4].tolist() == [2, 10, 10, 10] and results.fill.rested[:4].tolist() == [0, 0, 0, 5]


@pytest.mark.parametrize(("bid", "resting", "taken"), [(100, 10, 0), (10, 0, 0), (900, 0, 10)])
def test_pegged_can_leave_a_thin_queue_and_cross_before_the_price_leaves(bid, resting, taken):
    rule = Pegged(Schedule(jnp.float32(0.45), jnp.float32(1e-3)), multiple=4.0, cancel_at=0.5, cross_at=0.5)
    day = tape_of([(0, None, [(99, bid)], [(101, 100)]), (1, (101, 1), [(99, bid)], [(101, 100)])])
    results = _results(rule, day, BUY, Order(np.int32(19), np.int32(0), np.int32(STEPS)), params(STEPS))
    assert (results.sent.quantity[0], results.fill.taken[0]) == (resting, taken)


class Twin:
    """The queue at our price as a list, front first, of [lots, whether they are ours]. It is for a buyer."""

    def __init__(self):
        self.price, self.queue, self.displaced = None, [], 0

    @property
    def ours(self):
        return [entry for entry in self.queue if entry[1] and entry[0]]

    def send(self, price, lots, shown):
        orders = self.ours if price == self.price else []
        if not orders:
            self.queue = [[float("inf"), False]]
        if lots > sum(order[0] for order in orders):  # a second order replaces any earlier second order
            for order in orders[1:]:
                order[0] = 0
            self.queue += [[float("inf"), False], [lots - sum(order[0] for order in orders), True]]
        else:
            for order in orders:
                order[0], lots = min(order[0], lots), max(lots - order[0], 0)
        self.price = price
        self.snapshot(shown)

    def snapshot(self, bids):
        self.displaced = 0
        self.book(bids)

    def book(self, bids):
        if self.price is not None and self.price >= min(bids):
            self.cut(bids.get(self.price, 0))

    def cut(self, shown):
        """Others cancel from the back. The recorded book lacks those whose fills we took, but they are still there."""
        room = shown + self.displaced
        for entry in self.queue:
            if not entry[1]:
                entry[0], room = min(entry[0], room), max(room - entry[0], 0)

    def trade(self, price, lots):
        if self.price is None or price > self.price:
            return 0
        if price < self.price:
            self.cut(0)
        filled = 0
        for entry in self.queue:
            taken = min(entry[0], lots)
            entry[0], lots, filled = entry[0] - taken, lots - taken, filled + taken * entry[1]
        self.displaced += filled
        return filled


def twins_fills(rows, script, latency, keep_queue):
    """Lots filled in each step. `rows` face the order's side."""
    twin, filled, bids = Twin(), np.zeros(STEPS, int), None
    decisions = [(30 * step, 1, step) for step in range(STEPS)]
    arrivals = [(30 * step + latency, 2, step) for step in range(STEPS)]
    for _, kind, what in sorted([*((row[0], 0, row) for row in rows), *decisions, *arrivals], key=lambda e: e[:2]):
        if kind == 0:
            bids = dict(what[2])
            if what[1]:
                filled[int(np.ceil(what[0] / 30)) - 1] += twin.trade(*what[1])
            twin.book(bids)
        elif kind == 1:
            twin = twin if keep_queue else Twin()
            twin.snapshot(bids)
        else:
            twin.send(script[what][0], max(script[what][1] - filled[what], 0), bids)
    return filled


def random_script(rng, prices):
    script = [(rng.choice(prices), 20)]
    while len(script) < STEPS:
        script.append((script[-1][0] if rng.random() < 0.8 else rng.choice(prices), rng.choice([0, 5, 20, 20, 45, 80])))
    return script


def mirrored(rows):
    def flipped(levels):
        return [(200 - price, size) for price, size in levels]

    return [(time, trade and flipped([trade])[0], flipped(asks), flipped(bids)) for time, trade, bids, asks in rows]


@pytest.mark.parametrize(
    ("side", "latency_ms", "keep_queue"), [(BUY, 0, True), (SELL, 0, True), (BUY, 0, False), (SELL, 4500, True)]
)
def test_the_stepped_engine_equals_the_twin(side, latency_ms, keep_queue):
    rng, total = np.random.default_rng(latency_ms + side + 2 * keep_queue), 0
    for _ in range(40):
        rows = random_rows(rng, [99, 98, 97])
        day = tape_of(rows if side == BUY else mirrored(rows), latency_ms)
        for script in (random_script(rng, [100, 99, 99, 98, 97]) for _ in range(8)):
            own = script if side == BUY else [(200 - price, lots) for price, lots in script]
            filled = run(day, own, side, keep_queue=keep_queue).fill.rested
            np.testing.assert_array_equal(filled, twins_fills(rows, script, latency_ms / 1000, keep_queue))
            total += filled.sum()
    assert total > 10_000


def test_snapshots_alone_never_fill_a_single_order_sooner():
    rng, later = np.random.default_rng(0), 0
    for _ in range(40):
        rows = random_rows(rng, [99, 98, 97])
        for price in (98, 97):
            exact, rough = (
                np.append(run(tape_of(rows, snapshots_only=only), [(price, 1)]).fill.rested, np.int32(1)).argmax()
                for only in (False, True)
            )
            assert rough >= exact
            later += rough > exact
    assert later


@pytest.mark.slow
def test_one_lot_orders_fill_when_they_do_in_hftbacktest(shared):
    pytest.importorskip("hftbacktest")
    from benchmarks.hftbacktest_fills import NEVER, fill_steps

    paths = sorted((shared / "books" / "taiwan").glob("*_202305_*"))
    ours, theirs = np.hstack([fill_steps(path, most_days=5) for path in paths])
    assert (theirs < NEVER).sum() > 400
    assert (ours == theirs).mean() >= 0.98 and not (ours < theirs).any()
