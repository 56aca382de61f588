"""Many allocators through the same days, broker and ledger at once."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax import devices
from hrpm_jax.allocation.portfolio import (
    Allocator,
    Broker,
    all_cash,
    mandated,
    orders_at,
    past_at,
    scores_of,
    trade_day,
    weights_at,
    with_interest,
)
from hrpm_jax.market import ledger
from hrpm_jax.market.bars import Bars
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio, Trades
from hrpm_jax.market.wide import Wide

_SLIGHT = 1e-3
"""Weights may break a rule by this much, or by as much as they have drifted past it, before they count as cut."""


class Schedule(NamedTuple):
    days: range
    period: int
    """Days from one decision to the next."""
    folds: int = 1
    later_days: tuple[int, ...] = ()
    """Those on which orders that have waited for their own market to open are traded."""

    @property
    def decisions(self) -> range:
        return self.days[: -1 : self.period]

    @property
    def fold_numbers(self) -> list[int]:
        """Which walk-forward fold each decision belongs to."""
        return [count * self.folds // len(self.decisions) for count in range(len(self.decisions))]

    @property
    def trading_days(self) -> np.ndarray:
        return np.union1d(np.array(self.decisions) + 1, self.later_days).astype(int)

    def waiting_for(self, closed: np.ndarray) -> Schedule:
        """With each stock's next day, within the period, where [day, stock] `closed` has it shut after a decision."""
        later = set()
        for decision in self.decisions:
            shut = closed[decision + 1 : min(decision + self.period, self.days[-1]) + 1]
            later |= set((decision + 1 + shut.argmin(axis=0))[shut[0] & ~shut.all(axis=0)].tolist())
        return self._replace(later_days=tuple(sorted(later)))


class Record(NamedTuple):
    """A backtest. The axis `run` goes through the allocators in order, and each one's seeds."""

    targets: Float[Array, "period run asset"]
    scores: Float[Array, "period run stock"]
    """By which each ranked the stocks."""
    cut: Bool[Array, "period run"]
    """Whether the allocator's own target was short or too large, where the market's rules do not allow that."""
    trades: Trades
    """[trading day, run, `KINDS`, stock]"""
    commission: Wide
    slippage: Wide
    value: Wide
    """[day, run]"""
    cash: Wide
    log: Any
    """The broker's, for each trading day."""


Segments = Iterable[tuple[History, slice]]
"""Successive parts of the trading days, each with a history that holds the real tapes on which they are traded."""


def run_backtest(
    history: History,
    broker: Broker,
    allocators: Sequence[Allocator],
    capital: Wide,
    schedule: Schedule,
    segments: Segments | None = None,
) -> Record:
    """Start in cash at the first day's close. An allocator's arrays, if it has any, are [fold, seed, ...]."""
    stocks, seeds = history.bars.tradable.shape[1], _seed_counts(allocators)

    def repeated(tree: Any, count: int) -> Any:
        return jax.tree.map(lambda field: np.broadcast_to(field, (count, *np.shape(field))), tree)

    memories = [repeated(allocator.begin(stocks), count) for allocator, count in zip(allocators, seeds, strict=True)]
    start = repeated(all_cash(capital, stocks), sum(seeds))
    carried, parts, trading_days = (memories, start, np.array(start.lots)), [], schedule.trading_days
    period = (trading_days - 1 - schedule.days[0]) // schedule.period
    settled = np.append(schedule.days[0], trading_days)  # the day as of which each portfolio's cash stands
    decisions, folds = np.array(schedule.decisions)[period], np.array(schedule.fold_numbers)[period]
    rows = np.array([decisions, trading_days, folds, settled[:-1]], np.int32)
    for own, some in segments or [(history, slice(None))]:
        carried, part = jax.device_get(run_periods(own, broker, allocators, carried, *rows[:, some]))
        parts.append(part)
    portfolios, targets, scores, cut, trades, commission, slippage, log = jax.tree.map(
        lambda *fields: np.concatenate(fields), *parts
    )
    portfolios = jax.tree.map(lambda first, rest: np.concatenate([first[None], rest]), start, portfolios)
    days, first = np.array(schedule.days), rows[1] == rows[0] + 1
    traded = np.searchsorted(trading_days, days, "right")
    value, cash = jax.device_get(_marks(history.bars, portfolios, days, traded, settled[traded]))
    return Record(targets[first], scores[first], cut[first], trades, commission, slippage, value, cash, log)


