"""Fitting the rules, for each order size, to the lowest mean markout on the tapes given."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.execution import baselines
from hrpm_jax.execution.actions import ladder_price
from hrpm_jax.execution.baselines import NEVER, Blind, ByTick, MarketOrder, Nevmyvaka, Pegged, Twap, within_band
from hrpm_jax.execution.env import Child, ExecutionParams, Order
from hrpm_jax.execution.evaluate import Costs, costs_of, order_of_size, over_tapes
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.tape import Book, Tape

_CANDIDATES: dict[str, tuple[Any, tuple[tuple[float, ...], ...]]] = {
    "vwap": (baselines.Vwap, ((0.25, 0.5, 0.75, 1.0),)),
    "passive": (baselines.Passive, ((-1, 0), (1, 2, 4, 8, 16, 32, 64, 128), (0.25, 0.5, 1))),
    "submit_and_leave": (baselines.SubmitAndLeave, ((-8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 32),)),
}
_PEGGED_CANDIDATES = (-1, 0), (32, 12, 4, 128), (0, 1), (NEVER, 0.8, 0.5), (NEVER, 0.8, 0.5)
"""In the order of `Pegged`'s fields."""
_LEAST_REGIME_TAPES = 16
"""A tick regime with fewer gets the rule that is best on all the tapes."""
_TABLE_TIMES, _TABLE_INVENTORIES = 8, 8
_TABLE_POSITIONS = np.arange(-3, 4, dtype=np.float32)


def tuned_rules(
    tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams, schedule: Schedule
) -> dict[str, Any]:
    """Every rule by name. Each one's arrays have a leading axis of sizes."""
    rules: dict[str, Any] = {"market": MarketOrder(), "twap": Twap()}
    for name, (rule, values) in _CANDIDATES.items():
        fields, markouts = _tried(rule, values, tapes, sizes, params, schedule)
        rules[name] = _best(rule, fields, markouts, schedule)
    table = _backward_induction(tapes, sizes, params, schedule)
    rules["nevmyvaka"] = Nevmyvaka(_for_each(schedule, len(sizes)), table)
    return rules | {"pegged": tuned_pegged(tapes, sizes, params, schedule)}


def tuned_pegged(tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams, schedule: Schedule) -> ByTick:
    """`Pegged` for each size and tick regime."""
    fields, markouts = _tried(Pegged, _PEGGED_CANDIDATES, tapes, sizes, params, schedule)
    large = np.asarray(_have_large_ticks(tapes))
    regimes = (markouts[own] if own.sum() >= _LEAST_REGIME_TAPES else markouts for own in (~large, large))
    return ByTick(*(_best(Pegged, fields, own, schedule) for own in regimes))


@jax.jit
def evaluate_tuned(rule: Any, tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams) -> Costs:
    """Costs of shape [tape, side, size], with each size worked by its own version of the rule."""
    return over_tapes(
        lambda tape, side: jax.vmap(costs_of, (0, None, None, 0, None))(rule, tape, side, sizes, params), tapes
    )


_have_large_ticks = jax.jit(jax.vmap(baselines.has_large_tick))


def _tried(rule: Any, values: Any, *given: Any) -> tuple[np.ndarray, np.ndarray]:
    """Every combination of the values as [field, candidate], and their markouts as [tape, size, candidate]."""
    fields = np.array(list(itertools.product(*values)), np.float32).T
    return fields, np.asarray(_markouts(rule, fields, *given), np.float64).mean(axis=1)


def _best(rule: Any, fields: np.ndarray, markouts: np.ndarray, schedule: Schedule) -> Any:
    return rule(_for_each(schedule, markouts.shape[1]), *fields[:, markouts.mean(axis=0).argmin(axis=1)])


def _for_each(schedule: Schedule, count: int) -> Schedule:
    return jax.tree.map(lambda field: np.full(count, field), schedule)


@jax.jit(static_argnums=0)
def _markouts(
    rule: Any, fields: Array, tapes: Tape, sizes: Array, params: ExecutionParams, schedule: Schedule
) -> Array:
    def on(tape: Tape, side: Array) -> Array:
        def markout(size: Array, own: Array) -> Array:
            return costs_of(rule(schedule, *own), tape, side, size, params).markout_bps

        # One long axis of sizes and candidates, which vectorises.
        cases = jnp.repeat(sizes, fields.shape[1]), jnp.tile(fields, len(sizes))
        return jax.vmap(markout, (0, 1))(*cases).reshape(len(sizes), -1)

    return over_tapes(on, tapes, len(sizes) * fields.shape[1])


@jax.jit
def _backward_induction(
    tapes: Tape, sizes: Array, params: ExecutionParams, schedule: Schedule
) -> Float[Array, "size time inventory"]:
    """From the last period back, the price with the least cost in the period plus cost to go after it.

    Each period starts with nothing resting.
    """
    shares = jnp.arange(_TABLE_INVENTORIES + 1) / _TABLE_INVENTORIES
    period_params = replace(params, span=-(-params.span // _TABLE_TIMES))

    def earlier(to_go: Float[Array, "size share"], time: Array) -> tuple[Array, Array]:
        def cost(tape: Tape, side: Array, size: Array, later: Array, share: Array, position: Array) -> Array:
            parent = order_of_size(tape, size, params)
            start, end = (
                parent.start - (-count * (parent.deadline - parent.start) // _TABLE_TIMES) for count in (time, time + 1)
            )
            (low, high), (later_low, later_high) = (schedule.band_at(parent, step) for step in (start, end))
            order = Order(jnp.ceil(low + share * (high - low)).astype(jnp.int32), start, parent.deadline)
            period = _Period(schedule, parent, position, end)
            outcome, _ = rollout(period, tape, side, order, replace(period_params, opening=start))
            left = jnp.interp((outcome.unfilled - later_low) / jnp.maximum(later_high - later_low, 1), shares, later)
            return outcome.markout / (parent.quantity * tape.books.mid[parent.start]) + left

        def on(tape: Tape, side: Array) -> Array:
            size, share, position = jnp.indices((len(sizes), len(shares), len(_TABLE_POSITIONS)))
            cases = sizes[size], to_go[size], shares[share], jnp.asarray(_TABLE_POSITIONS)[position]
            flat = (case.reshape(size.size, *case.shape[3:]) for case in cases)
            return jax.vmap(partial(cost, tape, side))(*flat).reshape(size.shape)

        costs = over_tapes(on, tapes, to_go.size * len(_TABLE_POSITIONS)).mean(axis=(0, 1))
        return costs.min(axis=-1), jnp.asarray(_TABLE_POSITIONS)[costs[:, 1:].argmin(axis=-1)]

    _, table = jax.lax.scan(earlier, jnp.zeros((len(sizes), len(shares))), jnp.arange(_TABLE_TIMES), reverse=True)
    return table.transpose(1, 0, 2)


@struct.dataclass
class _Period(Blind):
    """One entry of the table, which stops at the end of its period."""

    schedule: Schedule
    parent: Order
    position: Array
    end: Array

    def act(self, seen: None, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        plan = self.schedule.plan(self.parent, step, remaining)
        price, *lots = within_band(ladder_price(book, self.position), remaining, plan)
        return Child(price, *(jnp.where(step < self.end, own, 0) for own in lots))
