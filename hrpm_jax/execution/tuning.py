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

from hrpm_jax.execution.actions import ladder_price
from hrpm_jax.execution.evaluate import Costs, costs_of, order_of_size, over_tapes
from hrpm_jax.execution.orders import Child, Order, Terms, rollout
from hrpm_jax.execution.rules import MarketOrder, Nevmyvaka, Passive, SubmitAndLeave, Twap, Vwap
from hrpm_jax.market.tape import Book, Tape

_CANDIDATES: dict[str, tuple[Any, tuple[tuple[float, ...], ...]]] = {
    "vwap": (Vwap, ((0.25, 0.5, 0.75, 1.0),)),
    "passive": (Passive, ((-1, 0), (1, 2, 4, 8, 16, 32, 64, 128), (0.02, 0.05, 0.1, 0.25, 0.5, 1))),
    "submit_and_leave": (SubmitAndLeave, ((-8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 32),)),
}
_TABLE_TIMES, _TABLE_INVENTORIES = 8, 8
_TABLE_POSITIONS = np.arange(-3, 4, dtype=np.float32)


def tuned_rules(tapes: Tape, sizes: Float[Array, " size"], terms: Terms) -> dict[str, Any]:
    """Every rule by name. Each one's arrays have a leading axis of sizes."""
    rules: dict[str, Any] = {"market": MarketOrder(), "twap": Twap()}
    for name, (rule, values) in _CANDIDATES.items():
        fields = np.array(list(itertools.product(*values)), np.float32).T
        best = np.asarray(_mean_markouts(rule(*fields), tapes, sizes, terms)).argmin(axis=1)
        rules[name] = rule(*fields[:, best])
    return rules | {"nevmyvaka": Nevmyvaka(_backward_induction(tapes, sizes, terms))}


@jax.jit
def evaluate_tuned(rule: Any, tapes: Tape, sizes: Float[Array, " size"], terms: Terms) -> Costs:
    """Costs of shape [tape, side, size], with each size worked by its own version of the rule."""
    return over_tapes(
        lambda tape, side: jax.vmap(costs_of, (0, None, None, 0, None))(rule, tape, side, sizes, terms), tapes
    )


@jax.jit
def _mean_markouts(candidates: Any, tapes: Tape, sizes: Array, terms: Terms) -> Float[Array, "size candidate"]:
    def on(tape: Tape, side: Array) -> Array:
        each = jax.vmap(costs_of, (0, None, None, None, None))  # the long axis innermost, where it vectorises
        return jax.vmap(lambda size: each(candidates, tape, side, size, terms).markout_bps)(sizes)

    return over_tapes(on, tapes).mean(axis=(0, 1))


@jax.jit
def _backward_induction(tapes: Tape, sizes: Array, terms: Terms) -> Float[Array, "size time inventory"]:
    """From the last period back, the price with the least cost in the period plus cost to go after it."""
    shares = jnp.arange(_TABLE_INVENTORIES + 1) / _TABLE_INVENTORIES
    period_terms = replace(terms, span=-(-terms.span // _TABLE_TIMES))

    def earlier(to_go: Float[Array, "size share"], time: Array) -> tuple[Array, Array]:
        def cost(tape: Tape, side: Array, size: Array, later: Array, share: Array, position: Array) -> Array:
            parent = order_of_size(tape, size, terms)
            start, end = (
                parent.start - (-count * (parent.deadline - parent.start) // _TABLE_TIMES) for count in (time, time + 1)
            )
            order = Order(jnp.ceil(share * parent.quantity).astype(jnp.int32), start, parent.deadline)
            outcome, _ = rollout(_Period(position, end), tape, side, order, replace(period_terms, opening=start))
            left = jnp.interp(outcome.unfilled / parent.quantity, shares, later)
            return outcome.markout / (parent.quantity * tape.books.mid[parent.start]) + left

        def on(tape: Tape, side: Array) -> Array:
            size, share, position = jnp.indices((len(sizes), _TABLE_INVENTORIES, len(_TABLE_POSITIONS)))
            cases = sizes[size], to_go[size], shares[1 + share], jnp.asarray(_TABLE_POSITIONS)[position]
            flat = (case.reshape(size.size, *case.shape[3:]) for case in cases)
            return jax.vmap(partial(cost, tape, side))(*flat).reshape(size.shape)

        costs = over_tapes(on, tapes).mean(axis=(0, 1))
        return jnp.pad(costs.min(axis=-1), ((0, 0), (1, 0))), jnp.asarray(_TABLE_POSITIONS)[costs.argmin(axis=-1)]

    _, table = jax.lax.scan(earlier, jnp.zeros((len(sizes), len(shares))), jnp.arange(_TABLE_TIMES), reverse=True)
    return table.transpose(1, 0, 2)


@struct.dataclass
class _Period:
    """One entry of the table, which stops at the end of its period."""

    position: Array
    end: Array

    def observe(self, tape: Tape, side: Array, order: Order) -> None:
        return None

    def act(self, seen: None, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(ladder_price(book, self.position), jnp.where(step < self.end, remaining, 0))
