"""What both of the executor's learners practise on: training tapes, drawn orders and fractional fills."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import ExecutionSettings, Settings
from hrpm_jax.execution.bdq import Bdq, Policy
from hrpm_jax.execution.evaluate import evaluate, over_tapes
from hrpm_jax.execution.features import feature_count, market_features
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


class Lesson(NamedTuple):
    """Training tapes, with what each side sees of them and is marked against."""

    tape: Tape
    features: Float[Array, "*tape side feature step"]
    gains: Float[Array, "*tape side step"]


@struct.dataclass
class Practice:
    policy: Policy
    lessons: Lesson
    """Training days, in order of stock, dealt out to the devices."""
    outlines: Tape
    """The same tapes without their books, whole on every device."""
    validation: Tape
    sizes: Float[Array, " size"]
    terms: Terms
    discount: Float[Array, ""]
    models: int = struct.field(pytree_node=False)
    counts: tuple[int, int] = struct.field(pytree_node=False)
    """Of training and validation tapes, without any that only pad them."""

    @staticmethod
    def of(
        settings: Settings,
        tapes: Tape,
        validation: Tape,
        terms: Terms,
        stocks: int,
        counts: tuple[int, int] | None = None,
    ) -> "Practice":
        execution, counts = settings.execution, counts or (len(tapes.first), len(validation.first))
        devices.require(
            8 * feature_count(execution.history) * tapes.profile.size / jax.device_count(),
            "the training tapes' features",
        )
        marks = (steps_in(minutes * 60, settings) for minutes in (execution.mark_minutes, execution.exact_mark_minutes))
        features, gains, outlines = _prepared(tapes, execution.history, counts[0], *marks)
        return Practice(
            Policy.of(execution),
            Lesson(tapes, features, gains),
            outlines,
            validation,
            jnp.asarray(np.array(execution.sizes, np.float32)),
            terms,
            jnp.float32(execution.discount),
            2 * stocks if execution.per_stock else 1,
            counts,
        )

    def under(self, execution: ExecutionSettings) -> "Practice":
        """The same tapes, for other actions or another discount."""
        return replace(self, policy=Policy.of(execution), discount=jnp.float32(execution.discount))

    def draw(self, key: PRNGKeyArray, model: Int[Array, ""]) -> Task:
        """An order for one of the networks. Half have the whole window; the rest a random part of it."""
        dice, tapes = jax.random.uniform(key, (6,)), self.outlines
        low, high, side = 0, self.counts[0], (dice[0] < 0.5).astype(jnp.int32)
        if self.models > 1:
            low, high = jnp.searchsorted(tapes.stock[:high], model // 2 + jnp.arange(2), method="compare_all")
            side = model % 2
        index = low + (dice[1] * (high - low)).astype(jnp.int32)
        first, last = tapes.first[index], tapes.last[index]
        whole = jnp.minimum(self.terms.span, last - first)
        length = jnp.where(dice[2] < 0.5, whole, jnp.ceil(whole * (0.5 + dice[3] / 2)).astype(jnp.int32))
        start = first + (dice[4] * (last - first - length + 1)).astype(jnp.int32)
        smallest, largest = self.sizes.min() / _BELOW_SIZES, self.sizes.max() * _ABOVE_SIZES
        size = smallest * (largest / smallest) ** dice[5]
        quantity = jnp.maximum(size * tapes.step_volume[index] * self.lessons.tape.steps * length / whole, 1)
        return Task(index, side, Order(quantity, start, start + length))

    def attempt(self, child: Child, now: Moment, tape: Tape) -> tuple[Array, Array]:
        """The lots that a child order fills, and their markout in step volatilities.

        A fraction of a lot is, on average, a whole lot sent that fraction of the time.
        """
        fill = match(now.book, child.limit_price, jnp.maximum(child.quantity, 1))
        share = jnp.minimum(child.quantity, 1)
        cost = markout(fill, now, tape, self.terms.pace_rate) * (1 / tape.step_volatility)
        return share * fill.quantity, share * cost

    def score(self, params: Any) -> Float[Array, " tape"]:
        """Minus the mean markout on each validation tape, in basis points."""
        costs = evaluate(Bdq(self.policy, params), self.validation, self.sizes, self.terms)
        return -costs.markout_bps[: self.counts[1]].mean(axis=(1, 2))


@jax.jit(static_argnums=1)
def _prepared(tapes: Tape, history: int, count: int, mark_steps: int, exact_steps: int) -> tuple[Array, Array, Tape]:
    def seen(tape: Tape, side: Array) -> Array:
        return jnp.stack(market_features(tape._replace(books=facing(tape.books, side)), history))

    features = over_tapes(seen, tapes, gather=False)
    outlines = devices.whole(tapes._replace(books=None, profile=None))  # type: ignore[arg-type]
    return features, training_gains(tapes, features, count, mark_steps, exact_steps), outlines
