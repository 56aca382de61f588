"""Mapping over many items in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def in_chunks(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """Like `jax.vmap`, with at most `most` items in flight. Unlike `lax.map`, it compiles `function` once."""

    def mapped(*arguments: Any) -> Any:
        count = len(jax.tree.leaves(arguments)[0])
        if count <= most:
            return jax.vmap(function)(*arguments)
        chunks = -(-count // most)
        size = -(-count // chunks)

        def chunk(rows: jax.Array) -> Any:
            return jax.vmap(function)(*jax.tree.map(lambda field: field[rows], arguments))

        results = jax.lax.map(chunk, jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size))
        return jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:])[:count], results)

    return mapped
