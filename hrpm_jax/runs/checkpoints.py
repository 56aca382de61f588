"""Pytrees of arrays as .npz files: checksummed, checked against the expected shapes, never unpickled."""

import hashlib
import zipfile
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from hrpm_jax.errors import RunError
from hrpm_jax.runs.writing import replacing

Tree = TypeVar("Tree")


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def save(path: Path, tree: Any) -> None:
    with replacing(path) as stream:
        np.savez(stream, allow_pickle=False, **_named(jax.device_get(tree)))


def restore(path: Path, like: Tree) -> Tree:
    """The saved arrays that `like` names. Its leaves need only have a shape and a type."""
    expected = _named(like)
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
            arrays = [saved[name] for name in expected]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise RunError(f"{path}: the checkpoint is missing or damaged ({error})") from None
    for (name, leaf), array in zip(expected.items(), arrays, strict=True):
        if (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            raise RunError(f"{path}: was made for other settings: {name} has shape {array.shape}, not {leaf.shape}")
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def fingerprint(tree: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))).hexdigest()[:16]
