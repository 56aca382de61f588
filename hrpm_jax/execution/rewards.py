"""What training maximises: minus the markout, or a reward of the user's own."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.execution import env
from hrpm_jax.execution.env import Order, Result, TimeStep


class StepOutcome(NamedTuple):
    """What one step of an order came to. Costs are in basis points of the whole order, and lots are shares of it."""

    markout_bps: Float[Array, ""]
    """The fills against the later mid, with the pace charge and the exchange's fees."""
    paid_bps: Float[Array, ""]
    """The same against the present mid."""
    taken: Float[Array, ""]
    """What crossed the spread."""
    rested: Float[Array, ""]
    """What filled as it rested."""
    remaining: Float[Array, ""]
    """What is left after the step."""
    time_left: Float[Array, ""]
    """The share of the order's window that is left after the step."""
    messages: Float[Array, ""]
    """New orders, cancels and cuts in size."""


Reward = Callable[[StepOutcome], Array]
"""From a step's outcome to its reward, in basis points of the order."""


def step_cost(reward: Reward | None, order: Order, price: Array, now: TimeStep, left: Array, result: Result) -> Array:
    """Minus a step's reward, as price times lots. It takes arrays of steps or states too.

    Args:
        reward: The user's own, or None for minus the markout.
        order: The parent order.
        price: The mid at the order's start, of which costs are basis points.
        now: The step.
        left: The lots that were left before it.
        result: What `env.step` made of it.
    """
    markout = env.markout(result, now)
    if reward is None:
        return markout
    per_lot = 1 / jnp.maximum(order.quantity, 1)
    per_bp = 1e4 * per_lot / jnp.abs(price)
    fields = jnp.broadcast_arrays(
        markout * per_bp,
        result.paid_over_mid * per_bp,
        result.fill.taken * per_lot,
        result.fill.rested * per_lot,
        (left - result.fill.quantity) * per_lot,
        (order.deadline - now.step - 1).clip(0) / jnp.maximum(order.deadline - order.start, 1),
        jnp.float32(result.messages.orders + result.messages.changes),
    )
    rewards = jax.vmap(reward)(StepOutcome(*map(jnp.ravel, fields))).reshape(fields[0].shape)
    working = (now.step >= order.start) & (now.step <= order.deadline) & (left > 0)
    return jnp.where(working, -rewards / per_bp, 0)
