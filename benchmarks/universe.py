"""`hrpm run` on 20 years of generated bars for more and more stocks, with 2 seeds and no comparison runs."""

import tempfile
from pathlib import Path

import pyarrow.csv
import tyro

from benchmarks.inputs import raw_bars
from benchmarks.timing import process, report


def main(json: Path | None = None, stocks: tuple[int, ...] = (50, 150, 500)):
    rows = []
    for count in stocks:
        with tempfile.TemporaryDirectory() as folder:
            pyarrow.csv.write_csv(raw_bars(20 * 252, count), f"{folder}/bars.csv")
            words = f"-m hrpm_jax run --bars {folder}/bars.csv --out {folder}/run --seeds 2 --portfolio.no-compare"
            rows.append(
                {"name": f"{count} stocks"} | process(words.split(), JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")
            )
    report(
        "Whole runs, compilation included",
        rows,
        {"seconds": ("seconds", 1, ".0f"), "peak MB": ("peak_bytes", 1e-6, ",.0f")},
        json,
    )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
