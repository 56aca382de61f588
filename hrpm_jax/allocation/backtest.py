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
    window: int

    @property
    def decisions(self) -> range:
        return self.days[: -1 : self.period]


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


@jax.jit(static_argnames=("seeds", "schedule"))
def run_backtest(
    history: History,
    broker: Broker,
    allocators: Sequence[Allocator],
    capital: Wide,
    seeds: tuple[int, ...],
    schedule: Schedule,
) -> Record:
    """Start in cash at the first day's close. Each allocator's arrays have a leading axis of its `seeds`."""
    bars, stocks = history.bars, history.bars.tradable.shape[1]
    ends = [sum(seeds[: count + 1]) for count in range(len(seeds))]

    def period(carried: tuple[list[Any], Portfolio], day: Int[Array, ""]) -> tuple[Any, Any]:
        memories, portfolios = carried
        past = past_at(bars, day, schedule.window)
        weights = jnp.split(jax.vmap(ledger.weights, (0, None))(portfolios, bars.close.high[day]), ends[:-1])
        decisions = [
            jax.vmap(lambda allocator, memory, held: allocator.decide(memory, past, held))(*arguments)
            for arguments in zip(allocators, memories, weights, strict=True)
        ]
        targets = jnp.concatenate([target for _, target in decisions])
        portfolios, *both = jax.vmap(lambda *own: rebalance(history, broker, own[0], day, own[1]))(portfolios, targets)
        trades = jax.tree.map(lambda *fields: jnp.stack(fields, axis=1), *both)
        costs = (
            ledger.commission(trades, history.charges.commission),
            ledger.slippage(trades, bars.close[day + 1][None, None]),
        )
        return ([memory for memory, _ in decisions], portfolios), (portfolios, targets, trades, *costs)

    memories = [
        jax.vmap(lambda allocator: allocator.begin(stocks), axis_size=count)(allocator)
        for allocator, count in zip(allocators, seeds, strict=True)
    ]
    start = jax.vmap(lambda: all_cash(capital, stocks), axis_size=ends[-1])()
    _, (portfolios, *results) = jax.lax.scan(period, (memories, start), jnp.array(schedule.decisions))
    portfolios = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), start, portfolios)

    def mark(day: Array) -> tuple[Wide, Wide]:
        held = jax.tree.map(lambda field: field[-((schedule.days.start - day) // schedule.period)], portfolios)
        return jax.vmap(ledger.value, (0, None))(held, bars.close[day]), held.cash

    return Record(*results, *jax.lax.map(mark, jnp.array(schedule.days)))
