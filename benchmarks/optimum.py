"""Both learners on a generated market whose optimum is known exactly, by dynamic programming.

At each step, independently: the spread is narrow or wide; the queues lean one way, and the mid then drifts
that way by `drift`; and with even odds a few lots reach an order resting at the touch. Orders last one step.
"""

import itertools
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hrpm_jax.config import Settings, override
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.baselines import BySize, Twap
from hrpm_jax.execution.env import Child, ExecutionParams, Order
from hrpm_jax.execution.evaluate import over_tapes
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.execution.tuning import tuned_rules
from hrpm_jax.market.tape import Book, Flow, Levels, Tape
from hrpm_jax.market.wide import Wide
from hrpm_jax.report.console import show_table
from hrpm_jax.stats.gates import Trials
from hrpm_jax.workflows.loop import Course, check_updates, train_cohort

STEPS, QUANTITY, REACHING = 24, 240, 6
STEP_VOLUME, STEP_VOLATILITY = 100.0, 4.0
HALF_SPREADS, LEANS = (1, 3), (-1, 1)
SIZE = QUANTITY / (STEP_VOLUME * STEPS)
PARAMS = ExecutionParams(jnp.int32(0), jnp.int32(10), jnp.float32(1), STEPS, keep_queue=False)
SETTINGS = override(
    Settings(),
    {
        "execution": {
            "sizes": [SIZE],
            "band": 1,
            "n_quantities": 11,
            "largest_multiple": 12,
            "learning_rate": 0.01,
            "weight_decay": 0.05,
            "grid_points": 16,
            "grid_samples": 8,
            "windows": 32,
            "updates": 1000,
        },
        "replay": {"updates": 30_000, "learning_rate": 0.002},
    },
)


def market(days, drift, seed):
    rng, shape = np.random.default_rng(seed), (days, STEPS + 1)
    half, lean = rng.choice(HALF_SPREADS, shape)[..., None], rng.choice(LEANS, shape)[..., None]
    change = drift * lean + rng.choice([-2, 2], shape)[..., None]
    mid = 10_000 + change.cumsum(axis=1) - change
    level = np.arange(5)

    def side(sign):
        price, size = mid + sign * half * (1 + 2 * level), (1000 - sign * 500 * lean) + 0 * level
        traded = (size + REACHING) * rng.integers(2, size=shape)[..., None] * (level == 0)
        return (Levels(price.astype(np.float32), lots.astype(np.int32)) for lots in (size, traded))

    (bids, sold), (asks, bought) = side(-1), side(1)
    books = Book(mid[..., 0].astype(np.float32), 2.0 * half[..., 0].astype(np.float32), bids, asks)
    flow = Flow.of(books, sold, bought, bids.size - sold.size, asks.size - bought.size)
    rest = (
        np.zeros(STEPS + 1),
        0,
        STEPS,
        Wide.of(1.0),
        STEP_VOLUME,
        STEP_VOLATILITY,
        np.linspace(0, 1, STEPS + 1),
        0,
        False,
    )
    stacked = jax.tree.map(lambda field: jnp.broadcast_to(jnp.asarray(field), (days, *np.shape(field))), rest)
    return jax.device_put(Tape(books, flow, None, *stacked))


def solve(drift):
    """The least expected markout per lot, and its policy: a table of the lots to rest and to cross with."""
    lots, pace = np.arange(QUANTITY + 1), STEP_VOLATILITY / STEP_VOLUME
    to_go = np.mean(HALF_SPREADS) * lots + pace * lots**2
    table = np.zeros((STEPS + 1, 2, 2, QUANTITY + 1, 2), np.float32)

    def after(costs):
        """[lots left, lots filled]"""
        return np.where(lots[None] <= lots[:, None], costs[lots[:, None] - lots[None]], np.inf)

    for step in reversed(range(STEPS)):
        best = []
        for wide, up in itertools.product(range(2), repeat=2):
            half, gain = HALF_SPREADS[wide], drift * LEANS[up]
            resting = (after(to_go) + (-half - gain) * lots + to_go[:, None])[:, : REACHING + 1] / 2
            crossing = after(resting.min(axis=1)) + (half - gain) * lots + pace * lots**2
            crossed = crossing.argmin(axis=1)
            table[step, wide, up] = np.column_stack([resting.argmin(axis=1)[lots - crossed], crossed])
            best.append(crossing.min(axis=1))
        to_go = np.mean(best, axis=0)
    return to_go[-1] / QUANTITY, Optimal(jnp.asarray(table))


