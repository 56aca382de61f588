"""Each symbol's rows from a table of bars, in shares and currency."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import DataSettings
from hrpm_jax.data.account import Account
from hrpm_jax.data.bars.corporate_actions import split_ratios
from hrpm_jax.data.bars.header import Places, places_of, two_levels
from hrpm_jax.data.bars.layouts import LAYOUTS, MOST_BARS, PRICES, Fields, Layout, candidates, header_unit
from hrpm_jax.data.bars.naming import symbol_of
from hrpm_jax.data.bars.qlib import qlib_sheet
from hrpm_jax.data.tables.columns import EXTRA, Columns, column_key, distinct_texts, texts
from hrpm_jax.data.tables.dates import parse_dates
from hrpm_jax.data.tables.files import is_qlib_store
from hrpm_jax.data.tables.numbers import Numbers
from hrpm_jax.data.tables.selection import selected
from hrpm_jax.data.tables.sheets import Sheet, Source, open_sheets
from hrpm_jax.errors import DataError

_LABELS = ("symbol", "security", "series", "date")
_MEMBERSHIP = ["symbol", "start", "end"]
_EXPECTED = (
    "a table of daily bars: no header names a date and a close, or a date and tickers in capitals. Name your columns "
    "as in --data.columns date=Day close=Last, or a file with no header as in --data.format binance_klines"
)


@dataclass
class Rows:
    """One symbol's rows as a vendor gave them, in order of date."""

    symbol: str
    source: str
    fields: Fields
    format: str = "plain"
    security: str = ""
    """The lasting number of its company, if the table has one."""
    series_column: str = ""
    """The name of the column that `fields["series"]` is from."""
    close_only_adjusted: bool = False

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.format]


