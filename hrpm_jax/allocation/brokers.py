"""Who works the allocator's orders: an executor, its cost curves for training, or a frictionless ideal."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.allocation.portfolio import Worked
from hrpm_jax.execution.env import Child, ExecutionParams, Order, Result, charges
from hrpm_jax.execution.evaluate import costs_of, order_of_size, over_tapes
from hrpm_jax.execution.rollout import Executor, Window, rollout, window_of, work
from hrpm_jax.market import ledger
from hrpm_jax.market.costs import CostModel
from hrpm_jax.market.history import History
from hrpm_jax.market.impact import size_charge
from hrpm_jax.market.ledger import Trades
from hrpm_jax.market.matching import Fill, Messages, take
from hrpm_jax.market.tape import MOST_LOTS, SELL, SIDES, Tape
from hrpm_jax.market.wide import Wide

CURVE_SIZES = np.geomspace(1e-5, 1, 11, dtype=np.float32)
"""The order sizes of the cost curves, as fractions of daily volume."""
_USUAL_SIZE = 0.01
_LEAST_BATCH, _MOST_BATCHES = 4, 6
"""Each batch of a stock's orders makes and observes its tape again, which costs as much as two orders."""
_KNOT_GAP = np.log(CURVE_SIZES[1] / CURVE_SIZES[0])


def _size_charge(history: History, day: Array, lots: Array) -> Array:
    return size_charge(history.costs.size_charge, lots, history.bars.usual_volume[day], history.bars.volatility[day])


def _charged(
    history: History, day: Array, ordered: Array, lots: Array, notional: Wide, pace: Array | float, fees: Array | float
) -> Trades:
    """Trades with their impact. It stops at half the notional, so that no sale costs more than it brings."""
    size = jnp.abs(notional.high)
    impact = jnp.minimum(pace + size * _size_charge(history, day, lots), size / 2)
    return Trades(ordered, lots, notional, impact, jnp.zeros_like(size), fees + jnp.zeros_like(size))


