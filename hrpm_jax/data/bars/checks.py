"""One symbol's rows without the blank, repeated and impossible ones."""

import datetime

import numpy as np

from hrpm_jax.data.bars.doubts import Doubt, Doubts
from hrpm_jax.data.bars.layouts import PRICES, Fields
from hrpm_jax.data.bars.rows import Rows
from hrpm_jax.data.bars.series import Series, taken
from hrpm_jax.errors import DataError

_RANGE_TOLERANCE = 0.005
_SPARSE_DAYS, _SPARSE_RUN = 4, 12


def cleaned(rows: Rows, doubts: Doubts) -> Series:
    """The rows that can be right, with every price and a volume. There may be none."""
    series, unwanted = Series(rows.symbol, rows.source, rows.fields), doubts.answered(rows.symbol, "drop")
    series.security = rows.security
    _drop_unpriced(series, rows.layout.zero_is_halt)
    drop(series, np.isin(series.bars["date"], unwanted), "rows dropped as answered")
    if np.isin(series.zero_days[:1], unwanted).any():
        series.zero_days = series.zero_days[:0]
    _drop_repeats(series, rows.series_column)
    if not len(series.bars["date"]):
        return series
    _refuse_sparse(series)
    _fill_range(series)
    for cause, found in _faults(series.bars, rows.close_only_adjusted).items():
        # An earlier cause may have dropped some of them.
        drop_bad(series, np.isin(series.bars["date"], found), cause, doubts, can_be_real="negative" not in cause)
    return series


def drop(series: Series, rows: np.ndarray, note: str, traded: np.ndarray | bool = True) -> None:
    """A day that `traded` takes with it the previous close of the next row, which is its own close."""
    if rows.any():
        bars = dict(series.bars)
        if "previous_close" in bars:
            bars["previous_close"] = np.where(np.append(False, (rows & traded)[:-1]), np.nan, bars["previous_close"])
        series.note(note, rows.sum())
        series.bars = taken(bars, ~rows)


def drop_bad(series: Series, rows: np.ndarray, cause: str, doubts: Doubts, can_be_real: bool = True) -> None:
    """The rows go, so that the other checks can be made. The user must then agree to that."""
    rows = rows.copy()
    for row in np.flatnonzero(rows):
        date = series.bars["date"][row]
        if can_be_real and doubts.is_real(series.symbol, date, by_date=True):
            rows[row] = False
            series.note("doubtful bars confirmed as real", 1)
        else:
            doubts.add(Doubt(series.symbol, date, "drop" if can_be_real else "impossible", cause, series.source))
    drop(series, rows, f"rows dropped because {cause}")


def _drop_unpriced(series: Series, zero_is_halt: bool) -> None:
    """Vendors write a suspended day as blanks or as zeros. Zeros that never end may be a total loss instead."""
    bars = series.bars
    zero, idle = bars["close"] == 0, np.nan_to_num(bars.get("volume", np.ones(len(bars["date"])))) == 0
    after_last = np.cumsum((np.nan_to_num(bars["close"]) != 0)[::-1])[::-1] == 0
    if (zero & after_last & ~idle).any() or not (zero_is_halt or (zero & idle & ~after_last).any()):
        series.zero_days = bars["date"][zero & after_last]
    drop(
        series,
        np.isnan(bars["close"]) | (zero & (idle | after_last | zero_is_halt)),
        "rows dropped with no close",
        ~idle,
    )


