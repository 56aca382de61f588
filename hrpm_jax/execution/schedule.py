"""The schedule that an order follows, and the band about it within which the network and the rules must stay."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.env import Order, clipped

_LEAST_SLACK = 2
"""Lots. Whole lots alone put an order up to one lot off its schedule."""


class Plan(NamedTuple):
    """Where an order stands against its schedule at one step, in lots."""

    pace: Float[Array, ""]
    """What the schedule would trade now, of what is left."""
    due: Float[Array, ""]
    """What would be left had the schedule been kept."""
    slack: Float[Array, ""]
    """How far from that the band reaches."""
    behind: Float[Array, ""]
    """What must be traded now to be on the schedule at the next step. It is negative for an order that is ahead."""
    least: Float[Array, ""]
    """What must be traded now to stay in the band."""
    most: Float[Array, ""]


@struct.dataclass
class Schedule:
    band: Float[Array, ""]
    urgency: Float[Array, ""]
    """Almgren and Chriss's kappa T: the root of the risk aversion."""

    @staticmethod
    def of(settings: ExecutionSettings) -> Schedule:
        return Schedule(
            *(jnp.asarray(np.float32(each)) for each in (settings.band, max(settings.risk_aversion**0.5, 1e-3)))
        )

    def share_left(self, order: Order, step: Array) -> Float[Array, ""]:
        """Almgren and Chriss's sinh(urgency * time left) / sinh(urgency), which is even at no urgency."""
        left = ((order.deadline - step) / jnp.maximum(order.deadline - order.start, 1)).clip(0, 1)
        return jnp.exp(self.urgency * (left - 1)) * jnp.expm1(-2 * self.urgency * left) / jnp.expm1(-2 * self.urgency)

    def slack(self, order: Order) -> Float[Array, ""]:
        return jnp.maximum(self.band * order.quantity, _LEAST_SLACK)

    def band_at(self, order: Order, step: Array) -> tuple[Array, Array]:
        """The least and the most that can be left at a step."""
        due, slack = order.quantity * self.share_left(order, step), self.slack(order)
        return jnp.maximum(due - slack, 0), jnp.minimum(due + slack, order.quantity)

    def plan(self, order: Order, step: Array, remaining: Float[Array, ""]) -> Plan:
        now, then, slack = self.share_left(order, step), self.share_left(order, step + 1), self.slack(order)
        behind = remaining - then * order.quantity
        # 1 - then / now, in a form that does not lose its digits to the subtraction.
        length = jnp.maximum(order.deadline - order.start, 1)
        left, rate = (order.deadline - step).clip(1, length), self.urgency / length
        pace = remaining * (jnp.expm1(-rate) * (1 + jnp.exp(rate * (1 - 2 * left))) / jnp.expm1(-2 * rate * left))
        least, most = clipped(behind - slack, 0, remaining), clipped(behind + slack, 0, remaining)
        return Plan(pace, now * order.quantity, slack, behind, least, most)
