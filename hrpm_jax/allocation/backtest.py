"""Many allocators through the same days, broker and ledger at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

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


@jax.jit(static_argnames="schedule")
def run_backtest(
    history: History, broker: Broker, allocators: Sequence[Allocator], capital: Wide, schedule: Schedule
) -> Record:
    """Start in cash at the first day's close. An allocator's arrays, if it has any, are [fold, seed, ...]."""
    bars, stocks = history.bars, history.bars.tradable.shape[1]
    seeds = [next((leaf.shape[1] for leaf in jax.tree.leaves(allocator)), 1) for allocator in allocators]
    ends = [sum(seeds[: count + 1]) for count in range(len(seeds))]

    def period(carried: tuple[list[Any], Portfolio], row: tuple[Int[Array, ""], Int[Array, ""]]) -> tuple[Any, Any]:
        (memories, portfolios), (day, fold) = carried, row

        def decide(allocator: Allocator, memory: Any, weights: Array) -> tuple[Any, Array]:
            memory, target = allocator.decide(memory, past_at(bars, day, allocator.lookback), weights)
            return memory, ledger.permitted(target, history.rules)

        weights = jnp.split(jax.vmap(ledger.weights, (0, None))(portfolios, bars.close.high[day]), ends[:-1])
        current = jax.tree.map(lambda field: field[fold], allocators)
        memories, own_targets = zip(*map(jax.vmap(decide), current, memories, weights), strict=True)
        targets = jnp.concatenate(own_targets)
        portfolios, *both = rebalance(history, broker, portfolios, day, targets)
        trades = jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *both)
        costs = ledger.commission(trades, history.rules), ledger.slippage(trades, bars.close[day + 1][None, None])
        return (list(memories), portfolios), (portfolios, targets, trades, *costs)

    def repeated(tree: Any, count: int) -> Any:
        return jax.tree.map(lambda field: jnp.broadcast_to(field, (count, *field.shape)), tree)

    memories = [repeated(allocator.begin(stocks), count) for allocator, count in zip(allocators, seeds, strict=True)]
    start, rows = (
        repeated(all_cash(capital, stocks), ends[-1]),
        (jnp.array(schedule.decisions), jnp.array(schedule.fold_numbers)),
    )
    _, (portfolios, targets, trades, commission, slippage) = jax.lax.scan(period, (memories, start), rows)
    portfolios = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, portfolios)

    def mark(day: Array) -> tuple[Wide, Wide]:
        held = jax.tree.map(lambda field: field[-((schedule.days.start - day) // schedule.period)], portfolios)
        return jax.vmap(ledger.value, (0, None))(held, bars.close[day]), held.cash

    return Record(targets, trades, commission, slippage, *jax.lax.map(mark, jnp.array(schedule.days)))
