"""The learned executor: the network's greedy actions, as child orders."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.actions import Actions, guarded, resting_prices
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.features import PRIVATE_FEATURES, feature_count, market_features, private_features
from hrpm_jax.execution.networks import BranchingNetwork, Rows, Streams
from hrpm_jax.execution.schedule import Plan
from hrpm_jax.market.tape import SELL, Book, Tape


class Kind(NamedTuple):
    """Resting or crossing."""

    prices: Rows
    """The saving for each lot at each of this kind's prices."""
    quantities: Rows
    """The saving in all of each quantity."""
    lots: Array
    """The best quantity, but at least the pace."""
    saving: Array
    """That of the best quantity other than none."""


class Choice(NamedTuple):
    """The network's view of a state, or of an array of states."""

    streams: Streams
    plan: Plan
    sizes: Rows
    """The lots that each quantity action would order."""

    def kinds(self) -> tuple[Kind, Kind]:
        """Resting and crossing, each at its best. The right size to rest is far too large to cross with."""

        def kind(prices: Rows, quantities: Rows) -> Kind:
            savings = [each * size for each, size in zip(quantities, self.sizes, strict=True)]
            return Kind(
                prices, savings, jnp.maximum(at_best(self.sizes, savings), self.plan.pace), _largest(savings[1:])
            )

        prices, resting = self.streams.price, resting_prices(len(self.streams.price))
        return kind(prices[:resting], self.streams.resting), kind(prices[resting:], self.streams.crossing)

    @property
    def advantages(self) -> tuple[Rows, Rows]:
        """The two branches, as savings in all. The quantity branch is for the greedy price's kind."""
        resting, crossing = kinds = self.kinds()
        best, crosses = [_largest(kind.prices) for kind in kinds], crossing.saving > resting.saving
        return (
            [
                kind.saving + (each - top) * kind.lots
                for kind, top in zip(kinds, best, strict=True)
                for each in kind.prices
            ],
            [jnp.where(crosses, *pair) for pair in zip(crossing.quantities, resting.quantities, strict=True)],
        )


def _largest(values: Rows) -> Array:
    return functools.reduce(jnp.maximum, values)


def at_best(values: Rows, scores: Rows) -> Array:
    """`values[argmax(scores)]`, unrolled so that it fuses and vectorises across orders."""
    value, best = values[0], scores[0]
    for other, score in zip(values[1:], scores[1:], strict=True):
        value, best = jnp.where(score > best, other, value), jnp.maximum(score, best)
    return value


@struct.dataclass
class Policy:
    """All of the executor but its weights."""

    actions: Actions
    network: BranchingNetwork = struct.field(pytree_node=False)
    history: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings) -> "Policy":
        return Policy(Actions.of(settings), BranchingNetwork.of(settings), settings.history)

    def init(self, key: PRNGKeyArray, models: int) -> Any:
        """Weights for one shared network, or for two a stock. Untrained, they cross at the schedule's pace."""
        market, private = jnp.zeros(feature_count(self.history)), [jnp.float32(0)] * PRIVATE_FEATURES
        params = jax.vmap(self.network.init, (0, None, None))(jax.random.split(key, models), market, private)
        prices = self.network.n_prices
        bias = params["params"]["streams"]["bias"]
        params["params"]["streams"]["bias"] = bias.at[:, [prices, prices + self.network.n_quantities + 2]].set(0.01)
        return params

    def encode(self, params: Any, features: Array) -> Array:
        return jnp.asarray(self.network.apply(params, features, method="encode"))

    def head(self, params: Any, inputs: Rows) -> Array:
        return jnp.asarray(self.network.apply(params, inputs, method="head"))

    def choose(
        self,
        head: Callable[[Rows], Rows],
        market: Rows,
        order: Order,
        step: Array,
        remaining: Array,
        step_volume: Array,
    ) -> Choice:
        """`head` is the network's, with its weights, and `market` is what it has encoded."""
        plan = self.actions.schedule.plan(order, step, remaining)
        outputs = head([*market, *private_features(order, step, remaining, plan, step_volume)])
        sizes = [jnp.minimum(multiple * plan.pace, plan.most) for multiple in self.actions.multiples]
        return Choice(self.network.named(outputs), plan, sizes)

    def child(self, choice: Choice, book: Book, scores: Sequence[Rows] | None = None) -> Child:
        """The order that the greedy actions send, or those that lead in other scores of the two branches."""
        price, quantity = scores or choice.advantages
        return guarded(at_best(self.actions.prices(book), price), at_best(choice.sizes, quantity), book, choice.plan)


@struct.dataclass
class Bdq:
    """An `Executor`. `params` has a leading axis of one network, or of a buyer and a seller for each stock."""

    policy: Policy
    params: Any

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        models = len(jax.tree.leaves(self.params)[0])
        model = 0 if models == 1 else 2 * tape.stock + (side == SELL)
        embedding = self.policy.network.infer(
            "encode", self._weights(model), market_features(tape, self.policy.history)
        )
        every = jnp.ones(tape.steps + 1, jnp.int32)
        return jnp.stack(embedding, axis=1), every * tape.step_volume, None if models == 1 else every * model

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        embedding, step_volume, model = seen
        head = functools.partial(self.policy.network.infer, "head", self._weights(0 if model is None else model))
        choice = self.policy.choose(head, list(embedding), order, step, remaining, step_volume)
        return self.policy.child(choice, book)

    def _weights(self, model: Array | int) -> Any:
        return jax.tree.map(lambda weights: weights[model], self.params)
