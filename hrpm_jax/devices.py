"""Mapping work over every device of every host, in bounded memory.

Items are dealt to devices in blocks, and results come back whole to all of them. Where a count does not divide,
the last item is repeated and its extra results are dropped.
"""

import functools
import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hrpm_jax import compile_cache
from hrpm_jax.errors import SettingsError

compile_cache.repair_when_read()  # here, since all that compiles imports this module

_AXIS = "device"
_SPLIT, _WHOLE = PartitionSpec(_AXIS), PartitionSpec()
_CPU_WORKING_BYTES = 16 << 20
"""A processor is fastest on what fits its cache. An accelerator wants all that fits its memory."""
_ASSUMED_HOST_BYTES = 16e9
"""Where the system does not say, as on Windows. On CPU it decides only what is refused."""
_memory_limit: float | None = None


def limit_memory(gigabytes: float | None) -> None:
    """Size batches for this much on each device. None asks the device."""
    global _memory_limit
    _memory_limit = gigabytes and gigabytes * 1e9


def memory_bytes() -> float:
    if known := _memory_limit or (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return known
    return _host_bytes() / jax.local_device_count()


def _host_bytes() -> float:
    try:
        pages, page_bytes = os.sysconf("SC_PHYS_PAGES"), os.sysconf("SC_PAGE_SIZE")
    except AttributeError, ValueError, OSError:
        return _ASSUMED_HOST_BYTES
    return pages * page_bytes if pages > 0 else _ASSUMED_HOST_BYTES


def require(size: float, what: str) -> None:
    """Refuse, before anything is allocated, what is estimated not to fit a device."""
    if size > memory_bytes():
        raise SettingsError(
            f"{what} would need about {size / 1e9:.3g} GB, and a device has {memory_bytes() / 1e9:.3g}; "
            "ask for less, or set machine.memory_gb if it has more"
        )


def in_flight(size: float, what: str, cached: float | None = None) -> int:
    """How many items to work on at once, if each needs `size` bytes, of which `cached` compete for a CPU's cache."""
    require(size, what)
    most = _CPU_WORKING_BYTES // (cached or size) if jax.default_backend() == "cpu" else np.inf
    return max(1, int(min(memory_bytes() / 4 // size, most)))


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (_AXIS,))


def _shares() -> int:
    """Work that has been dealt out is not dealt out again."""
    return 1 if jax.sharding.get_abstract_mesh().manual_axes else jax.device_count()


def _count(items: Any) -> int:
    return len(jax.tree.leaves(items)[0])


def _padded(items: Any, multiple: int) -> Any:
    extra = -_count(items) % multiple
    return jax.tree.map(lambda field: jnp.concatenate([field, *[field[-1:]] * extra]) if extra else field, items)


def _on_each(function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
    return jax.shard_map(function, mesh=_mesh(), in_specs=inputs, out_specs=outputs, check_vma=False)


def in_chunks(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """Like `jax.vmap`, with at most `most` items in flight. Unlike `lax.map`, it compiles `function` once."""

    def mapped(*items: Any) -> Any:
        count = _count(items)
        chunks = -(-count // most)
        size = -(-count // chunks)
        if size == 1:
            return jax.lax.map(lambda item: function(*item), items)
        if chunks == 1:
            return jax.vmap(function)(*items)

        def chunk(rows: jax.Array) -> Any:
            return jax.vmap(function)(*jax.tree.map(lambda field: field[rows], items))

        results = jax.lax.map(chunk, jnp.minimum(jnp.arange(chunks * size), count - 1).reshape(chunks, size))
        return jax.tree.map(lambda field: field.reshape(chunks * size, *field.shape[2:])[:count], results)

    return mapped


def spread(function: Callable[..., Any], most: int, gather: bool = True) -> Callable[..., Any]:
    """`in_chunks`, with the items dealt out to all devices. Without `gather`, results stay where they were made."""

    def mapped(*items: Any) -> Any:
        if (shares := _shares()) == 1:
            return in_chunks(function, most)(*items)

        def share(*own: Any) -> Any:
            results = in_chunks(function, most)(*own)
            return jax.lax.all_gather(results, _AXIS, tiled=True) if gather else results

        results = _on_each(share, _SPLIT, _WHOLE if gather else _SPLIT)(*_padded(items, shares))
        return jax.tree.map(lambda field: field[: _count(items)], results)

    return mapped


def spread_where(function: Callable[..., Any], most: int) -> Callable[..., Any]:
    """`spread` over the items that a mask picks, in time that follows their number. The others' results are zeros."""

    def mapped(wanted: jax.Array, *items: Any) -> Any:
        count, shares = len(wanted), _shares()
        turns = -(-count // (shares * most))
        size = -(-count // (shares * turns))
        order = jnp.argsort(~wanted)  # the wanted first, in chunks that go round the devices
        places = np.arange(turns * shares * size).reshape(turns, shares, size).swapaxes(0, 1).reshape(-1, size)

        def chunk(own: jax.Array) -> Any:
            def worked() -> Any:
                rows = order[jnp.minimum(own, count - 1)]
                return in_chunks(function, size)(*jax.tree.map(lambda field: field[rows], items))

            def skipped() -> Any:
                return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(work))

            work = jax.jit(worked)  # so that it is traced once
            return jax.lax.cond(own[0] < wanted.sum(), work, skipped)

        rows = jnp.asarray(np.argsort(places.ravel()))[jnp.argsort(order)]

        def restored(field: jax.Array) -> jax.Array:
            field = field.reshape(-1, *field.shape[2:])[rows]
            return jnp.where(wanted.reshape(-1, *[1] * (field.ndim - 1)), field, jnp.zeros_like(field))

        return jax.tree.map(restored, spread(chunk, 1)(jnp.asarray(places)))

    return mapped


def mean_gradient(loss: Callable[[Any, Any], Any], params: Any, items: Any, most: int) -> tuple[jax.Array, Any]:
    """`loss(params, item)` gives what to minimise and what to report. This gives the mean report, and the gradient.

    Items are dealt out to all devices, and each adds up its own in chunks of at most `most`.
    """
    count, shares = _count(items), _shares()
    chunks = -(-count // (shares * most))
    size = -(-count // (shares * chunks))
    items = _padded(items, shares * chunks * size)
    weights = (jnp.arange(_count(items)) < count) / count

    def chunk(params: Any, items: Any, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        if size == 1:
            return jax.tree.map(
                lambda each: weights[0] * each, loss(params, jax.tree.map(lambda field: field[0], items))
            )
        return jax.tree.map(lambda each: (weights * each).sum(), jax.vmap(loss, (None, 0))(params, items))

    def share(params: Any, own: Any) -> Any:
        own = jax.tree.map(lambda field: field.reshape(chunks, size, *field.shape[1:]), own)
        results = jax.lax.map(lambda each: jax.grad(chunk, has_aux=True)(params, *each), own)
        totals = jax.tree.map(lambda field: field.sum(axis=0), results[::-1])
        return totals if shares == 1 else jax.lax.psum(totals, _AXIS)

    return (share if shares == 1 else _on_each(share, (_WHOLE, _SPLIT), _WHOLE))(params, (items, weights))


def dealt(load: Callable[[np.ndarray], Any], count: int) -> Any:
    """Arrays of `count` rows, padded to divide among the devices. Each host calls `load` for its own rows only."""
    size, devices = -(-count // jax.device_count()), jax.devices()
    if len(devices) == 1:
        return jax.device_put(load(np.arange(count)))
    parts = [
        jax.device_put(load(np.minimum(place * size + np.arange(size), count - 1)), device)
        for place, device in enumerate(devices)
        if device.process_index == jax.process_index()
    ]

    def joined(*own: jax.Array) -> jax.Array:
        shape = (size * len(devices), *own[0].shape[1:])
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(_mesh(), _SPLIT), list(own))

    return jax.tree.map(joined, *parts)


def take(arrays: Any, rows: jax.Array) -> Any:
    """Some rows of arrays that are dealt out, on every device. Only those rows travel."""
    if (shares := _shares()) == 1:
        return jax.tree.map(lambda field: field[rows], arrays)

    def share(own: Any, rows: jax.Array) -> Any:
        holder, row = jnp.divmod(rows, _count(own))
        held = holder == jax.lax.axis_index(_AXIS)
        parts = jax.tree.map(lambda field: (field[row].T * held.reshape(*[1] * (field.ndim - 1), -1)).T, own)
        return jax.tree.map(lambda total, part: total.astype(part.dtype), jax.lax.psum(parts, _AXIS), parts)

    return _on_each(share, (_SPLIT, _WHOLE), _WHOLE)(_padded(arrays, shares), rows)


def whole(arrays: Any) -> Any:
    """A copy of all of each array on every device."""
    return arrays if _shares() == 1 else jax.lax.with_sharding_constraint(arrays, NamedSharding(_mesh(), _WHOLE))


def barrier(arrays: Any, always: jax.Array) -> Any:
    """The same arrays, computed once. XLA's CPU backend otherwise recomputes a fused result for each consumer.

    A branch stops that, if the compiler cannot see that `always` is true. Accelerators need none, and pay for one.
    """

    def behind_a_branch() -> Any:
        return jax.lax.cond(always, lambda: arrays, lambda: jax.tree.map(jnp.zeros_like, arrays))

    return jax.lax.platform_dependent(cpu=behind_a_branch, default=lambda: arrays)


def release_programs() -> None:
    """Drop the compiled programs if they hold over half of the memory maps that Linux allows a process.

    A CPU program maps each of its kernels, and the process crashes at the limit. They are loaded again when needed.
    """
    maps, limit = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
    if limit.exists() and 2 * maps.read_bytes().count(b"\n") > int(limit.read_text()):
        jax.clear_caches()
        gc.collect()
