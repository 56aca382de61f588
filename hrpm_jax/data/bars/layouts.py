"""How vendors lay out daily bars: the usual names of columns, and a table of what some vendors mean by them.

Names are as `column_key` spells them. A table that matches no layout is read by `NAMES`, as it is written.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hrpm_jax.data.tables.columns import SYMBOL_NAMES
from hrpm_jax.errors import SettingsError

Fields = dict[str, np.ndarray]
"""Columns by field, with a row for each day."""

PRICES = ("open", "high", "low", "close")
MOST_BARS = 50_000_000

NAMES = {
    name: spellings.split()
    for name, spellings in {
        "symbol": " ".join(SYMBOL_NAMES) + " 티커",
        # A lasting number, which tells apart two companies that have had one ticker.
        "security": "security permno gvkey",
        # What gives one symbol several rows on a day.
        "series": "series boardid board sctysrs publisherid venue exchange market iid",
        "date": "date tradedate tradedt tradingday tradingdate datetime timestamp "
        "日期 交易日期 交易日 날짜 dates time 时间",
        "open": "open sdqopen openprice pxopen 开盘价 开盘 開盤價 시가",
        "high": "high sdqhigh highprice pxhigh 最高价 最高 最高價 高 고가",
        "low": "low sdqlow lowprice pxlow 最低价 最低 最低價 低 저가",
        "close": "close sdqclose closeprice closelast pxlast 收盘价 收盘 收盤價 종가 price last",
        "volume": "volume vol sdqvolume pxvolume totalvolume 成交量 交易量 成交股數 거래량",
        "turnover": "amount sdqamount amt money totalturnover 成交额 成交金额 成交金額 거래대금 turnover",
        "adjusted_close": "adjustedclose adjclose adjcp adjusted closeadj sdqadjclose",
        "previous_close": "previousclose preclose sdqpreclose prevclose 前收盘 前收盘价 昨收",
        # Traded prices are multiplied by the first to adjust them, and divided by the second.
        "adj_factor": "adjfactor sdqadjfactor adjustfactor adjustmentfactor 复权因子",
        "divisor": "divisor cfacpr dlycumfacpr ajexdi",
        # The prices have already been multiplied by this one, as in Qlib and JoinQuant.
        "factor": "factor",
        "split": "split splits stocksplits splitratio splitfactor splitcoefficient",
        "dividend": "dividend dividends divcash dividendamount exdividend cashdividend cashdiv divamt div dps "
        "dividendpershare",
    }.items()
}
"""What tables call each field. The first name found is used."""
ADJUSTED_NAMES = {name: [f"adj{name}", f"adjusted{name}"] for name in (*PRICES, "volume")}
"""For a table whose only close is an adjusted one."""

_HEADER_UNITS = {"股": 1, "shares": 1, "手": 100, "万股": 1e4, "万手": 1e6, "千股": 1e3, "百万股": 1e6, "亿股": 1e8}
_HEADER_UNITS |= {"元": 1, "千元": 1e3, "万元": 1e4, "百万元": 1e6, "亿元": 1e8, "万": 1e4, "百万": 1e6, "亿": 1e8}
_HEADER_UNITS |= {"000": 1e3, "000s": 1e3, "thousands": 1e3, "k": 1e3, "millions": 1e6, "m": 1e6, "mn": 1e6, "mm": 1e6}


def header_unit(bracket: str) -> float | None:
    """The unit in brackets after the name of a volume or turnover column, if it is a known one."""
    return _HEADER_UNITS.get(bracket)


@dataclass(frozen=True)
class Layout:
    """It applies when all of its signature, title, symbols and `holds` match, or when `data.format` names it."""

    signature: str = ""
    """The columns that identify it."""
    in_order: bool = False
    """Whether they must come in that order."""
    title: str = ""
    """A pattern in the lines above the header."""
    symbols: str = "(?s).*"
    """The pattern of the symbols to which it applies."""
    holds: Callable[[Fields], bool] = lambda table: True
    """An exact property of the whole table's values, where two layouts share a header."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Its own names of fields. A blank is a field that is not to be read."""
    header: str = ""
    """All of its columns in order, for files that have no header."""
    volume_unit: float = 1
    turnover_unit: float = 1
    price_unit: float = 1
    adjusts: Literal["never", "by ratio", "by subtraction", "the close only"] = "never"
    """How the vendor adjusts prices on request, with nothing in the header to show it and volume left as traded."""
    actions_in_prices: bool = False
    """Whether the prices already allow for the splits and dividends that are listed beside them."""
    volume_as_traded: bool = False
    """Whether volume has been left alone while the prices were multiplied by `factor`."""
    zero_is_halt: bool = False
    """Whether a price of 0 means a day without trading."""
    negative_is_midpoint: bool = False
    timezone: str | None = None
    """The zone whose days its times mark."""
    first_year: int = 0
    """What is added to the years of its dates."""
    asks: str = ""
    """Why a match is not enough, so that the user must name it."""
    note: str = ""
    """What a reader of results should know."""


def _is_whole(values: np.ndarray) -> bool:
    """To within the rounding of float32."""
    return not (np.abs(values - values.round()) > 3e-7 * np.abs(values)).any()


def _counts_traded_shares(table: Fields) -> bool:
    """Shares as traded are whole. Once divided by a factor, they are whole only when multiplied by it again."""
    return (
        "volume" in table and not (table["volume"] % 1 > 0).any() and not _is_whole(table["volume"] * table["factor"])
    )


def _is_fixed_point(table: Fields) -> bool:
    return bool(np.nanmin(table["close"]) >= 1e5) and not (table["close"] % 1 > 0).any()


