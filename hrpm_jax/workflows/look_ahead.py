"""Whether an executor or a feature reads ahead: scramble the rest of the day, and see if anything earlier changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.errors import RunError
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.execution.evaluate import order_of_size, over_tapes
from hrpm_jax.execution.features import OwnFeatures
from hrpm_jax.execution.own_parts import OwnParts
from hrpm_jax.execution.rollout import Executor, rollout
from hrpm_jax.market.tape import Tape, facing, policy_view
from hrpm_jax.report.console import progress_bar
from hrpm_jax.workflows.samples import Sample

_TAPES = 64
_WINDOW_PARTS = 3
_CUTS_A_STEP, _MOST_PASSES = 4, 32
"""Each step is the cut of at least so many tapes, if that takes no more passes than these over a part of the window."""
_ADVICE = "Each row may use only that row of the tape and earlier ones, and no figure of the whole day"


class Finding(NamedTuple):
    level: str
    moment: str
    checked: int
    """Numbers decided up to the moment."""
    changed: int
    """How many of them the scrambling changed. Any at all is a leak."""
    changed_later: int
    """The same after the moment, which shows that the scrambling reached the decisions."""


def compare(level: str, moment: str, pairs: Iterable[tuple[np.ndarray, np.ndarray, int]]) -> Finding:
    """Each pair is two arrays with time first, and how many of their rows come no later than the moment."""
    counts = np.zeros(3, int)
    for first, second, known in pairs:
        different = ~np.isclose(first, second, rtol=0, atol=0, equal_nan=True)
        counts += different[:known].size, different[:known].sum(), different[known:].sum()
    return Finding(level, moment, *counts.tolist())


def audit_executor(sample: Sample, executor: Executor) -> list[Finding]:
    study = sample.study
    return _audit("executor", sample, lambda tapes: _decisions(executor, tapes, study.sizes, study.execution_params))


def check_own_executors(sample: Sample, executors: Mapping[str, Executor]) -> None:
    """Refuse any that reads ahead, before its results are shown."""
    for name, executor in executors.items():
        with progress_bar(f"Checking {name} for look-ahead", 1):
            findings = audit_executor(sample, executor)
        if leak := next((finding for finding in findings if finding.changed), None):
            raise RunError(
                f"your executor {name} looks ahead: scrambling the day after {leak.moment} changed its earlier orders. "
                f"{_ADVICE}"
            )


def check_own_features(sample: Sample) -> None:
    """Refuse `execution.features` if it reads ahead, or is anywhere not a finite number."""
    study, path = sample.study, sample.study.settings.execution.features
    if (features := OwnParts.of(study.settings.execution).features) is None:
        return
    with progress_bar("Checking your features for look-ahead", 1):
        (finite,) = sample.costs(partial(_are_finite, features))
        if not finite.all():
            place = finite.all(axis=1).argmin()
            symbol, date = study.dataset.symbols[sample.stocks[place]], study.dataset.dates[sample.days[place]]
            raise RunError(
                f"execution.features = {path} is not a finite number everywhere for {symbol} on {date}. A side of the "
                "book can be empty, and a column is 0 before its first value"
            )
        findings = _audit("features", sample, lambda tapes: [_features(features, tapes, study.execution_params)])
    if leak := next((finding for finding in findings if finding.changed), None):
        raise RunError(
            f"execution.features = {path} looks ahead: scrambling the day after {leak.moment} changed its earlier "
            f"rows. {_ADVICE}"
        )


def _audit(level: str, sample: Sample, outputs: Callable[[Tape], Any]) -> list[Finding]:
    """Tapes are scrambled within the day: from a snapshot on, the step's own trades included.

    Each tape is cut at another step, so that a look ahead only at some steps is caught too. `outputs` are arrays of
    [step, tape, ...]. The first is known at its step, and a second only after it.
    """
    tapes, params = jax.device_put(sample.spread_out(_TAPES).tapes()), sample.study.execution_params
    count, rng = len(tapes.first), np.random.default_rng(0)
    before = jax.device_get(outputs(tapes))

    def pairs(steps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        passes = min(-(-_CUTS_A_STEP * len(steps) // count), _MOST_PASSES)
        for cuts in rng.permutation(np.resize(rng.permutation(steps), passes * count)).reshape(passes, count):
            other = _scrambled_tapes(tapes, params.opening + cuts, jax.random.PRNGKey(rng.integers(2**31)))
            for delay, (first, second) in enumerate(zip(before, jax.device_get(outputs(other)), strict=True)):
                yield from ((first[:, tape], second[:, tape], step + 1 - delay) for tape, step in enumerate(cuts))

    parts = np.array_split(np.arange(params.span), min(_WINDOW_PARTS, params.span))
    return [compare(level, f"steps {steps[0]} to {steps[-1]} of {params.span}", pairs(steps)) for steps in parts]


def _shown(features: OwnFeatures, tape: Tape, side: jax.Array) -> jax.Array:
    return features(policy_view(facing(tape, side)), side)


@jax.jit(static_argnums=0)
def _are_finite(features: OwnFeatures, tapes: Tape) -> jax.Array:
    return over_tapes(lambda tape, side: jnp.isfinite(_shown(features, tape, side)).all(), tapes)


@jax.jit(static_argnums=0)
def _features(features: OwnFeatures, tapes: Tape, params: ExecutionParams) -> jax.Array:
    rows = jnp.moveaxis(over_tapes(partial(_shown, features), tapes), 2, 0)
    return jax.lax.dynamic_slice_in_dim(rows, params.opening, params.span + 1)


@jax.jit
def _scrambled_tapes(tapes: Tape, cuts: jax.Array, key: jax.Array) -> Tape:
    """Later rows come from the rest of the day in reverse, at other prices and sizes. A tape's first book is kept.

    Reversal alone would leave the day's high, low and totals as they were. The books' own columns may be mostly 0, so
    their later rows are noise, as large as the column ever is.
    """

    def one(tape: Tape, cut: jax.Array, key: jax.Array) -> Tape:
        steps, cut, (price_key, size_key) = jnp.arange(tape.steps + 1), cut.clip(tape.first), jax.random.split(key)
        moves = 0.05 * jax.random.normal(price_key, (len(steps) + 1,))
        factors = jnp.exp(moves[0] + moves[1:] / 5)

        def changed(known: jax.Array, field: jax.Array) -> jax.Array:
            other, column = field[(known + tape.last - steps - 1).clip(0)], (-1, *[1] * (field.ndim - 1))
            if jnp.issubdtype(field.dtype, jnp.floating):
                other *= factors.reshape(column)
            else:
                other = jax.random.uniform(size_key, field.shape) * (2.0 * other + tape.step_volume + 2).clip(max=1e7)
            return jnp.where(steps.reshape(column) < known, field, other.astype(field.dtype))

        books, traded = jax.tree.map(partial(changed, cut + 1), (tape.books, tape.traded))
        flow, arrival = jax.tree.map(partial(changed, cut), (tape.flow, tape.arrival))
        extra = {}
        for place, (name, field) in enumerate((tape.extra or {}).items()):
            noise = jax.random.normal(jax.random.fold_in(size_key, place), field.shape)
            extra[name] = jnp.where(steps <= cut, field, noise * (1 + jnp.abs(tapes.extra[name]).max()))
        return tape._replace(books=books, traded=traded, flow=flow, arrival=arrival, extra=extra or None)

    return jax.vmap(one)(tapes, cuts, jax.random.split(key, len(cuts)))


@jax.jit
def _decisions(
    executor: Executor, tapes: Tape, sizes: jax.Array, params: ExecutionParams
) -> tuple[jax.Array, jax.Array]:
    """The child order at each step of the window, given the fills before it, and those fills."""

    def on(tape: Tape, side: jax.Array, size: jax.Array) -> tuple[jax.Array, jax.Array]:
        order, steps = order_of_size(tape, size, params), params.opening + jnp.arange(params.span + 1)
        results = rollout(executor, tape, side, order, params)[1]
        return jnp.where(steps >= order.start, jnp.stack(results.asked), 0), results.fill.quantity

    results = over_tapes(lambda tape, side: jax.vmap(on, (None, None, 0))(tape, side, sizes), tapes)
    return jax.tree.map(lambda field: jnp.moveaxis(field, -1, 0), results)
