"""Who works the allocator's orders: an executor, its cost curves for training, or a frictionless ideal."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hrpm_jax.allocation.portfolio import Desk
from hrpm_jax.execution.evaluate import SIDES, evaluate, pace_paid
from hrpm_jax.execution.orders import Executor, Order, Terms, rollout
from hrpm_jax.market.batching import in_chunks
from hrpm_jax.market.history import History
from hrpm_jax.market.impact import size_charge
from hrpm_jax.market.ledger import Trades
from hrpm_jax.market.matching import MARKET, Fill, match
from hrpm_jax.market.tape import SELL, Book, Tape, facing
from hrpm_jax.market.wide import Wide

CURVE_SIZES = np.geomspace(1e-5, 1, 11, dtype=np.float32)
"""The order sizes of the cost curves, as fractions of daily volume."""
_KNOT_GAP = np.log(CURVE_SIZES[1] / CURVE_SIZES[0])
_TAPES_IN_FLIGHT = 64


def _size_charge(history: History, day: Array, lots: Array) -> Array:
    return size_charge(history.rules.size_charge, lots, history.bars.usual_volume[day], history.bars.volatility[day])


def _charged(history: History, day: Array, ordered: Array, lots: Array, notional: Wide, pace: Array | float) -> Trades:
    """Trades with their impact. It stops at half the notional, so that no sale costs more than it brings."""
    size = jnp.abs(notional.high)
    impact = jnp.minimum(pace + size * _size_charge(history, day, lots), size / 2)
    return Trades(ordered, lots, notional, impact, jnp.zeros_like(size))


@struct.dataclass
class ExecutorBroker:
    """Works every order through its day's tape."""

    executor: Executor
    terms: Terms
    key: PRNGKeyArray

    def desk(self, history: History, day: Array) -> Desk:
        stocks = jnp.arange(history.bars.tradable.shape[1])
        tapes = jax.vmap(history.tape, (None, None, 0))(self.key, day, stocks)
        closing = jax.tree.map(lambda field: field[stocks, tapes.last], tapes.books)

        def total(fills: Fill, mids: Array, tape: Tape, side: Array) -> tuple[Array, Wide, Array]:
            notional = (Wide.of(side * mids) * fills.quantity + fills.premium).sum() * tape.unit
            return side * fills.quantity.sum(), notional, pace_paid(fills, tape, self.terms) * tape.unit.high

        def work(tape: Tape, lots: Int[Array, " run"]) -> tuple[Array, Wide, Array]:
            # Both sides run, one with nothing to do, so that all runs share the market's encoding.
            def one_order(side: Array, lots: Array) -> Fill:
                order = Order(jnp.maximum(side * lots, 0), *self.terms.window(tape))
                return rollout(self.executor, tape, side, order, self.terms)[1]

            both = jax.vmap(jax.vmap(one_order, (None, 0)), (0, None))(jnp.array(SIDES), lots)
            mids = jax.lax.dynamic_slice_in_dim(tape.books.mid, self.terms.opening, self.terms.span + 1)
            fills = jax.tree.map(lambda sides: sides[0] + sides[1], both)
            return jax.vmap(total, (0, None, None, 0))(fills, mids, tape, jnp.sign(lots))

        def work_all(orders: Int[Array, "run stock"]) -> Trades:
            results = jax.tree.map(jnp.transpose, in_chunks(work, _TAPES_IN_FLIGHT)(tapes, orders.T))
            return jax.vmap(partial(_charged, history, day))(orders, *results)

        def close_out(tape: Tape, book: Book, lots: Array) -> tuple[Array, Wide, Array]:
            fill = match(facing(book, jnp.int32(SELL)), jnp.float32(MARKET), -lots)
            return total(jax.tree.map(jnp.atleast_1d, fill), book.mid[None], tape, jnp.int32(SELL))

        return Desk(
            history.bars.open.high[day],
            work_all,
            lambda orders: _charged(history, day, orders, *jax.vmap(close_out)(tapes, closing, orders)),
            closing.bids.size[:, 0] > 0,
        )


@struct.dataclass
class CurveBroker:
    """Fills every order at the price expected over the window, plus the executor's mean cost at its size."""

    costs: Float[Array, "side size"]
    """Markout in daily volatilities, for buys and sales of each of `CURVE_SIZES`."""
    midpoint: Float[Array, ""]
    """The middle of the trading window, as a share of the session."""

    @staticmethod
    def measure(executor: Executor, tapes: Tape, terms: Terms) -> "CurveBroker":
        markout = np.asarray(evaluate(executor, tapes, CURVE_SIZES, terms).markout_bps) / 1e4
        opening = np.take_along_axis(np.asarray(tapes.books.mid), np.asarray(tapes.first)[:, None], axis=1)[:, 0]
        volatility = np.asarray(tapes.step_volatility) * tapes.steps**0.5 / opening
        costs = (markout / volatility[:, None, None]).mean(axis=0)
        return CurveBroker(jnp.asarray(costs), (terms.opening + terms.span / 2) / tapes.steps)

    @staticmethod
    def costless() -> "CurveBroker":
        return CurveBroker(jnp.zeros((len(SIDES), len(CURVE_SIZES))), jnp.float32(0.5))

    def expected_prices(self, history: History, day: Array) -> Float[Array, " stock"]:
        opening = history.bars.open.high[day]
        return opening + self.midpoint * (history.bars.close.high[day] - opening)

    def cost(self, history: History, day: Array, orders: Array) -> Float[Array, " stock"]:
        """The executor's cost, as a fraction of each order's notional."""
        size = jnp.log(jnp.maximum(jnp.abs(orders), 1) / history.bars.usual_volume[day])
        # The knots are evenly spaced in log size, so the curve is a sum of ramps.
        cost = jnp.where(orders > 0, self.costs[0, 0], self.costs[1, 0])
        for knot, rises in zip(np.log(CURVE_SIZES[:-1]), jnp.diff(self.costs).T, strict=True):
            cost += jnp.where(orders > 0, rises[0], rises[1]) * ((size - knot) / _KNOT_GAP).clip(0, 1)
        return jnp.minimum(cost * history.bars.volatility[day], 0.5)

    def all_in_cost(self, history: History, day: Array, lots: Array) -> Float[Array, " stock"]:
        """The mean of buying and selling, with fees and the size charge."""
        rules = history.rules
        own = self.cost(history, day, lots) + self.cost(history, day, -lots) + rules.buy_fee.high + rules.sale_fee.high
        return own / 2 + _size_charge(history, day, lots)

    def desk(self, history: History, day: Array) -> Desk:
        bars = history.bars
        no_bids, no_asks = bars.locked[day].T

        def fill(orders: Array, prices: Array) -> Trades:
            lots = jnp.where(jnp.where(orders > 0, no_asks, no_bids), 0, orders)
            notional = lots * prices * (1 + jnp.sign(lots) * self.cost(history, day, lots))
            return _charged(history, day, orders, lots, Wide.of(notional), 0.0)

        return Desk(
            bars.open.high[day],
            jax.vmap(lambda orders: fill(orders, self.expected_prices(history, day))),
            lambda orders: fill(orders, bars.close.high[day]),
            ~no_bids,
        )


@struct.dataclass
class InstantBroker:
    """What most studies assume: every order fills at once, at the close on which it was decided."""

    def desk(self, history: History, day: Array) -> Desk:
        prices = history.bars.close[day - 1]

        def fill(orders: Array) -> Trades:
            return Trades(orders, orders, prices * orders, *jnp.zeros((2, len(orders))))

        return Desk(prices.high, jax.vmap(fill), fill, history.bars.tradable[day])
