"""Generated raw files, in a vendor's layout."""

import numpy as np
import pyarrow as pa

from hrpm_jax.data.builtin import bars_from_returns

_CLOSED = ["2015-01-01", "2015-01-19", "2015-02-16", "2015-04-03", "2015-05-25", "2015-07-03", "2015-09-07"]


def raw_bars(days, stocks, seed=0):
    rng = np.random.default_rng(seed)
    return bars_from_returns(rng.normal(3e-4, 0.008, (days, 1)) + rng.normal(0, 0.012, (days, stocks)), seed)


def raw_books(bars, minutes=10, every=10, levels=3):
    """Books about each bar's open, with trades, `every` few seconds of the last minutes of the NYSE's day."""
    rng, rows = np.random.default_rng(0), minutes * 60 // every
    symbols, days, opens = (np.repeat(bars[name].to_numpy(), rows) for name in ("symbol", "date", "open"))
    bid = np.round(100 * opens) + rng.integers(-2, 3, (len(bars), rows)).cumsum(axis=1).ravel()
    ask, seconds = bid + rng.integers(1, 4, len(bid)), np.tile(16 * 3600 - 1 - every * np.arange(rows)[::-1], len(bars))
    columns = {"symbol": symbols, "timestamp": days + seconds.astype("timedelta64[s]")}
    columns |= {"trade_price": np.where(rng.random(len(bid)) < 0.5, bid, ask) / 100}
    columns |= {"trade_size": rng.integers(1, 9, len(bid)) * 100}
    for level in range(levels):
        for side, price in (("bid", bid - level), ("ask", ask + level)):
            columns[f"{side}_price_{level + 1}"] = price / 100
            columns[f"{side}_size_{level + 1}"] = rng.integers(1, 9, len(bid)) * 100
    return pa.table(columns).filter(np.is_busday(days, holidays=_CLOSED))
