"""The matching engine: one buy order against one step of a tape (Definitions 4 and 5).

A sale is a buy on the mirrored book. Quantities are int32 lots, or float32 where a learner wants fractions. Our orders
do not change the recorded market. The levels are unrolled, so that XLA makes one pass over the orders for all of them.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num

from hrpm_jax.market.tape import MOST_LOTS, Book, Flow, Levels

MARKET = float("inf")
"""The limit price of a market order."""
BACK = MOST_LOTS
"""The size ahead of an order that has just joined, or whose queue has never been in view."""
Barrier = Callable[[Any], Any]


def _unchanged(arrays: Any) -> Any:
    return arrays


class Resting(NamedTuple):
    """What we have in the book: up to two orders at one price, since size that is added joins at the back."""

    price: Float[Array, ""]
    size: Num[Array, ""]
    """Lots in all. With none, the other fields mean nothing."""
    ahead: Num[Array, ""]
    """Others' lots in front of the first order."""
    added: Num[Array, ""]
    """The part of `size` that is the second order."""
    ahead_of_added: Num[Array, ""]
    """Others' lots in front of that one."""

    @staticmethod
    def nothing(like: Num[Array, ""]) -> Resting:
        none = jnp.zeros_like(like)
        return Resting(none.astype(jnp.float32), none, none, none, none)


class Fill(NamedTuple):
    taken: Num[Array, ""]
    """Lots that crossed the spread."""
    rested: Num[Array, ""]
    """Lots filled while waiting at the limit price."""
    taken_premium: Float[Array, ""]
    """What the first cost over the mid: price times lots. Small, and so exact where a notional is not."""
    rested_premium: Float[Array, ""]

    @property
    def quantity(self) -> Num[Array, ""]:
        return self.taken + self.rested

    @property
    def premium(self) -> Float[Array, ""]:
        return self.taken_premium + self.rested_premium


class Messages(NamedTuple):
    """What the exchange is sent."""

    orders: Int[Array, ""]
    """New orders."""
    changes: Int[Array, ""]
    """Cancels, and cuts in size."""


def amend(resting: Resting, price: Float[Array, ""], size: Num[Array, ""]) -> Resting:
    """Have `size` rest at `price`.

    At the same price the place is kept, and a cut comes off the back. Added size joins at the back, together with
    what is left of any earlier addition.
    """
    first = jnp.where(price == resting.price, jnp.minimum(resting.size - resting.added, size), 0)
    return Resting(
        price,
        size,
        jnp.where(first > 0, resting.ahead, BACK),
        jnp.where(first > 0, size - first, 0),
        jnp.where(size > resting.size, BACK, resting.ahead_of_added),
    )


def messages(resting: Resting, price: Float[Array, ""], size: Num[Array, ""]) -> Messages:
    """What it takes to `amend`. An order that loses its place is cancelled, and a new one is sent."""
    kept = jnp.where(price == resting.price, size, 0)
    first_changes = kept < resting.size - resting.added
    second_changes = (resting.added > 0) & (kept != resting.size)
    is_new = (size > 0) & ((price != resting.price) | (size > resting.size))
    return Messages(is_new.astype(jnp.int32), first_changes.astype(jnp.int32) + second_changes)


def match(
    resting: Resting,
    book: Book,
    flow: Flow,
    price: Float[Array, ""],
    size: Num[Array, ""],
    at_market: Num[Array, ""] | int = 0,
    barrier: Barrier = _unchanged,
) -> tuple[Resting, Fill]:
    """One step. Buy `at_market` lots, `amend` the limit order, let it take what is shown up to its price, and `wait`.

    Args:
        resting: Our orders before the step.
        book: The book that the step's messages meet.
        flow: What the market does from then until the step ends.
        price: The limit price.
        size: The lots that should rest there. 0 cancels.
        at_market: The lots of a market order that is sent first.
        barrier: It changes no value. See `devices.barrier`.

    Returns:
        Our orders after the step, and what filled in it.
    """
    lifted, volume, bound = barrier((_lifted(book, price, size, at_market), *_reach(book, flow, price, size)))
    taken, premium = take(book, at_market + lifted)
    resting, rested = _advance(amend(resting, price, size - lifted), volume, bound, lifted, barrier)
    return resting, Fill(taken, rested, premium, rested * (price - book.mid))


def wait(resting: Resting, book: Book, flow: Flow, barrier: Barrier = _unchanged) -> tuple[Resting, Fill]:
    """A step in which nothing is sent."""
    volume, bound = barrier(_reach(book, flow, resting.price, resting.size))
    resting, rested = _advance(resting, volume, bound, 0, barrier)
    premium = rested * (resting.price - book.mid)
    return resting, Fill(jnp.zeros_like(rested), rested, jnp.zeros_like(premium), premium)


