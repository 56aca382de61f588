"""`hrpm import books` beside a straightforward pandas version, as whole processes, and at ten times the size.

The books are a folder of files in the Taiwan layout: date, time as HMMSSmmm, lastPx, volume, BP1 and so on.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tyro

from benchmarks.timing import process, report


def main(books: Path, json: Path | None = None, repeats: int = 3):
    import pandas as pd

    files = sorted(books.glob("*.csv*"))
    count, rows = sum(len(pd.read_csv(path, usecols=["time"])) for path in files), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tenfold").mkdir()
        for copy in range(10):
            for path in files:
                shutil.copyfile(path, folder / "tenfold" / f"C{copy}{path.name}")
        ours = ["-m", "hrpm_jax", "import", "books", "--exchange", "XTAI"]
        cases = {
            "ours": ([*ours, books, "--out"], count),
            "pandas": ([Path(__file__).with_name("pandas_import.py"), books], count),
            "ours, ten times the size": ([*ours, folder / "tenfold", "--out"], 10 * count),
        }
        runs = [
            {case: process([*words, folder / f"{case}{run}"]) for case, (words, _) in cases.items()}
            for run in range(repeats)
        ]
        for case, (_, work) in cases.items():
            seconds = [run[case]["seconds"] for run in runs]
            row = {"name": case, "seconds": np.median(seconds), "spread": np.ptp(seconds) / np.median(seconds)}
            rows.append(
                row
                | {
                    "per_second": work / row["seconds"],
                    "peak_bytes": max(run[case]["peak_bytes"] or 0 for run in runs) or None,
                }
            )
        tapes, tenfold = (list((folder / f"{case}0").glob("*/*.parquet")) for case in cases if case != "pandas")
        assert len(tenfold) == 10 * len(tapes) > 0
        for path in tapes:
            tape, twin = pq.read_table(path), pd.read_parquet(folder / "pandas0" / path.parent.name / path.name)
            assert [own[0] for own in tape["bid_price"].to_pylist()] == twin.filter(like="BP").max(axis=1).fillna(
                0
            ).tolist(), path
    columns = {"seconds": ("seconds", 1, ".2f"), "rows a second": ("per_second", 1, ",.0f")}
    report(
        f"Importing {count:,} rows",
        rows,
        columns | {"spread": ("spread", 1, ".0%"), "peak MB": ("peak_bytes", 1e-6, ",.0f")},
        json,
    )


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
