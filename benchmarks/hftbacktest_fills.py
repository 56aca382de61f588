"""When one-lot orders fill, here and in hftbacktest with its risk-averse queue. It needs `make peers`.

hftbacktest replays every row of the raw file, read with pandas. Ours are worked on the imported tape.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import tyro
from flax import struct

from hrpm_jax.config import DataSettings
from hrpm_jax.data.books.reader import read_books
from hrpm_jax.execution.baselines import Blind
from hrpm_jax.execution.env import Child, ExecutionParams, Order
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.market.recorded import to_tape
from hrpm_jax.market.tape import SIDES
from hrpm_jax.report.console import say

LEVELS, STEP_NANOSECONDS, WAITING_STEPS, EVERY_STEPS = 5, 30 * 10**9, 20, 25
NEVER = 10**6


@struct.dataclass
class Leave(Blind):
    price: jax.Array

    def act(self, seen, book, order, step, remaining):
        return Child(self.price, remaining)


@jax.jit
def our_steps(tape, starts, sides, prices):
    """The step in which each order fills."""
    params = ExecutionParams(jnp.int32(0), jnp.int32(10), jnp.float32(0), tape.steps)

    def one(start, side, price):
        order = Order(jnp.int32(1), start, start + WAITING_STEPS + 1)
        step = rollout(Leave(side * price), tape, side, order, params)[1].fill.quantity.argmax()
        return jnp.where(step < start + WAITING_STEPS, step, NEVER)

    return jax.vmap(one)(starts, sides, prices)


def feed_of(rows):
    """A Taiwanese day as events, timed from the open: each row's trade, and then the levels that it changes."""
    import hftbacktest as hft

    events, shown, total = [], {hft.BUY_EVENT: {}, hft.SELL_EVENT: {}}, np.nan
    books = [
        [
            rows[[f"{side}{kind}{level}" for level in range(1, LEVELS + 1)]].fillna(0).to_numpy().tolist()
            for kind in "PV"
        ]
        for side in "BS"
    ]
    clock = rows["time"].to_numpy()
    times = ((clock // 10**7 - 9) * 3_600_000 + clock // 10**5 % 100 * 60_000 + clock % 10**5) * 10**6
    for row, (time, price, volume) in enumerate(zip(times.tolist(), rows["lastPx"], rows["volume"], strict=True)):
        if volume > total and price > 0:  # the file does not say who was the aggressor, so it may have been either
            events += [(hft.TRADE_EVENT | side, time, price, volume - total) for side in shown]
        total = np.fmax(total, volume)
        sides = [{price: size for price, size in zip(p[row], v[row], strict=True) if price and size} for p, v in books]
        if not any(sides):
            continue
        for side, new, sign in zip(shown, sides, (1, -1), strict=True):
            deepest = min((sign * price for price in new), default=-np.inf)
            for gone in [price for price in shown[side] if price not in new and sign * price >= deepest]:
                events.append((hft.DEPTH_EVENT | side, time, gone, 0))
                del shown[side][gone]
        for side, new in zip(shown, sides, strict=True):
            events += [
                (hft.DEPTH_EVENT | side, time, *level) for level in new.items() if level not in shown[side].items()
            ]
            shown[side] |= new
    feed = np.zeros(len(events), hft.event_dtype)
    kind, time, feed["px"], feed["qty"] = zip(*events, strict=True)
    feed["ev"] = np.array(kind, np.uint64) | hft.EXCH_EVENT | hft.LOCAL_EVENT
    feed["exch_ts"] = feed["local_ts"] = time
    return feed


def their_steps(feed, starts, sides, prices):
    import hftbacktest as hft

    asset = hft.BacktestAsset().data(feed).linear_asset(1.0).constant_order_latency(0, 0).risk_adverse_queue_model()
    market = hft.HashMapMarketDepthBacktest([asset.no_partial_fill_exchange().tick_size(1).lot_size(1)])
    market.elapse(0)
    for number, (start, side, price) in enumerate(zip(starts, sides, prices, strict=True)):
        # Just after the snapshot, which shows the rows that are stamped with its own time.
        market.elapse(int(start) * STEP_NANOSECONDS + 1 - market.current_timestamp)
        submit = market.submit_buy_order if side > 0 else market.submit_sell_order
        submit(0, number, float(price), 1.0, hft.GTC, hft.LIMIT, False)
    market.elapse((WAITING_STEPS + 1) * STEP_NANOSECONDS)
    orders = [market.orders(0).get(number) for number in range(len(starts))]
    steps = np.array(
        [(own.exch_timestamp - 1) // STEP_NANOSECONDS if own.status == hft.FILLED else NEVER for own in orders]
    )
    market.close()
    return np.where(steps < starts + WAITING_STEPS, steps, NEVER)


def fill_steps(path, most_days=None):
    """[(ours, theirs), order], for orders left at the touch on both sides all through the days of one file."""
    days, pairs = dict(iter(pd.read_csv(path).groupby("date"))), []
    for day in read_books(path, "XTAI", DataSettings())[:most_days]:
        rows = np.arange(1, len(day.quotes) - WAITING_STEPS - 2, EVERY_STEPS)
        rows = rows[[set(range(row, row + WAITING_STEPS + 2)) <= set(day.tradable_rows) for row in rows]]
        rows = rows[(day.quotes[rows, 0::2, 0] > 0).all(axis=1)]
        orders = (day.first + rows).repeat(2), np.tile(SIDES, len(rows)), day.quotes[rows, 0::2, 0].ravel()
        tape = to_tape(day, (1, 1), 1e4, 0.01, 1, day.session_steps, LEVELS)
        ours = our_steps(tape, *orders[:2], np.float32(orders[2] / tape.unit.high))
        feed = feed_of(days[str(day.date)])  # it must outlive the replay, which does not copy it
        pairs.append([ours, their_steps(feed, *orders)])
    return np.hstack(pairs)


def main(books: Path, days_a_file: int | None = None):
    """Compare on a folder of raw Taiwanese books."""
    ours, theirs = np.hstack([fill_steps(path, days_a_file) for path in sorted(books.glob("*.csv.gz"))])
    filled = theirs < NEVER
    say(
        f"Of {len(ours):,} orders, {(ours == theirs).mean():.2%} fill in the same step or in neither, and of the "
        f"{filled.sum():,} that hftbacktest fills, {(ours == theirs)[filled].mean():.2%} fill in the same step. "
        f"{(ours < theirs).sum()} fill earlier here, and {(ours > theirs).sum()} later."
    )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
