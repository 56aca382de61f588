"""`hrpm import`: check raw bars or books, store them as Parquet, and give an account of each symbol."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hrpm_jax import config
from hrpm_jax.config import DataSettings, Settings
from hrpm_jax.data import store
from hrpm_jax.data.account import HEADER, Account
from hrpm_jax.data.bars.doubts import DoubtfulBars
from hrpm_jax.data.bars.reader import read_bars
from hrpm_jax.data.books import tapes
from hrpm_jax.data.books.reader import for_each_day
from hrpm_jax.data.books.rows import CROSSES
from hrpm_jax.data.sources import OF_BARS
from hrpm_jax.data.tables import files, sheets
from hrpm_jax.data.tables.columns import check_symbols, symbol_key
from hrpm_jax.data.tables.selection import check_selection
from hrpm_jax.data.tables.sheets import Source
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.report.console import say, show_table
from hrpm_jax.runs.writing import replacing, sole_writer, unused_name, write_csv, write_parquet


def import_bars(
    sources: Source | Sequence[Source], out: Path | str, settings: DataSettings = Settings.data
) -> pa.Table:
    """Store adjusted bars in the file `out`. Bars already there are kept, and must not be contradicted.

    A source is a file, a folder, or a pandas, polars or Arrow table.
    """
    out, settings, account = Path(out), config.checked(settings), Account()
    if not files.is_parquet(out):
        raise SettingsError(f"out = {out}: the name of a bars file must end in .parquet")
    sources = sheets.expand(sources)
    with sole_writer(out.with_name(f".{out.name}.lock"), out):
        held = [] if _stored(out, "bars") is None else [out]
        try:
            bars = read_bars([*sources, *held], settings, account)
        except DoubtfulBars as error:
            path = unused_name(out.with_name(f"{out.stem}_doubts.csv"))
            write_csv(error.table, path)
            raise DoubtfulBars(
                f"{error}\nOr answer all at once: fill in the last column of {path}, and add --data.answers {path}",
                error.table,
            ) from None
        check_selection(settings.keep, account)
        if held and (lost := set(pq.read_schema(out).names) - set(bars.column_names)):
            raise RunError(
                f"{out}: holds the column {min(lost)}; name it in --data.extra-columns, or choose another --out"
            )
        write_parquet(bars, out)
    symbols = bars["symbol"].combine_chunks()
    runs = pc.run_end_encode(symbols)
    dates = dict(zip(runs.values.to_pylist(), np.split(bars["date"].to_numpy(), runs.run_ends[:-1]), strict=True))
    show_table(f"Bars in {out}", HEADER, account.rows(dates), prose=True)
    return bars


def import_books(
    sources: Source | Sequence[Source], exchange: str | None, out: Path | str, settings: DataSettings = Settings.data
) -> None:
    """Store tapes in the folder `out`, a file for each symbol and day. Days already there are kept.

    Nothing is added until every source has been read and checked.
    """
    out, settings, account = Path(out), config.checked(settings), Account()
    sources, waiting = sheets.expand(sources), out / ".importing"

    def stage(day: tapes.BookDay) -> tuple[str, np.datetime64, Path | None]:
        check_symbols([day.symbol, spellings.get(symbol_key(day.symbol), day.symbol)])
        name = Path(_folder_name(day.symbol), f"{day.date}.parquet")
        if (held := _stored(out / name, "tapes")) is None:
            _write_tape(tapes.to_table(day, settings.step_seconds, settings.latency_ms), waiting / name)
            return day.symbol, day.date, name
        stored = tapes.from_table(held, str(out / name), settings.book_columns)[0]
        if not _is_copy(stored, day.with_arrivals or day):
            raise RunError(f"{out / name}: holds a different tape of that day; remove it or choose another --out")
        account.note(day.symbol, "days already in the store", 1)
        account.note(day.symbol, tapes.UNMARKED, tapes.UNMARKED in stored.notes)
        return day.symbol, day.date, None

    dates = defaultdict(list)
    with sole_writer(out / ".lock", out):
        try:
            spellings = _symbols_in_store(out, settings)
            staged = for_each_day(sources, exchange, settings, account, stage)
            check_selection(settings.keep, account)
            for symbol, date, name in staged:
                dates[symbol].append(date)
                if name:
                    (out / name).parent.mkdir(exist_ok=True)
                    (waiting / name).replace(out / name)
        except OSError as error:
            raise RunError(f"{out}: cannot be written: {error}") from None
        finally:
            shutil.rmtree(waiting, ignore_errors=True)
    show_table(f"Tapes added to {out}", HEADER, account.rows(dates), prose=True)
    for setting in OF_BARS:
        if getattr(settings, setting) != getattr(Settings.data, setting):
            say(f"data.{setting} concerns only bars, so it was not applied to the books.")


def _write_tape(table: pa.Table, path: Path) -> None:
    """A day is small and is read whole, so dictionaries and statistics would cost time and save no space."""
    with replacing(path) as stream:
        pq.write_table(
            table, stream, compression="zstd", write_page_checksum=True, use_dictionary=False, write_statistics=False
        )


def _symbols_in_store(out: Path, settings: DataSettings) -> dict[str, str]:
    """By their `symbol_key`. Tapes of another step or latency are refused, since none might serve the whole store."""
    spellings, step_seconds = {}, settings.step_seconds
    for folder in sorted(out.glob("[!.]*/")):
        path = next(folder.glob("[!.]*.parquet"), None)
        if path is None or (held := store.read_stored(path, "tapes")) is None:
            continue
        symbol, step = held["symbol"][0].as_py(), store.stamp_of(held)["step_seconds"]
        if step != step_seconds:
            raise SettingsError(
                f"{out}: holds {symbol} on {held['date'][0]} in steps of {step} seconds, and not of {step_seconds}; "
                f"import with --data.step-seconds {step}, or choose another --out"
            )
        if (latency_ms := tapes.sampling_of(held).latency // 1000) != settings.latency_ms:
            raise SettingsError(
                f"{out}: holds {symbol} with a latency of {latency_ms} ms, and not of {settings.latency_ms}; "
                f"import with --data.latency-ms {latency_ms}, or choose another --out"
            )
        spellings[symbol_key(symbol)] = symbol
    return spellings


def _is_copy(stored: tapes.BookDay, day: tapes.BookDay) -> bool:
    """Format 1 has no marks, and counted auctions' crosses as trades. It is kept, since runs may rest on it."""
    if tapes.UNMARKED in stored.notes:
        day = day._replace(tradable=None, trades=stored.trades if CROSSES in day.notes else day.trades)
    return tapes.same(stored, day)


def _folder_name(symbol: str) -> str:
    """A symbol as one plain part of a path, whatever it holds."""
    return quote(symbol, safe="").replace(".", "%2E")


def _stored(path: Path, kind: str) -> pa.Table | None:
    if not path.exists():
        return None
    if (table := store.read_stored(path, kind)) is None:
        raise RunError(f"{path}: exists and was not made by `hrpm import`; choose another --out")
    return table
