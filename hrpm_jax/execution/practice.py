"""What both of the executor's learners practise on: training tapes, drawn orders and fractional fills."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.config import Settings
from hrpm_jax.execution.bdq import Bdq, Policy
from hrpm_jax.execution.evaluate import SIDES, evaluate, over_tapes
from hrpm_jax.execution.features import market_features
from hrpm_jax.execution.marks import training_gains
from hrpm_jax.execution.orders import Child, Moment, Order, Terms, markout
from hrpm_jax.market.history import steps_in
from hrpm_jax.market.matching import match
from hrpm_jax.market.tape import Tape, facing

_BELOW_SIZES, _ABOVE_SIZES = 10.0, 3.0
"""Training orders reach this many times below and above the sizes on which executors are compared."""


class Task(NamedTuple):
    """A training order, and where it is worked."""

    tape: Int[Array, ""]
    side: Int[Array, ""]
    """A place in `SIDES`."""
    order: Order


@struct.dataclass
class Practice:
    policy: Policy
    tapes: Tape
    """Training days, in order of stock."""
    features: Float[Array, "tape side step feature"]
    gains: Float[Array, "tape side step"]
    validation: Tape
    sizes: Float[Array, " size"]
    terms: Terms
    discount: Float[Array, ""]
    models: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: Settings, tapes: Tape, validation: Tape, terms: Terms, stocks: int) -> "Practice":
        execution = settings.execution
        features = _features(tapes, execution.history)
        mark_steps = steps_in(execution.mark_minutes * 60, settings)
        exact_steps = steps_in(execution.exact_mark_minutes * 60, settings)
        return Practice(
            Policy.of(execution),
            tapes,
            features,
            training_gains(tapes, features, mark_steps, exact_steps),
            validation,
            jnp.array(execution.sizes, jnp.float32),
            terms,
            jnp.float32(execution.discount),
            2 * stocks if execution.per_stock else 1,
        )

    def draw(self, key: PRNGKeyArray, model: Int[Array, ""]) -> Task:
        """An order for one of the networks. Half have the whole window; the rest a random part of it."""
        dice = jax.random.uniform(key, (6,))
        low, high, side = 0, len(self.features), (dice[0] < 0.5).astype(jnp.int32)
        if self.models > 1:
            low, high = jnp.searchsorted(self.tapes.stock, model // 2 + jnp.arange(2), method="compare_all")
            side = model % 2
        index = low + (dice[1] * (high - low)).astype(jnp.int32)
        first, last = self.tapes.first[index], self.tapes.last[index]
        whole = jnp.minimum(self.terms.span, last - first)
        length = jnp.where(dice[2] < 0.5, whole, jnp.ceil(whole * (0.5 + dice[3] / 2)).astype(jnp.int32))
        start = first + (dice[4] * (last - first - length + 1)).astype(jnp.int32)
        smallest, largest = self.sizes.min() / _BELOW_SIZES, self.sizes.max() * _ABOVE_SIZES
        size = smallest * (largest / smallest) ** dice[5]
        quantity = jnp.maximum(size * self.tapes.step_volume[index] * self.tapes.steps * length / whole, 1)
        return Task(index, side, Order(quantity, start, start + length))

    def tape(self, task: Task) -> Tape:
        """The task's tape, as it is for a buyer."""
        return jax.tree.map(lambda field: field[task.tape], self.tapes)

    def moment(self, task: Task, step: Int[Array, ""]) -> Moment:
        """One step of the task's tape, facing its side, with the market features as what is seen."""
        book = jax.tree.map(lambda field: field[task.tape, step], self.tapes.books)
        where = task.tape, task.side, step
        return Moment(step, facing(book, jnp.array(SIDES)[task.side]), self.gains[where], self.features[where])

    def attempt(self, child: Child, now: Moment, tape: Tape) -> tuple[Array, Array]:
        """The lots that a child order fills, and their markout in step volatilities.

        A fraction of a lot is, on average, a whole lot sent that fraction of the time.
        """
        fill = match(now.book, child.limit_price, jnp.maximum(child.quantity, 1))
        share = jnp.minimum(child.quantity, 1)
        return share * fill.quantity, share * markout(fill, now, tape, self.terms.pace_rate) / tape.step_volatility

    def score(self, params: Any) -> Float[Array, " tape"]:
        """Minus the mean markout on each validation tape, in basis points."""
        return -evaluate(Bdq(self.policy, params), self.validation, self.sizes, self.terms).markout_bps.mean(
            axis=(1, 2)
        )


@jax.jit(static_argnums=1)
def _features(tapes: Tape, history: int) -> Array:
    return over_tapes(lambda tape, side: market_features(tape._replace(books=facing(tape.books, side)), history), tapes)
