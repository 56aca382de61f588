"""An exchange's trading hours, and the step of the day in which each moment falls."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hrpm_jax.data.books.clocks import SECOND, Times
from hrpm_jax.errors import SettingsError

_LOCK = threading.Lock()
_DAY = 86_400 * SECOND
_SAME_HOURS = {
    "XSHG": ("XSHE", "SZSE", "BJSE"),
    "XBOM": ("XNSE", "NSE"),
    "XTAI": ("ROCO",),
    "XKRX": ("XKOS",),
    "CMES": ("XCME", "XCBT", "XNYM", "XCEC", "GLBX"),
    "XNYS": ("IEXG", "XBOS", "XPSX", "EDGA", "EDGX", "BATY", "MEMX"),
}
"""Markets that `exchange_calendars` lacks, under the calendar that they keep."""
_CLOSING_CALLS = {
    **dict.fromkeys(("XTAI", "ROCO"), (5, "2002-07-01")),
    **dict.fromkeys(("XSHE", "SZSE", "BJSE"), (3, "2006-07-01")),
    **dict.fromkeys(("XKRX", "XKOS"), (10, "1980-01-01")),
    **dict.fromkeys(("XTKS", "JPX"), (5, "2024-11-05")),
}
"""The minutes of a closing call that lies within the calendar's hours, and its first day. Its books can look sound."""


class Sessions(NamedTuple):
    """Moments are microseconds. A day with no lunch break has an empty one at its close."""

    dates: np.ndarray
    opens: np.ndarray
    break_starts: np.ndarray
    break_ends: np.ndarray
    closes: np.ndarray
    closing_calls: np.ndarray
    """The trading time at which the closing call starts, or infinity."""
    offsets: np.ndarray
    """How far the exchange's clock is ahead of UTC."""
    zone: str

    def of(self, times: np.ndarray) -> np.ndarray:
        """The first session that has not closed by each time."""
        return np.searchsorted(self.closes[:-1], times)

    def steps(self, step_seconds: int) -> np.ndarray:
        """The whole steps of trading time in each session."""
        return (self.closes - self.opens - (self.break_ends - self.break_starts)) // (step_seconds * SECOND)

    def locate(self, session: np.ndarray, times: np.ndarray, step_seconds: int) -> tuple[np.ndarray, np.ndarray]:
        """The trading time since the open, and the first snapshot at or after it, or -1 outside trading hours.

        Snapshot 0 is at the open.
        """
        elapsed, trading = times - self.opens[session], np.True_
        if (self.break_ends > self.break_starts).any():
            into_break, length = times - self.break_starts[session], (self.break_ends - self.break_starts)[session]
            elapsed, trading = elapsed - into_break.clip(0, length), (into_break <= 0) | (into_break > length)
        snapshot = -(-elapsed // (step_seconds * SECOND))
        return elapsed, np.where(
            trading & (elapsed >= 0) & (snapshot <= self.steps(step_seconds)[session]), snapshot, -1
        )

    def known_from(self, session: np.ndarray, times: np.ndarray, local: bool) -> np.ndarray:
        """The trading time from which each moment is past, or NaN for one before the day on which its session opens.

        A lunch break is pressed, in order, into the microsecond after its start, so the snapshot there is before it.
        """
        opens, length = self.opens[session], (self.break_ends - self.break_starts)[session]
        into_break = times - self.break_starts[session]
        pressed = np.where(into_break <= length, into_break.clip(0) / length.clip(1), 0)
        midnight = opens - (opens if local else opens + self.offsets[session]) % _DAY
        return np.where(times >= midnight, times - opens - into_break.clip(0, length) + pressed, np.nan)


def sessions_around(exchange: str, times: Times) -> Sessions:
    """Those of the years of these times, on the same clock."""
    ends = np.array([times.microseconds.min(), times.microseconds.max()], "datetime64[us]").astype("datetime64[Y]")
    with _LOCK:
        return _sessions(exchange, *map(str, ends), times.local)


@lru_cache(maxsize=64)
def _sessions(exchange: str, first_year: str, last_year: str, local: bool) -> Sessions:
    import exchange_calendars  # only raw books need it, and accelerator hosts often lack it

    names = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
    names = {alias: name for name, aliases in _SAME_HOURS.items() for alias in aliases} | names
    try:
        calendar = exchange_calendars.get_calendar(
            names.get(exchange.upper(), exchange), f"{first_year}-01-01", f"{last_year}-12-31"
        )
    except exchange_calendars.errors.InvalidCalendarName:
        raise SettingsError(
            f"exchange = {exchange!r} is not a known market identifier code, such as XNYS, XTAI, XSHG or 24/7"
        ) from None
    except ValueError as error:
        raise SettingsError(
            f"exchange = {exchange!r} has no calendar for {first_year} to {last_year}: {error}"
        ) from None
    schedule = calendar.schedule

    def moments(column: str, local: bool = local) -> np.ndarray:
        zoned = schedule[column].where(schedule[column].notna(), schedule["close"]).astype(schedule["close"].dtype)
        wall = zoned.dt.tz_convert(calendar.tz if local else "UTC").dt.tz_localize(None)
        return wall.to_numpy("datetime64[us]").astype(np.int64)

    dates = calendar.sessions.to_numpy().astype("datetime64[D]")
    opens, break_starts, break_ends, closes = map(moments, ("open", "break_start", "break_end", "close"))
    minutes, since = _CLOSING_CALLS.get(exchange.upper(), (0, "NaT"))
    calls = closes - opens - (break_ends - break_starts) - minutes * 60 * SECOND + 1
    calls = np.where(dates >= np.datetime64(since, "D"), calls, np.inf)
    offsets = moments("open", True) - moments("open", False)
    return Sessions(dates, opens, break_starts, break_ends, closes, calls, offsets, str(calendar.tz))
