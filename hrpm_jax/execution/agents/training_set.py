"""What both of the executor's learners train on: tapes with their features, and orders drawn on them."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import Settings
from hrpm_jax.execution.agents.bdq import Bdq, Policy, Stock
from hrpm_jax.execution.agents.marks import training_gains
from hrpm_jax.execution.env import ExecutionParams, Order, TimeStep
from hrpm_jax.execution.evaluate import order_of_size, over_tapes
from hrpm_jax.execution.features import MarketFeatures
from hrpm_jax.execution.own_parts import OwnParts, TapeLayout
from hrpm_jax.execution.rewards import Reward, step_cost
from hrpm_jax.execution.rollout import window_of, work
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
    features: Float[Array, "*tape side step feature"]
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
    """Those of validation."""
    size_range: Float[Array, " 2"]
    """The least and the most of a day's volume that a training order is for."""
    execution_params: ExecutionParams
    discount: Float[Array, ""]
    models: int = struct.field(pytree_node=False)
    counts: tuple[int, int] = struct.field(pytree_node=False)
    """Of training and validation tapes, without any that only pad them."""
    reward: Reward | None = struct.field(pytree_node=False)
    state_bytes: int = struct.field(pytree_node=False)
    encoder_bytes: int = struct.field(pytree_node=False)
    """Estimates, with gradients, for one private state and for one step's encoding."""

    @staticmethod
    def of(
        settings: Settings,
        tapes: Tape,
        validation: Tape,
        execution_params: ExecutionParams,
        stocks: int,
        counts: tuple[int, int] | None = None,
    ) -> TrainingSet:
        execution, counts = settings.execution, counts or (len(tapes.first), len(validation.first))
        policy = Policy.of(execution, layout=TapeLayout(tapes.books.bids.size.shape[-1], settings.data.book_columns))
        width, network = policy.feature_count, policy.network
        devices.require(8 * width * tapes.profile.size / jax.device_count(), "the training tapes' features")
        marks = (steps_in(minutes * 60, settings) for minutes in (execution.mark_minutes, execution.exact_mark_minutes))
        features, gains, outlines = _prepared(tapes, policy.features, counts[0], *marks)
        return TrainingSet(
            policy,
            Batch(tapes, features, gains),
            outlines,
            validation,
            jnp.asarray(np.array(execution.sizes, np.float32)),
            jnp.asarray(
                np.array([min(execution.sizes) / _BELOW_SIZES, max(execution.sizes) * _ABOVE_SIZES], np.float32)
            ),
            execution_params,
            jnp.float32(execution.discount),
            execution.networks(stocks),
            counts,
            OwnParts.of(execution).reward,
            4 * (64 + 3 * execution.encoder_width + 6 * execution.head_width + 8 * network.outputs),
            4 * network.lookback * (width + 8 * execution.encoder_width),
        )

    def under(self, policy: Policy, discount: float = 1.0) -> TrainingSet:
        """The same tapes, for a policy with the same features."""
        return replace(self, policy=jax.device_put(policy), discount=jnp.float32(discount))

    def draw(self, key: PRNGKeyArray, model: Int[Array, ""]) -> EpisodeSpec:
        """An order for one of the networks. Half have the whole window; the rest a random part of it."""
        uniforms, tapes, count = jax.random.uniform(key, (6,)), self.outlines, self.counts[0]
        low, high, side = jnp.int32(0), jnp.int32(count), (uniforms[0] < 0.5).astype(jnp.int32)
        if self.models > 1:
            low, high = jnp.searchsorted(tapes.stock[:count], model // 2 + jnp.arange(2), method="compare_all")
            side = model % 2
        index = low + (uniforms[1] * (high - low)).astype(jnp.int32)
        first, last = tapes.first[index], tapes.last[index]
        whole = jnp.minimum(self.execution_params.span, last - first)
        length = jnp.where(uniforms[2] < 0.5, whole, jnp.ceil(whole * (0.5 + uniforms[3] / 2)).astype(jnp.int32))
        start = first + (uniforms[4] * (last - first - length + 1)).astype(jnp.int32)
        smallest, largest = self.size_range
        size = smallest * (largest / smallest) ** uniforms[5]
        quantity = jnp.round(size * tapes.step_volume[index] * self.batch.tape.steps * length / whole).clip(1)
        return EpisodeSpec(index, side, Order(quantity, start, start + length))

    def outline(self, spec: EpisodeSpec) -> Tape:
        return jax.tree.map(lambda field: field[spec.tape], self.outlines)

    def time_step(self, spec: EpisodeSpec, step: Int[Array, ""]) -> TimeStep:
        """One step of an episode's tape, facing its side, with the gain that training marks fills against."""
        tape = self.batch.tape
        row = jax.tree.map(lambda field: field[spec.tape, step], (tape.books, tape.traded, tape.flow, tape.arrival))
        book, traded, flow, arrival = facing(row, jnp.array(SIDES)[spec.side])
        return TimeStep(step, book, traded, flow, arrival, self.batch.gains[spec.tape, spec.side, step])

    def window(self, spec: EpisodeSpec, step: Int[Array, ""]) -> Float[Array, "lookback feature"]:
        """One row of `Policy.windows`."""
        steps = step + jnp.arange(1 - self.policy.network.lookback, 1)
        # On a device's share of the seeds, JAX can index the dealt-out tapes by single numbers only.
        rows = jax.vmap(lambda row: self.batch.features[spec.tape, spec.side, row])(steps)
        return jnp.where(steps[:, None] >= 0, rows, 0)

    def arrival_price(self, spec: EpisodeSpec) -> Float[Array, ""]:
        return self.batch.tape.books.mid[spec.tape, spec.order.start]

    def stock(self, spec: EpisodeSpec) -> Stock:
        return jax.tree.map(lambda field: field[spec.tape], jax.vmap(Stock.of)(self.batch.tape))

    def score(self, weights: Any) -> Float[Array, " tape"]:
        """The mean reward of an order on each validation tape, in basis points: by default, minus its markout."""
        executor, params = Bdq.of(self.policy, weights), self.execution_params

        def on(tape: Tape, side: Array, size: Array) -> Array:
            order = order_of_size(tape, size, params)
            window, price = window_of(executor, tape, side, order, params), tape.books.mid[order.start]
            outcome, results = work(executor, window, order, tape, params)
            cost = outcome.markout
            if self.reward:
                left = order.quantity - results.fill.quantity.cumsum() + results.fill.quantity
                cost = step_cost(self.reward, order, price, window.market, left, results).sum()
            return -1e4 * cost / (order.quantity * price)

        def at_sizes(tape: Tape, side: Array) -> Array:
            return jax.vmap(partial(on, tape, side))(self.sizes)

        return over_tapes(at_sizes, self.validation, len(self.sizes))[: self.counts[1]].mean(axis=(1, 2))


@jax.jit(static_argnums=1)
def _prepared(
    tapes: Tape, features: MarketFeatures, count: int, mark_steps: int, exact_steps: int
) -> tuple[Array, Array, Tape]:
    seen = over_tapes(lambda tape, side: features(policy_view(facing(tape, side)), side), tapes, gather=False)
    return seen, training_gains(tapes, seen, count, mark_steps, exact_steps), devices.whole(tapes.only("traded"))
