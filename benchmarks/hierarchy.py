"""What training on the executor's costs is worth, against training on commission alone, as capital grows.

Both allocators are followed through the same ledger, with every cost, on generated markets whose drift is known.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from matplotlib.ticker import PercentFormatter

from benchmarks.signal_market import Market, quiet
from hrpm_jax import api
from hrpm_jax.report.console import show_table
from hrpm_jax.report.figures import new_figure
from hrpm_jax.workflows.trained import TrainedRun

_LABELS = {"executor": "trained on the executor's costs", "commission": "trained on commission alone"}


def growth(market, folder, executor, capital, costs):
    portfolio = {"learners": ["hrpm"], "capital": capital, "costs": costs}
    settings = market.settings(
        folder,
        out=folder / f"{costs}{capital}",
        executor=executor,
        seeds=1,
        checks=1,
        market={"lot": 10},
        portfolio=portfolio,
    )
    with quiet():
        api.train(settings)
        trained = TrainedRun.load(api.load_data(settings))
    return market.expected_growth(
        replace(trained, allocators={name: trained.allocators[name] for name in ("hrpm", "ucrp")})
    )["hrpm"]


def main(
    executor: Path = Path("runs/edges"),
    capitals: tuple[float, ...] = (1e7, 1e8, 3e8, 1e9, 3e9),
    seeds: tuple[int, ...] = (200, 201),
    plot: Path = Path("hierarchy.png"),
):
    """Args:
    executor: A run whose executor is used. It is pre-trained if it is not there.
    capitals: Each stock trades about 200 million a day.
    seeds: One for each market.
    plot: Where the figure is saved.
    """
    if not executor.exists():
        api.pretrain(api.settings(out=executor))
    results = []
    for market in map(Market.of, seeds):
        with tempfile.TemporaryDirectory() as folder:
            results.append(
                [[growth(market, Path(folder), executor, each, costs) for each in capitals] for costs in _LABELS]
            )
    net, turnover = np.moveaxis(results, -1, 0)
    rows = [
        [
            f"{capital:,.0f}",
            *(f"{net[:, way, place].mean():.2%} ({turnover[:, way, place].mean():.1f})" for way in (0, 1)),
            " ".join(f"{gap:+.2%}" for gap in net[:, 0, place] - net[:, 1, place]),
        ]
        for place, capital in enumerate(capitals)
    ]
    title = "Generated markets: expected yearly growth over ucrp, net of all costs, with turnover in brackets"
    show_table(title, ["capital", *_LABELS.values(), "gap in each market"], rows)
    figure, (axes,) = new_figure()
    for label, own in zip(_LABELS.values(), net.swapaxes(0, 1), strict=True):
        axes.plot(capitals, own.mean(axis=0), marker="o", label=label)
        axes.fill_between(capitals, own.min(axis=0), own.max(axis=0), alpha=0.2, linewidth=0)
    axes.set(xscale="log", xlabel="capital", ylabel="expected net growth over ucrp, a year", title="Generated markets")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    figure.savefig(plot)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
