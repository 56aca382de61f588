"""The learned executor: the network's greedy actions, as child orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.actions import Actions, Plan, guarded, ladder_price, resting_prices
from hrpm_jax.execution.features import PRIVATE_FEATURES, feature_count, market_features, private_features
from hrpm_jax.execution.network import BranchingNetwork, Streams
from hrpm_jax.execution.orders import Child, Order
from hrpm_jax.market.tape import SELL, Book, Tape


class Choice(NamedTuple):
    """The network's view of one state."""

    streams: Streams
    plan: Plan
    sizes: Float[Array, " quantity"]
    """The lots that each quantity action would order."""

    def kinds(self) -> tuple["Kind", "Kind"]:
        """Resting and crossing, each at its best. The right size to rest is far too large to cross with."""

        def kind(prices: Array, quantities: Array) -> Kind:
            savings = quantities * self.sizes
            best = at_best(self.sizes, savings)
            return Kind(prices, savings, jnp.maximum(best, self.plan.pace), at_best(savings[1:], savings[1:]))

        resting, crossing = jnp.split(self.streams.price, [resting_prices(len(self.streams.price))])
        return kind(resting, self.streams.resting), kind(crossing, self.streams.crossing)

    @property
    def advantages(self) -> tuple[Float[Array, " price"], Float[Array, " quantity"]]:
        """The two branches, as savings in all. The quantity branch is for the greedy price's kind."""
        resting, crossing = self.kinds()
        prices = [
            kind.saving + (kind.prices - at_best(kind.prices, kind.prices)) * kind.lots for kind in (resting, crossing)
        ]
        return jnp.concatenate(prices), jnp.where(
            crossing.saving > resting.saving, crossing.quantities, resting.quantities
        )


class Kind(NamedTuple):
    prices: Float[Array, " price"]
    """The saving for each lot at each of this kind's prices."""
    quantities: Float[Array, " quantity"]
    """The saving in all of each quantity."""
    lots: Float[Array, ""]
    """The best quantity, but at least the pace."""
    saving: Float[Array, ""]
    """That of the best quantity other than none."""


def at_best(values: Array, scores: Array) -> Array:
    """`values[argmax(scores)]`, unrolled so that it fuses and vectorises across orders."""
    value, best = values[0], scores[0]
    for action in range(1, len(scores)):
        value, best = (
            jnp.where(scores[action] > best, values[action], value),
            jnp.maximum(scores[action], best),
        )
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

    def choose(
        self, params: Any, embedding: Array, order: Order, step: Array, remaining: Array, step_volume: Array
    ) -> Choice:
        plan = self.actions.plan(order, step, remaining)
        private = private_features(order, step, remaining, plan, step_volume)
        streams: Any = self.network.apply(params, embedding, private, method="head")
        return Choice(streams, plan, jnp.minimum(self.actions.multiples * plan.pace, plan.most))

    def child(self, choice: Choice, book: Book, scores: Sequence[Array] | None = None) -> Child:
        """The order that the greedy actions send, or those that lead in other scores of the two branches."""
        price, quantity = scores or choice.advantages
        limit_price = at_best(ladder_price(book, self.actions.positions), price)
        return guarded(limit_price, at_best(choice.sizes, quantity), book, choice.plan)


@struct.dataclass
class Bdq:
    """An `Executor`. `params` has a leading axis of one network, or of a buyer and a seller for each stock."""

    policy: Policy
    params: Any

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        models = len(jax.tree.leaves(self.params)[0])
        model = 0 if models == 1 else 2 * tape.stock + (side == SELL)
        embedding = self.policy.encode(self._weights(model), market_features(tape, self.policy.history))
        every = jnp.ones(tape.steps + 1, jnp.int32)
        return embedding, every * tape.step_volume, None if models == 1 else every * model

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        embedding, step_volume, model = seen
        params = self._weights(0 if model is None else model)
        choice = self.policy.choose(params, embedding, order, step, remaining, step_volume)
        return self.policy.child(choice, book)

    def _weights(self, model: Array | int) -> Any:
        return jax.tree.map(lambda weights: weights[model], self.params)
