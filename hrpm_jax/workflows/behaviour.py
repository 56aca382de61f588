"""What a trained executor does, as tables for the report: its policy, and a few whole episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.execution.evaluate import order_of_size, over_tapes
from hrpm_jax.execution.rollout import Executor, rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.market.matching import Fill, Resting
from hrpm_jax.market.tape import SIDES, Book, Tape, facing, policy_view
from hrpm_jax.workflows.samples import Sample
from hrpm_jax.workflows.study import Study

_POLICY_TAPES, _TIMES, _LAGS = 32, 12, np.linspace(-0.9, 0.9, 9, dtype=np.float32)
_EPISODE_TAPES = 2


@jax.jit
def _policy(executor: Executor, schedule: Schedule, tapes: Tape, size: jax.Array, params: ExecutionParams) -> jax.Array:
    """Totals over tapes, as [time, lag, (states, multiples of the pace resting, and crossing)]."""

    def on(tape: Tape, side: jax.Array) -> jax.Array:
        tape = policy_view(facing(tape, side))
        order, steps = order_of_size(tape, size, params), jnp.arange(tape.steps + 1)

        def state(seen: jax.Array, book: Book, step: jax.Array, lag: jax.Array) -> jax.Array:
            remaining = order.quantity * schedule.share_left(order, step) + lag * schedule.slack(order)
            child = executor.act(seen, book, order._replace(resting=Resting.nothing(order.quantity)), step, remaining)
            crosses, pace = child.limit_price >= book.asks.price[0], schedule.plan(order, step, remaining).pace
            resting, crossing = child.quantity * ~crosses, child.quantity * crosses + child.market_quantity
            possible = (step >= order.start) & (step < order.deadline) & (remaining > 0) & (remaining <= order.quantity)
            return jnp.where(possible, jnp.stack([1, resting / pace, crossing / pace]), 0)

        states = jax.vmap(jax.vmap(state, (None, None, None, 0)), (0, 0, 0, None))(
            executor.observe(tape, side, order), tape.books, steps, jnp.asarray(_LAGS)
        )
        times = (steps - order.start) * _TIMES // jnp.maximum(order.deadline - order.start, 1)
        # Not `segment_sum`, which on a GPU adds in a different order each time.
        return jnp.tensordot(jax.nn.one_hot(times, _TIMES), states, (0, 0), precision="highest")

    return over_tapes(on, tapes).sum(axis=(0, 1))


def policy_table(study: Study, executor: Executor, sample: Sample) -> pa.Table:
    """The mean size that rests and that crosses, by time and lag, for the middle order size and nothing resting."""
    size = study.settings.execution.sizes[len(study.sizes) // 2]
    tapes, schedule = sample.spread_out(_POLICY_TAPES).tapes(), Schedule.of(study.settings.execution)
    totals = np.asarray(_policy(executor, schedule, tapes, size, study.execution_params), np.float64).reshape(-1, 3)
    means = np.divide(totals[:, 1:], totals[:, :1], np.full((len(totals), 2), np.nan), where=totals[:, :1] > 0)
    time, lag = np.indices((_TIMES, len(_LAGS))).reshape(2, -1)
    keys = {"size_adv": np.full(len(time), size), "time_used": (time + 0.5) / _TIMES, "lag": _LAGS[lag]}
    return pa.table(keys | {"resting": means[:, 0], "crossing": means[:, 1]})


@jax.jit
def _episodes(executor: Executor, tapes: Tape, size: jax.Array, params: ExecutionParams) -> Fill:
    return over_tapes(
        lambda tape, side: rollout(executor, tape, side, order_of_size(tape, size, params), params)[1].fill, tapes
    )


def episodes_table(study: Study, executor: Executor, sample: Sample) -> pa.Table:
    """Every step of a buy and a sale on two test days, with prices for a share."""
    sample, settings = sample.spread_out(_EPISODE_TAPES), study.settings
    days, stocks, tapes = sample.days, sample.stocks, sample.tapes()
    size, opening = settings.execution.sizes[len(study.sizes) // 2], int(study.execution_params.opening)
    fills = jax.device_get(_episodes(executor, tapes, size, study.execution_params))
    tape, side, step = np.indices(fills.taken.shape).reshape(3, -1)
    mid, unit = tapes.books.mid[tape, opening + step], tapes.unit.to_host()[tape] / settings.market.lot
    lots = fills.quantity.ravel()
    return pa.table(
        {
            "symbol": np.array(study.dataset.symbols)[stocks[tape]],
            "date": study.dataset.dates[days[tape]],
            "side": np.array(["buy", "sell"])[side],
            "size_adv": np.full(len(tape), size),
            "book": np.where(tapes.real[tape], "real", "simulated"),
            "minutes": (opening + step) * settings.data.step_seconds / 60,
            "mid": mid * unit,
            "price": np.where(
                lots > 0, (mid + np.array(SIDES)[side] * fills.premium.ravel() / lots.clip(1)) * unit, np.nan
            ),
            "taken": fills.taken.ravel().astype(np.int64) * settings.market.lot,
            "rested": fills.rested.ravel().astype(np.int64) * settings.market.lot,
        }
    )
