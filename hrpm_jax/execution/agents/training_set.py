"""What both of the executor's learners train on: tapes with their features, and orders drawn on them."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import ExecutionSettings, Settings
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.agents.marks import training_gains
from hrpm_jax.execution.env import ExecutionParams, Order, TimeStep
from hrpm_jax.execution.evaluate import evaluate, over_tapes
from hrpm_jax.execution.features import feature_count, market_features
from hrpm_jax.market.history import steps_in
from hrpm_jax.market.tape import SIDES, Tape, facing, policy_view

_BELOW_SIZES, _ABOVE_SIZES = 10.0, 3.0
"""Training orders reach this many times below and above the sizes on which executors are compared."""


class EpisodeSpec(NamedTuple):
    """A training order, and where it is worked."""

    tape: Int[Array, ""]
    side: Int[Array, ""]
    """A place in `SIDES`."""
    order: Order


class Batch(NamedTuple):
    """Training tapes, with what each side sees of them and is marked against."""

    tape: Tape
    features: Float[Array, "*tape side feature step"]
    gains: Float[Array, "*tape side step"]


@struct.dataclass
class TrainingSet:
    policy: Policy
    batch: Batch
    """Training days, in order of stock, dealt out to the devices."""
    outlines: Tape
    """The same tapes without their books, whole on every device."""
    validation: Tape
    sizes: Float[Array, " size"]
    execution_params: ExecutionParams
    discount: Float[Array, ""]
    models: int = struct.field(pytree_node=False)
    counts: tuple[int, int] = struct.field(pytree_node=False)
    """Of training and validation tapes, without any that only pad them."""

    @staticmethod
    def of(
        settings: Settings,
        tapes: Tape,
        validation: Tape,
        execution_params: ExecutionParams,
        stocks: int,
        counts: tuple[int, int] | None = None,
    ) -> "TrainingSet":
        execution, counts = settings.execution, counts or (len(tapes.first), len(validation.first))
        devices.require(
            8 * feature_count(execution.history) * tapes.profile.size / jax.device_count(),
            "the training tapes' features",
        )
        marks = (steps_in(minutes * 60, settings) for minutes in (execution.mark_minutes, execution.exact_mark_minutes))
        features, gains, outlines = _prepared(tapes, execution.history, counts[0], *marks)
        return TrainingSet(
            Policy.of(execution),
            Batch(tapes, features, gains),
            outlines,
            validation,
            jnp.asarray(np.array(execution.sizes, np.float32)),
            execution_params,
            jnp.float32(execution.discount),
            2 * stocks if execution.per_stock else 1,
            counts,
        )

    def under(self, execution: ExecutionSettings) -> "TrainingSet":
        """The same tapes, for other actions or another discount."""
        return replace(self, policy=Policy.of(execution), discount=jnp.float32(execution.discount))

    def draw(self, key: PRNGKeyArray, model: Int[Array, ""]) -> EpisodeSpec:
        """An order for one of the networks. Half have the whole window; the rest a random part of it."""
        uniforms, tapes = jax.random.uniform(key, (6,)), self.outlines
        low, high, side = 0, self.counts[0], (uniforms[0] < 0.5).astype(jnp.int32)
        if self.models > 1:
            low, high = jnp.searchsorted(tapes.stock[:high], model // 2 + jnp.arange(2), method="compare_all")
            side = model % 2
        index = low + (uniforms[1] * (high - low)).astype(jnp.int32)
        first, last = tapes.first[index], tapes.last[index]
        whole = jnp.minimum(self.execution_params.span, last - first)
        length = jnp.where(uniforms[2] < 0.5, whole, jnp.ceil(whole * (0.5 + uniforms[3] / 2)).astype(jnp.int32))
        start = first + (uniforms[4] * (last - first - length + 1)).astype(jnp.int32)
        smallest, largest = self.sizes.min() / _BELOW_SIZES, self.sizes.max() * _ABOVE_SIZES
        size = smallest * (largest / smallest) ** uniforms[5]
        quantity = jnp.maximum(size * tapes.step_volume[index] * self.batch.tape.steps * length / whole, 1)
        return EpisodeSpec(index, side, Order(quantity, start, start + length))

    def outline(self, spec: EpisodeSpec) -> Tape:
        return jax.tree.map(lambda field: field[spec.tape], self.outlines)

    def time_step(self, spec: EpisodeSpec, step: Int[Array, ""]) -> TimeStep:
        """One step of an episode's tape, facing its side, with the gain that training marks fills against."""
        tape = self.batch.tape
        row = jax.tree.map(lambda field: field[spec.tape, step], (tape.books, tape.traded, tape.flow, tape.arrival))
        book, traded, flow, arrival = facing(row, jnp.array(SIDES)[spec.side])
        return TimeStep(step, book, traded, flow, arrival, self.batch.gains[spec.tape, spec.side, step])

    def score(self, params: Any) -> Float[Array, " tape"]:
        """Minus the mean markout on each validation tape, in basis points."""
        costs = evaluate(Bdq(self.policy, params), self.validation, self.sizes, self.execution_params)
        return -costs.markout_bps[: self.counts[1]].mean(axis=(1, 2))


@jax.jit(static_argnums=1)
def _prepared(tapes: Tape, history: int, count: int, mark_steps: int, exact_steps: int) -> tuple[Array, Array, Tape]:
    def seen(tape: Tape, side: Array) -> Array:
        return jnp.stack(market_features(policy_view(facing(tape, side)), history))

    features = over_tapes(seen, tapes, gather=False)
    outlines = devices.whole(tapes.only("traded"))
    return features, training_gains(tapes, features, count, mark_steps, exact_steps), outlines
