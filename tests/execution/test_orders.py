import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.baselines import (
    BySize,
    ByTick,
    MarketOrder,
    Nevmyvaka,
    Passive,
    Pegged,
    SubmitAndLeave,
    Twap,
    Vwap,
)
from hrpm_jax.execution.env import Order
from hrpm_jax.execution.evaluate import costs_of, evaluate
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.tape import BUY, SELL
from hrpm_jax.workflows.samples import tapes_of
from tests.builders import history_of, params, settings_with, step, tape

SCHEDULE = Schedule.of(settings_with().execution)
QUIET = step([(99, 1000)], [(101, 1000)])


@jax.jit
def work(*arguments):
    outcome, results = rollout(*arguments)
    return outcome, results.fill


def network(seed=None, **execution):
    """The untrained executor, or with a seed one whose weights are random."""
    policy = Policy.of(settings_with(execution=execution).execution)
    weights = policy.init(jax.random.PRNGKey(0), 1)
    if seed is not None:
        rng = np.random.default_rng(seed)
        weights = jax.tree.map(lambda own: rng.normal(0, 0.3, own.shape).astype(np.float32), weights)
    return Bdq.of(policy, weights)


EXECUTORS = {
    "market": MarketOrder(),
    "twap": Twap(),
    "vwap": Vwap(SCHEDULE, 0.5),
    "passive": Passive(SCHEDULE, jnp.float32(0), 4.0, 1.0),
    "pegged": ByTick(Pegged(SCHEDULE), Pegged(SCHEDULE, 0.0, 4.0, 1.0, 0.5, 0.5)),
    "submit_and_leave": SubmitAndLeave(SCHEDULE, -1.0),
    "nevmyvaka": Nevmyvaka(SCHEDULE, jnp.array([[-2.0, -1.0], [0.0, 1.0]])),
    "bdq": network(seed=1),
    "bdq seeing the whole day": network(seed=1, history=60),
}


def random_tape(seed, steps=60):
    rng = np.random.default_rng(seed)
    books = []
    for mid in 1000 + rng.integers(-1, 2, steps + 1).cumsum():
        bids, asks = ([(mid + sign * level, rng.integers(1, 40)) for level in range(1, 6)] for sign in (-1, 1))
        books.append(step(bids, asks, [(mid + gap, rng.integers(0, 30)) for gap in (-2, -1, 1, 2)]))
    return tape(books, step_volume=50)


@pytest.mark.parametrize("name", EXECUTORS)
class TestEveryExecutor:
    @pytest.mark.parametrize("side", [BUY, SELL])
    @pytest.mark.parametrize("quantity", [0, 3, 500])
    def test_fills_the_order_within_its_window_and_costs_add_up(self, name, side, quantity):
        day = random_tape(quantity)
        outcome, fills = jax.device_get(
            work(EXECUTORS[name], day, side, Order(quantity, 5, 55), params(60, pace_rate=1.0))
        )
        lots, mid = np.asarray(fills.quantity), side * np.asarray(day.books.mid, float)
        assert (lots.sum(), lots[5:56].sum(), outcome.unfilled) == (quantity, quantity, 0)
        assert lots.min() >= 0
        paid = (lots * mid + fills.premium + np.asarray(fills.taken) ** 2 / 50).astype(float).sum()
        assert outcome.shortfall == pytest.approx(paid - quantity * mid[5], abs=0.3)
        assert outcome.markout == pytest.approx(paid - lots @ mid[np.minimum(np.arange(61) + 10, 60)], abs=0.3)

    def test_sees_nothing_of_the_future(self, name):
        day, other, cut = random_tape(1), random_tape(2), 30

        def splice(ours, theirs, kept):
            return jax.tree.map(lambda a, b: jnp.concatenate([a[:kept], b[kept:]]), ours, theirs)

        # The snapshot at the cut is known, but not the trades that follow it.
        spliced = day._replace(books=splice(day.books, other.books, cut + 1), flow=splice(day.flow, other.flow, cut))
        before, after = (
            np.array(jax.jit(rollout)(EXECUTORS[name], own, BUY, Order(500, 0, 60), params(60))[1].asked)
            for own in (day, spliced)
        )
        np.testing.assert_array_equal(before[:, : cut + 1], after[:, : cut + 1])


@pytest.mark.parametrize("name", sorted(set(EXECUTORS) - {"market"}))
@pytest.mark.parametrize("market", ["random", "never trades", "trades through"])
def test_the_rules_and_the_network_keep_to_one_band(name, market):
    steady = {"never trades": QUIET, "trades through": step([(99, 1000)], [(101, 1000)], [(90, 10**4)])}
    day = tape([steady[market]] * 61) if market in steady else random_tape(3)
    _, fills = work(
        EXECUTORS[name], day._replace(profile=day.profile**4), BUY, Order(500, 5, 55), params(60, pace_rate=1.0)
    )
    assert np.abs(np.cumsum(fills.quantity)[5:55] - 10 * np.arange(1, 51)).max() <= 0.1 * 500 + 1


