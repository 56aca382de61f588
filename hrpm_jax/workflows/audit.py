"""`hrpm audit`: scramble everything after chosen moments, and confirm that no earlier decision changes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.config import Settings
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.sources import Sources, read_sources
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.execution.evaluate import order_of_size, over_tapes
from hrpm_jax.execution.rollout import Executor, rollout
from hrpm_jax.market.tape import Tape
from hrpm_jax.report.console import progress_bar, say, show_table
from hrpm_jax.runs.folder import OWN_STRATEGIES
from hrpm_jax.workflows.allocators import schedule_of
from hrpm_jax.workflows.own_strategies import OwnStrategies, require_own_strategies
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study, start
from hrpm_jax.workflows.trained import TrainedRun, as_trained

_MOMENTS = (0.1, 0.45, 0.8)
"""As shares of the test days' decisions."""
_TAPES = 64
_WINDOW_PARTS = 3
_CUTS_A_STEP, _MOST_PASSES = 4, 32
"""Each step is the cut of at least so many tapes, if that takes no more passes than these over a part of the window."""


class Finding(NamedTuple):
    level: str
    moment: str
    checked: int
    """Numbers decided up to the moment."""
    changed: int
    """How many of them the scrambling changed. Any at all is a leak."""
    changed_later: int
    """The same after the moment, which shows that the scrambling reached the decisions."""


def audit(
    settings: Settings, allocators: Mapping[str, Allocator] | None = None, executor: Executor | None = None
) -> list[Finding]:
    """Check the trained run in `settings.out` for look-ahead, at both levels. Nothing is written.

    Your own `allocators` and `executor` are as for `backtest`. If they made the folder's results, they must be given.
    """
    settings = as_trained(start(settings))
    sources = read_sources(settings)
    trained = TrainedRun.load(Study.of(settings, assemble(*sources))).joined_by(allocators or {}, executor)
    require_own_strategies(trained)
    findings = [*audit_allocators(trained, sources), *audit_executor(trained.study, trained.executor)]
    header = ["level", "scrambled after", "earlier numbers", "changed", "later ones changed"]
    show_table("Look-ahead audit", header, ([str(cell) for cell in finding] for finding in findings))
    leaks = any(finding.changed for finding in findings)
    say("A decision depends on what came after it." if leaks else _all_clear(trained))
    return findings


def _all_clear(trained: TrainedRun) -> str:
    """What was checked, and what was not."""
    own, folder = OwnStrategies.of(trained), trained.study.settings.out
    executor = f"your executor {type(trained.executor).__name__}" if own.executor else "the run's executor"
    text = f"No earlier decision changed, of {executor} or of {', '.join(trained.allocators)}."
    if own.allocators or own.executor:
        text += " Any data that your strategies hold themselves was not scrambled."
    if (folder / "metrics.csv").exists() and not (folder / OWN_STRATEGIES).exists():
        text += " The folder has no record that these very strategies made its results; backtest again to be sure."
    return text


def _compare(level: str, moment: str, pairs: Iterable[tuple[np.ndarray, np.ndarray, int]]) -> Finding:
    """Each pair is two arrays with time first, and how many of their rows come no later than the moment."""
    counts = np.zeros(3, int)
    for first, second, known in pairs:
        different = ~np.isclose(first, second, rtol=0, atol=0, equal_nan=True)
        counts += different[:known].size, different[:known].sum(), different[known:].sum()
    return Finding(level, moment, *counts.tolist())


