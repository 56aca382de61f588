"""A day of order books on the device (Definition 6).

Sizes are whole lots in int32. Prices are float32 in the tape's own unit; on a real tape that is the
source's smallest decimal, so every quoted price is a whole number and compares exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market.wide import Wide

MOST_LOTS = 2**31 - 128  # the largest int32 that float32 also holds
BUY, SELL = 1, -1


class Levels(NamedTuple):
    """Prices with their sizes. An unused level has size 0 and the price of the one before it."""

    price: Float[Array, "*step level"]
    size: Int[Array, "*step level"]


class Book(NamedTuple):
    """The book at the start of a step, best level first, and the trades of that step."""

    mid: Float[Array, "*step"]
    tick: Float[Array, "*step"]
    bids: Levels
    asks: Levels
    sold: Levels
    """Volume that could fill a resting buy, in any order. It lies in the future of the snapshot."""
    bought: Levels
    """Volume that could fill a resting sell."""


class Tape(NamedTuple):
    """One stock's day. Books run over the whole session, of which `first` to `last` were recorded."""

    books: Book
    first: Int[Array, ""]
    last: Int[Array, ""]
    unit: Wide
    """The currency value of one lot at a price of 1."""
    step_volume: Float[Array, ""]
    """Trailing mean lots traded in a step."""
    step_volatility: Float[Array, ""]
    """Trailing volatility of one step, as a price."""
    profile: Float[Array, " step"]
    """The trailing share of a day's volume that has traded by each snapshot."""
    stock: Int[Array, ""]
    real: Bool[Array, ""]

    @property
    def steps(self) -> int:
        return self.profile.shape[-1] - 1


def levels_first(books: Book) -> Book:
    """A day's books as [level, step]. What is written for one step's book then works on every step at once."""
    return jax.tree.map(jnp.transpose, books)


def facing(books: Book, side: Int[Array, ""]) -> Book:
    """The books as they are for a buyer, and mirrored for a seller, so that all orders are buys.

    The mirror swaps the sides and negates the prices. Paying less is then better for both.
    """

    def mirror(levels: Levels) -> Levels:
        return Levels(-levels.price, levels.size)

    mirrored = Book(-books.mid, books.tick, *map(mirror, (books.asks, books.bids, books.bought, books.sold)))
    return jax.tree.map(lambda buy, sell: jnp.where(side == BUY, buy, sell), books, mirrored)