def _seed_counts(allocators: Sequence[Allocator]) -> list[int]:
    return [next((leaf.shape[1] for leaf in jax.tree.leaves(allocator)), 1) for allocator in allocators]


@jax.jit
def run_periods(
    history: History,
    broker: Broker,
    allocators: Sequence[Allocator],
    carried: Any,
    decisions: Array,
    days: Array,
    folds: Array,
    earlier_days: Array,
) -> tuple[Any, Any]:
    """Carry the allocators' memories, portfolios and waiting orders through trading days, each with its decision."""
    bars, rules, ends = history.bars, history.costs, np.cumsum(_seed_counts(allocators))

    def one_day(carried: tuple[list[Any], Portfolio, Array], row: tuple[Int[Array, ""], ...]) -> tuple[Any, Any]:
        (memories, portfolios, waiting), (decision, day, fold, earlier) = carried, row
        grown = jax.vmap(with_interest, (None, 0, None, None))
        portfolios = grown(bars, portfolios, earlier, day - 1)

        def decide(allocator: Allocator, memory: Any, weights: Array) -> tuple[Any, Array, Array, Array]:
            past = pasts(allocator.lookback)
            memory, target = allocator.decide(memory, past, weights)
            chex.assert_equal_shape((target, weights), custom_message="a target has a weight for cash, then each stock")
            asked, drifted = (jnp.abs(each - ledger.permitted(each, rules))[1:].sum() for each in (target, weights))
            return memory, target, scores_of(allocator, past, target), asked > _SLIGHT + drifted

        pasts = cache(partial(past_at, bars, decision))
        weights = jnp.split(jax.vmap(weights_at, (None, 0, None))(bars, portfolios, decision), ends[:-1])
        current, first = jax.tree.map(lambda field: field[fold], allocators), day == decision + 1
        decided, *own = zip(*map(jax.vmap(decide), current, memories, weights, strict=True), strict=True)
        targets, scores, cut = map(jnp.concatenate, own)
        targets = jax.vmap(mandated, (None, 0, None, 0))(history, portfolios, decision, targets)
        orders = jax.vmap(orders_at, (None, 0, None, 0))(history, portfolios, decision, targets)
        memories, orders = jax.tree.map(partial(jnp.where, first), (list(decided), orders), (memories, waiting))
        portfolios = grown(bars, portfolios, day - 1, day)
        portfolios, by_kind, waiting, log = trade_day(history, broker, portfolios, day, orders, first)
        trades = jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *by_kind)
        costs = ledger.commission(trades, rules), ledger.slippage(trades, bars.close[day][None, None])
        return (memories, portfolios, waiting), (portfolios, targets, scores, cut, trades, *costs, log)

    return devices.whole(jax.lax.scan(one_day, carried, (decisions, days, folds, earlier_days)))


@jax.jit
def _marks(bars: Bars, portfolios: Portfolio, days: Array, traded: Array, settled: Array) -> tuple[Wide, Wide]:
    """Each day's value and cash, from the portfolios after so many trading days, the last of them `settled`."""

    def mark(row: tuple[Array, Array, Array]) -> tuple[Wide, Wide]:
        day, count, since = row
        held = jax.tree.map(lambda field: field[count], portfolios)
        held = jax.vmap(with_interest, (None, 0, None, None))(bars, held, since, day)
        return jax.vmap(ledger.value, (0, None))(held, bars.close[day]), held.cash

    return jax.lax.map(mark, (days, traded, settled))