def audit_allocators(trained: TrainedRun, sources: Sources) -> list[Finding]:
    """Bars are scrambled from a close on, since a simulated book depends on its own day's close.

    Everything derived from the data is derived again, and the whole backtest is run again. The closes
    alternate between a decision's own and that of the day on which it is traded.
    """
    study, decisions, findings = trained.study, np.array(schedule_of(trained.study).decisions), []
    days = {decisions[int(share * len(decisions))] + count % 2 for count, share in enumerate(_MOMENTS)}

    def outputs(run: TrainedRun) -> list[tuple[Any, np.ndarray]]:
        """Arrays, with the day by whose close each of their rows is settled."""
        history, eves = run.history, np.arange(len(study.dataset.dates)) - 1
        record, trailing = run.record(), (history.bars.usual_volume, history.bars.volatility)
        traded = [(field, schedule_of(study).trading_days) for field in jax.tree.leaves(record.trades)]
        return [(record.targets, decisions), *traded, *((field, eves) for field in trailing)]

    with progress_bar("Auditing", len(days) + 1) as tick:
        before = outputs(trained)
        tick(1)
        for day in sorted(days):
            date = study.dataset.dates[day]
            after = outputs(replace(trained, study=Study.of(study.settings, assemble(*scrambled(sources, date)))))
            pairs = [(a, b, int((settled <= day).sum())) for (a, settled), (b, _) in zip(before, after, strict=True)]
            findings.append(_compare("allocators", str(date), pairs))
            tick(1)
    return findings


def scrambled(sources: Sources, date: np.datetime64) -> Sources:
    """The data with every price, volume and column after `date` changed at random, and the books reversed."""
    rng = np.random.default_rng(0)

    def table(bars: pa.Table | None) -> pa.Table | None:
        if bars is None:
            return None
        later, columns = bars["date"].to_numpy() > date, {name: bars[name] for name in bars.column_names}
        level, up = rng.lognormal(0, 0.1, len(bars)), rng.uniform(1, 1.03, (3, len(bars)))
        factors = {"open": level * up[0], "high": level * up[0] * up[1] * up[2], "low": level, "close": level * up[1]}
        for name in bars.column_names[2:]:
            factor = factors[name] if name in factors else rng.lognormal(0, 0.5, len(bars))
            columns[name] = bars[name].to_numpy() * np.where(later, factor, 1)
        return pa.table(columns)

    def reversed_day(book: BookDay) -> BookDay:
        trades = None if book.trades is None else book.trades * [1, 1, 0.5]
        with_arrivals = book.with_arrivals and reversed_day(book.with_arrivals)
        extra = {name: np.nan_to_num(own[::-1]) + rng.normal(size=len(own)) for name, own in book.extra.items()}
        return book._replace(
            quotes=book.quotes[::-1], trades=trades, queues=None, with_arrivals=with_arrivals, extra=extra
        )

    books = [reversed_day(book) if book.date > date else book for book in sources.books]
    return Sources(table(sources.bars), books, table(sources.index_bars))


def audit_executor(study: Study, executor: Executor) -> list[Finding]:
    """Tapes are scrambled within the day: from a snapshot on, the step's own trades included.

    Each tape is cut at another step, so that an executor that looks ahead only at some steps is caught too.
    """
    tapes, params = jax.device_put(draw_samples(study).test.spread_out(_TAPES).tapes()), study.execution_params
    count, rng = len(tapes.first), np.random.default_rng(0)
    before = jax.device_get(_decisions(executor, tapes, study.sizes, params))

    def pairs(steps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        passes = min(-(-_CUTS_A_STEP * len(steps) // count), _MOST_PASSES)
        for cuts in rng.permutation(np.resize(rng.permutation(steps), passes * count)).reshape(passes, count):
            other = _scrambled_tapes(tapes, params.opening + cuts, jax.random.PRNGKey(rng.integers(2**31)))
            after = jax.device_get(_decisions(executor, other, study.sizes, params))
            for tape, step in enumerate(cuts):
                yield before[0][:, tape], after[0][:, tape], step + 1
                yield before[1][:, tape], after[1][:, tape], step

    parts = np.array_split(np.arange(params.span), min(_WINDOW_PARTS, params.span))
    return [_compare("executor", f"steps {steps[0]} to {steps[-1]} of {params.span}", pairs(steps)) for steps in parts]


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
