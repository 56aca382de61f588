"""What a place in the queue is worth on real books, and what a latency costs. It needs the raw books.

`pegged` is tuned on the training days of each variant, and is then run on all days, both sides and every size.
"""

from dataclasses import dataclass, fields, replace

import jax
import numpy as np
import tyro

from hrpm_jax.config import Settings, override
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from hrpm_jax.report.console import show_table
from hrpm_jax.stats.intervals import mean_by_days
from hrpm_jax.workflows.samples import draw_samples
from hrpm_jax.workflows.study import Study


def pegged_costs(study):
    """Its costs and TWAP's as [stock-day, side, size], each stock-day's day, and which come after the training days."""
    train, validation, test = draw_samples(study)
    given, everything = (study.sizes, study.execution_params), train + validation + test
    rules = tuned_rules(train.tapes(), *given, Schedule.of(study.settings.execution))
    costs = evaluate_tuned({name: rules[name] for name in ("pegged", "twap")}, everything.tapes(), *given)
    return jax.device_get(costs), everything.days, np.arange(len(everything)) >= len(train)


def row_of(name, study):
    costs, days, later = pegged_costs(study)
    own = costs["pegged"]

    def interval(values, rows=slice(None)):
        mean, _, high = mean_by_days(values[rows].mean(axis=(1, 2), dtype=np.float64), days[rows])
        return f"{mean:.2f} ±{high - mean:.2f}"

    by_size = (
        " / ".join(f"{mean:.2f}" for mean in each.mean(axis=(0, 1))) for each in (own.markout_bps, own.shortfall_bps)
    )
    means = interval(own.markout_bps), interval(own.shortfall_bps), interval(own.markout_bps, later)
    return [
        name,
        *means,
        *by_size,
        f"{own.messages.sum() / own.fills.sum():.1f}",
        f"{costs['twap'].markout_bps.mean():.2f}",
    ]


def variants(settings, latencies_ms):
    for latency_ms in latencies_ms:
        study = Study.open(override(settings, {"data": {"latency_ms": latency_ms}}))
        yield f"{latency_ms:,} ms", study
        if not latency_ms:
            books = tuple(book._replace(queues=None) for book in study.dataset.books)
            yield "0 ms, from snapshots alone", replace(study, dataset=replace(study.dataset, books=books))
            one_step = replace(study.execution_params, keep_queue=False)
            yield "0 ms, with orders of one step", replace(study, execution_params=one_step)


@dataclass(frozen=True)
class Arguments(Settings):
    latencies_ms: tuple[int, ...] = (0, 10, 100, 1000)


if __name__ == "__main__":
    arguments = tyro.cli(Arguments, description=__doc__)
    settings = Settings(**{field.name: getattr(arguments, field.name) for field in fields(Settings)})
    rows = [row_of(*each) for each in variants(settings, arguments.latencies_ms)]
    header = ["", "markout", "shortfall", "markout after the training days", "markout by size", "shortfall by size"]
    show_table("pegged, in bp, with 95% intervals over days", [*header, "messages a fill", "twap's markout"], rows)
