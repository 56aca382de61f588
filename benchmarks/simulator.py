"""Simulated books against reality.

With --books: the coefficients fitted on the training days, and the rules' markouts on the later days'
real books beside those on books simulated from the same days' bars. With --bars: whether a fixed rule
can get something for nothing from simulated books.
"""

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import struct

from hrpm_jax.config import Settings
from hrpm_jax.devices import in_chunks
from hrpm_jax.execution.evaluate import costs_of, evaluate, over_tapes
from hrpm_jax.execution.orders import Child
from hrpm_jax.execution.rules import Twap
from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from hrpm_jax.market.matching import MARKET, match
from hrpm_jax.market.tape import facing
from hrpm_jax.report.console import show_table
from hrpm_jax.stats.intervals import mean_by_days
from hrpm_jax.workflows.samples import draw_samples, tapes_of
from hrpm_jax.workflows.study import Study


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
def giveaways(history, terms, days, stocks):
    """Each stock-day's momentum and contrarian gains on TWAP, and the markout and fills of resting, in bp."""

    def one_day(day, stock):
        tape = history.tape(jax.random.PRNGKey(7), day, stock)

        def on(tape, side):
            twap, *paced = (
                costs_of(rule, tape, side, 0.001, terms).shortfall_bps for rule in (Twap(), Pacing(1), Pacing(-1))
            )
            books = facing(tape.books, side)
            fill = jax.vmap(match, (0, 0, None))(books, books.bids.price[:, 0], 0.01 * tape.step_volume)
            later = books.mid[jnp.minimum(jnp.arange(tape.steps + 1) + terms.mark_steps, tape.steps)]
            cost = (fill.premium + fill.quantity * (books.mid - later))[:-1].sum() * 1e4
            return jnp.stack(
                [
                    twap - paced[0],
                    twap - paced[1],
                    cost / tape.step_volume,
                    fill.quantity[:-1].sum() / tape.step_volume,
                ]
            )

        return over_tapes(on, jax.tree.map(lambda field: field[None], tape)).mean(axis=(0, 1))

    return in_chunks(one_day, 64)(days, stocks)


def leak_figures(study, every=1):
    """Mean gains of momentum and contrarian pacing, and the mean markout of resting at the touch."""
    days, stocks = (indices[::every] for indices in np.nonzero(study.dataset.tradable))
    momentum, contrarian, cost, filled = np.asarray(
        giveaways(study.history, study.terms, days, stocks), np.float64
    ).mean(axis=0)
    return len(days), momentum, contrarian, cost / filled


def against_real(study, draws=16):
    """Rows of rule, size, real markout and simulated markout, over the validation and test days."""
    train, validation, test = draw_samples(study)
    later = validation + test
    days, stocks = later.days, later.stocks
    key = jax.random.PRNGKey(0)
    simulator = study.simulating()
    simulated = [tapes_of(simulator, draw, days, stocks) for draw in jax.random.split(key, draws)]
    passive = tuned_rules(train.tapes(), study.sizes, study.terms)["passive"]
    for name, run, rule in (("twap", evaluate, Twap()), ("passive", evaluate_tuned, passive)):
        real, *drawn = (
            np.asarray(run(rule, tapes, study.sizes, study.terms).markout_bps).mean(axis=1)
            for tapes in (later.tapes(), *simulated)
        )
        for place, size in enumerate(study.settings.execution.sizes):
            mean, _, high = mean_by_days(real[:, place], days)
            yield [name, f"{size:.1%}", f"{mean:.2f} ±{high - mean:.2f}", f"{np.mean(drawn, axis=(0, 1))[place]:.2f}"]


def main(settings):
    study = Study.open(settings)
    if not settings.books:
        count, *figures = leak_figures(study)
        names = ("momentum's gain on TWAP", "contrarian's gain on TWAP", "markout of resting at the touch")
        rows = [[name, f"{figure:.2f}"] for name, figure in zip(names, figures, strict=True)]
        show_table(f"Simulated books of {count:,} stock-days", ["measure", "bp"], rows)
        return
    liquidity = study.simulating().liquidity
    rows = [
        [symbol, *(f"{field[stock]:.3g}" for field in liquidity)] for stock, symbol in enumerate(study.dataset.symbols)
    ]
    show_table("Coefficients, for turnover in the books' own units", ["symbol", *liquidity._fields], rows)
    header = ["rule", "size", "real books, with a 95% interval", "simulated books"]
    show_table("Markout in bp after the training days", header, against_real(study))


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
