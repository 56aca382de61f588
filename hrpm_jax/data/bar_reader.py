"""Users' daily bars, checked and put on one adjusted basis."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import DataSettings
from hrpm_jax.data import files, store
from hrpm_jax.data.dates import parse_dates
from hrpm_jax.errors import DataError

PRICES = ("open", "high", "low", "close")

# What vendors call each column, as `files.column_key` spells it. The first name found is used.
NAMES = {
    "symbol": ("symbol", "ticker", "tic", "code", "tscode", "代码", "股票代码"),
    "date": ("date", "tradedate", "datetime", "timestamp", "日期"),
    "open": ("open", "开盘价", "开盘"),
    "high": ("high", "最高价", "最高"),
    "low": ("low", "最低价", "最低"),
    "close": ("close", "收盘价", "收盘"),
    "volume": ("volume", "vol", "成交量"),
    "adjusted_close": ("adjclose", "adjustedclose", "adjcp"),
    "previous_close": ("preclose", "前收盘"),
    "turnover": ("amount", "成交额", "成交金额"),
}
_EXTRA = "extra:"
_REQUIRED = ("date", *PRICES, "volume")

# Turnover over price times volume, for each pair of units in use, and the currency in a unit of turnover:
# shares and currency; lots of 100 and currency; lots of 100 and thousands.
_TURNOVER_UNITS = {1.0: 1.0, 100.0: 1.0, 0.1: 1000.0}
_RANGE_TOLERANCE = 0.005
_SPLIT_JUMP = 1.45

Columns = dict[str, np.ndarray]


def read_bars(paths: Sequence[Path], settings: DataSettings) -> pa.Table:
    """Bars from raw or imported files: `symbol, date, open, high, low, close, volume`, in that order.

    The columns of `settings.extra_columns` follow. Days without a close are left out.
    """
    tables, raw = [], defaultdict(list)
    for path in files.table_files(paths):
        if (stored := store.read_stored(path, "bars")) is not None:
            tables.append((_with_columns(stored, path, settings), True))
            continue
        for symbol, bars in _read_raw(path, settings):
            raw[symbol, tuple(bars)].append(bars | {"path": np.full(len(bars["date"]), path)})
    tables += [_one_symbol(symbol, parts) for (symbol, _), parts in raw.items()]
    # Rows that are known to be on one basis share a number. Between any others, a jump may be a split.
    numbered = [
        table.append_column("basis", pa.repeat(float(number) if adjusted else np.nan, len(table)))
        for number, (table, adjusted) in enumerate(tables)
    ]
    source = ", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)
    merged = _without_repeats(pa.concat_tables(numbered), source)
    refuse_splits(merged, source, settings, trusted=np.diff(merged["basis_max"].to_numpy()) == 0)
    return store.stamped(merged.drop_columns("basis_max"), "bars")


def refuse_splits(bars: pa.Table, source: str, settings: DataSettings, trusted: np.ndarray | bool = False) -> None:
    """Refuse overnight jumps of the size of a split, unless the user confirms them. Bars are in order."""
    symbols, dates, opens, closes = (bars[name].to_numpy() for name in ("symbol", "date", "open", "close"))
    jumps = (np.abs(np.log(opens[1:] / closes[:-1])) > np.log(_SPLIT_JUMP)) & (symbols[1:] == symbols[:-1])
    for row in np.flatnonzero(jumps & np.logical_not(trusted)) + 1:
        if f"{symbols[row]}:{dates[row]}" not in settings.real_moves:
            raise DataError(
                f"{source}: {symbols[row]} on {dates[row]}: the price jumps as in an unadjusted split; give --bars "
                "with adjusted prices or an 'Adj Close' column, or confirm a real move with "
                f"--data.real-moves {symbols[row]}:{dates[row]}"
            )


def _extra_names(table: pa.Table, path: Path, settings: DataSettings) -> dict[str, str]:
    """The user's own columns: the name of each in the result, and in `table`."""
    found = {files.column_key(name.removeprefix(_EXTRA)): name for name in table.column_names}
    for name in settings.extra_columns:
        if files.column_key(name) not in found:
            raise DataError(f"{path}: has no column {name!r}, which data.extra_columns names")
    return {_EXTRA + key: found[key] for key in map(files.column_key, settings.extra_columns)}


def _with_columns(stored: pa.Table, path: Path, settings: DataSettings) -> pa.Table:
    extra = {name: stored[source] for name, source in _extra_names(stored, path, settings).items()}
    return pa.table({name: stored[name] for name in ("symbol", *_REQUIRED)} | extra)


def _find(keys: set[str]) -> dict[str, str]:
    found = {field: next((name for name in names if name in keys), None) for field, names in NAMES.items()}
    return {field: name for field, name in found.items() if name}


