"""Which column of a table of bars holds each field, in any of its shapes: long, two levels, or closes alone."""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence

from hrpm_jax.config import DataSettings
from hrpm_jax.data.bars.layouts import ADJUSTED_NAMES, NAMES, candidates
from hrpm_jax.data.tables.columns import UNNAMED_DATE, Columns, column_key
from hrpm_jax.errors import DataError

Places = dict[str | None, dict[str, int]]
"""The places of each symbol's fields, under None for a long table."""

_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.\-=^/_ ]{0,19}|[a-z]{2}\.?\d{6}")
_LOOKS_LIKE = {
    "volume": r"volume|qty|qnty|quantity|成交.*量",
    "split": r"split(?!adj)",
    "open": r"^open(ing)?(pr|px)",
}
"""Names that are not known, of columns that would be missed."""


def places_of(header: Sequence[str], settings: DataSettings, source: str = "") -> Places:
    """It is empty if this is no header. With a `source`, a header that is not clear is refused."""
    pairs = {place: pair for place, name in enumerate(header) if (pair := two_levels(name))}
    plain = [pairs[place][0] if place in pairs and not pairs[place][1] else name for place, name in enumerate(header)]
    columns = Columns(["?" if two_levels(name) else name for name in plain], settings.columns, source)
    fields, places = _fields(columns, settings), {}
    if "date" not in fields:
        return {}
    if "close" in fields:
        return {None: fields | _extras(columns, settings)}
    for level in (0, 1):
        by_symbol = defaultdict(list)
        for place, pair in pairs.items():
            by_symbol[pair[1 - level]].append(place)
        for symbol, own_places in by_symbol.items():
            own = Columns([pairs[place][level] for place in own_places], settings.columns, source)
            if symbol and "close" in (found := _fields(own, settings)):
                places[symbol] = {field: own_places[at] for field, at in (found | _extras(own, settings)).items()}
        if places:
            return {symbol: own | {"date": fields["date"]} for symbol, own in places.items()}
    return _closes_alone(header, columns, fields["date"], settings)


def two_levels(name: str) -> tuple[str, str] | None:
    """The two levels of a name such as ('Close', 'AAPL')."""
    return ast.literal_eval(name) if re.fullmatch(r"\('[^'\\\n\0]*', '[^'\\\n\0]*'\)", name) else None


def _fields(columns: Columns, settings: DataSettings) -> dict[str, int]:
    layout = next(iter(candidates(columns.keys, None, settings.format).values()))
    names = NAMES | {field: [key, *NAMES[field]] if key else [] for field, key in layout.columns.items()}
    if columns.find(names["close"]) is None:
        names |= {field: [*adjusted, *names[field]] for field, adjusted in ADJUSTED_NAMES.items()}
        names["close"] = NAMES["adjusted_close"]
    found = {field: place for field, keys in names.items() if (place := columns.find(keys)) is not None}
    if "date" not in found and (place := columns.find(UNNAMED_DATE)) is not None:
        found["date"] = place
    if "security" in found and columns.keys[found["security"]] == "security" and not columns.renamed("security"):
        del found["security"]  # a column of that name describes the company
    by_coin = [place for place, name in enumerate(columns.header) if re.fullmatch(r"Volume [A-Z0-9]+", name.strip())]
    if "volume" not in found and len(by_coin) == 2:  # CryptoDataDownload: in the coin, then in what it is priced in
        found["volume"], found["turnover"] = by_coin
    if "close" in found and columns.source:
        _refuse_missed(columns, found, settings)
    return found


def _refuse_missed(columns: Columns, found: dict[str, int], settings: DataSettings) -> None:
    extra = set(map(column_key, settings.extra_columns))
    for field, pattern in _LOOKS_LIKE.items():
        for place, key in enumerate(columns.keys):
            if field not in found and place not in found.values() and key not in extra and re.search(pattern, key):
                name = columns.header[place].strip()
                raise DataError(
                    f"{columns.source}: has no known column for the {field}, but has {name!r}. If that is it, say so "
                    f"with --data.columns '{field}={name}'; if not, with --data.columns 'unused={name}'"
                )


def _closes_alone(header: Sequence[str], columns: Columns, date: int, settings: DataSettings) -> Places:
    tickers = {name.strip(): place for place, name in enumerate(header) if place != date and name.strip()}
    named = columns.keys[date] or not any(re.fullmatch(r"[\d.]{1,3}|\d+\.\d+", name) for name in tickers)
    if (
        not named
        or not all(map(_TICKER.fullmatch, tickers))
        or len(tickers) < sum(map(bool, map(str.strip, header))) - 1
    ):
        return {}
    known = {key for field in ("security", "open", "high", "volume") for key in NAMES[field]}
    if len(known.intersection(map(column_key, tickers))) > 1:  # one stock's bars, under an unknown name for the close
        return {}
    _extras(Columns([], source=columns.source), settings)
    return {symbol: {"date": date, "close": place} for symbol, place in tickers.items()}


def _extras(columns: Columns, settings: DataSettings) -> dict[str, int]:
    return columns.extra(settings.extra_columns, "data.extra_columns")
