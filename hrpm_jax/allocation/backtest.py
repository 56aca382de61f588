"""Many allocators through the same days, broker and ledger at once."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hrpm_jax import devices
from hrpm_jax.allocation.portfolio import Allocator, Broker, all_cash, past_at, rebalance
from hrpm_jax.market import ledger
from hrpm_jax.market.history import History
from hrpm_jax.market.ledger import Portfolio, Trades
from hrpm_jax.market.wide import Wide


class Schedule(NamedTuple):
    days: range
    period: int
    """Days from one decision to the next."""
    folds: int = 1

    @property
    def decisions(self) -> range:
        return self.days[: -1 : self.period]

    @property
    def fold_numbers(self) -> list[int]:
        """Which walk-forward fold each decision belongs to."""
        return [count * self.folds // len(self.decisions) for count in range(len(self.decisions))]


class Record(NamedTuple):
    """A backtest. The axis `run` goes through the allocators in order, and each one's seeds."""

    targets: Float[Array, "period run asset"]
    trades: Trades
    """[period, run, (worked, covering), stock]"""
    commission: Wide
    slippage: Wide
    value: Wide
    """[day, run]"""
    cash: Wide
    log: Any
    """The broker's, for each period."""


Segments = Iterable[tuple[History, slice]]
"""Successive parts of the decisions, each with a history that holds the real tapes on which they are traded."""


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
    carried, parts, rows = (memories, start), [], np.array([schedule.decisions, schedule.fold_numbers], np.int32)
    for own, decisions in segments or [(history, slice(None))]:
        carried, part = jax.device_get(run_periods(own, broker, allocators, carried, *rows[:, decisions]))
        parts.append(part)
    portfolios, targets, trades, commission, slippage, log = jax.tree.map(
        lambda *fields: np.concatenate(fields), *parts
    )
    portfolios = jax.tree.map(lambda first, rest: np.concatenate([first[None], rest]), start, portfolios)
    days = np.array(schedule.days)
    marks = jax.device_get(_marks(history.bars.close, portfolios, days, -((days[0] - days) // schedule.period)))
    return Record(targets, trades, commission, slippage, marks[0], marks[1], log)


def _seed_counts(allocators: Sequence[Allocator]) -> list[int]:
    return [next((leaf.shape[1] for leaf in jax.tree.leaves(allocator)), 1) for allocator in allocators]


@jax.jit
def run_periods(
    history: History, broker: Broker, allocators: Sequence[Allocator], carried: Any, days: Array, folds: Array
) -> tuple[Any, Any]:
    """Carry the allocators' memories and portfolios through the decisions of these days."""
    bars, ends = history.bars, np.cumsum(_seed_counts(allocators))

    def period(carried: tuple[list[Any], Portfolio], row: tuple[Int[Array, ""], Int[Array, ""]]) -> tuple[Any, Any]:
        (memories, portfolios), (day, fold) = carried, row

        def decide(allocator: Allocator, memory: Any, weights: Array) -> tuple[Any, Array]:
            memory, target = allocator.decide(memory, past_at(bars, day, allocator.lookback), weights)
            chex.assert_equal_shape((target, weights), custom_message="a target has a weight for cash, then each stock")
            return memory, ledger.permitted(target, history.rules)

        weights = jnp.split(jax.vmap(ledger.weights, (0, None))(portfolios, bars.close.high[day]), ends[:-1])
        current = jax.tree.map(lambda field: field[fold], allocators)
        memories, own_targets = zip(*map(jax.vmap(decide), current, memories, weights), strict=True)
        targets = jnp.concatenate(own_targets)
        portfolios, *both, log = rebalance(history, broker, portfolios, day, targets)
        trades = jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *both)
        costs = ledger.commission(trades, history.rules), ledger.slippage(trades, bars.close[day + 1][None, None])
        return (list(memories), portfolios), (portfolios, targets, trades, *costs, log)

    return devices.whole(jax.lax.scan(period, carried, (days, folds)))


@jax.jit
def _marks(closes: Wide, portfolios: Portfolio, days: Array, periods: Array) -> tuple[Wide, Wide]:
    def mark(row: tuple[Array, Array]) -> tuple[Wide, Wide]:
        held = jax.tree.map(lambda field: field[row[1]], portfolios)
        return jax.vmap(ledger.value, (0, None))(held, closes[row[0]]), held.cash

    return jax.lax.map(mark, (days, periods))
