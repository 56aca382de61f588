"""Putting a vendor's prices on one adjusted basis, and its volume in shares at those prices."""

from collections.abc import Sequence

import numpy as np

from hrpm_jax.config import DataSettings
from hrpm_jax.data.bars.corporate_actions import (
    Actions,
    apply_dividends,
    apply_splits,
    check_unapplied,
    share_unadjusted,
    usual_gap,
)
from hrpm_jax.data.bars.doubts import Doubt, Doubts
from hrpm_jax.data.bars.layouts import PRICES, Fields
from hrpm_jax.data.bars.rows import Rows
from hrpm_jax.data.bars.series import Series, back_from_last, overnight, scaled
from hrpm_jax.data.bars.turnover import check_turnover
from hrpm_jax.data.tables.columns import EXTRA
from hrpm_jax.errors import DataError

_REVERSE_SPLIT = 1.4
_LARGE_STEP = 0.1
_CARRIED_DAYS = 3
_UNAPPLIED = {"adj_factor": 1, "divisor": -1, "factor": 0}
"""The power of each column of factors by which the prices have yet to be multiplied."""


def check_factors(every: Sequence[Series], settings: DataSettings) -> None:
    """Refuse a column of factors whose changes the prices contradict, over all the symbols that have it."""
    for name, power in _UNAPPLIED.items():
        own = [series for series in every if name in series.bars and "adjusted_close" not in series.bars]
        if not own or settings.prices:
            continue
        steps = [np.diff(np.log(_carried(series.bars[name]))) for series in own]
        sizes, gaps = np.concatenate(steps), np.concatenate([overnight(series.bars) for series in own])
        if (seen := share_unadjusted(gaps, sizes, usual_gap(gaps[sizes == 0]))) not in (None, power):
            series, step = max(zip(own, steps, strict=True), key=lambda pair: np.abs(pair[1]).max(initial=0))
            remedy = {
                1: "the prices fall as it rises, so they are not adjusted; set --data.prices traded",
                0: "the prices do not jump with it, so they are adjusted already; set --data.prices adjusted",
                -1: f"the prices fall with it, so it divides them; name it as in --data.columns divisor={name}",
            }
            date = series.bars["date"][np.abs(step).argmax() + 1]
            raise DataError(
                f"{series.source}: the factor of {series.symbol} changes on {date}, and {remedy[seen or 0]}"
            )


def market_days(every: Sequence[Series]) -> np.ndarray:
    """The days on which any stock has a bar, and one before each day whose previous closes show a missing day."""
    days = [series.bars["date"] for series in every]
    restated = []
    for bars in (series.bars for series in every if "previous_close" in series.bars):
        differs = np.abs(bars["previous_close"][1:] / bars["close"][:-1] - 1) > 1e-4
        restated.append(bars["date"][1:][differs])
    if len(restated) > 2:
        dates, counts = np.unique(np.concatenate(restated), return_counts=True)
        days.append(dates[(counts > 2) & (2 * counts > len(restated))] - np.timedelta64(1, "D"))
    return np.unique(np.concatenate(days)) if days else np.empty(0, "datetime64[D]")


def adjust(series: Series, rows: Rows, calendar: np.ndarray, settings: DataSettings, doubts: Doubts) -> None:
    """Leave the series with only its adjusted bars and extra columns. `calendar` has the days of all the symbols."""
    series.adjusted = series.has_dividends = settings.prices == "adjusted"
    if rows.close_only_adjusted:
        _onto_close_basis(series)
    has_volume = _volume_in_shares(series, rows, settings)
    written = series.bars
    factor = _stated_factor(series, calendar, settings, doubts)
    series.bars = scaled({field: written[field] for field in written if _is_kept(field)}, factor)
    if not has_volume:
        series.note(
            f"no volume: a turnover of {settings.assumed_turnover:,.0f} a day is assumed (data.assumed_turnover)"
        )
        series.bars["volume"] = settings.assumed_turnover / series.bars["close"]
    series.traded_ratio /= factor[-1]
    series.first_factor = factor[0]
    stepped, new_file = np.abs(np.diff(np.log(factor))) > _LARGE_STEP, np.diff(written["part"]) != 0
    own_basis = "adjusted_close" in written or rows.layout.actions_in_prices
    series.unsure = written["date"][1:][stepped | (new_file & own_basis)]
    series.splits |= set(map(str, written["date"][1:][stepped]))
    series.previous_close = written["previous_close"][0] * factor[0] if "previous_close" in written else np.nan
    if {"split", "dividend"} & set(written):
        _apply_listed(series, rows, written, factor, settings, doubts)
    prices = [series.bars[field] for field in PRICES]
    series.bars |= {"high": np.max(prices, axis=0), "low": np.min(prices, axis=0)}
    if rows.layout.note:
        series.note(rows.layout.note)


