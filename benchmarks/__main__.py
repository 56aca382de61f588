"""`make bench`: the kernels, their batch sizes, any peers that are installed, a sweep and whole commands."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import tyro


def main(out: Path = Path("runs/bench")):
    """Each part is its own process, so that none holds an accelerator's memory while the next runs."""
    parts = ["throughput", "batches", *["peers"] * all(map(find_spec, ("hftbacktest", "rejax"))), "cohort", "commands"]
    for part in parts:
        where = ["--out", out] if part == "batches" else ["--json", out / f"{part}.json"]
        subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *where], check=True)


tyro.cli(main, description=__doc__)