def _drop_repeats(series: Series, series_column: str) -> None:
    bars = dict(series.bars)
    kinds, again = bars.pop("series", None), np.flatnonzero(bars["date"][1:] == bars["date"][:-1]) + 1
    for field in set(bars) - {"date", "part"}:
        differ = again[~np.isclose(bars[field][again], bars[field][again - 1], 1e-6, 0, equal_nan=True)]
        if not len(differ):
            continue
        remedy = (
            "keep one bar a day, and if these are several stocks, name their column with --data.columns symbol=NAME"
        )
        if kinds is not None and len(values := np.unique(kinds)) > 1:
            usual = max(values, key=lambda value: np.nansum(bars.get("volume", bars["close"])[kinds == value]))
            remedy = (
                f"its {series_column} is {' and '.join(values)}, so keep one, as in --data.keep {series_column}={usual}"
            )
        raise DataError(
            f"{series.source}: {series.symbol} has two different bars on {bars['date'][differ[0]]}; {remedy}"
        )
    if kinds is not None and len(set(kinds)) > 1:
        series.note(f"rows of more than one {series_column}, never on the same day, are taken as one stock")
    series.note("repeated rows dropped", len(again))
    series.bars = {field: np.delete(values, again) for field, values in bars.items()}


def _refuse_sparse(series: Series) -> None:
    dates = series.bars["date"]
    gaps = np.diff(dates).astype(int)
    sparse = np.convolve(np.append(gaps > _SPARSE_DAYS, 0), np.ones(_SPARSE_RUN)) == _SPARSE_RUN
    throughout = len(gaps) > 1 and (gaps > _SPARSE_DAYS).mean() > 0.7
    if throughout or sparse.any():
        end = len(gaps) if throughout else int(np.flatnonzero(sparse)[-1]) + 1
        start = 0 if throughout else int(sparse.argmax()) + 1 - _SPARSE_RUN
        gap = np.median(gaps[start:end])
        raise DataError(
            f"{series.source}: {series.symbol} has {'weekly' if gap < 20 else 'monthly'} bars, one every {gap:.0f} "
            f"days, from {dates[start]} to {dates[end]}; daily bars are needed"
        )


def _fill_range(series: Series) -> None:
    """The close stands in for a missing open, and the two for a missing high or low."""
    bars, blanks = series.bars, np.full(len(series.bars["date"]), np.nan)
    close, volume = bars["close"], np.nan_to_num(bars.get("volume", blanks))
    given = {field: bars.get(field, blanks) for field in PRICES[:3]}
    blank = {field: np.isnan(values) | ((values == 0) & (volume == 0)) for field, values in given.items()}
    if any(mask.all() for mask in blank.values()):
        series.note("no open, high or low: the close stands in, so orders fill about the next day's close")
    gaps = [mask for mask in blank.values() if not mask.all()]
    series.note("days whose blank open, high or low is taken from the close", np.any(gaps, axis=0).sum())
    opening = np.where(blank["open"], close, given["open"])
    series.bars = bars | {
        "open": opening,
        "high": np.where(blank["high"], np.maximum(opening, close), given["high"]),
        "low": np.where(blank["low"], np.minimum(opening, close), given["low"]),
        "volume": volume,
    }


def _faults(bars: Fields, close_only_adjusted: bool) -> dict[str, np.ndarray]:
    """The dates of the bars that cannot be right, by cause."""
    faults = {
        f"the {field.replace('_', ' ')} is blank, zero or negative": ~(bars[field] > 0)
        for field in ("close", *PRICES[:3], "adjusted_close")
        if field in bars
    }
    faults["the volume is negative"] = bars["volume"] < 0
    for field in ("open",) if close_only_adjusted else ("open", "close"):
        above, below = bars["high"] * (1 + _RANGE_TOLERANCE), bars["low"] * (1 - _RANGE_TOLERANCE)
        faults[f"the {field} is outside the day's range"] = (bars[field] > above) | (bars[field] < below)
    faults["the date is far from all the others"] = _stray(bars["date"])
    return {cause: bars["date"][found] for cause, found in faults.items() if found.any()}


def _stray(dates: np.ndarray) -> np.ndarray:
    """A lone bar over a year before or after the rest, and bars that leap a month into the future."""
    gaps, stray = np.diff(dates).astype(int), np.zeros(len(dates), bool)
    if len(gaps) > 1:
        stray[[0, -1]] = gaps[[0, -1]] > 366
    tomorrow = np.datetime64(datetime.date.today()) + np.timedelta64(1, "D")
    stray[1:] |= np.cumsum((gaps > 31) & (dates[1:] > tomorrow)) > 0
    return stray
