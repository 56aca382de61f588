"""Dueling Q-values and their one-step targets, for one branch of one transition."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float


def q_values(value: Array, advantages: Float[Array, " action"], centre: Literal["mean", "max"]) -> Array:
    """Q_d = V + Adv_d - mean(Adv_d) of the HRPM paper; with `max`, Eq. 10 of the Dueling DQN report."""
    return value + advantages - (advantages.mean() if centre == "mean" else advantages.max())


def double_q_target(reward: Array, discount: Array, online_next: Array, target_next: Array) -> Float[Array, ""]:
    """Eq. 5: the online network picks the next action, and the target network values it."""
    return jax.lax.stop_gradient(reward + discount * target_next[jnp.argmax(online_next)])


def td_loss(errors: Float[Array, " branch"], huber: float | None) -> Float[Array, ""]:
    """Eq. 6, the mean over branches of the squared error; with a threshold, the report's Eq. 7."""
    return (errors**2 if huber is None else optax.huber_loss(errors, delta=huber)).mean()
