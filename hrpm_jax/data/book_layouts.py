"""How each vendor lays out a wide table of order book snapshots. A new vendor is a new entry."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Layout:
    """Columns are spelled as `files.column_key` gives them, with `{}` for a level's number from 1."""

    bid_price: str
    bid_size: str
    ask_price: str
    ask_size: str
    time: str
    clock: Literal["timestamp", "epoch_ms", "hmmssmmm"]
    """A timestamp without an offset, and a time of day, are the exchange's local time."""
    date: str | None = None
    """Where the clock is a time of day."""
    trade_price: str | None = None
    trade_size: str | None = None
    cumulative: bool = False
    """Whether `trade_size` is the day's volume so far."""

    def levels(self, number: int) -> list[str]:
        """One level's bid price, bid size, ask price and ask size columns."""
        return [name.format(number) for name in (self.bid_price, self.bid_size, self.ask_price, self.ask_size)]

    def fits(self, keys: set[str]) -> bool:
        needed = [*self.levels(1), self.time, self.date, self.trade_price, self.trade_size]
        return all(name in keys for name in needed if name)


_SPELLED_OUT = ("bidprice{}", "bidsize{}", "askprice{}", "asksize{}")
_BUY_SELL = ("bp{}", "bv{}", "sp{}", "sv{}")

# The first entry that fits is used. The symbol is a `symbol` column, or the start of the file's name.
LAYOUTS = (
    Layout(*_SPELLED_OUT, "timestamp", "timestamp", trade_price="tradeprice", trade_size="tradesize"),
    Layout(*_SPELLED_OUT, "timestamp", "timestamp"),
    Layout(*_BUY_SELL, "time", "hmmssmmm", "date", trade_price="lastpx", trade_size="volume", cumulative=True),
    Layout(*_BUY_SELL, "localtimems", "epoch_ms", trade_price="price", trade_size="cumvolume", cumulative=True),
    Layout(*_BUY_SELL, "txlocaltime", "epoch_ms", trade_price="price", trade_size="tickvol"),
)


def layout_of(keys: set[str]) -> Layout | None:
    return next((layout for layout in LAYOUTS if layout.fits(keys)), None)