def _read_raw(path: Path, settings: DataSettings) -> list[tuple[str, Columns]]:
    table = files.read_table(
        path,
        lambda keys: set(_REQUIRED) <= set(_find(keys)),
        "a table of daily bars: no header names the columns " + ", ".join(_REQUIRED),
    )
    names = _find(set(table.column_names)) | _extra_names(table, path, settings)
    if "adjusted_close" not in names and {"factor", "adjfactor"} & set(table.column_names):
        raise DataError(
            f"{path}: has an adjustment factor, which vendors either have or have not applied to the prices; "
            "replace it with an 'Adj Close' column, or remove it if the prices are already adjusted"
        )
    table = table.filter(pc.not_equal(files.texts(table, names["close"]), ""))
    measures = [field for field in names if field not in ("symbol", "date")]
    rows = {field: files.numbers(table, names[field], path) for field in measures}
    rows["date"] = parse_dates(files.texts(table, names["date"]), path, settings.date_order)
    symbols = np.full(len(table), files.stem(path))
    if "symbol" in names:
        symbols = files.texts(table, names["symbol"]).to_numpy().astype(str)
    if (symbols == "").any():
        raise DataError(f"{path}: the row of {rows['date'][symbols == ''][0]} has no symbol")
    order = np.lexsort((rows["date"], symbols))
    order = order[~np.isnan(rows["close"][order])]
    if not len(order):
        raise DataError(f"{path}: has a header but no bars")
    distinct, starts = np.unique(symbols[order], return_index=True)
    return [
        (str(symbol), {field: values[own] for field, values in rows.items()})
        for symbol, own in zip(distinct, np.split(order, starts[1:]), strict=True)
    ]


def _one_symbol(symbol: str, parts: list[Columns]) -> tuple[pa.Table, bool]:
    """A symbol's rows from all files of one layout, and whether those files said how to adjust them."""
    order = np.concatenate([part["date"] for part in parts]).argsort(kind="stable")
    bars = {field: np.concatenate([part[field] for part in parts])[order] for field in parts[0]}

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise DataError(f"{bars['path'][bad][0]}: {symbol} on {bars['date'][bad][0]}: {cause}")

    bars["volume"] = np.nan_to_num(bars["volume"])
    for field in (*PRICES, "adjusted_close"):
        if field in bars:
            refuse(~(bars[field] > 0), f"the {field.replace('_', ' ')} is blank, zero or negative")
    refuse(bars["volume"] < 0, "the volume is negative")
    for field in ("open", "close"):
        refuse(
            (bars[field] > bars["high"] * (1 + _RANGE_TOLERANCE))
            | (bars[field] < bars["low"] * (1 - _RANGE_TOLERANCE)),
            f"the {field} is outside the day's range; all four prices must be on one basis",
        )
    gaps = np.diff(np.unique(bars["date"])).astype(int)
    if len(gaps) > 2 and np.median(gaps) > 4:
        raise DataError(
            f"{bars['path'][0]}: {symbol} has a bar every {np.median(gaps):.0f} days; daily bars are needed"
        )

    adjustment = _adjustment(bars)
    factor = 1.0 if adjustment is None else adjustment
    columns = {field: bars[field] * factor for field in PRICES}
    extra = {field: values for field, values in bars.items() if field.startswith(_EXTRA)}
    volume = _shares(bars) / factor
    return pa.table(
        {"symbol": [symbol] * len(volume), "date": bars["date"], **columns, "volume": volume} | extra
    ), adjustment is not None


def _adjustment(bars: Columns) -> np.ndarray | None:
    """What turns each day's prices into adjusted ones, where the file says."""
    if "adjusted_close" in bars:
        return bars["adjusted_close"] / bars["close"]
    if "previous_close" not in bars:
        return None
    # An exchange restates the previous close after a split or dividend.
    restated = bars["previous_close"][1:] / bars["close"][:-1]
    new_day = bars["date"][1:] > bars["date"][:-1]
    restated = np.where(new_day & (restated > 0) & (np.abs(restated - 1) > 1e-4), restated, 1.0)
    return np.append(np.cumprod(restated[::-1])[::-1], 1.0)


def _shares(bars: Columns) -> np.ndarray:
    """Volume in shares at the file's prices. Turnover shows where it is in lots or on another basis."""
    volume, turnover = bars["volume"], bars.get("turnover")
    if turnover is None or not (known := (turnover > 0) & (volume > 0)).any():
        return volume
    recent = np.median((turnover[known] / (volume * bars["close"])[known])[-20:])
    ratio = min(_TURNOVER_UNITS, key=lambda unit: abs(np.log(recent / unit)))
    if abs(np.log(recent / ratio)) > np.log(3):
        return volume
    turnover = turnover * _TURNOVER_UNITS[ratio]
    volume = volume * round(ratio * _TURNOVER_UNITS[ratio])
    agrees = (volume * bars["low"] <= turnover * 1.01) & (turnover <= volume * bars["high"] * 1.01)
    return np.where(known & ~agrees, turnover / bars["close"], volume)


def _without_repeats(bars: pa.Table, source: str) -> pa.Table:
    bars = (
        bars.group_by(bars.column_names[:-1])
        .aggregate([("basis", "max")])
        .sort_by([("symbol", "ascending"), ("date", "ascending")])
    )
    later, earlier = bars.slice(1), bars.slice(0, len(bars) - 1)
    same_day = pc.and_(*(pc.equal(later[key], earlier[key]) for key in ("symbol", "date")))
    for row in later.filter(same_day).slice(0, 1).to_pylist():
        raise DataError(f"{source}: {row['symbol']} has two different bars on {row['date']}")
    return bars
