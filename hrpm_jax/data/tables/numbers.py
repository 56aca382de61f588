"""Numbers as people write them: 1,234.50, 1.234,50, $12, 32.7M."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.data.tables.columns import texts
from hrpm_jax.data.tables.sheets import Sheet
from hrpm_jax.errors import DataError

_BLANK = r"^(?i:|-+|[—–.]|#?n/?a|<na>|nan|null|none)$"  # noqa: RUF001
_DRESS = r"""^=|["'\x{2019}\pZ\t元]|[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|CNY|RMB|HKD|JPY|TWD"""
_POWERS = {"[kK]": 3, "万": 4, "M": 6, "亿": 8, "B": 9}
_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}


def _pattern(decimal: str) -> str:
    mark, group = _MARKS[decimal]
    return rf"^[-+]?(\d*|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})({mark}\d*)?([eE][-+]?\d+)?$"


def _bare(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Only the sign, the digits and their marks, and any exponent. Blanks are null."""
    text = pc.replace_substring_regex(texts(column), _DRESS, "")
    for pattern, replacement in [
        (r"^\((.*)\)$|^\x{2212}(.*)", r"-\1\2"),
        *((f"{s}$", f"e{p}") for s, p in _POWERS.items()),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.if_else(pc.match_substring_regex(text, _BLANK), None, text)


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


@dataclass(frozen=True)
class Numbers:
    """How one table writes its numbers."""

    source: str
    decimal: str

    @staticmethod
    def of(sheet: Sheet, columns: Iterable[pa.ChunkedArray], decimal: str | None) -> Numbers:
        """The decimal mark is the one with which all these cells make sense. It is never guessed."""
        cells = pa.chunked_array([part for one in columns if is_text(one) for part in texts(one).chunks], pa.string())
        if decimal or not (sheet.semicolons or pc.any(pc.match_substring_regex(cells, r",|\.\d{3}\.")).as_py()):
            return Numbers(sheet.name, decimal or "point")
        marked = _bare(pa.chunked_array([pc.unique(cells.filter(pc.match_substring_regex(cells, "[.,]")))])).drop_null()
        point, comma = (
            pc.sum(pc.match_substring_regex(marked, _pattern(name)), min_count=0).as_py() for name in _MARKS
        )
        if point == comma == len(marked) > 0:
            raise DataError(
                f"{sheet.name}: the mark in {marked[0].as_py()!r} could be for decimals or for thousands; "
                "set --data.decimal to point or comma"
            )
        return Numbers(sheet.name, "comma" if comma > point else "point")

    def parse(self, column: pa.ChunkedArray, name: str) -> np.ndarray:
        """A column as float64, with blanks as NaN."""
        try:
            plain = self.decimal == "point" or not is_text(column)
            values = pc.cast(column, pa.float64(), safe=False) if plain else self._dressed(column, name)
        except pa.ArrowException:
            values = self._dressed(column, name)
        result = values.to_numpy()
        if np.isinf(result).any():
            raise DataError(f"{self.source}: the column for {name} holds an infinite value")
        return result

    def _dressed(self, column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
        bare = _bare(column)
        valid = pc.and_(*(pc.match_substring_regex(bare, each) for each in (_pattern(self.decimal), r"^[^eE]*\d")))
        for cell in column.filter(pc.invert(valid))[:1].to_pylist():
            raise DataError(
                f"{self.source}: {cell!r} in the column for {name} is not a number with a decimal {self.decimal}; "
                "correct it, or set --data.decimal"
            )
        mark, group = _MARKS[self.decimal]
        return pc.replace_substring_regex(pc.replace_substring_regex(bare, group, ""), mark, ".").cast(pa.float64())
