"""The ledger in weights and without lots, so that a policy's rewards can be differentiated through its costs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.panel import Panel
from hrpm_jax.allocation.portfolio import as_cash

Policy = Callable[[Any, Array, Panel, Array], tuple[Array, Array]]
"""From parameters, the day, its row of the panel and the weights: a target, and the returns to be paid, in percent."""


def period_from(
    arena: Arena, row: Panel, weights: Array, sold: Array, target: Array, returns: Array, interest: Array
) -> tuple[Float[Array, " asset"], Float[Array, ""]]:
    """The weights after trading towards a target, and the period's expected log growth in percent.

    `sold` is what stocks that have left were worth. It is already cash in `weights`, and its cost is still to pay.
    """
    costs, capital, mandate = arena.history.costs, arena.capital.high, arena.history.mandate.among(row.stocks)
    if mandate.max_turnover is not None:
        mandate = mandate._replace(max_turnover=mandate.max_turnover - sold.sum())
    change = (mandate.applied(target, weights, row.member, row.eligible, costs.gross_exposure) - weights)[1:]
    change = jnp.where(jnp.abs(change) * capital >= costs.min_trade, change, 0)
    change = change.clip(-row.capacity[:, 0] / capital, row.capacity[:, 1] / capital)
    bought, means = change.clip(0).sum(), (weights[0] - change.clip(max=0).sum()).clip(0)
    change *= jnp.where((change > 0) & (bought > means + 1e-5), means / bought.clip(1e-9), 1)  # a cut sale buys nothing
    stocks, traded = weights[1:] + change, change - jnp.where(change > 0, -sold, sold)
    paid = jnp.abs(traded) * arena.broker.all_in_cost(costs, traded * capital / row.turnover, row.volatility)
    drag = arena.period * (stocks * row.volatility) ** 2 / 2
    growth = (stocks * returns).sum() + 100 * ((1 - stocks.sum()) * interest - (paid + drag).sum())
    return jnp.append(1 - stocks.sum(), stocks), growth


def rewards(
    arena: Arena, policy: Policy, params: Any, days: Int[Array, " period"], eta: Array, discount: Array
) -> Float[Array, " period"]:
    """Each period's growth plus eta times the entropy.

    Most episodes start from the policy's own choice, bought for nothing. One in four starts from equal weights, so
    that it also learns to leave holdings that it would never have chosen.

    Only the decisions of the first half have a gradient. The rest show what those came to: a trade made at the very
    end would pay all of its cost for little of its gain. Each period discounts what an earlier decision is credited.
    """
    interest, order = arena.history.bars.interest, jnp.arange(len(days))

    def step(carried: tuple[Array, Array], now: tuple[Array, Array, Panel]) -> tuple[tuple[Array, Array], Array]:
        (held, occupants), (count, day, row) = carried, now
        held = discount * held + (1 - discount) * jax.lax.stop_gradient(held)
        gone, learns = row.leaving | (occupants != row.stocks), 2 * count <= len(days)
        own = jax.tree.map(lambda leaf: jnp.where(learns, leaf, jax.lax.stop_gradient(leaf)), params)
        target, returns = policy(own, day, row, weights := as_cash(held, gone))
        start = jax.lax.stop_gradient(arena.history.mandate.among(row.stocks).capped(target, row.eligible))
        weights, target = (jnp.where((count == 0) & ~from_equal, start, each) for each in (weights, target))
        growth = interest[day + arena.period] - interest[day]
        after, gained = period_from(arena, row, weights, jnp.where(gone, held[1:], 0), target, returns, growth)
        entropy = -(jnp.abs(after) * jnp.log(jnp.abs(after) + 1e-9)).sum()
        drifted = after * jnp.append(1, (1 + row.returns / 100).clip(1e-6))
        return (drifted / drifted.sum(), row.stocks), gained + eta * entropy

    rows, from_equal = arena.days.on(days), days[0] % 4 == 0
    equal = from_equal * rows.eligible[0] / rows.eligible[0].sum().clip(1)
    return jax.lax.scan(step, (jnp.append(1 - equal.sum(), equal), rows.stocks[0]), (order, days, rows))[1]
