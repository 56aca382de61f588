"""The stored form of bars: one long table, with what is known of each symbol in its metadata."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from hrpm_jax.config import DataSettings
from hrpm_jax.data import store
from hrpm_jax.data.bars.corporate_actions import Splits
from hrpm_jax.data.bars.layouts import PRICES
from hrpm_jax.data.bars.series import Series, taken
from hrpm_jax.data.tables.columns import EXTRA, distinct_texts, extra_field
from hrpm_jax.errors import DataError

PRICES_ONLY = "the bars show no dividends, so returns are of prices only unless the vendor has adjusted them"
_UNRECORDED = "the store is of format 1, which does not record its repairs or whether its returns include dividends"


def to_table(every: Sequence[Series], coming: Splits) -> pa.Table:
    """A total loss is a last row of zeros. `coming` has the listed splits that follow each symbol's last bar."""

    def rows(series: Series) -> pa.Table:
        ending = {field: np.zeros(len(series.zero_days[:1])) for field in series.bars} | {"date": series.zero_days[:1]}
        bars = {field: np.append(values, ending[field]) for field, values in series.bars.items()}
        return pa.table({"symbol": pa.repeat(series.symbol, len(bars["date"]))} | bars)

    def notes(series: Series) -> dict[str, int]:
        silent = series.has_dividends or _UNRECORDED in series.notes
        return {what: count for what, count in series.notes.items() if what != PRICES_ONLY} | (
            {} if silent else {PRICES_ONLY: 0}
        )

    return store.stamped(
        pa.concat_tables(map(rows, every)).combine_chunks(),
        "bars",
        notes={series.symbol: notes(series) for series in every if notes(series)},
        unadjusted=[series.symbol for series in every if not series.adjusted],
        with_dividends=[series.symbol for series in every if series.has_dividends],
        splits={series.symbol: sorted(series.splits) for series in every if series.splits},
        coming_splits={
            symbol: {str(date): ratio for date, ratio in own.items()} for symbol, own in coming.items() if own
        },
        securities={series.symbol: series.security for series in every if series.security},
        last_factor={series.symbol: series.last_factor for series in every if series.last_factor > 0},
        traded_ratio={
            series.symbol: series.traded_ratio if series.traded_ratio > 0 else None
            for series in every
            if series.traded_ratio != 1
        },
    )


def coming_splits(table: pa.Table) -> Splits:
    listed = store.stamp_of(table).get("coming_splits", {})
    return {symbol: {np.datetime64(date): ratio for date, ratio in own.items()} for symbol, own in listed.items()}


def traded_ratios(table: pa.Table) -> dict[str, float]:
    """Each last price really traded over the last close, where they differ. NaN is one that is not stated.

    Format 1 estimated them from the last month's turnover, which a recent split made wrong.
    """
    stamp = store.stamp_of(table)
    ratios = stamp.get("traded_ratio", {})
    return {symbol: ratio if ratio and stamp["version"] > 1 else np.nan for symbol, ratio in ratios.items()}


def from_table(table: pa.Table, source: str, settings: DataSettings) -> Iterator[Series]:
    stamp, extra = store.stamp_of(table), {extra_field(name): name for name in settings.extra_columns}
    for column, name in extra.items():
        if column not in table.column_names:
            raise DataError(f"{source}: has no column {name!r}, which data.extra_columns names")
    bars = {name: table[name].to_numpy() for name in ("date", *PRICES, "volume", *extra)}
    symbols, codes = distinct_texts(table["symbol"])
    order, notes, ratios = np.lexsort((bars["date"], codes)), store.notes_of(table), traded_ratios(table)
    unadjusted, with_dividends = set(stamp.get("unadjusted", ())), set(stamp.get("with_dividends", ()))
    for symbol, own in zip(symbols, np.split(order, np.bincount(codes).cumsum()[:-1]), strict=True):
        priced = bars["close"][own] > 0
        series = Series(
            symbol,
            source,
            taken(bars, own[priced]),
            Counter(notes.get(symbol, {})),
            adjusted=symbol not in unadjusted,
            has_dividends=symbol in with_dividends,
            splits=set(stamp.get("splits", {}).get(symbol, ())),
            security=stamp.get("securities", {}).get(symbol, ""),
            traded_ratio=ratios.get(symbol, 1.0),
            last_factor=stamp.get("last_factor", {}).get(symbol, np.nan),
            zero_days=bars["date"][own[~priced]],
            stored=True,
        )
        if stamp["version"] == 1:
            series.note(_UNRECORDED)
        for column in sorted(set(table.column_names) - set(bars) - {"symbol"}):
            series.note(f"the store's column {column.removeprefix(EXTRA)} is not used, as data.extra_columns omits it")
        yield series
