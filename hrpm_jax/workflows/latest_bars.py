"""The bars on which tomorrow's orders are decided: fresh, whole, and ending at the prices that will be traded."""

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import OrdersSettings
from hrpm_jax.data import store
from hrpm_jax.data.bars import stored
from hrpm_jax.data.bars.layouts import PRICES
from hrpm_jax.data.books.clocks import Times
from hrpm_jax.data.books.hours import sessions_around
from hrpm_jax.data.dataset import Dataset, assemble
from hrpm_jax.data.universe import Spells
from hrpm_jax.errors import DataError

_SOON_DAYS = 30
_SATURDAY = 5
_PART_DAY = 0.2
"""The last day's bars are unfinished if the typical stock has traded less than this share of its usual volume."""


@dataclass(frozen=True)
class LatestBars:
    dataset: Dataset
    """It ends with a blank day, which gets tomorrow's trailing statistics."""
    trading_days: np.ndarray
    """Each stock's next."""
    splits: dict[str, float]
    """Those that take effect by then. The prices are after them."""
    halted: np.ndarray
    """Whether each stock cannot be traded."""
    missed: np.datetime64 | None
    """The first trading day that has passed with no bars."""
    notes: list[str]
    spells: Spells | None

    @property
    def members(self) -> np.ndarray:
        """Whether each stock is in the universe on its next trading day."""
        on = {day: self.spells.on(day) if self.spells else self.dataset.symbols for day in set(self.trading_days)}
        return np.array([name in on[day] for name, day in zip(self.dataset.symbols, self.trading_days, strict=True)])

    @property
    def date(self) -> datetime.date:
        """That of the last bar."""
        return self.dataset.dates[-2].item()


def latest_bars(
    bars: pa.Table,
    symbols: list[str],
    index: pa.Table | None,
    given: OrdersSettings,
    spells: Spells | None = None,
    groups: Mapping[str, str] | None = None,
) -> LatestBars:
    """`symbols` are the stocks to be decided on."""
    today, present = _today(), set(bars["symbol"].unique().to_pylist())
    if absent := sorted(set(symbols) - present):
        raise DataError(
            f"{', '.join(absent[:20])}: in the run, but not in the bars. Give their bars, or have the strategy "
            f"leave them out with --exclude {' '.join(absent[:20])}"
        )
    own = bars.filter(pc.is_in(bars["symbol"], pa.array(symbols)))
    ratios, coming = stored.traded_ratios(bars), stored.coming_splits(bars)
    if given.as_of:
        own = _up_to(own, given.as_of, symbols)
        for symbol, dates in store.stamp_of(bars)["splits"].items():
            if symbol in symbols and max(dates) > str(given.as_of):
                raise DataError(
                    f"the bars of {symbol} are adjusted for {max(dates)}, which is after as_of = {given.as_of}, so "
                    "they are not in the shares of that day. Give bars that end on it, or decide at the last close"
                )
    known = assemble(own)
    last = known.dates[-1]
    trading_days = _next_trading_days(known, last, given.exchange)
    missed = trading_days.min() if trading_days.min() < today else None
    # With no calendar, one missing weekday may be a holiday. A market that opens at weekends has none.
    if missed and not (given.exchange or given.as_of or _usual_weekdays(known)[_SATURDAY:].any()):
        after = _next_trading_days(known, missed, None)
        trading_days = after if after.min() >= today else trading_days
    trading_day = trading_days.min()
    if last > today + np.timedelta64(1, "D"):
        raise DataError(
            f"the bars end on {last}, which has not come yet; correct them, or decide --as-of an earlier day"
        )
    if trading_day < today and not given.as_of:
        raise DataError(
            f"the bars are stale: those of {known.symbols[known.has_bar[-1].argmax()]} and the others end on {last}, "
            f"and those of {trading_day} are missing. Update them. If the market was shut, name it with --exchange, "
            f"or confirm with --as-of {last}"
        )
    halted = _halted(known, given)
    if unstated := [symbol for symbol in symbols if np.isnan(ratios.get(symbol, 1))]:
        raise DataError(
            f"{', '.join(unstated[:20])}: the bars are adjusted, and do not state the price traded on {last}. Give raw "
            "bars with their factor or turnover, or import the latest such bars into the store"
        )
    due = max(trading_day, today)
    soon = [(symbol, *split) for symbol in symbols for split in sorted(coming.get(symbol, {}).items())]
    splits = {
        symbol: float(np.prod([ratio for name, date, ratio in soon if name == symbol and date <= due]))
        for symbol, date, _ in soon
        if date <= due
    }
    scales = np.array([ratios.get(symbol, 1.0) / splits.get(symbol, 1.0) for symbol in symbols])
    dataset = assemble(
        _with_tomorrow(own, scales[pc.index_in(own["symbol"], pa.array(symbols))]),
        (),
        index,
        spells and spells.of(symbols),
        groups,
    )
    if dataset.index is not None and np.isnan(dataset.index[-2]):
        raise DataError(f"{given.index}: the index is stale, with no close in the week up to {last}; update it")
    notes = list(_notes(dataset, halted, soon, trading_day, today))
    if missed and trading_day >= today:
        notes.insert(0, f"STALE, unless {missed} was a holiday: it has no bars. Give --exchange to have that checked.")
    return LatestBars(dataset, trading_days, splits, halted, missed, notes, spells)