def _distinct(orders: Int[Array, "run stock"]) -> tuple[Int[Array, "stock batch order"], Int[Array, "stock run"]]:
    """Each stock's distinct orders, in batches with the zeros last, and each run's place among them.

    Most strategies leave most stocks alone, and seeds often agree, so few batches have to be worked.
    """
    width = min(max(_LEAST_BATCH, -(-len(orders) // _MOST_BATCHES)), len(orders))
    size, last = -(-len(orders) // width) * width, np.iinfo(np.int32).max
    unique = partial(jnp.unique, return_inverse=True, size=size, fill_value=last)
    lots, places = jax.vmap(unique)(jnp.where(orders == 0, last, orders).T)
    return jnp.where(lots == last, 0, lots).reshape(len(lots), -1, width), places


class _AtTheOpen:
    def opening(self, history: History, day: Array) -> Array:
        return history.bars.open.high[day]

    def capacity(self, history: History, day: Array) -> Array:
        return history.bars.capacity[day]


class Children(NamedTuple):
    """A parent order's child orders and fills, as [logged run, step]. Prices are currency for one lot."""

    limit_price: Wide
    """Not finite for a market order."""
    sent: Int[Array, "run step"]
    at_market: Int[Array, "run step"]
    """Sent beside the limit order."""
    taken: Int[Array, "run step"]
    rested: Int[Array, "run step"]
    notional: Wide
    messages: Int[Array, "run step"]


@struct.dataclass
class ExecutorBroker(_AtTheOpen):
    """Works every order through its day's tape."""

    executor: Executor
    params: ExecutionParams
    key: PRNGKeyArray
    others: tuple[Executor, ...] = ()
    choice: int = 0
    """From 1 on, that one of the `others` works instead. They all share one compiled backtest."""
    logged: tuple[int, ...] = struct.field(pytree_node=False, default=())
    """The runs whose `Children` are the log."""
    paces: Float[Array, "executor step"] | None = None
    """From `usual_paces`, for the executor and then the others. None leaves the noise in simulated fills."""

    def work(self, history: History, day: Array, orders: Array) -> Worked:
        def on_stock(stock: Array, lots: Int[Array, " run"]) -> Any:
            tape, side = history.tape(self.key, day, stock), jnp.sign(lots)
            ways = [partial(self._results, executor, tape, lots) for executor in (self.executor, *self.others)]
            fills, log = jax.lax.switch(self.choice, ways)
            mids = jax.lax.dynamic_slice_in_dim(tape.books.mid, self.params.opening, self.params.span + 1)
            shifts = jax.vmap(partial(self._noise, history, day, tape, mids))(fills, side)
            fills = fills._replace(
                taken_premium=fills.taken_premium + shifts * fills.taken,
                rested_premium=fills.rested_premium + shifts * fills.rested,
            )
            totals = jax.vmap(self._total, (0, None, None, 0))(fills, mids, tape, side)
            closing = tape.only()._replace(books=jax.tree.map(lambda field: field[tape.last], tape.books))
            own = self._of_logged((fills, shifts, side))
            return totals, closing, jax.vmap(partial(_children, tape.unit, mids))(*log, *own) if self.logged else None

        lots, places = (orders.T[:, None], None) if self.logged else _distinct(orders)
        stocks, batches, width = lots.shape
        size = 3 * history.tape_bytes // 2 + (history.steps + 1) * 24 * width
        most = devices.in_flight(size, f"a day of {history.steps:,} steps with {width:,} orders")
        # A member's closing book is needed even with no order, to cover an overdraft.
        needed = (history.bars.member[day] & history.bars.tradable[day])[:, None] & (jnp.arange(batches) == 0)[None]
        items = ((lots != 0).any(axis=2) | needed).ravel(), jnp.arange(stocks).repeat(batches), lots.reshape(-1, width)
        totals, closing, log = devices.spread_where(on_stock, most)(*items)
        closing = jax.tree.map(lambda field: field[::batches], closing)
        if places is not None:
            totals = jax.tree.map(lambda field: jnp.take_along_axis(field.reshape(stocks, -1), places, axis=1), totals)

        def close_out(tape: Tape, lots: Array) -> tuple[Array, Wide, Array, Array]:
            taken, premium = take(tape.books.mirrored(), -lots)
            fill = jax.tree.map(jnp.atleast_1d, Fill(taken, taken * 0, premium, premium * 0))
            total = self._total(fill, tape.books.mid[None], tape, jnp.int32(SELL))
            return jax.tree.map(lambda field: jnp.where(lots == 0, 0, field), total)

        return Worked(
            jax.vmap(partial(_charged, history, day))(orders, *jax.tree.map(jnp.transpose, totals)),
            lambda sales: _charged(history, day, sales, *jax.vmap(close_out)(closing, sales)),
            closing.books.bids.size[:, 0] > 0,
            log,
        )

    def _of_logged(self, fields: Any) -> Any:
        return jax.tree.map(lambda field: field[np.array(self.logged, int)], fields)

    def _results(self, executor: Executor, tape: Tape, lots: Int[Array, " run"]) -> tuple[Fill, Any]:
        """Every run's fills, and what the logged ones sent."""

        def one_order(lots: Array) -> Result:
            def pick(both: list[Window]) -> Window:
                own = jax.tree.map(partial(jnp.where, lots > 0), *both)
                return own._replace(market=own.market._replace(step=both[0].market.step))

            # Both sides are observed, so that all runs share the market's encoding.
            order = Order(jnp.abs(lots), *self.params.window(tape))
            windows = [window_of(executor, tape, jnp.int32(side), order, self.params) for side in SIDES]
            return work(executor, windows, order, tape, self.params, pick)[1]

        results = jax.vmap(one_order)(lots)
        return results.fill, self._of_logged((results.sent, results.messages)) if self.logged else None

    def _noise(self, history: History, day: Array, tape: Tape, mids: Array, fills: Fill, side: Array) -> Array:
        """What to add to simulated fills' prices: the straight line from the open to the close, less the path's mean.

        It is a control variate. The mean is weighted by `paces`, which were fixed before the path was drawn, so it
        is 0 on average whatever the executor does. The fills' own times would reward chasing the price.
        """
        if self.paces is None:
            return jnp.zeros_like(mids)
        opening, close = (
            price.high[day, tape.stock] / tape.unit.high for price in (history.bars.open, history.bars.close)
        )
        line = opening * (close / opening) ** ((self.params.opening + jnp.arange(len(mids))) / tape.steps)
        shift = jnp.where(tape.real, 0, side * (self.paces[self.choice] * (line - mids)).sum())
        # No fill is moved past the day's limit.
        limit = side * history.bars.limits[day, tape.stock, (side > 0).astype(int)] / tape.unit.high
        price = side * mids + fills.premium / jnp.maximum(fills.quantity, 1)
        return jnp.minimum(shift, (limit - price).clip(0))

    def _total(self, fills: Fill, mids: Array, tape: Tape, side: Array) -> tuple[Array, Wide, Array, Array]:
        """An order's signed lots, notional, pace charge and exchange fees."""
        notional = _notional(side * mids, fills).sum() * tape.unit
        pace, fees = (each.sum() * tape.unit.high for each in charges(self.params, tape, fills, side * mids))
        return side * fills.quantity.sum(), notional, pace, fees


@jax.jit
def usual_paces(executors: tuple[Executor, ...], tapes: Tape, params: ExecutionParams) -> Float[Array, "executor step"]:
    """The share of an order that each executor fills at each step of the window, on average over these tapes."""

    def pace(executor: Executor) -> Array:
        def on(tape: Tape, side: Array) -> Array:
            order = order_of_size(tape, jnp.float32(_USUAL_SIZE), params)
            return rollout(executor, tape, side, order, params)[1].fill.quantity / order.quantity

        filled = over_tapes(on, tapes).sum(axis=(0, 1))
        return filled / jnp.maximum(filled.sum(), 1e-30)

    return jnp.stack([pace(executor) for executor in executors])


def _notional(facing_mids: Array, fills: Fill) -> Wide:
    return Wide.of(facing_mids) * fills.quantity + fills.premium


def _children(
    unit: Wide, mids: Array, sent: Child, messages: Messages, fills: Fill, shift: Array, side: Array
) -> Children:
    limit_price, notional = Wide.of(side * (sent.limit_price + shift)) * unit, _notional(side * mids, fills) * unit
    lots = (side * each for each in (sent.quantity, sent.market_quantity, fills.taken, fills.rested))
    sent_lots, at_market, taken, rested = lots
    return Children(limit_price, sent_lots, at_market, taken, rested, notional, messages.orders + messages.changes)


@struct.dataclass
class CurveBroker(_AtTheOpen):
    """Fills every order at the price expected over the window, plus the executor's mean cost at its size."""

    costs: Float[Array, "side size"]
    """Markout in daily volatilities, for buys and sales of each of `CURVE_SIZES`."""
    midpoint: Float[Array, ""]
    """The middle of the trading window, as a share of the session."""

    @staticmethod
    def measure(executor: Executor, tapes: Tape, params: ExecutionParams, count: int | None = None) -> CurveBroker:
        """On the first `count` tapes, by default all."""
        costs = np.asarray(_in_volatilities(executor, tapes, params))[:count].mean(axis=0)
        return CurveBroker.fitted(costs, CurveBroker.midpoint_of(params, tapes.steps))

    @staticmethod
    def midpoint_of(params: ExecutionParams, steps: int) -> Float[Array, ""]:
        return (params.opening + params.span / 2) / steps

    @staticmethod
    def fitted(costs: np.ndarray, midpoint: Array) -> CurveBroker:
        """The curve nearest to mean [side, size] costs that serves both sides, never falls and is not negative.

        The means are noisy, and a market that rose on the days measured makes every purchase seem a gain.
        """
        from scipy.optimize import isotonic_regression  # it is slow to import, and pretrain has no need of it

        curve = isotonic_regression(np.mean(costs, axis=0)).x.clip(0)
        return CurveBroker(jnp.asarray(np.stack([curve] * len(SIDES)), jnp.float32), midpoint)

    @staticmethod
    def costless(midpoint: Array | float = 0.5) -> CurveBroker:
        return CurveBroker(jnp.zeros((len(SIDES), len(CURVE_SIZES))), jnp.float32(midpoint))

    def expected_prices(self, history: History, day: Array) -> Float[Array, " stock"]:
        opening = history.bars.open.high[day]
        return opening + self.midpoint * (history.bars.close.high[day] - opening)

    def cost(self, history: History, day: Array, orders: Array) -> Float[Array, " stock"]:
        """The executor's cost, as a fraction of each order's notional."""
        size = jnp.where(orders == 0, -1, orders) / history.bars.usual_volume[day]
        return self._markout(size, history.bars.volatility[day])

    def _markout(self, size: Array, volatility: Array) -> Array:
        # The knots are evenly spaced in log size, so the curve is a sum of ramps.
        cost, log_size = jnp.where(size > 0, self.costs[0, 0], self.costs[1, 0]), jnp.log(jnp.abs(size))
        for knot, rises in zip(np.log(CURVE_SIZES[:-1]), jnp.diff(self.costs).T, strict=True):
            cost += jnp.where(size > 0, rises[0], rises[1]) * ((log_size - knot) / _KNOT_GAP).clip(0, 1)
        return jnp.minimum(cost * volatility, 0.5)

    def all_in_cost(self, costs: CostModel, size: Array, volatility: Array) -> Array:
        """With fees and the size charge, for orders that are this share of a day's volume, and negative to sell."""
        size = jnp.where(size > 0, jnp.maximum(size, 1e-9), jnp.minimum(size, -1e-9))  # where the slope is finite
        fee = jnp.where(size > 0, costs.buy_fee.high, costs.sale_fee.high)
        return fee + self._markout(size, volatility) + size_charge(costs.size_charge, size, jnp.float32(1), volatility)

    def work(self, history: History, day: Array, orders: Array) -> Worked:
        def fill(prices: Array, lots: Array) -> Trades:
            notional = lots * prices * (1 + jnp.sign(lots) * self.cost(history, day, lots))
            return _charged(history, day, lots, lots, Wide.of(notional), 0.0, 0.0)

        trades = jax.vmap(partial(fill, self.expected_prices(history, day)))(orders)
        return Worked(trades, partial(fill, history.bars.close.high[day]), history.bars.tradable[day])


@jax.jit
def _in_volatilities(executor: Executor, tapes: Tape, params: ExecutionParams) -> Float[Array, "tape side size"]:
    def on(tape: Tape, side: Array) -> Array:
        markout = jax.vmap(lambda size: costs_of(executor, tape, side, size, params).markout_bps)(
            jnp.asarray(CURVE_SIZES)
        )
        return markout / 1e4 * tape.books.mid[tape.first] / (tape.step_volatility * tape.steps**0.5)

    return over_tapes(on, tapes, len(CURVE_SIZES))


@struct.dataclass
class InstantBroker:
    """What most studies assume: every order fills at once, at the close on which it was decided."""

    def opening(self, history: History, day: Array) -> Array:
        return history.bars.close.high[day - 1]

    def capacity(self, history: History, day: Array) -> Array:
        return jnp.full_like(history.bars.capacity[day], MOST_LOTS)

    def work(self, history: History, day: Array, orders: Array) -> Worked:
        fill = partial(ledger.at_prices, prices=history.bars.close[day - 1])
        return Worked(jax.vmap(fill)(orders), fill, history.bars.tradable[day])
