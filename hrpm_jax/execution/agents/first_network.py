"""The network of runs in formats 1 and 2, which is loaded and asked, but no longer trained.

It does not see its place in the queue, starts from TWAP, and sends fractions of a lot.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.actions import Actions, first_best, pick
from hrpm_jax.execution.env import Child, Order
from hrpm_jax.execution.features import market_features, schedule_features
from hrpm_jax.execution.ladder import ladder_prices, resting_prices
from hrpm_jax.execution.own_parts import TapeLayout, sample_tape
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import SELL, Book, Tape

_PRIVATE_FEATURES = 4


@struct.dataclass
class FirstNetwork:
    """An `Executor`. `params` has a leading axis of one network, or of a buyer and a seller for each stock."""

    actions: Actions
    params: Any
    history: int = struct.field(pytree_node=False)

    @staticmethod
    def shapes(settings: ExecutionSettings, models: int) -> Any:
        features = jax.eval_shape(
            lambda tape: market_features(tape, settings.history), sample_tape(TapeLayout())
        ).shape[1]
        layers = {
            "encoder": (features, settings.encoder_width),
            "joint": (settings.encoder_width + _PRIVATE_FEATURES, settings.head_width),
            "hidden": (settings.head_width, settings.head_width),
            "streams": (settings.head_width, 1 + settings.n_prices + 2 * settings.n_quantities),
        }

        def weights(*shape: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((models, *shape), jnp.float32)

        return {"params": {name: {"kernel": weights(*own), "bias": weights(own[1])} for name, own in layers.items()}}

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        model = None if len(jax.tree.leaves(self.params)[0]) == 1 else 2 * tape.stock + (side == SELL)
        market = jax.vmap(lambda row: self._layer("encoder", model, row))(market_features(tape, self.history))
        return jax.nn.relu(market), jax.tree.map(lambda each: jnp.full(len(market), each), (tape.step_volume, model))

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        (market, (step_volume, model)), actions = seen, self.actions
        plan = actions.schedule.plan(order, step, remaining)
        units = jnp.concatenate([market, jnp.stack(schedule_features(order, step, remaining, plan, step_volume))])
        for name in ("joint", "hidden"):
            units = jax.nn.relu(self._layer(name, model, units))
        scores, savings = jnp.split(self._layer("streams", model, units)[1:], [actions.n_prices])

        sizes = jnp.minimum(actions.multiples * plan.pace, plan.most)
        resting, crossing = (each * sizes for each in jnp.split(savings, 2))
        crosses = crossing[1:].max() > resting[1:].max()
        allowed = (jnp.arange(len(scores)) >= resting_prices(len(scores))) == crosses
        price = pick(ladder_prices(book, len(scores)), first_best(jnp.where(allowed, scores, -jnp.inf)))
        lots = pick(sizes, first_best(jnp.where(crosses, crossing, resting)))
        # An order that falls behind the band goes to market.
        late, catch_up = plan.least > 0, jnp.maximum(plan.least, jnp.where(price >= book.asks.price[0], lots, 0))
        return Child(jnp.where(late, MARKET, price), jnp.where(late, catch_up, lots))

    def _layer(self, name: str, model: Array | None, inputs: Array) -> Array:
        own = jax.tree.map(lambda weights: jnp.asarray(weights)[0 if model is None else model], self.params["params"])
        return jnp.dot(inputs, own[name]["kernel"], precision="highest") + own[name]["bias"]
