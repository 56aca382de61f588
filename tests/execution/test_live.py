import jax
import pytest

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.agents.bdq import Bdq, Policy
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
