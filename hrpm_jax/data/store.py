"""Parquet files that say what they hold and in which version of its format."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hrpm_jax.data.files import is_parquet
from hrpm_jax.errors import DataError

FORMAT_VERSIONS = {"bars": 1, "tapes": 1}
_KEY = b"hrpm_jax"


def stamped(table: pa.Table, kind: str, **details: Any) -> pa.Table:
    """The table with its kind, format version and details in its metadata."""
    stamp = {"kind": kind, "version": FORMAT_VERSIONS[kind], **details}
    return table.replace_schema_metadata({_KEY: json.dumps(stamp)})


def stamp_of(table: pa.Table) -> dict[str, Any]:
    return json.loads(table.schema.metadata[_KEY])


def read_stored(path: Path, kind: str) -> pa.Table | None:
    """An imported file's table, or None for a raw file."""
    if not is_parquet(path):
        return None
    try:
        if _KEY not in (pq.read_schema(path).metadata or {}):
            return None
        table = pq.read_table(path, page_checksum_verification=True)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path}: cannot be read: {error}") from None
    stamp = stamp_of(table)
    if stamp["kind"] != kind:
        raise DataError(f"{path}: holds {stamp['kind']}, not {kind}")
    if stamp["version"] > FORMAT_VERSIONS[kind]:
        raise DataError(f"{path}: is in format {stamp['version']}, which needs a newer hrpm_jax")
    return table
