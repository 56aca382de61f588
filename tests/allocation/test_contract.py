"""What every allocator must do, on a market with a late listing, a halt, a delisting and a constant price."""

import functools

import jax
import numpy as np
import pytest

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.backtest import Schedule, run_backtest
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.evidence import Tilted
from hrpm_jax.allocation.forecast import Forecast
from hrpm_jax.allocation.signals import FEATURES
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.split import Split
from hrpm_jax.data.universe import Spells
from hrpm_jax.market.history import build_history
from hrpm_jax.market.wide import Wide
from hrpm_jax.workflows.allocators import LEARNERS, rule_names, rules_by_fold
from tests.builders import dates, flat_bars, settings_with

pytestmark = pytest.mark.xdist_group("every allocator")
NAMES = [*LEARNERS, "the paper's hrpm", *rule_names()]
SCHEDULE = Schedule(range(12, 120), 3)
DECISIONS = np.array(SCHEDULE.decisions)
LATE, HALTED, DELISTED = 0, 1, 2
CUT = 60
GROUPS = {f"s{stock:02}": "ab"[stock % 2] for stock in range(6)}


def closes(scale_later=1.0, delisting=90):
    prices = 50 * np.exp(np.random.default_rng(0).normal(0, 0.02, (120, 6)).cumsum(axis=0))
    prices[:, 5] = 50
    prices[:30, LATE] = prices[40:56, HALTED] = prices[delisting:, DELISTED] = np.nan
    prices[CUT + 1 :] *= scale_later ** np.array([1, -1, 1, -1, 1, 0])
    return prices


def backtest(prices, spells=None, groups=None, limits=None, **market):
    """The learned allocators have random weights, so that their decisions depend on all they see."""
    settings, dataset = (
        settings_with(market=market, portfolio=limits or {}),
        assemble(flat_bars(prices), (), None, spells, groups),
    )
    history = build_history(dataset, settings, np.zeros((2, 0)))
    arena = Arena.of(
        settings.portfolio, history, CurveBroker.costless(), Split(range(60), range(60, 70), range(70, 120))
    )
    rng, allocators = np.random.default_rng(1), []
    # These are told of no limit, so that only the mandate holds them to it.
    own = settings_with(market=market, baselines={"anticor_days": 4})
    kinds = [(kind, own) for kind, _ in LEARNERS.values()]
    for kind, each in [*kinds, (kinds[0][0], settings_with(portfolio={"forecast": False}))]:
        learner = kind.of(each, arena)
        shapes = jax.eval_shape(learner.init, jax.random.PRNGKey(0)).params
        policy = learner.allocator(jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes))
        allocators.append(
            jax.tree.map(lambda field: field[None, None], Tilted(policy, np.float32(1 if allocators else 0.7)))
        )
    allocators += rules_by_fold(own, [Forecast(rng.normal(0, 0.3, len(FEATURES)), 1, 0, 0.8)]).values()
    return jax.device_get(run_backtest(history, CurveBroker.costless(), allocators, Wide.from_host(1e7), SCHEDULE))


@functools.cache
def record(**changes):
    return backtest(closes(**changes))


@pytest.mark.parametrize("run", range(len(NAMES)), ids=NAMES)
class TestEveryAllocator:
    def test_weights_are_valid_and_cash_is_never_negative(self, run):
        targets = record().targets[:, run]
        assert targets.min() > -1e-5 and targets[:, 1:].max() > 0.1
        np.testing.assert_allclose(targets.sum(axis=1), 1, atol=1e-5)
        assert record().cash.to_host()[:, run].min() >= 0

    def test_later_prices_change_no_earlier_decision(self, run):
        ours, theirs = (each.targets[:, run] for each in (record(), record(scale_later=7.0)))
        np.testing.assert_array_equal(ours[DECISIONS <= CUT], theirs[DECISIONS <= CUT])
        assert (record().value.high[:, run] != record(scale_later=7.0).value.high[:, run]).any()

    def test_a_new_stock_waits_for_a_full_window(self, run):
        assert not record().targets[DECISIONS < 39, run, 1 + LATE].any()

    def test_halted_and_delisted_stocks_are_not_traded(self, run):
        lots, days = record().trades.lots[:, run], DECISIONS + 1
        assert not lots[(days >= 40) & (days < 56), :, HALTED].any()
        assert not lots[days >= 90, :2, DELISTED].any() and lots[..., DELISTED].sum() == 0

    def test_a_delisting_changes_no_earlier_value(self, run):
        ours, theirs = (each.value.to_host()[: 90 - 12, run] for each in (record(), record(delisting=120)))
        np.testing.assert_array_equal(ours, theirs)