def _is_kept(field: str) -> bool:
    return field in ("date", *PRICES, "volume") or field.startswith(EXTRA)


def _onto_close_basis(series: Series) -> None:
    """Scale each day's range to open at the last close, or as near as holds its own close. No later day is used."""
    bars = series.bars
    wanted = np.append(bars["close"][0], bars["close"][:-1]) / bars["open"]
    factor = wanted.clip(bars["close"] / bars["high"], bars["close"] / bars["low"])
    bars.update({name: bars[name] * factor for name in ("open", "high", "low")})
    series.adjusted = series.has_dividends = True
    series.note("only the close is adjusted: each day's range is scaled to open at about the last close")


def _volume_in_shares(series: Series, rows: Rows, settings: DataSettings) -> bool:
    """Put volume in shares at the prices as the table writes them. False if it has none."""
    bars, missing = series.bars, not series.bars["volume"].any()
    if missing and np.nan_to_num(bars.get("turnover", 0)).any():
        series.note("no volume: it is taken from turnover")
        bars["volume"] = np.nan_to_num(bars.pop("turnover")) / bars["close"]
    elif missing and ("volume" not in rows.fields or np.ptp(bars["close"]) > 0):
        return False
    elif rows.layout.volume_as_traded and settings.prices != "traded":
        series.note("volume is in shares as traded, so it is divided by the factor that is in the prices")
        bars["volume"] = bars["volume"] / _carried(bars["factor"])
    check_turnover(series, rows.layout, settings)
    series.note("days with no volume, which cannot be traded", np.count_nonzero(bars["volume"] == 0))
    return True


def _stated_factor(series: Series, calendar: np.ndarray, settings: DataSettings, doubts: Doubts) -> np.ndarray:
    """What turns each day's prices into adjusted ones, by the first of the table's columns that says."""
    bars = series.bars
    columns = {name: _carried(bars[name]) for name in _UNAPPLIED if name in bars and (bars[name] > 0).any()}
    if "factor" in columns and settings.prices != "traded" and series.traded_ratio == 1:
        series.traded_ratio = 1 / columns["factor"][-1]
    if "adjusted_close" in bars:
        factor = _across_downloads(bars["adjusted_close"] / bars["close"], series)
        series.adjusted = series.has_dividends = True
        return factor
    if any(np.ptp(values) > 0 for values in columns.values()):
        series.adjusted, series.has_dividends = True, series.has_dividends or set(columns) != {"divisor"}
    powers = {name: _UNAPPLIED[name] or int(settings.prices == "traded") for name in columns}
    if settings.prices == "adjusted" and any(powers.values()) and series.traded_ratio == 1:
        series.traded_ratio = np.nan  # they may be adjusted forward or back
    elif settings.prices != "adjusted" and any(powers.values()):
        factor = np.prod([values ** powers[name] for name, values in columns.items()], axis=0)
        series.last_factor = factor[-1] if "divisor" not in columns else np.nan
        if series.adjusted:
            return factor / factor[-1]
    if "previous_close" in bars and not any(np.ptp(values) > 0 for values in columns.values()):
        return back_from_last(_restated(series, calendar, doubts))
    return np.ones(len(bars["date"]))


