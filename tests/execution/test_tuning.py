import jax
import numpy as np

from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from tests.builders import book, tape, terms


def test_rules_are_tuned_to_what_the_market_rewards_at_each_size():
    # Ten lots a step reach a bid one tick inside. Crossing costs 2 over the mid, and resting there gains 1.
    step = book([(98, 999), (97, 999), (96, 999)], [(102, 999), (103, 999), (104, 999)], [(98, 10)])
    tapes, sizes = (
        jax.tree.map(
            lambda field: field[None],
            tape([step._replace(bought=step.bought._replace(price=step.bought.price + 4))] * 33),
        ),
        np.float32([0.05, 0.2]),
    )
    rules = tuned_rules(tapes, sizes, terms(32))
    markouts = {
        name: evaluate_tuned(rule, tapes, sizes, terms(32)).markout_bps.mean(axis=(0, 1))
        for name, rule in rules.items()
    }
    np.testing.assert_allclose(markouts["twap"], 200, rtol=1e-4)
    # The small order can all rest. Of the large one's 640 lots, at most 320 can.
    for name in ("submit_and_leave", "nevmyvaka"):
        np.testing.assert_allclose(markouts[name], [-100, 50], atol=0.1, err_msg=name)
    np.testing.assert_allclose(markouts["passive"][0], -100, atol=0.1)
    assert 50 <= markouts["passive"][1] < 100  # it does not rest in the steps in which it catches up
