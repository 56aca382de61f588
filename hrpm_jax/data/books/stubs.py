"""Stub quotes: orders that market makers leave far from the market, such as a bid of 0.01 or an offer of 199,999.99."""

from typing import Any

import numpy as np

from hrpm_jax.data.books.tapes import BookDay, latest_of, mids

_FARTHEST = 20
"""A price that is more than this many times the market's, or less than that fraction of it, is a stub's."""


def without_stubs(day: BookDay, touch_only: bool = False) -> BookDay:
    """The day without them. A snapshot that has nothing else shows the book before it, and cannot be traded.

    `touch_only` changes only snapshots whose best price is a stub's, since only their mids are wrong.
    """
    prices = day.quotes[:, 0::2, : 1 if touch_only else None]
    if not may_hold_stubs(prices.min(where=prices > 0, initial=np.inf), prices.max()):
        return day
    prices, market = day.quotes[:, 0::2], _market_prices(day)[:, None, None]
    stubs = (prices > 0) & ((prices > _FARTHEST * market) | (prices < market / _FARTHEST))
    if touch_only:
        stubs &= stubs[..., :1].any(axis=1, keepdims=True)
    quotes = np.where(stubs.repeat(2, axis=1), 0, day.quotes)
    quoted = mids(quotes) > 0
    if not stubs.any() or not quoted.any():
        return day
    tradable = quoted if day.tradable is None else quoted & day.tradable
    return day._replace(quotes=quotes[latest_of(quoted)], tradable=None if tradable.all() else tradable)


def may_hold_stubs(lowest: float, highest: float) -> bool:
    """Whether prices in this range need a closer look."""
    return highest > _FARTHEST * lowest


def is_narrow(bid: Any, ask: Any) -> Any:
    """Whether a spread is small enough for its mid to be the market's price."""
    return (ask > 0) & (ask < 2 * bid)


def _market_prices(day: BookDay) -> np.ndarray:
    """At each snapshot, the mid of the latest book with a narrow spread. On a day with none, the usual trade price."""
    bid, ask = day.quotes[:, 0, 0], day.quotes[:, 2, 0]
    if (narrow := is_narrow(bid, ask)).any():
        return mids(day.quotes)[latest_of(narrow)]
    if day.trades is not None and len(day.trades):
        return np.full(len(bid), np.median(day.trades[:, 1]))
    return np.where(bid > 0, bid, ask)