def _named(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


_TUSHARE = "tscode tradedate close vol"
_AKSHARE = "日期 开盘 收盘 最高 最低 成交量 成交额 振幅 涨跌幅 涨跌额 换手率"
_TDX = "日期 开盘 最高 最低 收盘 成交量 成交额"
_DATABENTO = "tsevent open high low close volume"
_KLINES = "opentime open high low close volume closetime quotevolume count takerbuyvolume takerbuyquotevolume ignore"

LAYOUTS = {
    # Tushare Pro gives the same header to every market, with lots and thousands of yuan for the mainland only.
    "tushare": Layout(_TUSHARE, symbols=r"\d{6}\.(SH|SZ|BJ)", volume_unit=100, turnover_unit=1e3, adjusts="by ratio"),
    "tushare_hk": Layout(_TUSHARE, symbols=r".+\.HK"),
    "tushare_get_k": Layout(
        "date open close high low volume code",
        in_order=True,
        symbols=r"\d{6}",
        holds=lambda table: "turnover" not in table,
        volume_unit=100,
        asks="its volume is in lots of 100 if it is from Tushare's get_k_data, and nothing in it shows that",
    ),
    "tushare_get_hist": Layout(
        "date open high close low volume pricechange pchange vma5", columns={"turnover": ""}, volume_unit=100
    ),
    "baostock": Layout("date code close volume amount", symbols=r"(sh|sz|bj)\.\d{6}", adjusts="by ratio"),
    # Its Hong Kong and US tables have this header too, in shares. The check against turnover tells them apart.
    "akshare": Layout(_AKSHARE, volume_unit=100, adjusts="by subtraction"),
    "akshare_sina": Layout("date close volume amount outstandingshare turnover", adjusts="by ratio"),
    "netease": Layout("日期 股票代码 名称 收盘价 前收盘", zero_is_halt=True),
    "wind": Layout("sinfowindcode tradedt sdqclose", volume_unit=100, turnover_unit=1e3),
    "tdx": Layout(_TDX, title="日线", header=_TDX, adjusts="by subtraction"),
    "qlib_traded_volume": Layout("close factor", holds=_counts_traded_shares, volume_as_traded=True),
    "qlib": Layout("close factor"),
    "yfinance": Layout("date close volume dividends stocksplits", actions_in_prices=True),
    "finrl": Layout("date tic open high low close volume", adjusts="the close only"),
    "polygon": Layout(
        "t o h l c v", columns=_named("date=t open=o high=h low=l close=c volume=v"), timezone="America/New_York"
    ),
    "polygon_flat": Layout("ticker windowstart close", columns={"date": "windowstart"}, timezone="America/New_York"),
    "databento_ohlcv_fixed": Layout(_DATABENTO, holds=_is_fixed_point, columns={"date": "tsevent"}, price_unit=1e-9),
    "databento_ohlcv": Layout(_DATABENTO, columns={"date": "tsevent"}),
    "crsp": Layout(
        "permno date prc",
        columns=_named("open=openprc high=askhi low=bidlo close=prc"),
        zero_is_halt=True,
        negative_is_midpoint=True,
    ),
    "crsp_ciz": Layout(
        "permno dlycaldt dlyprc",
        columns=_named("date=dlycaldt open=dlyopen high=dlyhigh low=dlylow close=dlyprc volume=dlyvol"),
        zero_is_halt=True,
    ),
    "compustat": Layout(
        "gvkey datadate prccd",
        columns=_named("date=datadate open=prcod high=prchd low=prcld close=prccd volume=cshtrd adj_factor=trfd"),
    ),
    "binance_klines": Layout(
        "opentime open high low close volume closetime",
        columns=_named("date=opentime turnover=quotevolume"),
        header=_KLINES,
        timezone="UTC",
    ),
    # The National Stock Exchange of India does not restate the previous close after a split.
    "nse_bhavcopy": Layout(
        "symbol series date1 closeprice ttltrdqnty",
        columns=_named("date=date1 volume=ttltrdqnty turnover= previous_close="),
    ),
    "nse_bhavcopy_old": Layout(
        "symbol series timestamp close tottrdqty", columns=_named("volume=tottrdqty turnover=tottrdval previous_close=")
    ),
    "nse_udiff": Layout(
        "traddt tckrsymb sctysrs clspric",
        columns=_named(
            "symbol=tckrsymb date=traddt open=opnpric high=hghpric low=lwpric close=clspric volume=ttltradgvol "
            "turnover=ttltrfval"
        ),
    ),
    "nsepy": Layout("date symbol series prevclose last close volume", columns=_named("turnover= previous_close=")),
    "moex": Layout("boardid tradedate secid close", columns={"turnover": "value"}),
    "twse": Layout("日期 成交股數 成交金額 收盤價 漲跌價差", first_year=1911),
    "krx": Layout(
        "날짜 시가 고가 저가 종가 거래량",
        zero_is_halt=True,
        note="pykrx adjusts prices for splits but not volume, so volume before a split is as it was traded",
    ),
    "plain": Layout(),
}
"""By the name that `data.format` takes. The first that matches applies."""


def candidates(keys: Sequence[str], title: str | None, named: str | None) -> dict[str, Layout]:
    """The layouts that a table with these columns may have. A `title` of None is one that is not yet known."""
    if named is None:
        return {name: layout for name, layout in LAYOUTS.items() if _matches(layout, keys, title)}
    if named not in LAYOUTS:
        raise SettingsError(f"data.format = {named!r} is not a layout of bars; they are {', '.join(LAYOUTS)}")
    return {named: LAYOUTS[named]}


def _matches(layout: Layout, keys: Sequence[str], title: str | None) -> bool:
    signature = layout.signature.split()
    if layout.in_order and [key for key in keys if key in signature] != signature:
        return False
    return set(signature) <= set(keys) and (title is None or bool(re.search(layout.title, title)))
