"""`python benchmarks/sampled.py FILE COMMAND...` runs an `hrpm` command, and writes where its time went."""

import json
import sys
import threading
import time
from collections import Counter
from pathlib import Path

# The first that any frame's file or function matches.
KINDS = {
    "imports": ("importlib._bootstrap",),
    "compiling": ("jax/_src/compiler.py",),
    "tracing": ("trace_to_jaxpr", "lower_jaxpr_to_module", "_infer_params", "eval_shape"),
    "computing": ("jax/_src/array.py", "block_until_ready", "pxla.py:__call__"),
    "report": ("hrpm_jax/report/",),
    "data": ("hrpm_jax/data/", "market/record", "workflows/importing", "pyarrow/"),
}


def watch(main_thread, seconds):
    last = time.perf_counter()
    while True:
        time.sleep(0.01)
        frame, places = sys._current_frames()[main_thread], ""
        while frame:
            places, frame = f"{places} {frame.f_code.co_filename}:{frame.f_code.co_name}", frame.f_back
        kind, now = (
            next((kind for kind, marks in KINDS.items() if any(mark in places for mark in marks)), "other"),
            time.perf_counter(),
        )
        seconds[kind] += now - last
        last = now


if __name__ == "__main__":
    seconds = Counter()
    threading.Thread(target=watch, args=(threading.get_ident(), seconds), daemon=True).start()
    from hrpm_jax.cli import run_and_exit

    try:
        run_and_exit(sys.argv[2:])
    finally:
        Path(sys.argv[1]).write_text(json.dumps(dict(seconds)))
