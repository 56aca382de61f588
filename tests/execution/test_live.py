import jax
import pytest
from flax import struct

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.baselines import Blind
from hrpm_jax.execution.env import Child
from hrpm_jax.execution.live import LiveExecutor

BOOK = [(50.10, 10**6)], [(50.12, 10**6)]


@pytest.mark.parametrize(("start", "due"), [(0, 271 / 390), (90, 181 / 300)])
def test_an_order_first_asked_about_late_keeps_the_schedule_from_its_start(start, due):
    policy = Policy.of(ExecutionSettings())
    live = LiveExecutor(Bdq(policy, policy.init(jax.random.PRNGKey(0), 1)), 60, steps=390, levels=5, lot=1)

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
