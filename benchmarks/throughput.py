"""Episodes and steps a second, on the code that the commands run, beside this run's matrix-product rate.

The tapes are simulated 780-step, 10-level days of the built-in market. For figures per core, run it
under `taskset -c 0`.
"""

import json
import os
import platform
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro

from hrpm_jax.config import Settings
from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.data.dataset import assemble
from hrpm_jax.execution.bdq import Bdq, Policy
from hrpm_jax.execution.evaluate import order_of_size
from hrpm_jax.execution.grid import GridLearner
from hrpm_jax.execution.orders import rollout
from hrpm_jax.execution.practice import Practice
from hrpm_jax.execution.rules import Passive
from hrpm_jax.report.console import show_table
from hrpm_jax.rl.learner import advance
from hrpm_jax.workflows.samples import tapes_of
from hrpm_jax.workflows.study import Study

KEY = jax.random.PRNGKey(0)


def timed(name, work, episodes, repeats, function, *arguments):
    """A row of results and the function's output. `work` counts the row's unit in one call."""
    began = time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compile_seconds, seconds = time.perf_counter() - began, []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        seconds.append(time.perf_counter() - began)
    median = float(np.median(seconds[1:]))
    row = {"name": name, "per_second": work / median, "episodes_per_second": episodes and episodes / median}
    return row | {"compile_seconds": compile_seconds, "spread": float(np.ptp(seconds[1:]) / median)}, result


def work_orders(executor, tapes, sides, sizes, terms):
    def one_tape(tape, side, sizes):
        return jax.vmap(lambda size: rollout(executor, tape, side, order_of_size(tape, size, terms), terms)[0])(sizes)

    return jax.vmap(one_tape)(tapes, sides, sizes)


def measure(episodes, repeats):
    settings, rng = Settings(), np.random.default_rng(0)
    study = Study.of(settings, assemble(builtin_bars()))
    terms, steps = study.terms, study.terms.span

    def draw(count):
        return study.history, KEY, rng.integers(30, 1500, count), rng.integers(8, size=count)

    matrix = jax.random.normal(KEY, (2048, 2048))
    yield timed(
        "matmul_flops",
        2 * 2048**3,
        None,
        repeats,
        lambda a, b: jnp.matmul(a, b, precision="highest"),
        matrix,
        matrix.T,
    )[0]
    row, days = timed("simulated_book_steps", 256 * steps, 256, repeats, tapes_of, *draw(256))
    yield row

    learner = GridLearner.of(settings.execution, Practice.of(settings, days, days, terms, 8))
    updates = 20
    work = updates * learner.states_per_update
    row, (state, _) = timed("learner_states", work, work / steps, repeats, advance, learner, learner.init(KEY), updates)
    assert state.update == updates
    yield row

    # The rule's limit price and size depend on each order's own progress, so no match is shared.
    rule, network = (
        Passive(jnp.float32(0), jnp.float32(2), jnp.float32(0.02)),
        Bdq(Policy.of(settings.execution), state.params),
    )
    cases = [("matching_steps", rule, 256), ("policy_steps", network, 256)]
    for name, executor, shared in cases + [(f"policy_steps_{shared}_to_a_tape", network, shared) for shared in (8, 1)]:
        count = max(1, episodes // max(shared, 16))
        sizes = np.float32(10 ** rng.uniform(-3, -1, (count, shared)))
        arguments = executor, tapes_of(*draw(count)), rng.choice([-1, 1], count), sizes, terms
        row, outcome = timed(name, sizes.size * steps, sizes.size, repeats, work_orders, *arguments)
        assert not outcome.unfilled.any() and np.isfinite(outcome.markout).all()
        yield row


def main(json: Path | None = None, episodes: int = 4096, repeats: int = 5):
    """Measure, print, and with --json also write a list of {name, per_second, ...}.

    Args:
        json: Where to write the results.
        episodes: Episodes in flight.
        repeats: Timed calls of each kernel, after one to warm up. The median is reported.
    """
    report(list(measure(episodes, repeats)), json)


def report(rows, path):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = jax.devices()[0].device_kind
    cells = [
        [
            row["name"],
            f"{row['per_second']:,.0f}",
            f"{row['episodes_per_second']:,.0f}" if row["episodes_per_second"] else "",
            f"{rows[0]['per_second'] / row['per_second']:,.0f}",
            f"{row['spread']:.0%}",
            f"{row['compile_seconds']:.1f}",
        ]
        for row in rows
    ]
    title = f"Simulated books on {device} ({platform.machine()}, {cores} cores), jax {jax.__version__}"
    show_table(title, ["unit", "per second", "episodes a second", "matmul FLOP each", "spread", "compile, s"], cells)
    if path:
        path.write_text(json.dumps([row | {"device": device, "cores": cores} for row in rows], indent=1))


if __name__ == "__main__":
    tyro.cli(main)
