"""Writing a file so that it is either whole or as it was."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hrpm_jax import hosts
from hrpm_jax.errors import RunError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` once all of it is on disk.

    The caller holds the lock of `sole_writer`. Of several hosts, only the first writes.
    """
    hosts.meet()
    if not hosts.is_writer():
        yield io.BytesIO()
        hosts.meet()
        return
    draft = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"{path}: cannot be written: {error}") from None
    hosts.meet()


@contextmanager
def sole_writer(lock_path: Path, subject: Path) -> Iterator[None]:
    """Keep other processes from writing to `subject`, whose folder is created if need be."""
    if not hosts.is_writer():
        yield
        return
    lock = filelock.FileLock(lock_path, timeout=0)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise RunError(f"{subject}: another process is writing to it") from None
    except OSError as error:
        raise RunError(f"{subject}: cannot be used for output: {error}") from None
    try:
        yield
    finally:
        lock.release()


def unused_name(path: Path) -> Path:
    """The path, or if that is taken, the same with _2, _3 and so on. The caller holds the folder's lock."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def write_json(value: Any, path: Path) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(value, indent=1).encode())


def write_parquet(table: pa.Table, path: Path) -> None:
    with replacing(path) as stream:
        pq.write_table(table, stream, compression="zstd", write_page_checksum=True)


def write_csv(table: pa.Table, path: Path) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    for place, column in enumerate(table.columns):
        if pa.types.is_string(column.type):
            table = table.set_column(
                place, table.column_names[place], pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
            )
    with replacing(path) as stream:
        pyarrow.csv.write_csv(table, stream)
