"""A live order as an .npz archive: checksummed, tied to its executor, and never unpickled."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hrpm_jax.errors import RunError
from hrpm_jax.runs.checkpoints import fingerprint

_FORMAT = 1
_DAMAGE = OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error
_ARRAYS = "profile", "first", "has_trades", "quotes", "halted", "volume", "columns", "trades"


def digest_of(executor: Any) -> str:
    """Of its classes, its static fields and its arrays. It is the same in every process."""
    structure = re.sub(r" at 0x[0-9a-fA-F]+", "", str(jax.tree.structure(executor)))
    return hashlib.sha256(f"{structure}{fingerprint(executor)}".encode()).hexdigest()[:16]


def packed(identity: Mapping[str, Any], fields: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    label, stream = {"live_format": _FORMAT, "identity": identity, "fields": fields}, io.BytesIO()
    text = json.dumps(label, default=lambda scalar: scalar.item())
    np.savez(stream, allow_pickle=False, label=np.array(text), **arrays)
    return stream.getvalue()


def unpacked(saved: Path | str | bytes, identity: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The fields and arrays of an order that an executor of this identity saved."""
    name = saved if isinstance(saved, Path | str) else "the saved order"
    try:
        content = Path(saved).read_bytes() if isinstance(saved, Path | str) else saved
        with zipfile.ZipFile(io.BytesIO(content)) as archive:

            def read(member: str) -> np.ndarray:
                """Whole, since the checksum is tested only at its end."""
                return np.load(io.BytesIO(archive.read(f"{member}.npy")), allow_pickle=False)

            label = json.loads(str(read("label")))
            if label["live_format"] > _FORMAT:
                raise RunError(f"{name}: is in format {label['live_format']}, which needs a newer hrpm_jax")
            if differs := [key for key, value in identity.items() if label["identity"][key] != value]:
                raise RunError(f"{name}: was saved by another executor, which differs in its {', '.join(differs)}")
            return label["fields"], {member: read(member) for member in _ARRAYS}
    except _DAMAGE as error:
        raise RunError(f"{name}: is missing, damaged or not a saved order ({error})") from None
