"""The prices, sizes and statuses in a table of order books, in the units that its layout declares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.headers import Header, symbol_of
from hrpm_jax.data.books.layouts import BILLIONTHS, BOARD_LOT
from hrpm_jax.data.books.tapes import SIDES
from hrpm_jax.data.tables.columns import EXTRA, distinct_texts, extra_field, texts
from hrpm_jax.data.tables.numbers import Numbers, is_text
from hrpm_jax.data.tables.sheets import Sheet
from hrpm_jax.errors import DataError

_SAMPLED_ROWS, _CHECKED_ROWS = 1000, 100
_MAYBE_BAD_BOOK = 4
_CROSS_DEPTHS = 10
"""A trade with no aggressor that is this many times all the depth shown is an auction's."""
_LEAST_FIXED_POINT, _MOST_DECIMAL = 1e5, 1e6
"""A ten-thousandth in billionths, and more than any share costs. Whole prices between them could be either."""
_NOT_TRADING = {
    "is_trading": re.compile(r"n|no|false|0(\.0)?", re.I),
    "status": re.compile(r".*(halt|susp|pause|auction|call|closed|pre.?(open|trad)|break|停牌|暂停|集合).*", re.I),
}


@dataclass
class Cells:
    sheet: Sheet
    header: Header
    numbers: Numbers
    price_scale: float | None
    """None until a price has shown it."""

    @staticmethod
    def of(sheet: Sheet, header: Header, first: pa.Table, settings: DataSettings) -> Cells:
        measures = (first[name] for name in first.column_names if re.search(f"price|size|total|volume|{EXTRA}", name))
        written = [
            part for column in measures if is_text(column) for part in column[:_SAMPLED_ROWS].cast(pa.string()).chunks
        ]
        numbers = Numbers.of(
            sheet, [pa.chunked_array([pa.chunked_array(written, pa.string()).unique()])], settings.decimal
        )
        return Cells(sheet, header, numbers, header.layout.price_scale)

    def check(self, batch: pa.Table) -> None:
        """Hold a batch against its layout, on rows from all through it. This comes before any price is read."""
        layout, turnover = self.header.layout, "turnover" in batch.column_names and self.header.size_field
        if layout.price_scale is None or (layout.checks_turnover and turnover):
            names = [name for name in batch.column_names if not name[-1].isdigit() or name.endswith("price0")]
            sample = batch.select(names).take(np.arange(0, len(batch), -(-len(batch) // _CHECKED_ROWS)))
            if layout.price_scale is None:
                self._settle_price_scale(sample)
                if self.price_scale is None:  # the sample has no prices
                    self._settle_price_scale(batch)
            if layout.checks_turnover and turnover:
                self._check_turnover(sample)

    def _settle_price_scale(self, batch: pa.Table) -> None:
        """Databento writes a whole file in one form. Only decimals have fractions, and only billionths are large."""
        prices = np.abs(np.append(self.parse(batch, "bid_price0"), self.parse(batch, "ask_price0")))
        prices = prices[(prices > 0) & (prices < self.header.layout.no_price)]
        decimal, fixed = (prices % 1).any() or (prices < _LEAST_FIXED_POINT).any(), (prices >= _MOST_DECIMAL).any()
        scale = 1.0 if decimal else BILLIONTHS
        if decimal != fixed and self.price_scale in (None, scale):
            self.price_scale = scale
        elif decimal or fixed or (len(prices) and self.price_scale is None):
            raise DataError(
                f"{self._place(batch, 0)}: the prices do not show whether they are decimals or billionths. Give each "
                "form a file of its own, or say which with --data.format databento_mbp_decimal or databento_mbp_fixed"
            )

    def _check_turnover(self, batch: pa.Table) -> None:
        (price, size), turnover = self.trades(batch), self.parse(batch, "turnover")
        rows = np.flatnonzero((price > 0) & (size > 0) & (turnover > 0))
        ratio = np.median(turnover[rows] / price[rows] / size[rows]) if len(rows) else 1.0
        if not 0.5 < ratio < 2:
            lots = "wide_lots if all its sizes are lots of 100, wide_volume_lots if only the volume is, or "
            raise DataError(
                f"{self._place(batch, rows[0])}: the turnover is {ratio:.3g} times the price times the volume. Set "
                f"--data.format to {lots * bool(0.5 < ratio / BOARD_LOT < 2)}wide to take prices and sizes as written"
            )

    def _place(self, batch: pa.Table, row: int | np.integer) -> str:
        """A row's file, symbol and time, for messages."""
        cells = {name: texts(batch[name][row : row + 1])[0].as_py() for name in batch.column_names}
        when = " ".join(cells[name] for name in ("date", "time") if name in cells)
        return f"{self.sheet.name}: {cells.get('symbol') or symbol_of(self.sheet)} at {when}"

    def parse(self, batch: pa.Table, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        column = batch[name] if rows is None else batch[name].take(rows)
        return self.numbers.parse(column, name.rstrip("0123456789").replace("_", " "))

    def _parse_runs(self, column: pa.ChunkedArray, name: str) -> np.ndarray:
        """Few of a book's cells change from one row to the next, so text is parsed only where it does."""
        if not is_text(column):
            return self.numbers.parse(column, name)
        runs = pc.run_end_encode(column.cast(pa.large_string()).combine_chunks())
        return self.numbers.parse(pa.chunked_array([runs.values]), name).repeat(np.diff(runs.run_ends, prepend=0))

    def _as_prices(self, written: np.ndarray) -> np.ndarray:
        if (unset := np.abs(written) >= self.header.layout.no_price).any():
            written = np.where(unset, np.nan, written)
        return written if self.price_scale in (1, None) else written / self.price_scale

    def _sizes(self, batch: pa.Table, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        sizes = self.parse(batch, name, rows)
        self._refuse_negative(batch, np.flatnonzero(sizes < 0) if rows is None else rows[sizes < 0])
        return sizes

    def _refuse_negative(self, batch: pa.Table, rows: np.ndarray) -> None:
        if len(rows):
            raise DataError(f"{self._place(batch, rows[0])}: a size is negative; correct or remove the row")

    def touch(self, batch: pa.Table, side: str) -> np.ndarray:
        """The best price shown on one side, or 0. The first level can be blank, or hold market orders at 0."""
        best, unseen = np.zeros(len(batch)), None
        for level in range(self.header.levels):
            price = self._as_prices(self.parse(batch, f"{side}_price{level}", unseen))
            shown = (np.abs(price) > 0) & (self._sizes(batch, f"{side}_size{level}", unseen) > 0)
            if unseen is None:
                best, unseen = np.where(shown, price, 0), np.flatnonzero(~shown)
            else:
                best[unseen[shown]], unseen = price[shown], unseen[~shown]
            if not len(unseen):
                break
        return best

    def quotes(self, batch: pa.Table, rows: np.ndarray) -> np.ndarray:
        """[row, `SIDES`, level], best level first, and 0 where a level is not shown."""
        levels = self.header.levels
        quotes = np.empty((len(SIDES), levels, len(rows)))  # rows last, so that each column is contiguous
        if not quotes.size:
            return quotes.transpose(2, 0, 1)
        for side, own in zip(SIDES, quotes, strict=True):
            for level in range(levels):
                self._parse_runs(batch[f"{side}{level}"], side.replace("_", " ")).take(
                    rows, out=own[level], mode="clip"
                )
        for prices, sizes, sign in zip(quotes[0::2], quotes[1::2], (-1, 1), strict=True):
            self._refuse_negative(batch, rows[(sizes < 0).any(axis=0)])
            prices[:] = self._as_prices(prices)
            sizes *= self.header.layout.depth_unit
            hidden = ~((np.abs(prices) > 0) & (sizes > 0))
            prices[hidden] = sizes[hidden] = 0
            distance = np.where(hidden, np.inf, sign * prices)
            unsorted = np.flatnonzero((distance[1:] < distance[:-1]).any(axis=0))
            order = distance[:, unsorted].argsort(axis=0, kind="stable")
            for field in (prices, sizes):
                field[:, unsorted] = np.take_along_axis(field[:, unsorted], order, axis=0)
        return quotes.transpose(2, 0, 1)

    def trades(self, batch: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Each row's trade price, and its size or the total so far. The size is 0 or NaN on other rows."""
        field, layout = self.header.size_field, self.header.layout
        if field is None:
            return np.zeros(len(batch)), np.full(len(batch), np.nan)
        size = self.parse(batch, field) if field == "trade_size" else self._sizes(batch, field)
        if np.count_nonzero(size < 0) > 0.1 * np.count_nonzero(size > 0):  # signed by side, and not a feed's rare slip
            size = np.abs(size)
        if "kind" in batch.column_names:
            size = np.where(pc.is_in(texts(batch["kind"]), pa.array(layout.trade_kinds)), size, 0)
        return self._as_prices(self.parse(batch, "trade_price")), size * layout.volume_unit

    def crosses(
        self, batch: pa.Table, price: np.ndarray, size: np.ndarray, bid: np.ndarray, ask: np.ndarray
    ) -> np.ndarray:
        """Which trades are auctions' crosses, where the layout marks them and hidden orders' trades alike.

        A hidden order trades within a sound book's spread, and is of a size with the book.
        """
        crosses = np.zeros(len(batch), bool)
        if "aggressor" in batch.column_names:
            rows = np.flatnonzero(size > 0)
            rows = rows[pc.equal(texts(batch["aggressor"].take(rows)), "N").to_numpy()]
            price, bid, ask = price[rows], bid[rows], np.where(ask[rows] > 0, ask[rows], np.inf)
            depth = self.quotes(batch, rows)[:, 1::2].sum(axis=(1, 2))
            crosses[rows] = (price < bid) | (price > ask) | (bid >= ask) | (size[rows] > _CROSS_DEPTHS * depth)
        return crosses

    def extra(self, batch: pa.Table, names: Sequence[str]) -> np.ndarray:
        """[column, row]: the user's own columns, as float32. NaN is a blank."""
        columns = np.full((len(names), len(batch)), np.nan, np.float32)
        for name, column in zip(names, columns, strict=True):
            if extra_field(name) in batch.column_names:
                values = self.numbers.parse(batch[extra_field(name)], name)
                for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max)[:1]:
                    raise DataError(
                        f"{self._place(batch, row)}: {name} is {values[row]:g}, too large for float32; scale it down"
                    )
                column[:] = values
        return columns

    def doubted(self, batch: pa.Table) -> np.ndarray:
        """Which rows' books the vendor flags as possibly wrong."""
        if "flags" not in batch.column_names:
            return np.zeros(len(batch), bool)
        return np.nan_to_num(self.parse(batch, "flags")).astype(np.int64) & _MAYBE_BAD_BOOK > 0

    def halted(self, batch: pa.Table) -> np.ndarray | None:
        """1 on rows which say that the market is not trading, 0 on those which say that it is, and otherwise NaN."""
        for name, pattern in _NOT_TRADING.items():
            if name in batch.column_names and batch[name].null_count < len(batch):
                values, codes = distinct_texts(batch[name])
                return np.array([np.nan if each in ("", "~") else bool(pattern.fullmatch(each)) for each in values])[
                    codes
                ]
        return None
