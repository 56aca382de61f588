"""What the caller passes in, checked and put in a `BookDay`'s form."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from hrpm_jax.errors import DataError

Pairs = Sequence[Sequence[float]] | np.ndarray
"""Each a price and a size in shares."""
Side = list[list[float]]
SAME_PRICE = 0.02
"""Prices that are closer than this, in the tape's unit, differ only by float noise."""
_LARGEST_VALUE = float(np.finfo(np.float32).max)


class Snapshot(NamedTuple):
    """The market at one call."""

    quotes: np.ndarray | None
    """[`SIDES`, level], or None for a book that is empty, locked or crossed."""
    trades: np.ndarray | None
    """[trade, (price, size)] since the last call, or None if they are not known."""
    columns: list[float]
    halted: bool


def _pairs_of(name: str, pairs: Pairs) -> np.ndarray:
    try:
        array = np.array(pairs, float)
        if array.ndim < 2 or array.shape[-1] == 2 or not array.size:
            return array.reshape(-1, 2)
    except TypeError, ValueError:
        pass
    raise DataError(f"{name} must be pairs of a price and a size")


def without_order(levels: Side, price: float, shares: float, unit: float) -> Side:
    """One side of a book, less an order of ours. A level that held nothing else is gone."""
    left = ([at, size - shares if abs(at - price) < SAME_PRICE * unit else size] for at, size in levels)
    return [level for level in left if level[1] > 1e-9 * shares]


def side_of(name: str, pairs: Pairs) -> Side:
    """The levels that have a price and a size, lowest first."""
    return sorted([level for level in _pairs_of(name, pairs).tolist() if 0 < level[0] < inf and 0 < level[1] < inf])


def quotes_of(bids: Side, asks: Side, levels: int) -> np.ndarray | None:
    """The best levels, or None for a book that is empty, locked or crossed."""
    if not (bids or asks) or (bids and asks and bids[-1][0] >= asks[0][0]):
        return None
    unshown = [[0.0, 0.0]] * levels
    return np.array(
        [*zip(*(bids[::-1] + unshown)[:levels], strict=True), *zip(*(asks + unshown)[:levels], strict=True)]
    )


def trades_of(trades: Pairs | None) -> np.ndarray | None:
    if trades is None:
        return None
    pairs = _pairs_of("trades", trades)
    if pairs.size and not (pairs.min() > 0 and pairs.max() < inf):
        raise DataError("a trade's price and size must be positive")
    return pairs


def columns_of(given: Mapping[str, float] | None, names: tuple[str, ...]) -> list[float]:
    given = {} if given is None else dict(given)
    if given.keys() != set(names):
        raise DataError(f"columns must have a value for each of the executor's, {list(names)}, but has {list(given)}")
    try:
        values = [float(given[name]) for name in names]
        if all(abs(value) <= _LARGEST_VALUE for value in values):
            return values
    except TypeError, ValueError:
        pass
    raise DataError(f"columns must be finite numbers, not {given}")


def profile_of(volumes: Sequence[float] | np.ndarray | None, steps: int) -> np.ndarray:
    """`Tape.profile`, from the usual volume in each step."""
    if volumes is None:
        return np.linspace(0, 1, steps + 1, dtype=np.float32)
    try:
        array = np.array(volumes, float)
        if array.shape == (steps,) and array.min() >= 0 and 0 < array.sum() < inf:
            return (np.append(0, array.cumsum()) / array.sum()).astype(np.float32)
    except TypeError, ValueError:
        pass
    raise DataError(
        f"volume_profile must be a volume for each of the session's {steps} steps, none negative, not all 0"
    )
