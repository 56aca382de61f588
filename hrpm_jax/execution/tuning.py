"""Fitting the rules, for each order size, to the lowest mean markout on the tapes given."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float

from hrpm_jax import devices
from hrpm_jax.execution import baselines
from hrpm_jax.execution.baselines import NEVER, Blind, ByTick, MarketOrder, Nevmyvaka, OneOf, Twap, within_band
from hrpm_jax.execution.env import Child, ExecutionParams, Order
from hrpm_jax.execution.evaluate import Costs, costs_of, order_of_size, over_tapes
from hrpm_jax.execution.ladder import ladder_price
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.tape import Book, Tape

_CANDIDATES: dict[str, tuple[Any, tuple[tuple[float, ...], ...]]] = {
    "pegged": (baselines.Pegged, ((-1, 0), (32, 12, 4, 128), (0, 1), (NEVER, 0.8, 0.5), (NEVER, 0.8, 0.5))),
    "passive": (baselines.Passive, ((-1, 0), (1, 2, 4, 8, 16, 32, 64, 128), (0.25, 0.5, 1))),
    "submit_and_leave": (baselines.SubmitAndLeave, ((-8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 32),)),
    "vwap": (baselines.Vwap, ((0.25, 0.5, 0.75, 1.0),)),
}
"""Each rule, and the values tried for its fields after the schedule."""
_FIELDS = {name: np.array(list(itertools.product(*values)), np.float32).T for name, (_, values) in _CANDIDATES.items()}
"""Every combination, as [field, candidate]."""
_LEAST_REGIME_TAPES = 16
"""A tick regime with fewer gets the rule that is best on all the tapes."""
_TABLE_TIMES, _TABLE_INVENTORIES = 8, 8
_TABLE_POSITIONS = np.arange(-3, 4, dtype=np.float32)


def tuned_rules(
    tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams, schedule: Schedule
) -> dict[str, Any]:
    """Every rule by name. Each one's arrays have a leading axis of sizes. `pegged` is tuned for each tick regime."""
    markouts, large = jax.device_get(_markouts(tapes, sizes, params, schedule))
    return _best_rules(markouts, large, _backward_induction(tapes, sizes, params, schedule), schedule)


def blank_rules(sizes: int, schedule: Schedule) -> dict[str, Any]:
    """Rules with the shapes of tuned ones, for reading those back."""
    markouts = {name: np.zeros((1, 1, sizes, fields.shape[1])) for name, fields in _FIELDS.items()}
    table = np.zeros((sizes, _TABLE_TIMES, _TABLE_INVENTORIES), np.float32)
    return _best_rules(markouts, np.zeros(1, bool), table, schedule)


def _best_rules(markouts: dict[str, np.ndarray], large: np.ndarray, table: Any, schedule: Schedule) -> dict[str, Any]:
    schedules = jax.tree.map(lambda field: np.full(len(table), field), schedule)

    def best(name: str, own: np.ndarray | slice = slice(None)) -> Any:
        means = markouts[name][own].mean(axis=(0, 1), dtype=np.float64)
        return _CANDIDATES[name][0](schedules, *_FIELDS[name][:, means.argmin(axis=1)])

    regimes = (best("pegged", own) if own.sum() >= _LEAST_REGIME_TAPES else best("pegged") for own in (~large, large))
    return {
        "pegged": ByTick(*regimes),
        "passive": best("passive"),
        "nevmyvaka": Nevmyvaka(schedules, table),
        "submit_and_leave": best("submit_and_leave"),
        "twap": Twap(),
        "vwap": best("vwap"),
        "market": MarketOrder(),
    }


@jax.jit
def evaluate_tuned(
    rules: dict[str, Any], tapes: Tape, sizes: Float[Array, " size"], params: ExecutionParams
) -> dict[str, Costs]:
    """Each rule's costs, of shape [tape, side, size], with each size worked by its own version of the rule."""
    choice, size = np.indices((len(rules), len(sizes))).reshape(2, -1)
    each = OneOf(jax.tree.map(lambda field: field[size], tuple(rules.values())), jnp.asarray(choice))

    def on(tape: Tape, side: Array) -> Costs:
        return jax.vmap(costs_of, (0, None, None, 0, None))(each, tape, side, sizes[size], params)

    costs = over_tapes(on, tapes, len(size))
    return {name: Costs(*(field[..., choice == number] for field in costs)) for number, name in enumerate(rules)}


@jax.jit
def _markouts(
    tapes: Tape, sizes: Array, params: ExecutionParams, schedule: Schedule
) -> tuple[dict[str, Float[Array, "tape side size candidate"]], Bool[Array, " tape"]]:
    """The markouts of every rule's candidates, and which tapes have large ticks."""
    counts = [fields.shape[1] for fields in _FIELDS.values()]
    choices, places = np.repeat(range(len(counts)), counts), np.concatenate([np.arange(count) for count in counts])
    # One long axis of sizes and candidates, which vectorises. Rules that are not chosen get any of their own.
    size, candidate = np.indices((len(sizes), sum(counts))).reshape(2, -1)
    fields = [own[:, places[candidate] % own.shape[1]] for own in _FIELDS.values()]

    def on(tape: Tape, side: Array) -> Array:
        def markout(size: Array, choice: Array, fields: list[Array]) -> Array:
            rules = (rule(schedule, *own) for (rule, _), own in zip(_CANDIDATES.values(), fields, strict=True))
            return costs_of(OneOf(tuple(rules), choice), tape, side, size, params).markout_bps

        cases: Any = sizes[size], choices[candidate], fields
        return jax.vmap(markout, (0, 0, 1))(*cases).reshape(len(sizes), -1)

    markouts = jnp.split(over_tapes(on, tapes, len(size)), np.cumsum(counts)[:-1], axis=-1)
    return dict(zip(_FIELDS, markouts, strict=True)), devices.whole(jax.vmap(baselines.has_large_tick)(tapes))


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
