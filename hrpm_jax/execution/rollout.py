"""An executor, taken through the environment from an order's start to its deadline."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrpm_jax.execution import env
from hrpm_jax.execution.env import Child, ExecutionParams, Order, OrderState, Result, TimeStep
from hrpm_jax.market.matching import in_view
from hrpm_jax.market.tape import Book, Tape, facing, policy_view


class Executor(Protocol):
    """A pytree that works orders. The tape that it is handed faces its side, so it only ever buys."""

    def observe(self, tape: Tape, side: Int[Array, ""], order: Order) -> Any:
        """Arrays over the tape's steps. Each row may use only that row of the tape and earlier ones.

        What does not depend on the order is computed once for all the orders on a tape.
        """

    def act(self, seen: Any, book: Book, order: Order, step: Array, remaining: Float[Array, ""]) -> Child:
        """What should be resting, from this step's row of `observe`, its book and `order.resting`."""


class Window(NamedTuple):
    """The trading window's steps, facing one side, with what an executor has made of each."""

    market: TimeStep
    seen: Any


class Outcome(NamedTuple):
    """A worked order. Costs are price times lots, and include the pace charge and the exchange's fees."""

    unfilled: Int[Array, ""]
    shortfall: Float[Array, ""]
    """Against the mid at the start. What is unfilled counts at the last mid."""
    markout: Float[Array, ""]


def window_of(executor: Executor, tape: Tape, side: Array, order: Order, params: ExecutionParams) -> Window:
    """The `span + 1` snapshots from the window's opening on."""
    tape = facing(tape, side)
    shown = policy_view(tape)
    market = env.time_steps(tape, env.mid_gains(tape, params.mark_steps))._replace(book=shown.books)
    day = Window(market, executor.observe(shown, side, order))
    if params.span == tape.steps:
        return day
    return jax.tree.map(lambda field: jax.lax.dynamic_slice_in_dim(field, params.opening, params.span + 1), day)


def decide(executor: Executor, order: Order, state: OrderState, now: Window) -> Child:
    """The executor's child order. It is handed nothing of the coming step."""
    book, order = now.market.book, order._replace(resting=in_view(state.resting, now.market.book))
    child = executor.act(now.seen, book, order, now.market.step, state.unsent)
    return Child(*(jnp.asarray(field, jnp.float32) for field in child))


def work(
    executor: Executor,
    window: Any,
    order: Order,
    tape: Tape,
    params: ExecutionParams,
    pick: Callable[[Any], Window] = lambda now: now,
) -> tuple[Outcome, Result]:
    """Work one order through a window. Returns its outcome, and each step's result.

    `window` may hold several `Window`s, of which `pick` takes this order's.
    """
    marks, outline = pick(window).market, tape.only("traded")
    mid, gain = marks.book.mid, marks.gain

    # Price moves are charged on the lots that are left, not credited to those that fill, which is the same sum by
    # parts. XLA's CPU backend recomputes a fill for each total that reads it, so few of them do.
    def step(carried: Any, row: tuple[Array, Array, Array]) -> tuple[Any, Result]:
        (state, paid, timing, gained), (place, mid_change, gain_change) = carried, row
        now = pick(jax.tree.map(lambda field: jax.lax.dynamic_index_in_dim(field, place, 0, False), window))
        working = (now.market.step > order.start) & (now.market.step <= order.deadline)
        timing += jnp.where(working, state.remaining * mid_change, 0)
        gained += state.remaining * gain_change
        child = params.barrier(decide(executor, order, state, now))
        state, result = env.step(params, outline, order, state, child, now.market)
        return (state, paid + result.paid_over_mid, timing, gained), result

    zero = jnp.float32(0)
    rows = jnp.arange(len(mid)), jnp.diff(mid, prepend=mid[0]), jnp.diff(gain, prepend=zero)
    (state, paid, timing, gained), results = jax.lax.scan(step, (env.reset(order.quantity), zero, zero, zero), rows)
    return Outcome(state.remaining, paid + timing, paid - gained + state.remaining * gain[-1]), results


def rollout(
    executor: Executor, tape: Tape, side: Array, order: Order, params: ExecutionParams
) -> tuple[Outcome, Result]:
    """Work one order on a tape. Under `vmap` over orders, the market is observed once for all of them."""
    return work(executor, window_of(executor, tape, side, order, params), order, tape, params)
