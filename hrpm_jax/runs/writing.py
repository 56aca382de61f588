"""Writing a file so that it is either whole or as it was."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import filelock
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from hrpm_jax.errors import RunError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` once all of it is on disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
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


@contextmanager
def sole_writer(lock_path: Path, subject: Path) -> Iterator[None]:
    """Keep other processes from writing to `subject`, whose folder is created if need be."""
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


def write_parquet(table: pa.Table, path: Path) -> None:
    with replacing(path) as stream:
        pq.write_table(table, stream, compression="zstd", write_page_checksum=True)


def write_csv(table: pa.Table, path: Path) -> None:
    """For tables that hold no text of the user's, which a spreadsheet might take for a formula."""
    with replacing(path) as stream:
        pyarrow.csv.write_csv(table, stream)
