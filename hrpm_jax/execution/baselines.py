"""Rules to compare the learned executor with. Each is an `Executor`; `tuning.py` sets their fields.

All but the two references, `MarketOrder` and `Twap`, keep to the network's band about the schedule.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.execution.env import Child, Order, clipped
from hrpm_jax.execution.ladder import ladder_price
from hrpm_jax.execution.schedule import Plan, Schedule
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import Book, Tape

NEVER = 2.0
"""A threshold that no imbalance passes."""
_TAPER = 4
"""Near the deadline, at most this many times what the schedule has left may be left, so that no block falls due."""
_CROSSING_PACES = 4


class Blind:
    """For an executor that needs only the present book."""

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        return None


def within_band(limit_price: Array, quantity: Array, plan: Plan, at_market: Array | float = 0.0) -> Child:
    """The order, cut so as not to run ahead of the band. What falls behind it goes to market, and the order stays."""
    at_market = clipped(at_market, plan.least, plan.most)
    return Child(limit_price, clipped(plan.most - jnp.ceil(at_market), 0, quantity), at_market)


def overdue(plan: Plan, remaining: Array, lag: Array | float = 1.0, block: Array | float = 0.0) -> Array:
    """What is left beyond `lag` of the band, which narrows towards the deadline until it is `block` lots wide."""
    return plan.behind - clipped((_TAPER - 1) * (remaining - plan.behind), block, lag * plan.slack)


@struct.dataclass
class MarketOrder(Blind):
    """Everything at once."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(jnp.float32(MARKET), remaining)


@struct.dataclass
class Twap(Blind):
    """Market orders at the even pace."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return Child(jnp.float32(MARKET), remaining / jnp.maximum(order.deadline - step, 1))


@struct.dataclass
class Vwap:
    """Market orders that follow the trailing volume profile."""

    schedule: Schedule
    blend: Float[Array, ""]
    """The profile's weight. The rest goes to the even pace, which smooths it."""

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        """The share of the day's volume in each step, and from it to the deadline: on the profile, and evenly."""
        curves = jnp.stack([tape.profile, jnp.linspace(0, 1, tape.steps + 1)], axis=1)
        return jnp.diff(curves, axis=0, append=curves[-1:]), curves[order.deadline][None] - curves

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        now, left = (self.blend * shares[0] + (1 - self.blend) * shares[1] for shares in seen)
        plan = self.schedule.plan(order, step, remaining)
        return Child(jnp.float32(MARKET), clipped(remaining * now / jnp.maximum(left, 1e-9), plan.least, plan.most))


