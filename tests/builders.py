"""Small books, tapes and markets whose answers can be worked out by hand."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from hrpm_jax.config import Settings, override
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.dataset import assemble
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.market.bars import extra_scales
from hrpm_jax.market.history import build_history
from hrpm_jax.market.matching import MARKET, Resting, match
from hrpm_jax.market.recordings import Recordings
from hrpm_jax.market.tape import Book, Flow, Levels, Tape
from hrpm_jax.market.wide import Wide

LEVELS = 5
TRAINED_EXECUTOR = {"executor": Path(__file__).with_name("formats") / "v4" / "run", "market": {"session_minutes": 5}}
"""Settings that spare a test of the allocators the compiling of an executor's training."""
_match = jax.jit(match)
NO_IMPACT = {"pace_charge": 0, "size_charge": 0}


def settings_with(**changes):
    return override(Settings(), changes)


def levels(pairs, filler=0.0):
    pairs = list(pairs)
    pairs += [(pairs[-1][0] if pairs else filler, 0)] * (LEVELS - len(pairs))
    return Levels(np.array([p for p, _ in pairs], np.float32), np.array([s for _, s in pairs], np.int32))


def book(bids, asks, tick=1.0):
    """A snapshot, from lists of (price, size)."""
    mid = np.mean([side[0][0] for side in (bids, asks) if side])
    return Book(np.float32(mid), np.float32(tick), levels(bids, mid), levels(asks, mid))


def step(bids, asks, trades=(), tick=1.0):
    """A book, and a flow in which these trades are all that happens."""
    quotes, traded = book(bids, asks, tick), levels(trades)
    none = Levels(np.zeros(1, np.float32), np.zeros(1, np.int32))

    def bounds(side, sign):
        return np.int32(side.size - (sign * traded.price[None] <= sign * side.price[:, None]) @ traded.size)

    return quotes, Flow(traded, traded, bounds(quotes.bids, 1), bounds(quotes.asks, -1), none, none)


def tape(steps, step_volume=100.0, step_volatility=1.0):
    books, flow = jax.tree.map(lambda *fields: jnp.asarray(np.stack(fields)), *steps)
    traded = jnp.append(0.0, flow.sold.size.sum(axis=1).cumsum()[:-1])
    scalars = jnp.float32(step_volume), jnp.float32(step_volatility), jnp.linspace(0, 1, len(steps))
    span = jnp.int32(0), jnp.int32(len(steps) - 1)
    return Tape(books, flow, None, traded, *span, Wide.from_host(1.0), *scalars, jnp.int32(0), jnp.bool_(True))


def params(span, opening=0, mark_steps=10, pace_rate=0.0, **others):
    return ExecutionParams(jnp.int32(opening), jnp.int32(mark_steps), jnp.float32(pace_rate), span, **others)


def new_order(quotes, flow, limit_price, lots):
    """The fill of an order that has just been sent."""
    lots = np.int32(lots)
    limit, at_market = (lots * 0, lots) if limit_price == MARKET else (lots, lots * 0)
    return _match(Resting.nothing(lots), quotes, flow, np.float32(limit_price if limit else 0), limit, at_market)[1]


def dates(count):
    return np.busday_offset("2020-01-06", np.arange(count))


def flat_bars(closes, volume=1e9):
    """Bars of [day, stock] closes, each day trading at one price. NaN is a day with no bar."""
    closes = np.asarray(closes, float)
    day, stock = np.nonzero(np.isfinite(closes))
    prices = dict.fromkeys(("open", "high", "low", "close"), closes[day, stock])
    keys = {"symbol": [f"S{number:02}" for number in stock], "date": dates(len(closes))[day]}
    return pa.table(keys | prices | {"volume": np.broadcast_to(volume, closes.shape)[day, stock].astype(float)})


def book_day(symbol, date, mids, half_spread=0.0, depth=1e8, bids=True, asks=True):
    """A recorded day with one level a side. `bids` and `asks` say at which snapshots each is there."""
    mids = np.asarray(mids, float)
    shown = [np.broadcast_to(side, mids.shape) for side in (bids, asks)]
    sides = [
        (mids - half_spread) * shown[0],
        depth * shown[0],
        (mids + half_spread) * shown[1],
        depth * shown[1],
    ]
    trades = np.array([[0, mids[0], 1e8]])
    return BookDay(symbol, date, len(mids) - 1, 0, np.stack(sides, axis=1)[..., None], trades)


def history_of(bars=None, books=(), **changes):
    settings = settings_with(**changes)
    dataset = assemble(bars, books)
    history = build_history(dataset, settings, extra_scales(dataset, range(len(dataset.dates))))
    recordings = Recordings(dataset, settings.market.lot, history.steps, history.levels)
    history = recordings.onto(history, *np.nonzero(dataset.book_index >= 0))
    return history, ExecutionParams.of(settings, history)


def books_at(prices, steps=4):
    """Deep books with no spread, at each of [day, stock] prices."""
    prices = np.asarray(prices, float)
    return [
        book_day(f"S{stock:02}", date, [prices[day, stock]] * (steps + 1))
        for stock in range(prices.shape[1])
        for day, date in enumerate(dates(len(prices)))
    ]