def take(book: Book, lots: Num[Array, ""]) -> tuple[Num[Array, ""], Float[Array, ""]]:
    """The lots that a market order fills, which is all of them unless there are no asks, and their premium."""
    lots = jnp.where(book.asks.size[0] > 0, lots, 0)
    wanted = lots.astype(jnp.float32)
    # Each lot past the levels so far pays the step up to the next price.
    premium, shown, last = jnp.float32(0), jnp.float32(0), book.mid
    for price, size in _levels(book.asks, wanted):
        premium, shown, last = premium + (price - last) * _positive(wanted - shown), shown + size, price
    # Past the last level the price keeps worsening at the book's slope, though a sale keeps half its price.
    excess, slope = _positive(wanted - shown), (last - book.asks.price[0] + book.tick) / jnp.maximum(shown, 1)
    return lots, premium + excess * jnp.minimum(slope / 2 * excess, jnp.where(last < 0, -last / 2, jnp.inf))


def in_view(resting: Resting, book: Book) -> Resting:
    """The orders with no more ahead of them than this book shows at their price."""
    shown = _at_price(book, book.bids.size, resting.price, resting.size * 0)
    return resting._replace(
        ahead=jnp.minimum(resting.ahead, shown), ahead_of_added=jnp.minimum(resting.ahead_of_added, shown)
    )


def _levels(levels: Levels, like: Array) -> Iterator[tuple[Array, Array]]:
    return ((levels.price[i], levels.size[i].astype(like.dtype)) for i in range(levels.price.shape[0]))


def _positive(value: Array) -> Array:
    """`maximum(value, 0)`, without its test for NaN."""
    return jnp.where(value > 0, value, 0)


def _lifted(book: Book, limit_price: Array, size: Array, at_market: Array | int) -> Array:
    """The part of a limit order that crosses the spread, once a market order has had the best of it."""
    shown, offered = jnp.zeros((), size.dtype), jnp.zeros_like(size)
    for price, here in _levels(book.asks, size):
        shown = jnp.minimum(shown, MOST_LOTS - here) + here
        offered = jnp.where(price <= limit_price, shown, offered)
    return (offered - at_market).clip(0, size)


def _is_trading(book: Book) -> Array:
    return (book.bids.size[0] > 0) | (book.asks.size[0] > 0)


def _at_price(book: Book, values: Array, price: Array, unshown: Array) -> Array:
    """A bid level's value, or `unshown` between levels. Behind the last level, or in a halt, no queue is in view."""
    found = jnp.where(price >= book.bids.price[-1], unshown, BACK)
    for level, value in reversed(list(_levels(Levels(book.bids.price, values), unshown))):
        found = jnp.where(price == level, value, found)
    return jnp.where(_is_trading(book), found, BACK)


def _reach(book: Book, flow: Flow, price: Array, like: Array) -> tuple[Array, Array]:
    """V and M at any price: the step's volume at or through it, and its queue bound."""
    volume = through = jnp.zeros_like(like)
    for traded_at, size in _levels(flow.sold, like):
        volume = jnp.where(traded_at <= price, volume + size, volume)
        through = jnp.where(traded_at < price, through + size, through)
    # Asks that come down to the order would have met it. Those that were there already are for it to take.
    arrives = (flow.next_ask.price[0] <= price) & ((price < book.asks.price[0]) | (book.asks.size[0] == 0))
    through = jnp.maximum(through, jnp.where(arrives & _is_trading(book), flow.next_ask.size[0].astype(like.dtype), 0))
    bound = _at_price(book, flow.bid_queue, price, -volume)
    return volume, jnp.where(through > 0, jnp.minimum(bound, -through), bound)


def _advance(
    resting: Resting, volume: Array, bound: Array, lifted: Array | int, barrier: Barrier
) -> tuple[Resting, Array]:
    """Move each order up its queue to `min(ahead - V, M)`, and fill it from the volume that passes it.

    Lots that the order `lifted` on arrival cannot trade again, and nor can those that fill the first order.
    """
    ahead, behind = (jnp.minimum(own - volume, bound) for own in (resting.ahead, resting.ahead_of_added))
    ahead, behind, first = barrier((ahead, behind, resting.size - resting.added))
    added = resting.size - first
    filled = (jnp.maximum(-ahead, 0) - lifted).clip(0, first)
    rested = filled + (jnp.maximum(-behind, 0) - lifted - first).clip(0, added)
    behind = jnp.maximum(jnp.minimum(behind, BACK - filled) + filled, 0)
    moves_up = filled == first
    ahead, added = jnp.where(moves_up, behind, jnp.maximum(ahead, 0)), jnp.where(moves_up, 0, added)
    return Resting(resting.price, resting.size - rested, ahead, added, behind), rested