def test_twap_spreads_five_lots_over_five_hundred_steps():
    _, fills = work(Twap(), tape([QUIET] * 501), BUY, Order(5, 0, 500), params(500))
    np.testing.assert_allclose(np.flatnonzero(fills.quantity), [50, 150, 250, 350, 450], atol=1)


def test_an_order_that_never_fills_goes_to_market_at_the_deadline():
    _, fills = work(SubmitAndLeave(SCHEDULE.replace(band=1.0), 0.0), tape([QUIET] * 5), SELL, Order(7, 0, 3), params(4))
    assert fills.taken.tolist() == [0, 0, 0, 7, 0]


def test_on_a_limit_up_day_the_remainder_is_reported_and_counts_at_the_last_price():
    day = tape([step([(price, 1000)], []) for price in (100, 105, 110)])
    outcome, _ = work(Twap(), day, BUY, Order(10, 0, 2), params(2))
    assert (outcome.unfilled, outcome.shortfall, outcome.markout) == (10, 100, 0)


def test_no_lot_of_a_huge_order_is_lost():
    day = tape([step([(99, 2 * 10**9)], [(101, 2 * 10**9)])] * 8)
    outcome, fills = work(Twap(), day, BUY, Order(999_999_937, 0, 7), params(7))
    assert (outcome.unfilled, fills.quantity.sum()) == (0, 999_999_937)


def test_slippage_is_against_the_price_at_the_deadline():
    day = tape([step([(mid - 1, 99)], [(mid + 1, 99)]) for mid in (100, 104, 110)])
    costs = costs_of(MarketOrder(), day, SELL, 0.05, params(2))
    assert (costs.shortfall_bps, costs.slippage_bps) == pytest.approx((100, 1100))


def test_haste_costs_several_times_more():
    history, whole_day = history_of(builtin_bars())
    tapes = tapes_of(history, jax.random.PRNGKey(0), np.arange(30, 46), np.arange(16) % 8)
    hasty, patient = (
        evaluate(Twap(), tapes, np.float32([0.05]), own) for own in (whole_day.replace(span=20), whole_day)
    )
    assert hasty.shortfall_bps.mean() > 3 * patient.shortfall_bps.mean() > 0


@pytest.mark.parametrize("quantity", [3, 40, 600])
@pytest.mark.parametrize("step_volatility", [0.5, 2.0])
def test_the_untrained_network_sends_the_orders_of_the_rule_tuned_for_its_size_and_tick(quantity, step_volatility):
    choices = [
        [Pegged(SCHEDULE), Pegged(SCHEDULE, -2.0, 4.0, 1.0, 0.5, 0.5)],
        [Pegged(SCHEDULE, 0.0, 12.0, 0.0, 0.8, 0.5)] * 2,
    ]
    by_size = jax.tree.map(lambda *each: np.float32(each), *(ByTick(*own) for own in choices))
    policy = Policy.of(settings_with().execution, BySize(np.float32([0.01, 0.1]), by_size))
    day = random_tape(4)._replace(step_volatility=jnp.float32(step_volatility))
    ours, rule = (
        jax.jit(rollout)(each, day, SELL, Order(quantity, 0, 60), params(60))[1].sent
        for each in (Bdq.of(policy, policy.init(jax.random.PRNGKey(0), 1)), choices[quantity > 95][step_volatility < 1])
    )
    np.testing.assert_array_equal(ours, rule)


def test_seeds_that_work_together_act_on_the_mean_of_their_outputs():
    one = network(seed=2)

    def with_last_layer_times(*factors):
        def seeds(path, field):
            return np.concatenate([field * (each if "streams" in str(path) else 1) for each in factors])

        together = one.replace(params=jax.tree.map_with_path(seeds, one.params))
        return np.array(work(together, random_tape(1), BUY, Order(500, 0, 60), params(60))[1][:2])

    np.testing.assert_array_equal(with_last_layer_times(-1, 2), with_last_layer_times(1, 1))
    assert (with_last_layer_times(-2, 1) != with_last_layer_times(1, 1)).any()


@pytest.mark.parametrize("seed", range(4))
def test_any_network_stays_within_the_band(seed):
    _, fills = work(network(seed), random_tape(seed), BUY, Order(600, 0, 60), params(60))
    assert np.abs(np.cumsum(fills.quantity)[:60] - 10 * np.arange(1, 61)).max() <= 0.1 * 600 + 1


def test_risk_aversion_brings_the_schedule_forward():
    _, fills = work(network(risk_aversion=4), tape([QUIET] * 61), BUY, Order(1000, 0, 60), params(60))
    assert fills.quantity[:30].sum() == np.ceil(1000 * (1 - np.sinh(1) / np.sinh(2) - 0.1))  # the band's far edge


def test_risk_aversion_buys_less_variance_with_more_cost():
    history, whole_day = history_of(builtin_bars(), market={"session_minutes": 30})
    tapes = tapes_of(history, jax.random.PRNGKey(0), np.arange(30, 230), np.arange(200) % 8)
    calm, averse = (evaluate(network(risk_aversion=level), tapes, np.float32([0.05]), whole_day) for level in (0, 25))
    assert averse.shortfall_bps.std() < 0.7 * calm.shortfall_bps.std()
    assert averse.shortfall_bps.mean() > calm.shortfall_bps.mean()