@struct.dataclass
class Passive(Blind):
    """Rests at a multiple of the pace, follows the touch, and crosses the spread when it falls behind."""

    schedule: Schedule
    position: Float[Array, ""]
    """Where it rests, as `ladder_price` counts: -1 is the touch and 0 a tick inside."""
    multiple: Float[Array, ""]
    lag: Float[Array, ""]
    """The share of the band by which it may fall behind."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        plan = self.schedule.plan(order, step, remaining)
        price = ladder_price(book, self.position)
        return within_band(price, self.multiple * plan.pace, plan, overdue(plan, remaining, self.lag))


@struct.dataclass
class Pegged(Blind):
    """Rests at or near the touch, leaves its order alone while it is there, and crosses when it falls behind."""

    schedule: Schedule
    position: Float[Array, ""] | float = -1.0
    """Where it joins, as `ladder_price` counts: -2 is the second level, -1 the touch and 0 a tick inside."""
    multiple: Float[Array, ""] | float = 32.0
    """The size that it shows, in steps at the schedule's pace."""
    patience: Float[Array, ""] | float = 0.0
    """The ticks by which the market may move away before it follows."""
    cancel_at: Float[Array, ""] | float = NEVER
    """It leaves the book while the touch's imbalance is this far against it, since its queue is about to give way."""
    cross_at: Float[Array, ""] | float = NEVER
    """It takes a few steps' worth while the imbalance is this far its way, since the price is about to leave."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        plan, resting = self.schedule.plan(order, step, remaining), order.resting
        bid, ask = (side.size[0].astype(jnp.float32) for side in (book.bids, book.asks))
        imbalance = (bid - ask) / jnp.maximum(bid + ask, 1)

        price = ladder_price(book, jnp.asarray(self.position))
        nearest, farthest = jnp.maximum(price, book.bids.price[0]), price - self.patience * book.tick
        stays = (resting.size > 0) & (resting.price <= nearest) & (resting.price >= farthest)
        size = jnp.ceil(self.multiple * plan.pace)
        # A second addition would cost the first its place, so it tops up only a single order that has half filled.
        size = jnp.where(stays & ((resting.added > 0) | (2 * resting.size > size)), resting.size, size)
        size = jnp.where(imbalance < -self.cancel_at, 0, size)

        early = jnp.where((imbalance > self.cross_at) & (plan.most >= 1), _CROSSING_PACES * plan.pace, 0)
        at_market = jnp.maximum(early, overdue(plan, remaining))
        child = within_band(jnp.where(stays, resting.price, price), size, plan, at_market)
        return child._replace(quantity=jnp.floor(child.quantity))


def has_large_tick(tape: Tape) -> Bool[Array, ""]:
    """Whether the price usually takes more than a step to move a tick, so that queues are long and places valuable."""
    return tape.books.tick[tape.first] >= tape.step_volatility


@struct.dataclass
class ByTick:
    """One `Blind` rule for small ticks, and another for large ones."""

    small: Any
    large: Any

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        return jnp.full(tape.steps + 1, has_large_tick(tape))

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        rule = jax.tree.map(lambda small, large: jnp.where(seen, large, small), self.small, self.large)
        return rule.act(None, book, order, step, remaining)


@struct.dataclass
class BySize:
    """A rule that was tuned for each of some order sizes. An order is worked as the nearest of them was."""

    sizes: Float[Array, " size"]
    """As fractions of the usual daily volume."""
    rule: Any
    """Each of its arrays has a leading axis of sizes."""

    def nearest(self, order: Order, daily_volume: Array) -> Any:
        lots, quantity = jnp.round(self.sizes * daily_volume).clip(1), jnp.maximum(order.quantity, 1)
        place = (quantity > jnp.sqrt(lots[:-1] * lots[1:])).sum()
        return jax.tree.map(lambda field: jax.lax.select_n(place, *jnp.asarray(field)), self.rule)

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        volume = tape.step_volume * tape.steps
        return self.nearest(order, volume).observe(tape, side, order), jnp.full(tape.steps + 1, volume)

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        return self.nearest(order, seen[1]).act(seen[0], book, order, step, remaining)


@struct.dataclass
class SubmitAndLeave:
    """All that the band allows, at one limit price fixed at the start."""

    schedule: Schedule
    offset: Float[Array, ""]
    """The price above the starting touch, in step volatilities, and rounded down to the tick."""

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        at_start = tape.books.bids.price[order.start, 0], tape.books.tick[order.start], tape.step_volatility
        return [jnp.where(jnp.arange(tape.steps + 1) >= order.start, each, 1) for each in at_start]

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        bid, tick, volatility = seen
        limit_price = bid + tick * jnp.floor(self.offset * volatility / tick)
        return within_band(limit_price, remaining, self.schedule.plan(order, step, remaining))


@struct.dataclass
class Nevmyvaka(Blind):
    """Nevmyvaka, Feng and Kearns (2006): all that the band allows, at a price looked up by time and inventory."""

    schedule: Schedule
    positions: Float[Array, "time inventory"]
    """Inventories are evenly spaced across the band."""

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        (times, inventories), (low, high) = self.positions.shape, self.schedule.band_at(order, step)
        time = (step - order.start) * times // jnp.maximum(order.deadline - order.start, 1)
        inventory = jnp.ceil((remaining - low) / jnp.maximum(high - low, 1) * inventories).astype(jnp.int32) - 1
        position = self.positions[time.clip(0, times - 1), inventory.clip(0, inventories - 1)]
        return within_band(ladder_price(book, position), remaining, self.schedule.plan(order, step, remaining))


@struct.dataclass
class OneOf:
    """Whichever rule `choice` numbers. Under `vmap`, one compiled program then works orders by all of them."""

    rules: tuple[Any, ...]
    choice: Int[Array, ""]

    def observe(self, tape: Tape, side: Array, order: Order) -> Any:
        return [rule.observe(tape, side, order) for rule in self.rules]

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Array) -> Child:
        children = [rule.act(own, book, order, step, remaining) for rule, own in zip(self.rules, seen, strict=True)]
        child = children[0]
        for number, other in enumerate(children[1:], 1):
            child = jax.tree.map(partial(jnp.where, self.choice == number), other, child)
        return child
