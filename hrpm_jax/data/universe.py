"""Which stocks a portfolio may buy on each day, and the group, such as a sector, that each belongs to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hrpm_jax.config import DataSettings
from hrpm_jax.data.account import Notes
from hrpm_jax.data.holdings.spelling import near_spelling
from hrpm_jax.data.tables.columns import SYMBOL_NAMES, Columns, distinct_texts, symbol_key, texts
from hrpm_jax.data.tables.dates import parse_dates
from hrpm_jax.data.tables.sheets import open_sheets
from hrpm_jax.errors import DataError

_MOST_ROWS, _MOST_GROUPS = 10**6, 1000
_SPELL_COLUMNS = {
    "symbol": SYMBOL_NAMES,
    "start": ("start", "startdate", "from", "indate"),
    "end": ("end", "enddate", "thru", "to", "outdate"),
}
_GROUP_COLUMNS = {"symbol": SYMBOL_NAMES, "group": ("group", "sector", "gicssector", "industry")}
_BLANK = ("", "nan", "NaN", "NaT", "NA", "N/A", "None", "NULL", "null")
_NO_END = np.datetime64("9999-12-31")


class Spells(NamedTuple):
    """Each is a stock's time as a member, with its first and last days included."""

    symbols: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    source: str

    def on(self, date: np.datetime64) -> set[str]:
        return set(self.symbols[(self.starts <= date) & (date <= self.ends)])

    def of(self, symbols: Sequence[str]) -> Spells:
        kept = np.isin(self.symbols, symbols)
        return Spells(self.symbols[kept], self.starts[kept], self.ends[kept], self.source)

    def spelled_as(self, symbols: Sequence[str]) -> Spells:
        """With the bars' spellings. A near miss is refused, since that member would silently be left out."""
        spelled = {symbol_key(symbol): symbol for symbol in symbols}
        own = np.array([spelled.get(symbol_key(symbol), symbol) for symbol in self.symbols], object)
        unclaimed = sorted(set(symbols) - set(own))
        for symbol in sorted(set(own) - set(symbols)):
            if near := near_spelling(symbol, unclaimed):
                raise DataError(f"{self.source}: {symbol!r} is a near spelling of the bars' {near}; spell it so")
        return self._replace(symbols=own)

    def membership(self, symbols: Sequence[str], dates: np.ndarray, has_bar: np.ndarray) -> tuple[np.ndarray, Notes]:
        """A [day, stock] mask of the members, and notes on where the spells and the bars do not meet."""
        own, places = self.spelled_as(symbols), {symbol: place for place, symbol in enumerate(symbols)}
        member, notes = np.zeros((len(dates), len(symbols)), bool), dict[str, Counter[str]]()
        spans = np.searchsorted(dates, own.starts), np.searchsorted(dates, own.ends, "right")
        for symbol, first, last in zip(own.symbols, *spans, strict=True):
            if symbol in places:
                member[first:last, places[symbol]] = True
            elif last > first:
                notes[symbol] = Counter({"members with no bars, whose absence leaves some survivorship bias": 1})
        if not (member & has_bar).any():
            raise DataError(
                f"{self.source}: no member has a bar from {dates[0]} to {dates[-1]}. It has {self.symbols[0]} from "
                f"{self.starts[0]}, and the bars have {', '.join(symbols[:3])}"
            )
        for place in np.flatnonzero(~member.any(axis=0)).tolist():
            notes[symbols[place]] = Counter({"stocks that are never members, and so are never bought": 1})
        return member, notes


def _table(path: Path, wanted: Mapping[str, Sequence[str]], settings: DataSettings) -> pa.Table:
    """The wanted columns as text, without blank rows."""

    def places(header: list[str]) -> dict[str, int]:
        return {field: at for field, keys in wanted.items() if (at := Columns(header).find(keys)) is not None}

    expected, parts = f"a table with the columns {', '.join(wanted)}", []
    for sheet in open_sheets(path, lambda header: len(places(header)) == len(wanted), expected, settings.encoding):
        table = sheet.table(places(sheet.header), _MOST_ROWS)
        parts.append(pa.table({name: texts(table[name]) for name in wanted}))
    table = pa.concat_tables(parts)
    filled = np.array([column.to_numpy() != "" for column in table.columns])
    if (filled.any(axis=0) & ~filled[0]).any() or not filled.any():
        raise DataError(f"{path}: has a row with no symbol")
    return table.filter(filled[0])


def _symbols(table: pa.Table) -> np.ndarray:
    names, codes = distinct_texts(table["symbol"])
    return np.array(names, object)[codes]


def read_spells(path: Path, settings: DataSettings) -> Spells:
    table = _table(path, _SPELL_COLUMNS, settings)
    symbols, cells = _symbols(table), np.array([table[name].to_numpy() for name in ("start", "end")])
    given = ~np.isin(cells, _BLANK)
    if not given[0].all():
        raise DataError(f"{path}: {symbols[given[0].argmin()]} has no start; give its first day as a member")
    dates = np.full(cells.shape, _NO_END)
    # Both columns are read together, since either may be the one that shows the order of day and month.
    dates[given] = parse_dates(pa.chunked_array([cells[given].tolist()]), str(path), settings)
    if (backwards := dates[1] < dates[0]).any():
        row = backwards.argmax()
        raise DataError(f"{path}: {symbols[row]} ends on {dates[1, row]}, before its start on {dates[0, row]}")
    return Spells(symbols, dates[0], dates[1], str(path))


def read_groups(path: Path, settings: DataSettings) -> dict[str, str]:
    """Each symbol's group, by `symbol_key`. A blank is no group."""
    table, groups, spelled = _table(path, _GROUP_COLUMNS, settings), dict[str, str](), dict[str, str]()
    for symbol, group in zip(_symbols(table), table["group"].to_pylist(), strict=True):
        group = spelled.setdefault(group.casefold(), group)
        if (other := groups.setdefault(symbol_key(symbol), group)) != group:
            raise DataError(f"{path}: has {symbol} in both {other!r} and {group!r}; give it one group")
    if len(spelled) > _MOST_GROUPS:
        raise DataError(f"{path}: has more than the limit of {_MOST_GROUPS:,} groups")
    return groups


def groups_of(symbols: Sequence[str], needed: np.ndarray, groups: Mapping[str, str]) -> tuple[str, ...]:
    """Each stock's group. One that is `needed` and not listed is refused, since it would escape its cap."""
    if absent := [name for name, need in zip(symbols, needed, strict=True) if need and symbol_key(name) not in groups]:
        raise DataError(f"{', '.join(absent[:20])}: not in the table of groups. Add each, with a blank for no group")
    return tuple(groups.get(symbol_key(symbol), "") for symbol in symbols)


def slots_of(member: np.ndarray) -> np.ndarray:
    """[day, slot]: stocks that include all of the day's members, in as many slots as there are ever members at once.

    A stock keeps its slot while it is a member. So arrays over slots grow with the size of the index, and not with
    the number of stocks that have passed through it.
    """
    occupants = np.argsort(~member[0], kind="stable")[: member.sum(axis=1).max()]
    slots = np.empty((len(member), len(occupants)), np.int32)
    for day, present in enumerate(member):
        joining = np.setdiff1d(np.flatnonzero(present), occupants, assume_unique=True)
        occupants[np.flatnonzero(~present[occupants])[: len(joining)]] = joining
        slots[day] = occupants
    return slots