def _carried(factor: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(factor > 0)
    if not len(known):
        return np.ones(len(factor))
    return factor[known[(np.searchsorted(known, np.arange(len(factor)), side="right") - 1).clip(0)]]


def _across_downloads(factor: np.ndarray, series: Series) -> np.ndarray:
    """A later download is adjusted for later dividends, so the factor steps down where its file begins."""
    steps = factor[1:] / factor[:-1]
    seams = (np.diff(series.bars["part"]) != 0) & (steps < 0.9995) & (steps > 1 / _REVERSE_SPLIT)
    series.note("files put on the basis of a later download", np.count_nonzero(seams))
    return factor * back_from_last(np.where(seams, steps, 1.0))


def _restated(series: Series, calendar: np.ndarray, doubts: Doubts) -> np.ndarray:
    """An exchange restates the previous close after a split or dividend. A missing row looks much the same."""
    bars, symbol, dates = series.bars, series.symbol, series.bars["date"]
    restated = bars["previous_close"][1:] / bars["close"][:-1]
    restated = np.where((restated > 0) & (np.abs(restated - 1) > 1e-4), restated, 1.0)
    others_traded = np.diff(np.searchsorted(calendar, dates)) > 1
    for row in np.flatnonzero((others_traded | (np.busday_count(dates[:-1], dates[1:]) > 1)) & (restated != 1)):
        date, move = dates[row + 1], f"{restated[row] - 1:+.1%}"
        if date in doubts.answered(symbol, "adjust"):
            continue
        if 1 < restated[row] < _REVERSE_SPLIT or doubts.is_real(symbol, date, by_date=not others_traded[row]):
            restated[row] = 1
            series.note("moves kept across missing rows", 1)
        elif others_traded[row]:
            what = f"the previous close is {move} from the last row's, after days that are missing: a move, or a payout"
            doubts.add(Doubt(symbol, date, "payout", what, series.source))
        else:
            series.note("payouts taken from the previous close after weekdays on which no stock has a bar", 1)
    series.note("splits and dividends taken from the previous close", np.count_nonzero(restated != 1))
    if (restated != 1).any():
        series.adjusted = series.has_dividends = True
    return restated


def _apply_listed(
    series: Series, rows: Rows, written: Fields, factor: np.ndarray, settings: DataSettings, doubts: Doubts
) -> None:
    """The splits and dividends in the table's own columns, but for those that `factor` already allows for.

    They are read from all the rows, since one may fall on a day that has been dropped.
    """
    listed, dates, symbol = rows.fields, written["date"], series.symbol
    row = np.searchsorted(dates, listed["date"]).clip(max=len(dates) - 1)
    splits, cash = listed.get("split", np.ones(len(row))), np.nan_to_num(listed.get("dividend", np.zeros(len(row))))
    if (repeats := (splits[1:] == splits[:-1]) & (splits[1:] != 1) & (np.diff(row) > 0)).any():
        raise DataError(
            f"{series.source}: {symbol} has the same split on {listed['date'][repeats.argmax()]} and the day after. If "
            "the column is a running factor, name it as in --data.columns divisor=NAME; or else as unused=NAME"
        )
    has_dividends = "dividend" in listed and not (np.convolve(cash != 0, np.ones(_CARRIED_DAYS)) == _CARRIED_DAYS).any()
    if "dividend" in listed and not has_dividends:
        series.note("the column of dividends is filled day after day, so it gives no ex-dates and is not applied")
        cash = 0 * cash
    before = np.where(row > 0, written["close"][row - 1], written["open"][0] + cash)
    gap = written["open"][row] / before
    before = np.where(np.abs(np.log(gap * splits)) < np.abs(np.log(gap)), before / splits, before)
    shares = np.where(listed["date"] <= dates[-1], cash / before, 0)
    if (wrong := (shares < 0) | (shares >= 1)).any():
        raise DataError(
            f"{series.source}: {symbol} on {listed['date'][wrong][0]}: a dividend of {cash[wrong][0]:g} does not fit a "
            f"price of {before[wrong][0]:g}; correct it, or leave the column out with --data.columns unused=NAME"
        )
    step, inside = np.log(factor[row] / factor[row - 1]), (row > 0) & (listed["date"] <= dates[-1])
    only_adjusted = "adjusted_close" in written and bool((factor == 1).all()) and not rows.layout.actions_in_prices
    declared = rows.layout.actions_in_prices or only_adjusted or rows.close_only_adjusted
    in_prices = settings.prices == "adjusted" if settings.prices else declared

    def unapplied(ratios: np.ndarray, values: np.ndarray) -> Actions:
        own = inside & (ratios != 1) & ~(step * np.log(ratios) > np.log(ratios) ** 2 / 2)
        return dict(zip(listed["date"][own], values[own], strict=True))

    own = unapplied(splits, splits)
    apply_splits(series, own, in_prices, doubts.is_real, "the table's column")
    applied = set(own) - set(check_unapplied(series, own, doubts.is_real))
    # Beside an adjusted close, yfinance's own prices allow for splits only.
    in_prices &= not applied and (settings.prices is not None or only_adjusted or "adjusted_close" not in written)
    if (cash > 0).any():
        apply_dividends(series, unapplied(1 / (1 - shares), shares), in_prices)
    later = listed["date"] > dates[-1]
    series.splits |= set(map(str, listed["date"][(splits != 1) & ~later]))
    series.coming_splits = dict(zip(*(each[(splits != 1) & later] for each in (listed["date"], splits)), strict=True))
    series.adjusted |= "split" in listed
    series.has_dividends |= has_dividends
    series.link = factor[-1] / np.prod(np.where(later, 1, splits / (1 - shares)))
