"""The bars, books, index and universe that the settings name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from hrpm_jax.config import DataSettings, Settings
from hrpm_jax.data.account import Account
from hrpm_jax.data.bars.doubts import Doubts
from hrpm_jax.data.bars.jumps import check_jumps
from hrpm_jax.data.bars.layouts import LAYOUTS
from hrpm_jax.data.bars.reader import read_bars
from hrpm_jax.data.bars.series import Series
from hrpm_jax.data.books.basis import bars_of
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.builtin import builtin_bars, planted_bars
from hrpm_jax.data.tables.selection import check_selection
from hrpm_jax.data.universe import Spells, read_groups, read_spells
from hrpm_jax.errors import DataError, SettingsError

OF_BARS = ("extra_columns", "splits", "answers", "prices", "volume_unit", "turnover_unit")
"""The settings of `data` that concern bars only."""


class Sources(NamedTuple):
    """The data as read, before anything is derived from it."""

    bars: pa.Table | None
    books: Sequence[BookDay] = ()
    index_bars: pa.Table | None = None
    spells: Spells | None = None
    groups: dict[str, str] | None = None


def read_sources(settings: Settings, account: Account | None = None) -> Sources:
    """The user's bars and books, or the built-in market if there are neither."""
    account, data = account or Account(), settings.data
    for name in OF_BARS:
        if getattr(data, name) != getattr(Settings.data, name) and not settings.bars:
            raise SettingsError(f"data.{name} concerns bars, but there is no --bars")
    bars = read_bars(settings.bars, bar_settings(settings), account) if settings.bars else None
    names_bars = settings.bars and bar_settings(settings).format
    books = read_books(settings.books, settings.exchange, replace(data, format=None) if names_bars else data, account)
    check_selection(data.keep, account)
    if bars is None:
        _check_moves(books, ", ".join(map(str, settings.books)), data)
    if bars is None and not books:
        bars = planted_bars() if settings.planted else builtin_bars()
    return Sources(bars, books, read_index(settings), *read_universe(settings))


def read_universe(settings: Settings) -> tuple[Spells | None, dict[str, str] | None]:
    return (
        read_spells(settings.universe, settings.data) if settings.universe else None,
        read_groups(settings.groups, settings.data) if settings.groups else None,
    )


def bar_settings(settings: Settings) -> DataSettings:
    """Where there are books too, `data.format` is theirs unless it names a layout of bars."""
    of_books = settings.books and settings.data.format not in LAYOUTS
    return replace(settings.data, format=None) if of_books else settings.data


def _check_moves(books: Sequence[BookDay], source: str, settings: DataSettings) -> None:
    """Books are never adjusted, so a split between two of their days cannot be mended."""
    doubts = Doubts(settings)
    for symbol, own in groupby(books, lambda book: book.symbol):
        table = bars_of(list(own)).drop_columns("symbol")
        series = Series(symbol, source, {name: table[name].to_numpy() for name in table.column_names})
        check_jumps(series, series.bars["date"][:0], series.bars["date"][:0], doubts)
    doubts.refuse(
        "Give --bars with adjusted prices beside the books, or confirm real moves as in --data.real-moves {name}."
    )


def read_index(settings: Settings) -> pa.Table | None:
    """Only its closes matter, so what the settings say of the stocks' units, splits and rows does not apply."""
    if settings.index is None:
        return None
    own: dict[str, Any] = {name: getattr(Settings.data, name) for name in (*OF_BARS, "keep")}
    own |= {
        "turnover_unit": 0,
        "volume_unit": 1,
        "format": bar_settings(settings).format,
    }
    index = read_bars([settings.index], replace(settings.data, **own))
    if len(index["symbol"].unique()) > 1:
        raise DataError(f"{settings.index}: holds more than one symbol, so it is not one index")
    return index
