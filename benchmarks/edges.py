"""Whole runs on generated markets: is a planted edge found, and is none claimed where there is none?

All settings are the defaults. One executor, pre-trained on the built-in market, serves every run.
"""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
import tyro

from hrpm_jax.config import Settings, override
from hrpm_jax.data.builtin import bars_from_returns
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.tables import columns_of
from hrpm_jax.workflows.allocators import LEARNERS
from hrpm_jax.workflows.pretrain import pretrain
from hrpm_jax.workflows.run import run

DAYS, STOCKS, SPELL = 3000, 8, 100


def market(seed, drift):
    """Prices with no expected return, but for one stock at a time, which gains `drift` a day for 100 days."""
    rng = np.random.default_rng(seed)
    returns = rng.normal(0, 0.008, (DAYS, 1)) + rng.normal(0, 0.012, (DAYS, STOCKS)) - (0.008**2 + 0.012**2) / 2
    returns[np.arange(DAYS), rng.integers(STOCKS, size=DAYS // SPELL).repeat(SPELL)] += drift
    return bars_from_returns(returns, seed)


def outcome(bars, executor, **changes):
    """Each strategy's mean ARR, and its row of the verdicts."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        pyarrow.csv.write_csv(bars, f"{folder}/bars.csv")
        given = {"bars": f"{folder}/bars.csv", "out": f"{folder}/run", "executor": executor}
        metrics = columns_of(run(override(override(Settings(), given | {"portfolio": {"compare": False}}), changes)))
        verdicts = {row["strategy"]: row for row in pyarrow.csv.read_csv(f"{folder}/run/verdicts.csv").to_pylist()}
    return {name: metrics["arr"][metrics["strategy"] == name].mean() for name in metrics["strategy"]}, verdicts


def main(
    executor: Path = Path("runs/edges"), planted: int = 1, drift: float = 0.004, walks: int = 10, first_seed: int = 0
):
    """Args:
    executor: A run whose executor is used. It is pre-trained if it is not there.
    planted: Markets with a planted drift.
    drift: That drift, as a fraction a day.
    walks: Markets of pure random walks.
    first_seed: The seed of the first market of each kind.
    """
    if not executor.exists():
        pretrain(Settings(out=executor))
    for seed in range(first_seed, first_seed + planted):
        arr, verdicts = outcome(market(seed, drift), executor)
        rows = [
            [name, f"{arr[name]:.1%}", verdicts.get(name, {}).get("verdict", "")]
            for name in (*LEARNERS, "winner", "ucrp")
        ]
        show_table(
            f"Generated market {seed}, with a planted drift of {drift:.1%} a day",
            ["strategy", "ARR", "against ucrp"],
            rows,
        )
    results = [outcome(market(1000 + seed, 0), executor) for seed in range(first_seed, first_seed + walks)]
    for name in LEARNERS if results else ():
        gaps = [arr[name] - arr["ucrp"] for arr, _ in results]
        claims = sum(verdicts[name]["verdict"] == "evidence of an edge" for _, verdicts in results)
        say(f"{name} on {walks} random walks: {claims} verdicts of an edge.")
        say(f"  Its ARR less ucrp's: {np.mean(gaps):+.2%} on average, and {min(gaps):+.2%} at worst.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
