"""Who works the allocator's orders: the executor itself, or for training its cost curves."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax.allocation.portfolio import Desk
from hrpm_jax.execution.evaluate import evaluate, pace_paid
from hrpm_jax.execution.orders import Executor, Order, Terms, rollout
from hrpm_jax.market.history import History
from hrpm_jax.market.impact import size_charge
from hrpm_jax.market.ledger import Trades
from hrpm_jax.market.matching import MARKET, Fill, match
from hrpm_jax.market.tape import BUY, SELL, Tape, facing
from hrpm_jax.market.wide import Wide

CURVE_SIZES = np.geomspace(1e-5, 1, 11, dtype=np.float32)
"""The order sizes of the cost curves, as fractions of daily volume."""
_KNOT_GAP = np.log(CURVE_SIZES[1] / CURVE_SIZES[0])


def _charged(history: History, day: Array, ordered: Array, lots: Array, notional: Wide, pace: Array | float) -> Trades:
    """Trades with their impact. It stops at half the notional, so that no sale costs more than it brings."""
    bars, size = history.bars, jnp.abs(notional.high)
    impact = pace + size * size_charge(history.charges.size, lots, bars.usual_volume[day], bars.volatility[day])
    return Trades(ordered, lots, notional, jnp.minimum(impact, size / 2))


@struct.dataclass
class ExecutorBroker:
    """Works every order through its day's tape."""

    executor: Executor
    terms: Terms
    key: PRNGKeyArray

    def desk(self, history: History, day: Array) -> Desk:
        stocks = jnp.arange(history.bars.tradable.shape[1])
        tapes = jax.vmap(history.tape, (None, None, 0))(self.key, day, stocks)

        def total(fills: Fill, mids: Array, tape: Tape, side: Array) -> tuple[Array, Wide, Array]:
            notional = (Wide.of(side * mids) * fills.quantity + fills.premium).sum() * tape.unit
            return side * fills.quantity.sum(), notional, pace_paid(fills, tape, self.terms) * tape.unit.high

        def work(tape: Tape, lots: Array) -> tuple[Array, Wide, Array]:
            side = jnp.where(lots < 0, SELL, BUY)
            _, fills = rollout(self.executor, tape, side, Order(jnp.abs(lots), *self.terms.window(tape)), self.terms)
            return total(
                fills,
                jax.lax.dynamic_slice_in_dim(tape.books.mid, self.terms.opening, len(fills.taken)),
                tape,
                side,
            )

        def close_out(tape: Tape, lots: Array) -> tuple[Array, Wide, Array]:
            book = jax.tree.map(lambda field: field[tape.last], tape.books)
            fill = match(facing(book, jnp.int32(SELL)), jnp.float32(MARKET), -lots)
            return total(jax.tree.map(jnp.atleast_1d, fill), book.mid[None], tape, jnp.int32(SELL))

        return Desk(
            lambda orders: _charged(history, day, orders, *jax.vmap(work)(tapes, orders)),
            lambda orders: _charged(history, day, orders, *jax.vmap(close_out)(tapes, orders)),
            tapes.books.bids.size[stocks, tapes.last, 0] > 0,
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

    def desk(self, history: History, day: Array) -> Desk:
        bars = history.bars

        def fill(orders: Array, prices: Array) -> Trades:
            size = jnp.log(jnp.maximum(jnp.abs(orders), 1) / bars.usual_volume[day])
            # The knots are evenly spaced in log size, so the curve is a sum of ramps.
            ramps = [((size - knot) / _KNOT_GAP).clip(0, 1) for knot in np.log(CURVE_SIZES[:-1])]
            buy, sell = (
                costs[0] + sum(rise * ramp for rise, ramp in zip(jnp.diff(costs), ramps, strict=True))
                for costs in self.costs
            )
            change = (jnp.where(orders > 0, buy, -sell) * bars.volatility[day]).clip(-0.5)
            return _charged(history, day, orders, orders, Wide.of(orders * prices * (1 + change)), 0.0)

        opening, close = bars.open.high[day], bars.close.high[day]
        expected = opening + self.midpoint * (close - opening)
        return Desk(lambda orders: fill(orders, expected), lambda orders: fill(orders, close), bars.tradable[day])
