"""Dates as people write them."""

import datetime
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.errors import DataError

_TIME = r"(?:[ T]\d.*)?"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})" + _TIME + r"|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})" + _TIME)


def parse_dates(column: pa.ChunkedArray, path: Path, order: str | None) -> np.ndarray:
    """Each text's calendar date, as written: a time or offset after it is ignored.

    Whether 01/02/2024 has the day first comes from `order`, or from another date in the column that
    can be read only one way. It is never guessed.
    """
    distinct = pc.unique(column)
    spellings = distinct.to_pylist()
    year_last = [match for text in spellings if (match := _YEAR_LAST.fullmatch(text))]
    if year_last and order is None:
        day_first, month_first = (any(int(match[i]) > 12 for match in year_last) for i in (1, 2))
        if day_first == month_first:
            raise DataError(
                f"{path}: the date {year_last[0][0]!r} could have the day or the month first; "
                "set --data.date-order to day-first or month-first"
            )
        order = "day-first" if day_first else "month-first"
    dates = np.array([_parse(text, path, order) for text in spellings], "datetime64[D]")
    return dates[pc.index_in(column, distinct).to_numpy()]


def _parse(text: str, path: Path, order: str | None) -> datetime.date:
    try:
        if match := _YEAR_FIRST.fullmatch(text):
            return datetime.date(*(int(part) for part in match.groups() if part))
        if match := _YEAR_LAST.fullmatch(text):
            first, second, year = map(int, match.groups())
            return datetime.date(year, *((second, first) if order == "day-first" else (first, second)))
    except ValueError as error:
        raise DataError(f"{path}: {text!r} is not a date: {error}") from None
    raise DataError(f"{path}: {text!r} is not a date; write dates as 2024-01-31")
