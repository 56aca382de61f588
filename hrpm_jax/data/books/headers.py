"""Which column of a table of order books holds what. Names are as `column_key` spells them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.layouts import BOARD_LOT, LAYOUTS, Layout
from hrpm_jax.data.books.series import INSTRUMENTS, VENUES
from hrpm_jax.data.books.tapes import SIDES
from hrpm_jax.data.tables.columns import UNNAMED_DATE, Columns, extra_field
from hrpm_jax.data.tables.sheets import Sheet
from hrpm_jax.errors import DataError, SettingsError

EXPECTED = (
    "a table of order books in a known layout, such as the columns timestamp, bid_price_1, bid_size_1, ask_price_1, "
    "ask_size_1, trade_price and trade_size. Name your columns as in --data.columns timestamp=When 'bid_price_{}=B{}'"
)

# A level's bid price, bid size, ask price and ask size. {n} counts from 1, {z} from 0, and {c} in Chinese.
LEVELS = (
    "bidprice{n} bidsize{n} askprice{n} asksize{n}",
    "bidprice{n} bidvolume{n} askprice{n} askvolume{n}",
    "bidprice{n} bidqty{n} askprice{n} askqty{n}",
    "bidprice{n} bidorderqty{n} offerprice{n} offerorderqty{n}",
    "bidpx{z:02} bidsz{z:02} askpx{z:02} asksz{z:02}",
    "bids{z}price bids{z}amount asks{z}price asks{z}amount",
    "bp{n} bv{n} sp{n} sv{n}",
    "bp{n} bv{n} ap{n} av{n}",
    "b{n}p b{n}v a{n}p a{n}v",
    "b{n} b{n}v a{n} a{n}v",
    "bid{n} bsize{n} ask{n} asize{n}",
    "bid{n} bidvol{n} ask{n} askvol{n}",
    "bid{n} bid{n}volume ask{n} ask{n}volume",
    "买{c}价 买{c}量 卖{c}价 卖{c}量",
    "买{n}价 买{n}量 卖{n}价 卖{n}量",
    "买价{n} 买量{n} 卖价{n} 卖量{n}",
    "申买价{c} 申买量{c} 申卖价{c} 申卖量{c}",
    "申买价{n} 申买量{n} 申卖价{n} 申卖量{n}",
    # The top of the book alone.
    "bidprice bidsize askprice asksize",
    "bidprice bidamount askprice askamount",
    "bidprice bidqty askprice askqty",
    "bidprice bidvolume askprice askvolume",
    "bid bidsize ask asksize",
    "bid bidqty ask askqty",
    "bid bidvolume ask askvolume",
    "bestbid bestbidsize bestask bestasksize",
    "bestbidprice bestbidqty bestaskprice bestaskqty",
)
# The time of receipt comes before the exchange's own, since that is when a book could be known.
COLUMNS = {
    field: names.split()
    for field, names in {
        "time": "tsrecv localtimestamp localtimems txlocaltime timestamp datetime time tradetime updatetime datatime "
        "tsevent eventtime 时间 成交时间 行情时间",
        "server_time": "servertime txservertime",
        "date": "date tradedate tradingday 日期 交易日期 交易日 自然日",
        "milliseconds": "updatemillisec",
        "trade_price": "tradeprice lastpx lastprice price last current 最新价 成交价 最新",
        "total": "cumvolume totalvolume totalvolumetrade accvolume 累计成交量 当日累计成交量 总量",
        "trade_size": "tradesize tickvol",
        "volume": "volume vol 成交量",
        "is_trading": "istrading",
        "status": "tradingstatus instrumentstatus tradingphase phase status 交易状态",
    }.items()
}
_TURNOVERS = {
    "trade_size": ("tickamt",),
    "total": ("cumamount", "totalamount", "totalvaluetrade", "accamount", "累计成交额", "当日累计成交额"),
    "volume": ("amount", "turnover", "money", "成交额", "成交金额"),
}
"""The fields that can hold the volume, best first, each with the names of the turnover that goes with it."""

DATE_IN_NAME = re.compile(r"(?<!\d)(?:19|20)\d\d-?[01]\d-?[0-3]\d(?!\d)")
_MONTH = re.compile(r"(19|20)\d\d(-?[01]\d)?")
_NOT_SYMBOL = re.compile(r"md|(order)?books?|snapshots?|ticks?|quotes|depth|data|lob|l2|level2|part\d*|am|pm|\d\d?")


@dataclass(frozen=True)
class Header:
    layout: Layout
    places: dict[str, int]
    """Of the fields of `COLUMNS` and the layout, of each level's `SIDES` as bid_price0 and so on, of `series`, and
    of `data.book_columns`."""
    levels: int
    """0 for a table without books."""
    size_field: str | None
    """`trade_size` is each row's own, `total` is the day's so far, and `volume` may be either."""
    series: tuple[str, ...]
    """The columns that could split a symbol's rows into several books."""


def check_format(settings: DataSettings) -> None:
    if settings.format is not None and settings.format not in LAYOUTS:
        raise SettingsError(
            f"data.format = {settings.format!r} is not a layout of order books, which are {', '.join(LAYOUTS)}"
        )


