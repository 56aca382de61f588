"""Finding a column by any of its names."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hrpm_jax.errors import DataError

SYMBOL_NAMES = (
    *("symbol", "ticker", "tic", "code", "tscode", "sinfowindcode", "windcode", "instrument", "stockcode"),
    *("securityid", "secid", "orderbookid", "instrumentid", "股票代码", "证券代码", "代码", "证券代號", "證券代號"),
    "permno",
)
"""What tables call the column of symbols, as `column_key` spells it. The first found is used."""
UNNAMED_DATE = ("indexlevel0", "index", "unnamed0", "")
"""What pandas calls an index that has no name."""
EXTRA = "extra:"
"""What starts the field of a column that is the user's own."""
_MOST_LEVELS, _LONGEST_SYMBOL = 50, 64


def column_key(name: str) -> str:
    """A column's name without case, spacing, punctuation, a leading number or a bracketed unit."""
    return re.sub(r"^\s*\d\. |\(.*?\)|[\W_]", "", unicodedata.normalize("NFKC", name)).lower()


def extra_field(name: str) -> str:
    """What one of the user's own columns is called once it is read, and in a store."""
    return EXTRA + column_key(name)


class Columns:
    """A header, after the renaming that `data.columns` asks for."""

    def __init__(self, header: Sequence[str], renames: Sequence[str] = (), source: str = "") -> None:
        self.header, self.source = header, source
        written, self._renamed = [name.strip().casefold() for name in header], dict[str, int]()
        self.keys = [column_key(name) for name in header]
        for rename in renames:
            for level in range(1, _MOST_LEVELS + 1 if "{}" in rename else 2):
                new, old = rename.replace("{}", str(level)).split("=", 1)
                if new == "unused":  # any number of columns may be
                    new += old
                if old.strip().casefold() in written:
                    self._renamed[column_key(new)] = written.index(old.strip().casefold())
                elif column_key(old) in self.keys:
                    self._renamed[column_key(new)] = self.keys.index(column_key(old))
                elif source and level == 1 and (near := difflib.get_close_matches(old.casefold(), written, 1, 0.85)):
                    raise DataError(f"{source}: has no column {old!r}, which data.columns names; it has {near[0]!r}")
        ours = {place: key for key, place in self._renamed.items()}
        self.keys = [ours.get(place, "?" if key in self._renamed else key) for place, key in enumerate(self.keys)]

    def renamed(self, key: str) -> bool:
        return key in self._renamed

    def find(self, names: Sequence[str]) -> int | None:
        """The place of the first of these keys that is there, or of one that the user has named."""
        key = next((name for known in (self._renamed, self.keys) for name in names if name in known), None)
        if key is not None and self.source and self.keys.count(key) > 1:
            raise DataError(f"{self.source}: has more than one column named {key!r}; remove or rename one")
        return None if key is None else self.keys.index(key)

    def extra(self, names: Sequence[str], setting: str | None) -> dict[str, int]:
        """The places of the user's own columns, by `extra_field`. All must be there if a `setting` is to blame."""
        found = {name: self.find([column_key(name)]) for name in names}
        for name, place in found.items():
            if place is None and self.source and setting:
                raise DataError(f"{self.source}: has no column {name!r}, which {setting} names")
        return {extra_field(name): place for name, place in found.items() if place is not None}


def texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as trimmed text, with blanks as empty strings."""
    return pc.utf8_trim_whitespace(pc.cast(column, pa.string())).fill_null("")


def distinct_texts(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The texts in a column, and each row's place among them. ="600000" and 600000.0 are both 600000."""
    encoded = pc.cast(column, pa.string()).fill_null("").combine_chunks().dictionary_encode()
    normal = (unicodedata.normalize("NFKC", text).strip() for text in encoded.dictionary.to_pylist())
    cleaned = [re.sub(r"^(?:=?\"(.*)\"|'(.*?)'?|(\d+)\.0)$", r"\1\2\3", text) for text in normal]
    distinct, places = np.unique(np.array(cleaned, object), return_inverse=True)
    return distinct.tolist(), places[encoded.indices.to_numpy()]


def symbol_key(symbol: str) -> str:
    """What the spellings of one symbol have in common."""
    return symbol.casefold().lstrip("0").rstrip(".,;")


def check_symbols(symbols: Iterable[str]) -> None:
    """Two spellings of one symbol would otherwise become two stocks."""
    seen: dict[str, str] = {}
    for symbol in sorted(symbols):
        if not symbol.isprintable() or len(symbol) > _LONGEST_SYMBOL:
            raise DataError(f"the symbol {symbol[:80]!r} is not up to {_LONGEST_SYMBOL} printable characters")
        if (other := seen.setdefault(symbol_key(symbol), symbol)) != symbol:
            raise DataError(f"{other!r} and {symbol!r} look like two spellings of one symbol; spell them alike")
