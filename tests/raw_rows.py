"""Books row by row, as a vendor would send them."""

import numpy as np
import pyarrow as pa

STEPS, SHOWN, OPEN = 8, 3, np.datetime64("2024-03-14T09:30:00", "ms")


def table_of(rows):
    """Each row is its seconds since the open, a (price, size) trade or None, and the bids and asks after it."""
    elapsed = np.array([round(1000 * row[0]) for row in rows], "timedelta64[ms]")
    columns = {"timestamp": OPEN + elapsed, "symbol": ["A"] * len(rows)}
    for field, name in enumerate(("price", "size")):
        columns[f"trade_{name}"] = pa.array([row[1] and float(row[1][field]) for row in rows], pa.float64())
        for level in range(SHOWN):
            for place, side in ((2, "bid"), (3, "ask")):
                shown = [float(row[place][level][field]) if level < len(row[place]) else None for row in rows]
                columns[f"{side}_{name}_{level + 1}"] = pa.array(shown, pa.float64())
    return pa.table(columns)


def random_rows(rng, prices):
    """Bids at `prices` that come and go, and trades among them. The last is always bid, so that all are in view."""
    rows, sizes = [], dict.fromkeys(prices, 20)
    for time in [0, *np.unique(rng.integers(1, 60 * STEPS, 60) / 2)]:
        trade = (rng.choice([*prices, prices[0] + 1]), rng.integers(1, 25)) if time and rng.random() < 0.3 else None
        price = trade[0] if trade and trade[0] in sizes else rng.choice(prices)
        sizes[price] = max(sizes[price] + (-trade[1] if trade else rng.integers(-25, 35)), price == prices[-1])
        rows.append((time, trade, [level for level in sizes.items() if level[1]], [(prices[0] + 5, 50)]))
    return rows
