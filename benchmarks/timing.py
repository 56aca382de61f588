"""Timing a call or a process, and writing the results with the machine that gave them."""

import json
import os
import platform
import resource
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

from hrpm_jax import runtime
from hrpm_jax.report.console import show_table


def repeated(name, unit, work, call, repeats):
    """A row of results and the call's output. `work` counts the units in one call, of which the first is not timed."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    median = float(np.median(seconds[1:]))
    row = {"name": name, "unit": unit, "per_second": work / median, "seconds": median}
    return row | {"spread": float(np.ptp(seconds[1:]) / median)}, result


def compiled(name, unit, work, repeats, function, *arguments):
    """The same for a JAX function, with its compile time and the most memory that it holds on a device."""
    import jax

    began = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    compile_seconds, memory = time.perf_counter() - began, program.memory_analysis()
    row, result = repeated(name, unit, work, lambda: jax.block_until_ready(program(*arguments)), repeats)
    peak = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return row | {"compile_seconds": compile_seconds, "peak_bytes": peak}, result


def process(words, cores=None, **environment):
    """The seconds and peak memory of `python WORDS`, on the first few cores if they are counted."""
    own = {
        name: value for name, value in os.environ.items() if name not in ("JAX_NUM_CPU_DEVICES", "XLA_FLAGS")
    } | environment
    pin = cores and (lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]))
    began = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, words)], env=own, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=pin
    )
    errors, (_, status, usage) = child.stderr.read(), os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed:\n{errors.decode()}")
    # A child starts with its parent's peak, so one that does not pass it has no figure of its own.
    known = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) if known else None
    return {"seconds": time.perf_counter() - began, "peak_bytes": peak}


def machine():
    import jax

    listed = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    processor = next((line.split(": ")[1] for line in listed if line.startswith("model name")), platform.machine())
    versions = {name: version(name) for name in ("hrpm-jax", "jax", "flax", "numpy", "pyarrow")}
    devices = {"device": jax.devices()[0].device_kind, "devices": jax.device_count()}
    return devices | {"processor": processor, "cores": runtime.cores(), "python": platform.python_version(), **versions}


def report(title, rows, columns, path=None):
    """`columns` gives each heading's key, scale and format. A row without the key has a blank."""
    cells = [
        [
            row["name"],
            *(
                f"{row[key] * scale:{form}}" if row.get(key) is not None else ""
                for key, scale, form in columns.values()
            ),
        ]
        for row in rows
    ]
    about = machine()
    show_table(f"{title}\n{', '.join(f'{name} {value}' for name, value in about.items())}", ["", *columns], cells)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([row | about for row in rows], indent=1))