def _today() -> np.datetime64:
    return np.datetime64(datetime.date.today())


def _up_to(bars: pa.Table, date: datetime.date, symbols: list[str]) -> pa.Table:
    earlier = bars.filter(pc.less_equal(bars["date"], date))
    if pc.max(earlier["date"]).as_py() != date or len(earlier["symbol"].unique()) < len(symbols):
        raise DataError(f"as_of = {date}, but the bars of the run's stocks do not all reach back to it, or skip it")
    return earlier


def _weekdays(dates: np.ndarray) -> np.ndarray:
    """Monday is 0."""
    return (dates.astype(int) + 3) % 7


def _next_trading_days(dataset: Dataset, last: np.datetime64, exchange: str | None) -> np.ndarray:
    """By the exchange's calendar, or else each stock's next day of the week on which its bars fall."""
    coming = last + np.arange(1, _SOON_DAYS).astype("timedelta64[D]")
    if exchange:
        for day in coming:
            if day in sessions_around(exchange, Times(np.array([day], "datetime64[us]").astype(np.int64), True)).dates:
                return np.full(len(dataset.symbols), day)
    return coming[_usual_weekdays(dataset)[_weekdays(coming)].argmax(axis=0)]


def _usual_weekdays(dataset: Dataset) -> np.ndarray:
    """[weekday, stock]: whether it has a bar there at least a quarter as often as on its commonest."""
    counts = np.array([dataset.has_bar[_weekdays(dataset.dates) == weekday].sum(axis=0) for weekday in range(7)])
    return 4 * counts >= counts.max(axis=0)


def _halted(dataset: Dataset, given: OrdersSettings) -> np.ndarray:
    """The stocks that had no volume on their last day, or that the user names. Any other must be up to date."""
    symbols, dates, has_bar = np.array(dataset.symbols), dataset.dates, dataset.has_bar.copy()
    if len(dates) > 1:  # a placeholder can repeat the last bar exactly
        (before, now), volume = dataset.prices[-2:], dataset.volume[-2:]
        has_bar[-1] &= ~((before == now).all(axis=1) & (now[:, 1] > now[:, 2]) & (volume[0] == volume[1]))
    last = len(dates) - 1 - has_bar[::-1].argmax(axis=0)
    missed = _usual_weekdays(dataset)[_weekdays(dates)] & (np.arange(len(dates))[:, None] > last[None])
    named, stocks = np.isin(symbols, given.halted), np.arange(len(symbols))
    if (behind := missed.any(axis=0) & ~named).any():
        shown = np.flatnonzero(behind)[:20]
        ends = ", ".join(f"{symbols[stock]} ({dates[last[stock]]})" for stock in shown)
        raise DataError(
            f"the bars are only partly up to date: some reach {dates[-1]}, but not "
            f"those of {ends}. Update them, or decide --as-of {dates[last[behind].min()]}. If they did not trade, "
            f"confirm with --halted {' '.join(symbols[shown])}"
        )
    if (halted := named | (dataset.volume[last, stocks] == 0)).all():
        raise DataError(
            f"no stock traded on {dates[-1]}, or all are halted; update the bars, or decide --as-of an earlier day"
        )
    activity = dataset.volume[-1] / dataset.usual_volume[-1].clip(1e-30)
    if not given.as_of and len(dates) > 1 and np.median(activity[has_bar[-1] & ~named]) < _PART_DAY:
        raise DataError(
            f"the bars of {dates[-1]} have so little volume that the day seems unfinished. Decide --as-of {dates[-2]}, "
            f"or confirm with --as-of {dates[-1]}"
        )
    return halted


def _with_tomorrow(bars: pa.Table, scales: np.ndarray) -> pa.Table:
    for name, factor in {**dict.fromkeys(PRICES, scales), "volume": 1 / scales}.items():
        bars = bars.set_column(bars.column_names.index(name), name, [bars[name].to_numpy() * factor])
    tomorrow = pc.max(bars["date"]).as_py() + datetime.timedelta(1)
    blank = dict.fromkeys(bars.column_names, np.nan) | {"symbol": bars["symbol"][0].as_py(), "date": tomorrow}
    return pa.concat_tables([bars, pa.Table.from_pylist([blank], bars.schema)])


def _notes(
    dataset: Dataset,
    halted: np.ndarray,
    splits: list[tuple[str, np.datetime64, float]],
    trading_day: np.datetime64,
    today: np.datetime64,
) -> Iterator[str]:
    if trading_day < today:
        yield f"STALE: these orders are for {trading_day}, which has passed."
    if halted.any():
        names = ", ".join(np.array(dataset.symbols)[halted])
        yield f"Halted, so left as they are, with any more that the strategy wants of them kept in cash: {names}."
    for symbol, date, ratio in splits:
        if date <= max(trading_day, today):
            yield (
                f"{symbol} splits {ratio:g} for 1 on {date}. Its last close is taken as from before that, and its "
                "order is in the new shares."
            )
        elif date <= trading_day + _SOON_DAYS:
            yield f"{symbol} splits {ratio:g} for 1 on {date}. These orders are good only before that day."
