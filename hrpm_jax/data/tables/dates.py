"""Dates as people write them."""

import datetime
import re
import zoneinfo

import numpy as np
import pyarrow as pa

from hrpm_jax.config import DataSettings
from hrpm_jax.data.tables.columns import distinct_texts
from hrpm_jax.errors import DataError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
"""The places of the year, the month and the day."""
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(r"(,? |(?<=\d)t)\d\d?:\d\d.*$|(?<=\d{4}-\d\d-\d\d)(z|[+-]\d\d:\d\d)$|(?<=^\d{8})\.0$")
_PARTS = re.compile(r"(\d+|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 年]+(\d+|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月]+(\d+)[日.]?")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_TELLING_DATES = 12
_FRIDAY, _SUNDAY = 4, 6
_YEARS = range(1900, 2100)


def parse_dates(column: pa.ChunkedArray, source: str, settings: DataSettings) -> np.ndarray:
    """Each cell's calendar date, as written, or in `settings.timezone` if it is a moment with an offset.

    Midnights throughout are only a way to write dates, so no zone moves them. The order of 01/02/2024 comes from
    `settings.date_order`, or from the other dates. It is never guessed.
    """
    spellings, places = distinct_texts(column)
    moments = [_moment(text) for text in spellings]
    timed = any(moment and moment.time() != datetime.time() for moment in moments)
    zone = zoneinfo.ZoneInfo(settings.timezone) if settings.timezone and timed else None
    # Midnights east of Greenwich, once in UTC, fall late on the day before: on Sundays, and never on Saturdays.
    late = [moment for moment in moments if moment and moment.hour >= 10 and not moment.utcoffset()]
    weekdays = {moment.weekday() for moment in late}
    shifted = _SUNDAY in weekdays and _SUNDAY - 1 not in weekdays
    may_be = bool(weekdays) and max(weekdays) < _FRIDAY  # a few days of the week do not show it
    if (shifted and not (zone and any(map(zone.utcoffset, late)))) or (may_be and late[0].tzinfo and not zone):
        raise DataError(
            f"{source}: has times late {'on Sundays' if shifted else 'in the day'}, as when a market's midnights are "
            "stamped in UTC; set --data.timezone to the market's, such as Asia/Shanghai"
        )
    if may_be and zone:
        shifted = all(moment.replace(tzinfo=datetime.UTC).astimezone(zone).time() == datetime.time() for moment in late)

    def spelled(text: str, moment: datetime.datetime | None) -> str:
        if moment and zone and (moment.tzinfo or shifted):
            moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).astimezone(zone)
        return moment.date().isoformat() if moment else text.lower()

    return _in_order(list(map(spelled, spellings, moments, strict=True)), source, settings.date_order)[places]


def _moment(text: str) -> datetime.datetime | None:
    """A date with a time, or a count of seconds, or of their thousandths and so on, since 1970."""
    try:
        if (count := text.removesuffix(".0")).isdigit() and len(count) > 8 and len(count) % 3 != 2:
            return datetime.datetime.fromtimestamp(int(count) // 1000 ** ((len(count) - 9) // 3), datetime.UTC)
        return datetime.datetime.fromisoformat(text) if ":" in text[10:14] else None
    except ValueError:
        return None


def _in_order(spellings: list[str], source: str, order: str | None) -> np.ndarray:
    readings, faults = {}, []
    for name in [order] if order else _ORDERS:
        dates = [_date(text, name) for text in spellings]
        if None in dates:
            faults.append([text for text, date in zip(spellings, dates, strict=True) if date is None])
        else:
            readings[tuple(dates)] = np.array(dates, "datetime64[D]")
        if readings and all(text[:4].isdigit() for text in spellings):
            break
    if not readings:
        raise DataError(
            f"{source}: {min(faults, key=len)[0]!r} is not a date like the others; write dates as 2024-01-31"
        )
    possible = list(readings.values())
    if len(possible) > 1 and len(spellings) > _TELLING_DATES:
        possible = [dates for dates in possible if _is_calendar(dates)]
    if len(possible) != 1:
        first, second = list(readings.values())[:2]
        raise DataError(
            f"{source}: the date {spellings[np.argmax(first != second)]!r} can be read in more than one order; "
            "set --data.date-order to day-first, month-first or year-first"
        )
    return possible[0]


def _is_calendar(dates: np.ndarray) -> bool:
    """Whether the dates are the first of each month, or mostly consecutive and not only early in each month."""
    days = (dates - dates.astype("datetime64[M]")).astype(int) + 1
    return bool(days.max() == 1 or (days.max() > 12 and np.mean(np.diff(np.unique(dates)).astype(int) == 1) > 0.5))


def _date(text: str, order: str) -> datetime.date | None:
    text = _TIME.sub("", _WEEKDAY.sub("", text))
    if re.fullmatch(r"(2[5-9]|[3-6]\d)\d{3}(\.\d+)?", text):  # lower ones could be days since 1970
        return _SPREADSHEET_EPOCH + datetime.timedelta(int(text[:5]))
    match = _PARTS.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:0{6})?|(\d\d)([a-z]{3})(\d{4})", text)
    if match is None:
        return None
    parts = [part for part in match.groups() if part]
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "year-first"
    elif parts[0].isalpha() or parts[1].isalpha():
        order = "month-first" if parts[0].isalpha() else "day-first"
    year, month, day = (parts[place] for place in _ORDERS[order])
    try:
        full = int(year)
        if len(year) == 2:
            full += 2000 if 2000 + full <= datetime.date.today().year else 1900
        date = datetime.date(full, _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month), int(day))
    except ValueError, OverflowError:
        return None
    return date if date.year in _YEARS and len(day) <= 2 else None