@struct.dataclass
class Optimal:
    table: jax.Array

    def observe(self, tape, side, order):
        return None

    def act(self, seen, book, order, step, remaining):
        wide, up = book.tick > 2, book.bids.size[0] > book.asks.size[0]
        return Child(book.bids.price[0], *self.table[step, wide * 1, up * 1, jnp.round(remaining).astype(int)])


@jax.jit
def trial(executor, tapes):
    """The mean markout per lot, and the share of the lots taken when the queues leaned the order's way."""

    def on(tape, side):
        outcome, results = rollout(executor, tape, side, Order(jnp.int32(QUANTITY), 0, STEPS), PARAMS)
        leaning = side * (tape.books.bids.size[:, 0] - tape.books.asks.size[:, 0]) > 0
        return outcome.markout / QUANTITY, (results.fill.taken * leaning).sum(), results.fill.taken.sum()

    markout, leaning, taken = jax.tree.map(jnp.mean, over_tapes(on, tapes))
    return markout, leaning / taken


def trained(learner, settings, training_set, pegged):
    """One seed that starts from the tuned rule, with its checkpoint chosen as `pretrain` chooses it."""
    rule = BySize(training_set.sizes, jax.tree.map(lambda field: np.asarray(field)[None], pegged))
    training_set = training_set.under(Policy.of(settings.execution, rule))
    own, build = (settings.execution, GridLearner) if learner == "grid" else (settings.replay, ReplayLearner)
    with tempfile.TemporaryDirectory() as folder:
        course = Course(Path(folder) / "executor.npz", [0], check_updates(own.updates, 10), 1.0, {}, trials=Trials())
        return Bdq(training_set.policy, train_cohort(lambda _: [build.of(own, training_set)], course).best)


def learned(learner, drift):
    training_set = TrainingSet.of(SETTINGS, market(2000, drift, 0), market(500, drift, 1), PARAMS, 1)
    return trained(learner, SETTINGS, training_set, tuned(drift)["pegged"])


def tuned(drift):
    rules = tuned_rules(market(500, drift, 0), np.float32([SIZE]), PARAMS, Schedule.of(SETTINGS.execution))
    return jax.tree.map(lambda field: field[0], rules)


def judge(executor, drift):
    """On unseen days: the markout, the share of the optimum's saving over TWAP, and the share taken on the lean."""
    tapes = market(20_000, drift, 2)
    (own, leaning), (twap, _), (best, _) = (trial(each, tapes) for each in (executor, Twap(), solve(drift)[1]))
    return float(own), float((twap - own) / (twap - best)), float(leaning)


if __name__ == "__main__":
    for drift in (2, 0):
        exact, optimal = solve(drift)
        executors = {"optimum": optimal, "twap": Twap(), **{name: tuned(drift)[name] for name in ("passive", "pegged")}}
        executors |= {name: learned(name, drift) for name in ("grid", "replay")}
        rows = [
            [name, *map(format, judge(executor, drift), (".3f", ".1%", ".1%"), strict=True)]
            for name, executor in executors.items()
        ]
        title = f"Generated market with a drift of {drift}. The optimum's expected markout is {exact:.3f}."
        show_table(title, ["executor", "markout", "share of the best saving", "taken on the lean"], rows)
