"""A day of order books on the device (Definition 6).

Sizes are whole lots in int32. Prices are float32 in the tape's own unit, which is the source's smallest decimal on a
real tape and the tick on a simulated one. So every quoted price is a whole number, and compares exactly.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.market.wide import Wide

MOST_LOTS = 2**31 - 128  # the largest int32 that float32 also holds
BUY, SELL = 1, -1
SIDES = (BUY, SELL)


class Levels(NamedTuple):
    """Prices with their sizes. An unused level has size 0 and the price of the one before it."""

    price: Float[Array, "*step level"]
    size: Int[Array, "*step level"]


class Book(NamedTuple):
    """What is known at a snapshot. The best level is first. Where the market cannot trade, no level has a size."""

    mid: Float[Array, "*step"]
    tick: Float[Array, "*step"]
    bids: Levels
    asks: Levels
    sold: Any = None
    """`Flow.sold` of the step that has just ended. Only `policy_view` fills it in, so that it is not stored twice."""
    bought: Any = None
    """The same for `Flow.bought`."""

    def mirrored(self) -> Book:
        return Book(-self.mid, self.tick, *map(_negated, (self.asks, self.bids, self.bought, self.sold)))


class Flow(NamedTuple):
    """What the market does between a book and the next. Only the matching engine is shown it."""

    sold: Levels
    """Volume that could fill a resting buy, in any order."""
    bought: Levels
    """Volume that could fill a resting sell."""
    bid_queue: Int[Array, "*step level"]
    """For each of the book's bids, its queue bound (`data.books.queues`): the most that can be ahead at the end."""
    ask_queue: Int[Array, "*step level"]
    next_bid: Levels
    """The best level of the next book, alone."""
    next_ask: Levels

    @staticmethod
    def of(books: Book, sold: Levels, bought: Levels, bid_queue: Any, ask_queue: Any) -> Flow:
        """For a day's books, whose last two axes are the step and the level."""
        steps = books.mid.shape[-1]
        later = np.minimum(np.arange(1, steps + 1), steps - 1)
        next_bid, next_ask = jax.tree.map(lambda field: field[..., :1][..., later, :], (books.bids, books.asks))
        return Flow(sold, bought, bid_queue, ask_queue, next_bid, next_ask)

    def mirrored(self) -> Flow:
        sold, bought, next_bid, next_ask = map(_negated, (self.bought, self.sold, self.next_ask, self.next_bid))
        return Flow(sold, bought, self.ask_queue, self.bid_queue, next_bid, next_ask)


def _negated(levels: Any) -> Any:
    return levels and Levels(-levels.price, levels.size)


class Arrival(NamedTuple):
    """With a latency: the book that each step's order meets, and the rest of that step. Its mid is the decision's."""

    book: Book
    flow: Flow


class Tape(NamedTuple):
    """One stock's day. Books run over the whole session, of which `first` to `last` were recorded."""

    books: Book
    flow: Flow
    """From each snapshot to the next, or with a latency until the order arrives."""
    arrival: Arrival | None
    traded: Float[Array, " step"]
    """The market's volume in lots, from the open to each snapshot."""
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
    extra: Any = None
    """The books' own columns that `data.book_columns` names: a dict of float32 arrays over steps, by name."""

    @property
    def steps(self) -> int:
        return self.profile.shape[-1] - 1

    def only(self, *kept: str) -> Tape:
        """The tape without its arrays over steps, other than those that are named."""
        over_steps = {"books", "flow", "arrival", "traded", "profile", "extra"}
        dropped: dict[str, Any] = dict.fromkeys(over_steps - set(kept))
        return self._replace(**dropped)


def bytes_per_step(levels: int, latency: bool, columns: int) -> int:
    """`columns` counts the books' own."""
    return (40 * levels + 24) * (1 + latency) + 8 + 4 * columns


def split_arrivals(books: Book, flow: Flow) -> tuple[Book, Flow, Arrival]:
    """A tape's first three fields, from a day with a row for each decision and then one for its order's arrival."""
    decided, arrived = (jax.tree.map(lambda field, row=row: field[row::2], (books, flow)) for row in (0, 1))
    return decided[0], decided[1], Arrival(arrived[0]._replace(mid=decided[0].mid), arrived[1])


def levels_first(fields: Any) -> Any:
    """A day's books or flow as [level, step]. What is written for one step then works on every step at once."""
    return jax.tree.map(jnp.transpose, fields)


def facing(fields: Any, side: Int[Array, ""]) -> Any:
    """Every `Book` and `Flow` in a pytree as it is for a buyer, and mirrored for a seller, so that all orders are buys.

    The mirror swaps the sides and negates the prices. Paying less is then better for both.
    """

    def is_sided(node: Any) -> bool:
        return isinstance(node, Book | Flow)

    def turned(node: Any) -> Any:
        if not is_sided(node):
            return node
        return jax.tree.map(lambda buy, sell: jnp.where(side == BUY, buy, sell), node, node.mirrored())

    return jax.tree.map(turned, fields, is_leaf=is_sided)


def policy_view(tape: Tape) -> Tape:
    """The tape as an executor is shown it. A step's trades are in the next step's book, and there is no `flow`.

    `last` is the session's close, since nobody knows beforehand that a recording will end early.
    """
    flows = [tape.flow] if tape.arrival is None else [tape.flow, tape.arrival.flow]

    def a_step_later(*parts: Array) -> Array:
        return jnp.pad(jnp.concatenate(parts, axis=1), ((1, 0), (0, 0)))[:-1]

    sold, bought = jax.tree.map(a_step_later, *((flow.sold, flow.bought) for flow in flows))
    books, last = tape.books._replace(sold=sold, bought=bought), jnp.full_like(tape.last, tape.steps)
    return tape.only("traded", "profile", "extra")._replace(books=books, last=last)
