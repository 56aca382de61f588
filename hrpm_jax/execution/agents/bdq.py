"""The learned executor: the network's greedy actions, as child orders."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.actions import Actions, Branches, Options, first_best, pick
from hrpm_jax.execution.baselines import BySize, ByTick, Pegged, has_large_tick
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.features import PRIVATE_FEATURES, MarketFeatures, private_features
from hrpm_jax.execution.networks import BranchingNetwork, Encoder, Head
from hrpm_jax.execution.own_parts import OwnParts, TapeLayout, sample_tape
from hrpm_jax.market.tape import BUY, SELL, Book, Tape


class Stock(NamedTuple):
    """What an executor knows of its stock all day."""

    step_volume: Float[Array, ""]
    daily_volume: Float[Array, ""]
    large_tick: Bool[Array, ""]

    @staticmethod
    def of(tape: Tape) -> Stock:
        return Stock(tape.step_volume, tape.step_volume * tape.steps, has_large_tick(tape))


class Choice(NamedTuple):
    """The network's view of a state, or of an array of states. Savings are in step volatilities."""

    value: Float[Array, "*state"]
    """Minus the cost to go, for each lot left."""
    savings: Branches
    """Each action's saving on having no such order, for each lot that it orders, as [action, *state]."""
    options: Options

    @property
    def lots(self) -> Branches:
        """What each action orders. A price goes with the best quantity."""
        options, sizes = self.options, self.options.sizes
        rested, crossed = (pick(sizes, first_best(own * sizes)) for own in self.savings[1::2])
        return Branches(options.resting_orders(rested)[1], sizes, options.crossing_orders(crossed), sizes)

    @property
    def advantages(self) -> Branches:
        """Each action's saving in all."""
        return jax.tree.map(jnp.multiply, self.savings, self.lots)

    @property
    def greedy(self) -> Branches:
        """A tie goes to `FOLLOW`, so the untrained network is the rule."""
        return jax.tree.map(first_best, self.advantages)

    def child(self, actions: Branches) -> Child:
        return self.options.child(*self.options.orders(actions))


@struct.dataclass
class Policy:
    """All of the executor but its weights."""

    actions: Actions
    rule: BySize
    """The tuned `pegged`."""
    network: BranchingNetwork = struct.field(pytree_node=False)
    features: MarketFeatures = struct.field(pytree_node=False)
    feature_count: int = struct.field(pytree_node=False)

    @staticmethod
    def of(settings: ExecutionSettings, rule: BySize | None = None, layout: TapeLayout | None = None) -> Policy:
        """Without a tuned `rule`, it starts from `Pegged` at its defaults."""
        actions, own = Actions.of(settings), OwnParts.of(settings)
        if rule is None:
            pegged = jax.tree.map(lambda field: jnp.full(1, field), Pegged(actions.schedule))
            rule = BySize(jnp.ones(1), ByTick(pegged, pegged))
        network = BranchingNetwork(
            own.encoder or Encoder(settings.encoder_width),
            own.head or Head(settings.head_width),
            1 + sum(actions.counts),
        )
        features = MarketFeatures(settings.history, own.features)
        count = jax.eval_shape(features, sample_tape(layout or TapeLayout()), BUY).shape[1]
        return Policy(actions, rule, network, features, count)

    def init(self, key: PRNGKeyArray, models: int) -> Any:
        """Weights for one shared network, or for two a stock."""
        window = jnp.zeros((self.network.lookback, self.feature_count))
        keys = jax.random.split(key, models)
        return jax.vmap(self.network.init, (0, None, None))(keys, window, jnp.zeros(PRIVATE_FEATURES))

    def windows(self, features: Float[Array, "step feature"]) -> Float[Array, "step lookback feature"]:
        """What the encoder is shown at each step. Before the open, the features are 0."""
        if (lookback := self.network.lookback) == 1:
            return features[:, None]
        return jnp.pad(features, ((lookback - 1, 0), (0, 0)))[
            jnp.add.outer(*map(jnp.arange, (len(features), lookback)))
        ]

    def encode(self, params: Any, windows: Float[Array, "*step lookback feature"]) -> Float[Array, "*step unit"]:
        return jnp.vectorize(partial(self.network.apply, params, method="encode"), signature="(l,f)->(u)")(windows)

    def head(self, params: Any, market: Float[Array, "*state unit"], private: Float[Array, "*state feature"]) -> Array:
        apply = partial(self.network.apply, params, method="decide")
        return jnp.vectorize(apply, signature="(u),(f)->(o)")(market, private)

    def choose(
        self, head: Callable[[Array], Array], stock: Stock, book: Book, order: Order, step: Array, remaining: Array
    ) -> Choice:
        """`head` gives the network's outputs from the private features. `order.resting` is what is in the book."""
        plan = self.actions.schedule.plan(order, step, remaining)
        rule = self.rule.nearest(order, stock.daily_volume).act(stock.large_tick, book, order, step, remaining)
        private = private_features(order, step, remaining, book, plan, stock.step_volume)
        private += [jnp.float32(rule.quantity > 0), jnp.float32(rule.market_quantity > 0)]
        outputs = jnp.moveaxis(head(jnp.stack(jnp.broadcast_arrays(*private), axis=-1)), -1, 0)
        savings = Branches(*jnp.split(outputs[1:], np.cumsum(self.actions.counts[:-1])))
        return Choice(
            outputs[0], savings, self.actions.options(book, plan, remaining, order.resting, rule, stock.step_volume)
        )


@struct.dataclass
class Bdq:
    """An `Executor`, which acts on the mean of its seeds' outputs."""

    policy: Policy
    params: Any
    """As [seed, network, ...], with one network for all, or a buyer and a seller for each stock."""

    @staticmethod
    def of(policy: Policy, params: Any) -> Bdq:
        """From one seed's weights."""
        return Bdq(policy, jax.tree.map(lambda field: field[None], params))

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        shared = jax.tree.leaves(self.params)[0].shape[1] == 1
        model = None if shared else 2 * tape.stock + (side == SELL)
        windows = self.policy.windows(self.policy.features(tape, side))
        markets = jax.vmap(self.policy.encode, (0, None), 1)(self._weights(model), windows)
        return markets, jax.tree.map(partial(jnp.full, tape.steps + 1), (Stock.of(tape), model))

    @jax.numpy_rank_promotion("allow")
    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        markets, (stock, model) = seen

        def head(private: Array) -> Array:
            return jax.vmap(self.policy.head, (0, 0, None))(self._weights(model), markets, private).mean(axis=0)

        choice = self.policy.choose(head, stock, book, order, step, remaining)
        return choice.child(choice.greedy)

    def _weights(self, model: Array | None) -> Any:
        return jax.tree.map(lambda weights: weights[:, 0 if model is None else model], self.params)
