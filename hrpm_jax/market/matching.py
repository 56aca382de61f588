"""The matching engine: one buy order against one step of a tape (Definitions 4 and 5).

A sale is a buy on the mirrored book. Quantities are int32 lots, or float32 where a learner wants
fractions. The levels are unrolled, which lets XLA fuse a whole match into one pass over the orders.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Num

from hrpm_jax.market.tape import Book, Levels

MARKET = float("inf")
"""The limit price of a market order."""


class Fill(NamedTuple):
    taken: Num[Array, ""]
    """Lots that crossed the spread."""
    rested: Num[Array, ""]
    """Lots filled while waiting at the limit price."""
    premium: Float[Array, ""]
    """What all of them cost over the mid: price times lots. Small, and so exact where a notional is not."""

    @property
    def quantity(self) -> Num[Array, ""]:
        return self.taken + self.rested


def match(
    book: Book, limit_price: Float[Array, ""], quantity: Num[Array, ""], once: Callable[[Array], Array] = jnp.asarray
) -> Fill:
    """Take what is shown up to the limit, then rest for one step. What has not filled by then expires.

    `once` changes no value. It is for `devices.settled`, where several results read the fill.
    """
    left, premium = quantity, jnp.float32(0)
    for price, size in zip(*_levels(book.asks, quantity), strict=True):
        take = jnp.minimum(left, jnp.where(price <= limit_price, size, 0))
        left, premium = left - take, premium + take * (price - book.mid)

    is_market = limit_price == MARKET
    beyond = jnp.where(is_market & (book.asks.size[0] > 0), left, 0)
    premium += beyond * (_price_beyond(book, beyond) - book.mid)

    # Lots that the order itself took on arrival cannot trade again.
    reaching = jnp.maximum(once(_reaching(book, limit_price, quantity)) - (quantity - left), 0)
    rested = jnp.where(is_market, 0, jnp.minimum(left, reaching))
    premium += rested * jnp.where(is_market, 0, limit_price - book.mid)
    return Fill(quantity - left + beyond, rested, premium)


def _levels(levels: Levels, like: Array) -> tuple[list[Array], list[Array]]:
    count = levels.price.shape[0]
    return [levels.price[i] for i in range(count)], [levels.size[i].astype(like.dtype) for i in range(count)]


def _price_beyond(book: Book, excess: Num[Array, ""]) -> Float[Array, ""]:
    """The average price of lots past the last level, where it keeps worsening at the book's slope."""
    best, worst = book.asks.price[0], book.asks.price[-1]
    slope = (worst - best + book.tick) / jnp.maximum(sum(size.astype(jnp.float32) for size in book.asks.size), 1)
    price = worst + slope * excess / 2
    return jnp.where(worst < 0, jnp.minimum(price, worst / 2), price)  # a sale keeps half its price


def _reaching(book: Book, limit_price: Float[Array, ""], like: Array) -> Num[Array, ""]:
    """Volume that reaches the back of the queue: all that traded below the price, and at it beyond the queue shown."""
    queue = through = up_to = jnp.zeros_like(like)
    for price, size in zip(*_levels(book.bids, like), strict=True):
        queue = jnp.where(price == limit_price, queue + size, queue)
    for price, size in zip(*_levels(book.sold, like), strict=True):
        through = jnp.where(price < limit_price, through + size, through)
        up_to = jnp.where(price <= limit_price, up_to + size, up_to)
    return jnp.maximum(through, up_to - queue)
