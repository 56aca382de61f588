import jax
import numpy as np

from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from tests.builders import params, settings_with, step, tape

FREE = Schedule.of(settings_with(execution={"band": 1}).execution)


def stacked(*tapes):
    return jax.tree.map(lambda *fields: np.stack(fields), *tapes)


def steady(spread, trades_at, lots, **given):
    """Three levels a side about 100. `lots` trade on each side, `trades_at` from the mid."""
    bids, asks = ([(100 + sign * (spread / 2 + level), 999) for level in range(3)] for sign in (-1, 1))
    return tape([step(bids, asks, [(100 - trades_at, lots), (100 + trades_at, lots)])] * 33, **given)


def test_rules_are_tuned_to_what_the_market_rewards_at_each_size():
    # Ten lots a step reach a bid one tick inside. Crossing costs 2 over the mid, and resting there gains 1.
    tapes, sizes = stacked(steady(4, 2, 10)), np.float32([0.05, 0.2])
    rules = tuned_rules(tapes, sizes, params(32), FREE)
    costs = evaluate_tuned(rules, tapes, sizes, params(32))
    markouts = {name: own.markout_bps.mean(axis=(0, 1)) for name, own in costs.items()}
    np.testing.assert_allclose(markouts["twap"], 200, rtol=1e-4)
    # The small order can all rest. Of the large one's 640 lots, at most 320 can.
    for name in ("submit_and_leave", "nevmyvaka"):
        np.testing.assert_allclose(markouts[name], [-100, 50], atol=0.1, err_msg=name)
    for name in ("passive", "pegged"):  # they cross rather than leave a block for the deadline
        np.testing.assert_allclose(markouts[name][0], -100, atol=0.1)
        assert 50 - 1e-3 <= markouts[name][1] < 60


def test_pegged_is_tuned_for_each_tick_regime():
    # Where the tick is small against the volatility, only an order inside the spread fills. Where it is large, the
    # touch is traded through, and so is the better place.
    small, large = steady(4, 2, 10, step_volatility=5.0), steady(4, 3, 500, step_volatility=0.5)
    tapes, sizes = stacked(*[small, large] * 16), np.float32([0.05])
    rule = tuned_rules(tapes, sizes, params(32), FREE)["pegged"]
    assert (rule.small.position.tolist(), rule.large.position.tolist()) == ([0], [-1])
    markouts = evaluate_tuned({"pegged": rule}, tapes, sizes, params(32))["pegged"].markout_bps
    np.testing.assert_allclose(markouts[:2].mean(axis=(1, 2)), [-100, -200], atol=0.1)
