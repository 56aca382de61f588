"""Rules to compare the learned executor with. Each is an `Executor`; `tuning.py` sets their fields."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.execution.actions import ladder_price
from hrpm_jax.execution.orders import Child, Order
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book, Tape


class _Blind:
    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        return None


@struct.dataclass
class MarketOrder(_Blind):
    """Everything at once."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(jnp.float32(MARKET), remaining)


@struct.dataclass
class Twap(_Blind):
    """Market orders at the even pace."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(jnp.float32(MARKET), remaining / jnp.maximum(order.deadline - step, 1))


@struct.dataclass
class Vwap:
    """Market orders that follow the trailing volume profile."""

    blend: Float[Array, ""]
    """The profile's weight. The rest goes to the even pace, which smooths it."""

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        curve = self.blend * tape.profile + (1 - self.blend) * jnp.linspace(0, 1, tape.steps + 1)
        return jnp.diff(curve, append=curve[-1]) / jnp.maximum(curve[order.deadline] - curve, 1e-9)

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(jnp.float32(MARKET), remaining * seen)


@struct.dataclass
class Passive(_Blind):
    """Rests at a multiple of the even pace, and crosses the spread when it falls behind."""

    position: Float[Array, ""]
    """Where it rests, as `ladder_price` counts: -1 is the touch and 0 a tick inside."""
    multiple: Float[Array, ""]
    lag: Float[Array, ""]
    """How far behind the even schedule it may fall, as a share of the order. It tapers to the deadline."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        steps_left = jnp.maximum(order.deadline - step, 1)
        due = (steps_left - 1) / jnp.maximum(order.deadline - order.start, 1)
        behind = remaining - order.quantity * jnp.minimum(due + self.lag, 4 * due)
        return Child(
            jnp.where(behind > 0, MARKET, ladder_price(book, self.position)),
            jnp.where(behind > 0, behind, self.multiple * remaining / steps_left),
        )


@struct.dataclass
class SubmitAndLeave:
    """All that is left, at one limit price fixed at the start. The deadline takes the rest."""

    offset: Float[Array, ""]
    """The price above the starting touch, in step volatilities, and rounded down to the tick."""

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        bid, tick = tape.books.bids.price[order.start, 0], tape.books.tick[order.start]
        limit_price = bid + tick * jnp.floor(self.offset * tape.step_volatility / tick)
        return jnp.where(jnp.arange(tape.steps + 1) >= order.start, limit_price, 0)

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(seen, remaining)


@struct.dataclass
class Nevmyvaka(_Blind):
    """Nevmyvaka, Feng and Kearns (2006): all that is left, at a price looked up by time and inventory."""

    positions: Float[Array, "time inventory"]

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        times, inventories = self.positions.shape
        time = (step - order.start) * times // jnp.maximum(order.deadline - order.start, 1)
        inventory = jnp.ceil(remaining / jnp.maximum(order.quantity, 1) * inventories).astype(jnp.int32) - 1
        position = self.positions[time.clip(0, times - 1), inventory.clip(0, inventories - 1)]
        return Child(ladder_price(book, position), remaining)
