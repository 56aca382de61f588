"""Repair of JAX's cache of compiled programs.

JAX writes an entry in place, so a kill or a full disk can cut one short. It never writes over an entry, so it would
then warn and compile that program again in every later run.
"""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax


@functools.cache
def repair_when_read() -> None:
    """Have an entry that cannot be read deleted, and count as missing. JAX then compiles it and writes it afresh."""
    try:  # JAX has no public hook for this. If it moves the function, it is left to warn as before.
        from jax._src import compilation_cache

        read = compilation_cache.get_executable_and_time
    except ImportError, AttributeError:
        return

    def read_or_delete(cache_key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(cache_key, *arguments, **options)
        except Exception:
            with suppress(OSError):
                Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache").unlink()
                return None, None
            raise

    compilation_cache.get_executable_and_time = read_or_delete
