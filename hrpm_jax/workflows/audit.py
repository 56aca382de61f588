"""`hrpm audit`: scramble everything after chosen moments, and confirm that no earlier decision changes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax.allocation.portfolio import Allocator
from hrpm_jax.config import Settings
from hrpm_jax.data.books.tapes import BookDay
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.sources import Sources, read_sources
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.report.console import progress_bar, say, show_table
from hrpm_jax.runs.folder import OWN_STRATEGIES
from hrpm_jax.workflows.allocators import schedule_of
from hrpm_jax.workflows.look_ahead import Finding, audit_executor, compare
from hrpm_jax.workflows.own_strategies import OwnStrategies, require_own_strategies
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study, start
from hrpm_jax.workflows.trained import TrainedRun, as_trained

_MOMENTS = (0.1, 0.45, 0.8)
"""As shares of the test days' decisions."""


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
    findings = [
        *audit_allocators(trained, sources),
        *audit_executor(draw_samples(trained.study).test, trained.executor),
    ]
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
        return [
            (record.targets, decisions),
            (record.scores, decisions),
            *traded,
            *((field, eves) for field in trailing),
        ]

    with progress_bar("Auditing", len(days) + 1) as tick:
        before = outputs(trained)
        tick(1)
        for day in sorted(days):
            date = study.dataset.dates[day]
            after = outputs(replace(trained, study=Study.of(study.settings, assemble(*scrambled(sources, date)))))
            pairs = [(a, b, int((settled <= day).sum())) for (a, settled), (b, _) in zip(before, after, strict=True)]
            findings.append(compare("allocators", str(date), pairs))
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
    return sources._replace(bars=table(sources.bars), books=books, index_bars=table(sources.index_bars))
