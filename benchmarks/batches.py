"""Episodes a second against the number in flight, for each kernel of `throughput`."""

from pathlib import Path

import tyro

from benchmarks.throughput import COLUMNS, Kernels
from benchmarks.timing import report
from hrpm_jax.report.figures import new_figure


def main(out: Path = Path("runs/bench"), episodes: tuple[int, ...] = (1, 64, 4096, 131_072), repeats: int = 2):
    """Write batches.json and batches.png. A learner's smallest batch is one window, or one stretch's samples."""
    kernels, (figure, (axes,)), rows = Kernels(repeats), new_figure(height=4.6), []
    kernels.grid()
    for name in ("matching", "policy", "simulation", "grid", "replay", "ledger", "allocator"):
        own = [getattr(kernels, name)(count) for count in episodes]
        axes.plot(*([row[key] for row in own] for key in ("episodes", "episodes_per_second")), marker="o", label=name)
        rows += own
    axes.set(xscale="log", yscale="log", xlabel="episodes in a call", ylabel="episodes a second, on simulated books")
    figure.legend(loc="outside right upper", frameon=False)
    report("Kernels by batch size", rows, {"episodes": ("episodes", 1, ",.0f")} | COLUMNS, out / "batches.json")
    figure.savefig(out / "batches.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
