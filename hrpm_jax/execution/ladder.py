"""The ladder of limit prices that the rules and the network choose from."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hrpm_jax.market.tape import Book

REACH = 3
"""The ladder runs from this level of the own side to this level of the opposite one."""


def _rungs(book: Book) -> list[Array]:
    bids, asks = book.bids.price, book.asks.price
    inside = jnp.where(asks[0] - bids[0] > 1.5 * book.tick, bids[0] + book.tick, bids[0])
    return [*(bids[level] for level in reversed(range(REACH))), inside, *(asks[level] for level in range(REACH))]


def _between(rungs: list[Array], rung: int, part: Array | float, tick: Array) -> Array:
    return rungs[rung] + jnp.floor(part * (rungs[rung + 1] - rungs[rung]) / tick + 1e-2) * tick


def ladder_price(book: Book, position: Float[Array, "*action"]) -> Float[Array, "*action"]:
    """The limit price at -3 to -1 (bids, to the touch), 0 (a tick better, if it fits) or 1 to 3 (asks).

    Positions in between round down to the tick.
    """
    rungs = _rungs(book)
    price = rungs[-1]
    for rung in reversed(range(2 * REACH)):
        part = position - (rung - REACH)
        price = jnp.where(part < 1, _between(rungs, rung, part, book.tick), price)
    return price


def ladder_prices(book: Book, count: int) -> Float[Array, " price *step"]:
    """`ladder_price` at `count` evenly spaced positions, from one end to the other."""
    rungs, spans = _rungs(book), count - 1
    places = (divmod(2 * REACH * action, spans) for action in range(count))
    return jnp.stack([_between(rungs, rung, rest / spans, book.tick) if rest else rungs[rung] for rung, rest in places])


def resting_prices(count: int) -> int:
    """How many of those lie short of the opposite touch."""
    return sum(2 * REACH * action < (REACH + 1) * (count - 1) for action in range(count))