def rows_of(source: Source, settings: DataSettings, account: Account) -> Iterator[Rows]:
    for sheet in _sheets(source, settings):
        if list(map(column_key, sheet.header)) == _MEMBERSHIP:
            account.note(Path(sheet.name).name, "a list of members, which holds no bars and is not used")
            continue
        sheet, places = selected(sheet, settings.keep, account), places_of(sheet.header, settings, sheet.name)
        used = {place for own in places.values() for place in own.values()}
        table = sheet.table({str(place): place for place in used}, MOST_BARS // len(places))
        if len(table):
            found = list(_symbols(sheet, table, places, settings))
            if 2 < len(places) <= 12 and all(len(rows.fields) == 2 for rows in found):
                _refuse_unnamed_bars(found)
            if unused := [
                name.strip() for place, name in enumerate(sheet.header) if place not in used and name.strip()
            ]:
                account.note(
                    found[0].symbol, f"columns not used: {', '.join(unused[:12])}{', ...' * (len(unused) > 12)}"
                )
            yield from found


def _sheets(source: Source, settings: DataSettings) -> list[Sheet]:
    def fits(header: list[str]) -> bool:
        return bool(places_of(header, settings)) or list(map(column_key, header)) == _MEMBERSHIP

    implied = next(iter(candidates([], "", settings.format).values())).header.split()
    if isinstance(source, Path) and is_qlib_store(source):
        return [qlib_sheet(source)]
    return open_sheets(source, fits, _EXPECTED, settings.encoding, implied)


def _symbols(sheet: Sheet, table: pa.Table, places: Places, settings: DataSettings) -> Iterator[Rows]:
    keys = Columns([(two_levels(name) or [name])[0] for name in sheet.header], settings.columns).keys
    layouts = candidates(keys, sheet.title, settings.format)
    date, closes = str(next(iter(places.values()))["date"]), [str(own["close"]) for own in places.values()]
    table = _without_notes(table, date, closes, sheet)
    measures = {str(own[field]) for own in places.values() for field in own if field not in _LABELS}
    numbers = Numbers.of(sheet, (table[name] for name in measures), settings.decimal)
    dates = _dates(table[date], next(iter(layouts.values())), sheet.name, settings)
    for symbol, own in places.items():
        fields = {"date": dates} | _measures(table, own, keys, numbers)
        possible = {name: layout for name, layout in layouts.items() if settings.format or layout.holds(fields)}
        may_differ = own["close"] == own.get("adjusted_close") or any(
            layout.adjusts == "the close only" for layout in possible.values()
        )
        close_only_adjusted = may_differ and _close_is_below_its_range(fields)
        if "series" in own:
            values, codes = distinct_texts(table[str(own["series"])])
            fields["series"] = np.array(values, object)[codes]
        series_column = sheet.header[own["series"]].strip() if "series" in own else ""
        for name, security, rows in _groups(sheet, table, symbol, own, dates):
            chosen = settings.format or next(each for each in possible if re.fullmatch(possible[each].symbols, name))
            own_fields = {field: values[rows] for field, values in fields.items()}
            found = Rows(name, sheet.name, own_fields, chosen, security, series_column, close_only_adjusted)
            yield _in_units(found, {field: sheet.header[place] for field, place in own.items()}, settings)


def _without_notes(table: pa.Table, date: str, closes: list[str], sheet: Sheet) -> pa.Table:
    """Without blank rows, notes, repeats of the header and a last row of totals."""

    def has_digit(name: str) -> np.ndarray:
        return pc.match_substring_regex(texts(table[name]), r"\d").to_numpy()

    priced, dated = np.any([has_digit(name) for name in closes], axis=0), has_digit(date)
    if not (priced & dated).any():
        raise DataError(f"{sheet.name}: has a header but no rows with a date and a close")
    label = ~dated & (
        pc.not_equal(texts(table[date]), "").to_numpy() | (np.arange(len(table)) > np.flatnonzero(dated)[-1])
    )
    label &= ~priced | (np.arange(len(table)) > np.flatnonzero(dated)[-1])
    # A dated row without a close is kept, so that the account can name it.
    is_date = pc.match_substring_regex(texts(table[date]), r"^\d[\d\W]{4,}$").to_numpy()
    worded = pc.match_substring_regex(texts(table[closes[0]]), r"\S").to_numpy() & dated
    return table.filter((priced | is_date | worded) & ~label)


def _dates(column: pa.ChunkedArray, layout: Layout, source: str, settings: DataSettings) -> np.ndarray:
    if layout.first_year:
        spellings, codes = distinct_texts(column)
        full = [
            re.sub(r"^\d{2,3}(?=/)", lambda year: str(int(year[0]) + layout.first_year), each) for each in spellings
        ]
        column = pa.chunked_array([np.array(full)[codes]])
    return parse_dates(column, source, replace(settings, timezone=layout.timezone or settings.timezone))


def _measures(table: pa.Table, places: dict[str, int], keys: list[str], numbers: Numbers) -> Fields:
    fields = {
        field: numbers.parse(table[str(place)], field.removeprefix(EXTRA).replace("_", " "))
        for field, place in places.items()
        if field not in (*_LABELS, "split")
    }
    if "split" in places:
        fields["split"] = split_ratios(table[str(places["split"])], numbers.decimal, numbers.source)
    if "turnover" in places and keys[places["turnover"]] == "turnover" and not (fields["turnover"] > 100).any():
        del fields["turnover"]  # the word also means the percentage of shares that changed hands
    return fields


def _close_is_below_its_range(fields: Fields) -> bool:
    """As it often is when it has been adjusted for later dividends, and the open, high and low have not."""
    if not {"high", "low"} <= set(fields):
        return False
    close = fields["close"]
    below, above = (close > 0) & (close < 0.995 * fields["low"]), close > 1.005 * fields["high"]
    return bool(below.sum() >= max(5, 0.05 * len(close)) and above.sum() <= 0.001 * len(close))


def _groups(
    sheet: Sheet, table: pa.Table, symbol: str | None, places: dict[str, int], dates: np.ndarray
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each stock's symbol, its company's number if there is one, and its rows in order of date."""
    symbols, codes = [symbol or ""], np.zeros(len(table), int)
    if "symbol" in places:
        symbols, codes = distinct_texts(table[str(places["symbol"])])
    elif not symbol and "security" not in places:
        symbols = [symbol_of(sheet, dates)]
    securities, groups = distinct_texts(table[str(places["security"])]) if "security" in places else ([], codes)
    order = np.lexsort((dates, groups))
    for group, rows in enumerate(np.split(order, np.bincount(groups).cumsum()[:-1])):
        security = securities[group] if securities else ""
        named = rows[codes[rows] > 0] if symbols[0] == "" else rows
        if not (security if securities else len(named)):
            raise DataError(f"{sheet.name}: the row of {dates[rows[0]]} has no symbol; give it a symbol column")
        yield symbols[codes[named[-1]]] if len(named) else security, security, rows


def _in_units(rows: Rows, names: dict[str, str], settings: DataSettings) -> Rows:
    """A unit is the user's, or else the header's, or else the layout's."""
    fields, layout = rows.fields, rows.layout
    if layout.asks and not (settings.format or settings.volume_unit):
        raise DataError(
            f"{rows.source}: {layout.asks}. Say so with --data.format {rows.format}, or if it is in shares, "
            "with --data.volume-unit 1"
        )
    if layout.volume_as_traded and "factor" not in fields:
        raise DataError(f"{rows.source}: has no column factor, which data.format = {rows.format} needs")
    if settings.turnover_unit == 0:
        fields.pop("turnover", None)
    for field in {"volume", "turnover"} & set(fields):
        bracket = re.search(r"\((?:in |')?(.*?)\)", unicodedata.normalize("NFKC", names[field]).lower())
        unit = getattr(settings, f"{field}_unit") or header_unit(bracket[1] if bracket else "")
        if field == "volume" and bracket and not unit and not two_levels(names[field]):
            raise DataError(f"{rows.source}: the unit of {names[field]!r} is not known; give it as --data.volume-unit")
        fields[field] = fields[field] * (unit or getattr(layout, f"{field}_unit"))
    for field in set(PRICES) & set(fields):
        fields[field] = (np.abs(fields[field]) if layout.negative_is_midpoint else fields[field]) * layout.price_unit
    if layout.negative_is_midpoint and "volume" in fields:  # -99 is CRSP's blank
        fields["volume"] = np.where(fields["volume"] == -99, np.nan, fields["volume"])
    return rows


def _refuse_unnamed_bars(found: list[Rows]) -> None:
    """Columns in capitals are tickers, unless two of them are a high and a low that hold a third."""
    for high, low, close in permutations(found, 3):
        top, bottom, middle = (rows.fields["close"] for rows in (high, low, close))
        inside = (top >= middle) & (middle >= bottom) & (bottom > 0.85 * top)
        if inside.mean() > 0.98 and len(np.unique(np.sign(2 * middle - top - bottom))) > 1:
            raise DataError(
                f"{high.source}: the columns {high.symbol} and {low.symbol} look like one stock's high and low, "
                f"not tickers; name the columns, as in --data.columns high={high.symbol} low={low.symbol} close=..."
            )