def test_a_single_stock_stays_finite():
    assert np.isfinite(backtest(closes()[:, 5:]).value.to_host()).all()


def test_only_dueling_dqn_sells_short_and_only_within_the_cap():
    loose = {"max_weight": 1, "max_turnover": 20, "max_group_weight": 10}  # so that it shares a compiled program
    result = backtest(closes(), None, GROUPS, loose, shorting=True, gross_exposure=1.5)
    assert [NAMES[run] for run in np.flatnonzero(result.trades.borrow.sum(axis=(0, 2, 3)))] == ["dueling_dqn"]
    assert np.abs(result.targets[..., 1:]).sum(axis=-1).max() == pytest.approx(1.5, abs=1e-4)


def test_no_learned_strategy_passes_the_default_cap():
    learned = [NAMES.index(name) for name in (*NAMES[:4], "ridge_top_k", "mean_variance")]
    assert record().targets[:, learned, 1:].max() == pytest.approx(5**-0.5)  # there are at least five to choose from
    assert record().targets[:, NAMES.index("winner"), 1:].max() > 0.99


@pytest.mark.parametrize("seed", range(12))
def test_no_target_breaks_a_random_mandate_and_no_stock_is_bought_outside_its_spells(seed):
    rng, prices, symbols = np.random.default_rng(seed), closes(), [f"S{stock:02}" for stock in range(6)]
    prices *= np.exp(rng.normal(0, 0.02, prices.shape).cumsum(axis=0))
    edges = np.sort(rng.integers(120, size=(6, 4))).reshape(12, 2)
    member = (
        ((np.arange(120)[:, None] >= edges[:, 0]) & (np.arange(120)[:, None] <= edges[:, 1]))
        .reshape(120, 6, 2)
        .any(axis=2)
    )
    cap, turnover, group_cap = rng.uniform([0.1, 0.05, 0.2], [0.6, 1, 0.7])
    limits = {"max_weight": cap, "max_turnover": turnover, "max_group_weight": group_cap, "min_trade": 1e4 * (seed % 3)}
    result = backtest(prices, Spells(np.repeat(symbols, 2), *dates(120)[edges].T, ""), GROUPS, limits, shorting=True)
    targets, lots = result.targets[..., 1:], result.trades.lots.sum(axis=2)
    assert (
        np.abs(targets).max() <= cap + 1e-6
        and not targets[np.broadcast_to(~member[DECISIONS, None], targets.shape)].any()
    )
    assert np.abs(targets).reshape(*targets.shape[:2], 3, 2).sum(axis=2).max() <= group_cap + 1e-5
    after, outside = lots.cumsum(axis=0), ~(member[DECISIONS] & member[DECISIONS + 1])[:, None]
    assert not (outside & (np.abs(after) > np.abs(after - lots))).any() and (outside & (lots < 0)).any()
    last = np.nan_to_num(assemble(flat_bars(prices)).prices[DECISIONS, None, :, 3])
    weights = (after - lots) * last / result.value.to_host()[DECISIONS - 12, :, None]
    weights[DECISIONS >= 90, :, DELISTED] = 0  # it is cash without a trade
    kept = np.minimum(np.abs(weights) * member[DECISIONS, None], cap).reshape(*targets.shape[:2], 3, 2).sum(axis=2)
    forced = np.abs(weights).sum(axis=2) - np.minimum(kept.clip(max=group_cap).sum(axis=2), 1)
    assert (np.abs(targets - weights).sum(axis=2) <= np.maximum(turnover, forced) + 1e-4).all()
