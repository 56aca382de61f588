"""Prioritized experience replay on the device (Schaul et al. 2016). Equal priorities make it uniform."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

_FANOUT = 16


class Buffer(NamedTuple):
    items: Any
    tree: tuple[Float[Array, " node"], ...]
    """The priorities, then their sums by sixteens, and so on. A sum is always worked out afresh from its
    parts and never adjusted, so it cannot drift."""
    added: Int[Array, ""]
    """Where the next item goes."""
    peak: Float[Array, ""]
    """The highest priority so far, which new items get."""


def empty(item: Any, capacity: int) -> Buffer:
    """A buffer for items shaped like `item`."""
    sizes = [-(-capacity // _FANOUT) * _FANOUT]
    while sizes[-1] > _FANOUT:
        sizes.append(-(-sizes[-1] // _FANOUT**2) * _FANOUT)
    items = jax.tree.map(lambda field: jnp.zeros((capacity, *field.shape), field.dtype), item)
    return Buffer(items, tuple(jnp.zeros(size) for size in sizes), jnp.int32(0), jnp.float32(1))


def add(buffer: Buffer, items: Any) -> Buffer:
    """Store a batch over the oldest items."""
    capacity, count = (len(jax.tree.leaves(tree)[0]) for tree in (buffer.items, items))
    places = (buffer.added + jnp.arange(count)) % capacity
    stored = jax.tree.map(lambda field, new: field.at[places].set(new), buffer.items, items)
    buffer = buffer._replace(items=stored, added=(buffer.added + count) % capacity)
    return reprioritise(buffer, places, jnp.full(count, buffer.peak))


def reprioritise(buffer: Buffer, places: Int[Array, " batch"], priorities: Float[Array, " batch"]) -> Buffer:
    tree = [buffer.tree[0].at[places].set(priorities)]
    for level in buffer.tree[1:]:
        places //= _FANOUT
        tree.append(level.at[places].set(tree[-1].reshape(-1, _FANOUT)[places].sum(axis=1)))
    return buffer._replace(tree=tuple(tree), peak=jnp.maximum(buffer.peak, priorities.max()))


def sample(buffer: Buffer, key: PRNGKeyArray, count: int, importance: Array) -> tuple[Array, Any, Array]:
    """Places drawn in proportion to priority, their items, and importance weights of at most 1."""
    places = jnp.zeros(count, jnp.int32)
    running = jnp.triu(jnp.ones((_FANOUT, _FANOUT)))
    for level, dice in zip(buffer.tree[::-1], jax.random.uniform(key, (len(buffer.tree), count, 1)), strict=True):
        children = level.reshape(-1, _FANOUT)[places]
        totals = jnp.matmul(children, running, precision="highest")
        reached = (children > 0) & (totals >= dice * totals[:, -1:] * (1 - 1e-6))
        places = places * _FANOUT + jnp.argmax(reached, axis=1)
    priorities = buffer.tree[0][places]
    return (
        places,
        jax.tree.map(lambda field: field[places], buffer.items),
        (priorities.min() / priorities) ** importance,
    )
