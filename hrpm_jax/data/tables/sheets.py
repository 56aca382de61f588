"""Users' tables of any format, as a header and a stream of rows."""

import csv
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import python_calamine

from hrpm_jax.data.tables import files
from hrpm_jax.data.tables.columns import texts
from hrpm_jax.data.tables.delimited import Opener, Recogniser, find_header, text_batches, text_rows
from hrpm_jax.errors import DataError

Source = Any
"""A path, or a pandas, polars or Arrow table."""

BATCH_BYTES = 4 << 20
BATCH_ROWS = 1 << 16
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_MOST_WORKBOOK_BYTES = 200 << 20


@dataclass(frozen=True)
class Sheet:
    name: str
    """For messages."""
    stem: str
    """What names the symbol, if no column does."""
    header: list[str]
    read: Callable[[list[int]], Iterator[pa.Table]]
    semicolons: bool = False
    """They go with decimal commas, so 1.234 cannot be taken at face value."""
    selected: bool = False
    """Whether `data.keep` cuts its rows, which may leave none."""
    title: str = ""
    """The lines above the header."""
    ragged: Callable[[], list[list[str]]] | None = None
    """For text: every row under the header, whatever its width."""

    def batches(self, columns: Mapping[str, int]) -> Iterator[pa.Table]:
        """The columns at these places, under these names."""
        places = sorted(set(columns.values()))
        with files.reading(self.name):
            for batch in self.read(places):
                for place, kind in zip(places, batch.schema.types, strict=True):
                    if kind.num_fields or pa.types.is_duration(kind):
                        raise DataError(
                            f"{self.name}: the column {self.header[place]!r} holds {kind}, not plain values"
                        )
                if len(batch):
                    yield pa.table({name: batch.column(places.index(place)) for name, place in columns.items()})

    def table(self, columns: Mapping[str, int], most_rows: int) -> pa.Table:
        batches, rows = [], 0
        for batch in self.batches(columns):
            batches.append(batch)
            if (rows := rows + len(batch)) > most_rows:
                raise DataError(f"{self.name}: has more than the limit of {most_rows:,} rows")
        if not batches and not self.selected:
            raise DataError(f"{self.name}: has a header but no rows")
        return pa.concat_tables(batches).combine_chunks() if batches else pa.table({})

    def rows(self) -> list[list[str]]:
        """Every row as text, for small files whose rows need not be as wide as the header."""
        with files.reading(self.name):
            if self.ragged:
                return self.ragged()
            batches = self.batches({str(place): place for place in range(len(self.header))})
            return [
                list(row) for batch in batches for row in zip(*(texts(each).to_pylist() for each in batch), strict=True)
            ]


def expand(sources: Source | Sequence[Source]) -> list[Source]:
    """Each table, and each file named or found in a folder."""
    given = list(sources) if isinstance(sources, list | tuple) else [sources]
    paths = files.table_files([Path(source) for source in given if isinstance(source, str | Path)])
    return paths + [source for source in given if not isinstance(source, str | Path)]


def open_sheets(
    source: Source, fits: Recogniser, expected: str, encoding: str | None = None, implied: Sequence[str] = ()
) -> list[Sheet]:
    """The tables in a source whose header `fits`. A workbook or a zip archive can hold several.

    `implied` is the header of text that has none.
    """
    name = str(source) if isinstance(source, Path) else f"the {type(source).__name__} given"
    with files.reading(name):
        found = [sheet for sheet in _sheets(source, name, fits, encoding, implied) if sheet and fits(sheet.header)]
    if not found:
        hint = ". If its header is not in UTF-8, UTF-16, GB18030 or cp1252, set --data.encoding"
        raise DataError(f"{name}: is not {expected}{hint * isinstance(source, Path)}")
    return found


def _sheets(
    source: Source, name: str, fits: Recogniser, encoding: str | None, implied: Sequence[str]
) -> Sequence[Sheet | None]:
    if not isinstance(source, Path):
        table = pa.table(source)
        table = table.cast(
            pa.schema(f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in table.schema)
        )
        return [Sheet(name, "", table.column_names, lambda places: iter([table.select(places)]))]
    stem, suffix = files.stem(source), source.suffix.lower()
    if files.is_parquet(source):
        header = pq.read_schema(source).names
        return [Sheet(name, stem, header, partial(_parquet_batches, source, header))]
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _worksheets(source, fits, implied)
    text = partial(_delimited, fits=fits, encoding=encoding, implied=implied)
    if suffix == ".zip":
        archive = zipfile.ZipFile(source)
        members = [member for member in archive.namelist() if files.is_table(Path(member))]
        found = [
            text(f"{name}/{member}", files.stem(Path(member)), partial(archive.open, member)) for member in members
        ]
        return found if all(found) else []
    return [text(name, stem, partial(open_bytes, source))]


def open_bytes(path: Path) -> Any:
    suffix = path.suffix.lower()
    return lzma.open(path) if suffix == ".xz" else pa.input_stream(path, _CODECS.get(suffix))


def _parquet_batches(path: Path, header: list[str], places: list[int]) -> Iterator[pa.Table]:
    names = [header[place] for place in places]
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(BATCH_ROWS, columns=names):
            yield batch.select(names)


def _worksheets(path: Path, fits: Recogniser, implied: Sequence[str]) -> list[Sheet]:
    """Of several worksheets with data, each is named by its tab. Hidden ones are not read."""
    if path.stat().st_size > _MOST_WORKBOOK_BYTES:
        raise DataError(f"{path}: is past the limit of {_MOST_WORKBOOK_BYTES >> 20} MB for a workbook; save it as CSV")
    sheets = []
    try:
        workbook = python_calamine.CalamineWorkbook.from_path(path)
        visible = python_calamine.SheetVisibleEnum.Visible
        for tab in (each.name for each in workbook.sheets_metadata if each.visible == visible):
            text = io.StringIO()
            csv.writer(text).writerows(
                [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
                for row in workbook.get_sheet_by_name(tab, load_merged_cells=False).to_python()
            )
            content = partial(pa.BufferReader, text.getvalue().encode("utf-8-sig"))
            sheets.append(_delimited(f"{path}, sheet {tab}", tab, content, fits, None, implied))
    except python_calamine.CalamineError as error:
        raise ValueError(error) from None
    found = [sheet for sheet in sheets if sheet]
    return found if len(found) != 1 else [replace(found[0], stem=files.stem(path))]


def _delimited(
    name: str, stem: str, opener: Opener, fits: Recogniser, encoding: str | None, implied: Sequence[str]
) -> Sheet | None:
    if (found := find_header(opener, fits, encoding, implied)) is None:
        return None
    header, dialect, title = found
    read, ragged = partial(text_batches, opener, dialect, BATCH_BYTES), partial(text_rows, opener, dialect)
    return Sheet(name, stem, header, read, dialect.delimiter == ";", title=title, ragged=ragged)
