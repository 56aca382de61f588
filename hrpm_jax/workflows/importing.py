"""`hrpm import`: check raw bars or books, and store them as Parquet."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from hrpm_jax import config
from hrpm_jax.config import DataSettings, Settings
from hrpm_jax.data import files, store, tapes
from hrpm_jax.data.bar_reader import read_bars
from hrpm_jax.data.book_reader import read_books
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.report.console import show_table
from hrpm_jax.runs.writing import write_parquet

_HEADER = ["symbol", "first", "last", "days"]


def import_bars(paths: Sequence[Path], out: Path, settings: DataSettings = Settings.data) -> pa.Table:
    """Store adjusted bars in the file `out`. Bars already there are kept, and must not be contradicted."""
    settings = config.checked(Settings(data=settings)).data
    if not files.is_parquet(out):
        raise SettingsError(f"out = {out}: the name of a bars file must end in .parquet")
    held = _already_stored([out], "bars")
    bars = read_bars([*paths, *held], settings)
    if held and (lost := set(pq.read_schema(out).names) - set(bars.column_names)):
        raise RunError(f"{out}: holds the column {min(lost)}; name it in --data.extra-columns, or choose another --out")
    write_parquet(bars, out)
    spans = bars.group_by("symbol", use_threads=False).aggregate([("date", "min"), ("date", "max"), ("date", "count")])
    show_table(f"Bars in {out}", _HEADER, ([str(cell) for cell in row.values()] for row in spans.to_pylist()))
    return bars


def import_books(
    paths: Sequence[Path], exchange: str | None, out: Path, settings: DataSettings = Settings.data
) -> None:
    """Store tapes in the folder `out`, a file for each symbol and day. Days already there are kept."""
    settings = config.checked(Settings(data=settings)).data
    days = read_books(paths, exchange, settings)
    tables = {
        out / _folder_name(day.symbol) / f"{day.date}.parquet": tapes.to_table([day], settings.step_seconds)
        for day in days
    }
    for path in _already_stored(list(tables), "tapes"):
        if not tables.pop(path).equals(store.read_stored(path, "tapes")):
            raise RunError(f"{path}: holds a different tape of that day; remove it or choose another --out")
    for path, table in tables.items():
        write_parquet(table, path)
    dates = {symbol: [str(day.date) for day in own] for symbol, own in groupby(days, lambda day: day.symbol)}
    show_table(
        f"Tapes in {out}",
        _HEADER,
        ([symbol, own[0], own[-1], str(len(own))] for symbol, own in dates.items()),
    )


def _folder_name(symbol: str) -> str:
    """A symbol as one plain part of a path, whatever it holds."""
    return quote(symbol, safe="").replace(".", "%2E") or "%00"


def _already_stored(paths: Sequence[Path], kind: str) -> list[Path]:
    existing = [path for path in paths if path.exists()]
    for path in existing:
        if store.read_stored(path, kind) is None:
            raise RunError(f"{path}: exists and was not made by `hrpm import`; choose another --out")
    return existing
