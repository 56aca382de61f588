"""On generated markets: how much of a true signal does hrpm earn, and does it claim one where there is none?

Settings are the defaults, with the cap of 10% that they give on 100 stocks stated, so that the rules have it too.
One executor, pre-trained on the built-in market, serves every run.
"""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.csv
import tyro

from benchmarks.signal_market import KnowingRule, Market, quiet
from hrpm_jax import api
from hrpm_jax.report.console import say, show_table
from hrpm_jax.runs.folder import checkpoint_path, read_evidence
from hrpm_jax.workflows.trained import TrainedRun

_RULES = list(product((10, 15), (20, 30, 40, 50, 60, 70, 80, 90, 95), (True, False)))


def shares(market, settings):
    """Each learner's and forecasting rule's expected growth and turnover, and those of the best knowing rule."""
    with quiet():
        api.train(settings)
        trained = TrainedRun.load(api.load_data(settings))
    names = (*settings.portfolio.learners, "ridge_top_k", "mean_variance")
    trained = replace(trained, allocators={name: trained.allocators[name] for name in (*names, "ucrp")})
    rules = {
        f"top {count} of {kept}" + " levelled" * levels: KnowingRule(market.column, count, kept, levels)
        for count, kept, levels in _RULES
    }
    growth = market.expected_growth(trained.joined_by(rules, None))
    best = max(rules, key=lambda name: growth[name][0])
    return {name: growth[name] for name in (best, *names)}


def tilts(settings):
    paths = {name: checkpoint_path(settings.out, name) for name in settings.portfolio.learners}
    return {name: read_evidence(path)[0]["tilt"] for name, path in paths.items()}


def main(
    executor: Path = Path("runs/edges"),
    half_lives: tuple[float, ...] = (5, 10, 20, 40, 60),
    worth: float = 4e-4,
    walks: int = 10,
    first_seed: int = 100,
    learners: tuple[str, ...] = ("hrpm",),
):
    """Args:
    executor: A run whose executor is used. It is pre-trained if it is not there.
    half_lives: In days. There is a market with a signal for each.
    worth: A standard deviation of the signal, as a day's return.
    walks: Markets of pure noise.
    first_seed: That of the first market. The defaults were chosen on seeds under 100.
    learners: Those to train.
    """
    if not executor.exists():
        api.pretrain(api.settings(out=executor))
    common = {"executor": executor, "portfolio": {"learners": learners, "compare": False, "max_weight": 0.1}}
    for seed, half_life in enumerate(half_lives, first_seed):
        with tempfile.TemporaryDirectory() as folder:
            market = Market.of(seed, half_life, worth)
            growth = shares(market, settings := market.settings(Path(folder), **common))
            best, own = next(iter(growth.values()))[0], tilts(settings)
        rows = [
            [name, f"{net:.2%}", f"{net / best:.0%}", f"{turnover:.1f}", f"{own[name]:.0%}" if name in own else ""]
            for name, (net, turnover) in growth.items()
        ]
        title = f"Generated market {seed}, half-life {half_life:g} days: expected yearly growth over ucrp, net"
        show_table(title, ["strategy", "growth", "of the knowing rule's", "turnover", "tilt"], rows)
    results = []
    for seed in range(first_seed + 1000, first_seed + 1000 + walks):
        with tempfile.TemporaryDirectory() as folder, quiet():
            api.run(settings := Market.of(seed, worth=0).settings(Path(folder), **common))
            verdicts = pyarrow.csv.read_csv(settings.out / "verdicts.csv").to_pylist()
            results.append({row["strategy"]: row | {"tilt": tilts(settings).get(row["strategy"])} for row in verdicts})
    for name in learners if results else ():
        edges, own = np.array([[result[name][key] for result in results] for key in ("edge", "tilt")])
        claims = sum(result[name]["verdict"] == "evidence of an edge" for result in results)
        say(f"{name} on {walks} markets of noise: {claims} verdicts of an edge, and a tilt on {np.count_nonzero(own)}.")
        say(f"  Its yearly growth less ucrp's: {edges.mean():+.2%} on average, and {edges.min():+.2%} at worst.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