def read_header(names: Sequence[str], settings: DataSettings, source: str = "") -> Header | None:
    """None unless these are the names of a table of books, or of the trades or halts that go with one."""
    columns = Columns(names, settings.columns, source)
    found = (_levels(columns, spelling, settings.levels) for spelling in LEVELS)
    levels = next(filter(None, found), {})
    layout = _layout(columns, bool(levels), settings.format)
    if layout is None or (places := _fields(columns, layout)) is None:
        return None

    size_field = next((field for field in _TURNOVERS if field in places and "trade_price" in places), None)
    places = {field: place for field, place in places.items() if field == size_field or field not in _TURNOVERS}
    if size_field and "turnover" not in places and (place := columns.find(_TURNOVERS[size_field])) is not None:
        places["turnover"] = place
    if size_field and levels and not settings.format:
        layout = _with_stated_lots(layout, names[levels["bid_size0"]], names[places[size_field]])
    splitting = INSTRUMENTS if layout.consolidated else INSTRUMENTS + VENUES
    series = {
        key: place for place, key in enumerate(columns.keys) if key in splitting and place != places.get("symbol")
    }
    places |= levels | series
    if source:
        places |= _extra(columns, places, settings.book_columns, bool(levels))
    return Header(layout, places, len(levels) // len(SIDES), size_field, tuple(series))


def _extra(columns: Columns, taken: dict[str, int], names: Sequence[str], has_books: bool) -> dict[str, int]:
    """The trades or halts that go with a table of books need not have its columns."""
    places = columns.extra(names, "data.book_columns" if has_books else None)
    for name in names:
        if places.get(extra_field(name)) in taken.values():
            raise DataError(
                f"{columns.source}: {name!r}, which data.book_columns names, is read as one of the book's own fields. "
                f"If it is something else, rename it, as with --data.columns 'mine={name}' --data.book-columns mine"
            )
    return places


@lru_cache(maxsize=256)
def is_header(names: tuple[str, ...], settings: DataSettings) -> bool:
    return read_header(names, settings) is not None


def _layout(columns: Columns, has_books: bool, named: str | None) -> Layout | None:
    if named and has_books and LAYOUTS[named].has_books:
        return LAYOUTS[named]
    if not has_books and "issnapshot" in columns.keys:  # Tardis' changes to levels have its trades' columns too
        return None
    for layout in LAYOUTS.values():
        if layout.has_books == has_books and layout.signature and set(layout.signature.split()) <= set(columns.keys):
            return layout
    return Layout() if has_books else None


def _fields(columns: Columns, layout: Layout) -> dict[str, int] | None:
    known = COLUMNS | {"symbol": list(layout.symbol_names)}
    places = {field: place for field, names in known.items() if (place := columns.find(names)) is not None}
    own = {field: columns.keys.index(key) for field, key in layout.columns.items() if key in columns.keys}
    if layout.trade_kinds and "kind" not in own:  # then nothing tells trades from other rows
        own.pop("trade_size", None)
    for stand_in in ("server_time", "date"):
        if "time" not in places and stand_in in places:
            places["time"] = places.pop(stand_in)
    if "time" not in places:
        if (index := columns.find(UNNAMED_DATE)) is None:
            return None
        places["time"] = index
    return places | own


def _levels(columns: Columns, spelling: str, most: int) -> dict[str, int]:
    places: dict[str, int] = {}
    first = 0 if spelling.format(n=0, z=-1, c="").split()[0] in columns.keys and "{n}" in spelling else 1
    for level in range(most if "{" in spelling else 1):
        names = spelling.format(n=level + first, z=level, c="一二三四五六七八九十?"[min(level, 10)]).split()
        found = [place for name in names if (place := columns.find([name])) is not None]
        if len(found) < len(SIDES):
            break
        places |= {f"{side}{level}": place for side, place in zip(SIDES, found, strict=True)}
    return places


def _with_stated_lots(layout: Layout, depth: str, volume: str) -> Layout:
    """A header may say that one of the depth and the volume is in lots (手), and the other in shares (股)."""
    units = [re.findall(r"\((手|股)\)", unicodedata.normalize("NFKC", name)) for name in (depth, volume)]
    if units == [["手"], ["股"]]:
        return replace(layout, depth_unit=BOARD_LOT)
    return replace(layout, volume_unit=BOARD_LOT) if units == [["股"], ["手"]] else layout


def symbol_of(sheet: Sheet) -> str:
    """A file's name without dates and words for what it holds, or if that leaves nothing, its folder's."""
    words = [word for word in re.split(r"[_ ]", DATE_IN_NAME.sub("_", sheet.stem)) if word.strip("-.")]
    kept = [
        word
        for place, word in enumerate(words)
        if not (_NOT_SYMBOL.fullmatch(word) or (place and _MONTH.fullmatch(word) and len(words[0]) > 2))
    ]
    return "_".join(word.strip("-.") for word in kept) or (Path(sheet.name).resolve().parent.name if sheet.stem else "")
