"""Finding users' files and reading them as Arrow tables."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hrpm_jax.errors import DataError

_TABLE_SUFFIX = re.compile(r"\.(parquet|(csv|tsv|txt)(\.(gz|bz2|zst))?)$", re.IGNORECASE)
_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_HEAD_BYTES = 1 << 20
_HEAD_LINES = 30


def table_files(paths: Sequence[Path]) -> list[Path]:
    """The named files, and the tables in the named folders and below, each once."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise DataError(f"{path}: no such file or folder")
        inside = sorted(_tables_below(path)) if path.is_dir() else [path]
        if not inside:
            raise DataError(f"{path}: holds no CSV or Parquet files")
        found += inside
    return list({path.resolve(): path for path in found}.values())


def _tables_below(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden and _TABLE_SUFFIX.search(path.name):
            yield path


def stem(path: Path) -> str:
    """A file's name without its format and compression suffixes: `600000.SH` for `600000.SH.csv.gz`."""
    return _TABLE_SUFFIX.sub("", path.name)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def column_key(name: str) -> str:
    """A column's name without case, spacing, punctuation or a bracketed unit."""
    return re.sub(r"\(.*?\)|[\W_]", "", name).lower()


def read_table(path: Path, is_header: Callable[[set[str]], bool], expected: str) -> pa.Table:
    """Read a Parquet or delimited file, with its columns renamed by `column_key`.

    `is_header` recognises the header by its keys, which also settles the delimiter and passes over any
    title. Delimited files come back as text, so that a stock code such as 000001 stays what it is.
    """
    try:
        table = pq.read_table(path) if is_parquet(path) else _read_delimited(path, is_header)
    except (OSError, ValueError, csv.Error, pa.ArrowException) as error:
        raise DataError(f"{path}: cannot be read: {error}") from None
    keys = [] if table is None else [column_key(name) for name in table.column_names]
    if table is None or not is_header(set(keys)):
        raise DataError(f"{path}: is not {expected}")
    for key in keys:
        if key and keys.count(key) > 1:
            raise DataError(f"{path}: has more than one column named {key!r}")
    return table.rename_columns(keys)


def _read_delimited(path: Path, is_header: Callable[[set[str]], bool]) -> pa.Table | None:
    with pa.input_stream(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:
        head = head[: head.rfind(b"\n")]  # do not end within a character
    text = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS).best()
    for number, line in enumerate(str(text or "").splitlines()[:_HEAD_LINES]):
        for delimiter in ",\t;|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if text and is_header({column_key(name) for name in names}):
                return pyarrow.csv.read_csv(
                    path,
                    pyarrow.csv.ReadOptions(column_names=names, skip_rows=number + 1, encoding=text.encoding),
                    pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=_skip_notes),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.string()),
                        null_values=["", "null", "NULL", "NaN", "nan", "N/A", "#N/A", "None", "-"],
                        strings_can_be_null=True,
                    ),
                )
    return None


def _skip_notes(row: pyarrow.csv.InvalidRow) -> str:
    """A line of one cell that does not start with a digit is a note. Other ragged rows are errors."""
    return "skip" if row.actual_columns == 1 and not row.text[:1].isdigit() else "error"


def texts(table: pa.Table, column: str) -> pa.ChunkedArray:
    """A column as trimmed text, with blanks as empty strings."""
    return pc.utf8_trim_whitespace(pc.cast(table[column], pa.string())).fill_null("")


def numbers(table: pa.Table, column: str, path: Path) -> np.ndarray:
    """A column as float64, with blanks as NaN."""
    values = table[column]
    try:
        if pa.types.is_string(values.type):
            values = pc.utf8_trim_whitespace(values)
            values = pc.if_else(pc.equal(values, ""), None, values)
        result = pc.cast(values, pa.float64(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise DataError(
            f"{path}: column {column!r} must hold plain numbers, with a decimal point and no "
            f"thousands separators or signs of currency ({error})"
        ) from None
    if np.isinf(result).any():
        raise DataError(f"{path}: column {column!r} holds an infinite value")
    return result
