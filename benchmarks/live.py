"""The CPU time of one call to the live executor, early and late in the day, on generated books of 10 levels."""

import time
from pathlib import Path

import jax
import numpy as np
import tyro

from benchmarks.timing import report
from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.baselines import Pegged
from hrpm_jax.execution.live import LiveExecutor
from hrpm_jax.execution.schedule import Schedule

LEVELS, SESSION_SECONDS, QUANTITY = 10, 23_400, 100_000
CALLS = 40
"""Timed at each end of the day, from step 5 on and up to 5 steps before the close."""


def network(seeds):
    policy = Policy.of(ExecutionSettings())
    return Bdq(policy, jax.vmap(lambda key: policy.init(key, 1))(jax.random.split(jax.random.PRNGKey(0), seeds)))


def feed(steps):
    """Each step's bids, asks and 20 trades, as lists."""
    rng, depth = np.random.default_rng(0), np.arange(LEVELS)
    for bid in 5000 + rng.integers(-1, 2, steps).cumsum():
        prices = bid - depth, bid + 2 + depth, bid + rng.integers(-1, 4, 20)
        yield [np.column_stack([each / 100, rng.integers(1, 900, len(each))]).tolist() for each in prices]


def milliseconds(call):
    began = time.process_time()
    result = call()
    return 1e3 * (time.process_time() - began), result


def row_of(name, executor, step_seconds, days):
    steps = SESSION_SECONDS // step_seconds
    live = LiveExecutor(executor, step_seconds, steps, LEVELS, 1)
    compiling, _ = milliseconds(lambda: live.begin("buy", QUANTITY, 1e7, 0.015))
    books, early, late = list(feed(steps)), range(5, 5 + CALLS), range(steps - 4 - CALLS, steps - 4)
    between = range(early.stop, late.start, -(-steps // 780))
    times = {key: [] for key in ("first", "early", "between", "late", "save", "restore")}
    for _ in range(days):
        order = live.begin("buy", QUANTITY, 1e7, 0.015)

        def work(rows, order=order):
            for step in rows:
                bids, asks, trades = books[step]
                order.decide(bids, asks, QUANTITY * (steps - step) // steps, steps - step, trades)

        # Calls are timed together, since the time of XLA's other threads is counted only now and then.
        for key, rows in {"first": [0], "": range(1, 5), "early": early, "between": between, "late": late}.items():
            times.get(key, []).append(milliseconds(lambda rows=rows: work(rows))[0] / len(rows))
        saving, saved = milliseconds(order.to_bytes)
        times["save"].append(saving)
        times["restore"].append(milliseconds(lambda saved=saved: live.restore(saved))[0])
    medians = {key: float(np.median(each)) for key, each in times.items()}
    return {"name": f"{name}, {step_seconds} s steps", "begin": compiling} | medians


def main(step_seconds: tuple[int, ...] = (30, 1), days: int = 15, json: Path | None = None):
    executors = {
        "pegged": Pegged(Schedule.of(ExecutionSettings())),
        "network": network(1),
        "5 networks": network(5),
    }
    rows = [row_of(*each, seconds, days) for seconds in step_seconds for each in executors.items()]
    headings = {"first begin": "begin", "first call": "first", "from step 5": "early", "to the close": "late"}
    columns = {
        heading: (key, 1, ",.2f") for heading, key in (headings | {"save": "save", "restore": "restore"}).items()
    }
    report("Milliseconds of CPU, on all threads", rows, columns, json)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
