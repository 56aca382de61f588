"""Simulated books against reality.

With --books: the coefficients fitted on the training days, and the rules' markouts on the later days'
real books beside those on books simulated from the same days' bars. With --bars, or with neither: whether a fixed
rule can get something for nothing from simulated books.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import struct

from hrpm_jax.config import Settings
from hrpm_jax.devices import in_chunks
from hrpm_jax.execution.baselines import Pegged, SubmitAndLeave
from hrpm_jax.execution.env import Child
from hrpm_jax.execution.evaluate import costs_of
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from hrpm_jax.market.matching import MARKET
from hrpm_jax.market.tape import SIDES
from hrpm_jax.report.console import say, show_table
from hrpm_jax.stats.intervals import mean_by_days
from hrpm_jax.workflows.samples import draw_samples, tapes_of
from hrpm_jax.workflows.study import Study

GAINS = ("momentum pacing's gain on twap", "contrarian pacing's gain on twap")


@struct.dataclass
class Pacing:
    """Market orders at twice the even pace after a rise since the open, and half of it after a fall."""

    direction: float
    """1 for momentum, -1 for contrarian."""

    def observe(self, tape, side, order):
        return 2.0 ** (self.direction * jnp.sign(tape.books.mid - tape.books.mid[0]))

    def act(self, seen, book, order, step, remaining):
        return Child(jnp.float32(MARKET), seen * remaining / jnp.maximum(order.deadline - step, 1))


@jax.jit
def _shortfalls(history, params, schedule, days, stocks):
    """Of orders for 0.1% of a day's volume, as the mean of both sides."""
    free = schedule.replace(band=1.0)

    def one_day(day, stock):
        tape = history.tape(jax.random.PRNGKey(7), day, stock)

        def shortfall(rule):
            return jax.vmap(lambda side: costs_of(rule, tape, side, 0.001, params).shortfall_bps)(
                jnp.array(SIDES)
            ).mean()

        twap, momentum, contrarian = jax.vmap(lambda way: shortfall(Pacing(way)))(jnp.array([0.0, 1, -1]))
        pegged = jax.vmap(lambda own: shortfall(Pegged(own)))(
            jax.tree.map(lambda *both: jnp.array(both), schedule, free)
        )
        left = jax.vmap(lambda offset: shortfall(SubmitAndLeave(free, offset)))(jnp.array([0.0, -4]))
        return {
            "twap": twap,
            "half a tick": 0.5e4 / tape.books.mid[0],
            GAINS[0]: twap - momentum,
            GAINS[1]: twap - contrarian,
            "pegged": pegged[0],
            "pegged, with no band": pegged[1],
            "submit_and_leave at the touch, with no band": left[0],
            "submit_and_leave 4 step volatilities behind, with no band": left[1],
        }

    return in_chunks(one_day, 64)(days, stocks)


def leak_figures(study, every=1):
    """The number of stock-days, and each measure's mean with its interval."""
    days, stocks = (indices[::every] for indices in np.nonzero(study.dataset.tradable))
    figures = _shortfalls(study.history, study.execution_params, Schedule.of(study.settings.execution), days, stocks)
    return len(days), {name: mean_by_days(np.asarray(own, np.float64), days) for name, own in figures.items()}


class Case(NamedTuple):
    symbol: str
    rule: str
    size: float
    real: float
    margin: float
    simulated: float

    @property
    def agrees(self):
        return abs(self.simulated - self.real) <= max(0.3 * abs(self.real), 1)


def against_real(study, draws=16):
    """A `Case` for each stock, rule and size, over the validation and test days."""
    train, validation, test = draw_samples(study)
    later, given = validation + test, (study.sizes, study.execution_params)
    simulator, keys = study.simulating(), jax.random.split(jax.random.PRNGKey(0), draws)
    tuned = tuned_rules(train.tapes(), *given, Schedule.of(study.settings.execution))
    rules = {name: tuned[name] for name in ("twap", "pegged")}
    simulated = [evaluate_tuned(rules, tapes_of(simulator, key, later.days, later.stocks), *given) for key in keys]
    on_real = evaluate_tuned(rules, later.tapes(), *given)
    for name in rules:
        real = np.asarray(on_real[name].markout_bps).mean(axis=1)
        drawn = np.mean([costs[name].markout_bps for costs in simulated], axis=(0, 2))
        for stock in np.unique(later.stocks):
            own = later.stocks == stock
            for place, size in enumerate(study.settings.execution.sizes):
                mean, _, high = mean_by_days(real[own, place], later.days[own])
                yield Case(study.dataset.symbols[stock], name, size, mean, high - mean, drawn[own, place].mean())


def main(settings):
    study = Study.open(settings)
    if not settings.books:
        count, figures = leak_figures(study)
        rows = [[name, f"{mean:.2f} ±{high - mean:.2f}"] for name, (mean, _, high) in figures.items()]
        show_table(f"Shortfall on simulated books of {count:,} stock-days", ["", "bp, with a 95% interval"], rows)
        return
    liquidity = study.simulating().liquidity
    rows = [
        [symbol, *(f"{field[stock]:.3g}" for field in liquidity)] for stock, symbol in enumerate(study.dataset.symbols)
    ]
    show_table("Coefficients", ["symbol", *liquidity._fields], rows)
    cases = list(against_real(study))
    rows = [
        [
            *case[:2],
            f"{case.size:.1%}",
            f"{case.real:.2f} ±{case.margin:.2f}",
            f"{case.simulated:.2f}",
            "" if case.agrees else "misses",
        ]
        for case in cases
    ]
    header = ["symbol", "rule", "size", "real books, with a 95% interval", "simulated books", ""]
    show_table("Markout in bp after the training days", header, rows)
    say(f"{sum(case.agrees for case in cases)} of {len(cases)} are within 30% or 1 bp.")


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
