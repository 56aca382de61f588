"""Make the fixtures of a new format version from the built-in market: python -m tests.formats.make FOLDER

Those of earlier versions stay as they are, so that the tests show that they still open.
"""

import json
import shutil
import sys
from pathlib import Path

import pyarrow.compute as pc

from benchmarks.inputs import raw_books
from hrpm_jax import api
from hrpm_jax.data.builtin import builtin_bars

if __name__ == "__main__":
    folder, bars = Path(sys.argv[1]), builtin_bars()[:3000]
    bars = bars.filter(pc.less(bars["date"], bars["date"][120]))
    api.import_bars(bars, folder / "bars.parquet")
    api.import_books(raw_books(bars[:2], minutes=2), "XNYS", folder / "tapes")
    small = {
        "execution": {"updates": 20, "simulated_days": 4, "head_width": 8, "evidence": 0},
        "portfolio": {"updates": 5, "width": 4, "learners": ["hrpm"], "checkpoint": "last", "compare": False},
    }
    api.run(
        api.settings(
            bars=folder / "bars.parquet", out=folder / "run", seeds=1, checks=1, market={"session_minutes": 5}, **small
        )
    )
    manifest = json.loads((folder / "run" / "run.json").read_text())
    for stage in manifest["stages"].values():
        stage["settings"]["bars"] = ["bars.parquet"]
    (folder / "run" / "run.json").write_text(json.dumps(manifest))
    shutil.rmtree(folder / "run" / "tensorboard")
    for path in [folder / "run" / "report.html", *folder.rglob(".*")]:
        path.unlink()
