"""Pytrees of arrays as .npz files: checksummed, checked against the expected shapes, never unpickled."""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hrpm_jax.errors import RunError
from hrpm_jax.runs.folder import FORMAT_VERSION, difference
from hrpm_jax.runs.writing import replacing


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def save(path: Path, tree: Any, identity: Mapping[str, Any]) -> None:
    """`identity` is all that decides the arrays, and must be the same when they are restored."""
    label = np.array(json.dumps({"format": FORMAT_VERSION, "identity": identity}))
    arrays = _named(jax.device_get(tree))
    with replacing(path) as stream:
        np.savez(stream, allow_pickle=False, label=label, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
            yield saved
    except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise RunError(f"{path}: the checkpoint is missing or damaged ({error})") from None


def restore[Tree](path: Path, like: Tree, identity: Mapping[str, Any]) -> Tree:
    """The saved arrays that `like` names. Its leaves need only have a shape and a type."""
    expected = _named(like)
    with _opened(path) as saved:
        label = json.loads(str(saved["label"]))
        if label["format"] > FORMAT_VERSION:
            raise RunError(f"{path}: is in format {label['format']}, which needs a newer hrpm_jax")
        if differs := difference(label["identity"], identity):
            raise RunError(f"{path}: is from another run, made with {differs}")
        arrays = [saved[name] for name in expected]
    for (name, leaf), array in zip(expected.items(), arrays, strict=True):
        if (array.shape, array.dtype) != (leaf.shape, leaf.dtype):
            raise RunError(f"{path}: was made for other settings: {name} has shape {array.shape}, not {leaf.shape}")
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def optional(path: Path, name: str) -> np.ndarray | None:
    """An array that not all checkpoints have, from one that has been restored or does not exist."""
    if not path.exists():
        return None
    with _opened(path) as saved:
        return saved.get(name)


def fingerprint(tree: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))).hexdigest()[:16]
