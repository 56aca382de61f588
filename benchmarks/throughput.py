"""The kernels that the commands run, beside this run's matrix-product rate.

The tapes are simulated 780-step, 10-level days of the built-in market, and the allocators train on 23 generated
stocks. For figures per core, run it under `taskset -c 0`.
"""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro

from benchmarks.inputs import raw_bars
from benchmarks.timing import compiled, report
from hrpm_jax import devices
from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.portfolio import all_cash
from hrpm_jax.allocation.reinforce import Reinforce
from hrpm_jax.config import Settings
from hrpm_jax.data.builtin import builtin_bars
from hrpm_jax.data.dataset import assemble
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.agents.grid import GridLearner
from hrpm_jax.execution.agents.replay import ReplayLearner
from hrpm_jax.execution.agents.training_set import TrainingSet
from hrpm_jax.execution.baselines import Passive, Pegged
from hrpm_jax.execution.evaluate import order_of_size, tapes_in_flight
from hrpm_jax.execution.rollout import rollout
from hrpm_jax.execution.schedule import Schedule
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.runs.folder import PORTFOLIO_IN_FORMAT_3
from hrpm_jax.workflows.samples import Sample
from hrpm_jax.workflows.study import Study

KEY, SETTINGS = jax.random.PRNGKey(0), Settings()
RULE = Passive(Schedule.of(SETTINGS.execution), *np.float32([0, 2, 0.25]))
"""Its limit price and size depend on each order's own progress, so no match is shared."""
PEGGED = Pegged(RULE.schedule, *np.float32([-1, 32, 1, 0.8, 0.8]))
COLUMNS = {
    "unit": ("unit", 1, ""),
    "per second": ("per_second", 1, ",.0f"),
    "episodes a second": ("episodes_per_second", 1, ",.0f"),
    "matmul FLOP each": ("flop_each", 1, ",.0f"),
    "spread": ("spread", 1, ".0%"),
    "compile, s": ("compile_seconds", 1, ".1f"),
    "peak MB": ("peak_bytes", 1e-6, ",.0f"),
}


def work_orders(executor, tapes, sides, sizes, params):
    def one_tape(tape, side, sizes):
        return jax.vmap(lambda size: rollout(executor, tape, side, order_of_size(tape, size, params), params)[0])(sizes)

    return devices.spread(one_tape, tapes_in_flight(tapes, sizes.shape[1]))(tapes, sides, sizes)


_PAPER = replace(SETTINGS.portfolio, **PORTFOLIO_IN_FORMAT_3)


class Kernels:
    """Each method times one kernel with about `episodes` in flight, checks its results, and gives a row."""

    def __init__(self, repeats):
        self.repeats, self.rng = repeats, np.random.default_rng(0)
        self.study, wide = (Study.of(SETTINGS, assemble(bars)) for bars in (builtin_bars(), raw_bars(1500, 23)))
        self.arena = Arena.of(SETTINGS.portfolio, wide.history, CurveBroker.costless(), wide.split)
        self.steps, tapes = self.study.execution_params.span, self._sample(256).dealt
        self.training_set, self.network = TrainingSet.of(SETTINGS, tapes, tapes, self.study.execution_params, 8), None

    def _sample(self, count):
        return Sample(self.study, self.rng.integers(30, 1500, count), self.rng.integers(8, size=count))

    def _time(self, name, unit, episodes, each, function, *arguments):
        row, result = compiled(name, unit, episodes * each, self.repeats, function, *arguments)
        return row | {"episodes_per_second": row["per_second"] / each}, result

    def _train(self, name, unit, learner, seeds, updates, each, in_flight):
        cohort = Cohort.of([learner], range(seeds))
        episodes = seeds * updates * learner.footprint.episodes
        row, (state, loss) = self._time(name, unit, episodes, each, Cohort.advance, cohort, cohort.init(), updates)
        assert (state.update == updates).all() and np.isfinite(loss).all()
        return row | {"episodes": in_flight}, state

    def matmul(self):
        size = 2048 if jax.default_backend() == "cpu" else 8192
        matrices = devices.dealt(
            lambda rows: self.rng.standard_normal((len(rows), size, size), np.float32), jax.device_count()
        )
        square = devices.spread(lambda matrix: jnp.matmul(matrix, matrix, precision="highest"), 1, gather=False)
        return compiled("matmul_flops", "float32 FLOP", 2 * matrices.size * size, self.repeats, square, matrices)[0]

    def simulation(self, episodes):
        def totals_of(history, days, stocks):
            def one(day, stock):
                tape = history.tape(KEY, day, stock)
                return sum(field.astype(jnp.float32).mean() for field in jax.tree.leaves((tape.books, tape.flow)))

            return devices.spread(one, tapes_in_flight(self.training_set.validation))(days, stocks)

        sample = self._sample(episodes)
        arguments = totals_of, self.study.history, sample.days, sample.stocks
        row, totals = self._time("simulated_book_steps", "book and trades", episodes, self.steps, *arguments)
        assert (totals > 0).all()
        return row | {"episodes": episodes}

    def grid(self, episodes=64):
        seeds = -(-episodes // 4096)
        windows = max(1, episodes // seeds // SETTINGS.execution.grid_samples)
        learner = GridLearner.of(replace(SETTINGS.execution, windows=windows), self.training_set)
        updates, in_flight = max(1, 160 // max(windows, 8)), seeds * learner.footprint.episodes
        row, state = self._train("learner_states", "state, all actions", learner, seeds, updates, self.steps, in_flight)
        self.network = self.network or Bdq.of(
            self.training_set.policy, jax.tree.map(lambda field: np.asarray(field)[0], state.params)
        )
        return row

    def replay(self, episodes=128):
        episodes, seeds = min(episodes, 2**16), jax.device_count()
        learner = ReplayLearner.of(
            replace(SETTINGS.replay, episodes=episodes, batch=min(4 * episodes, 2**16)), self.training_set
        )
        each, updates = self.steps * learner.rule.batch / episodes, max(2, 2**15 // max(episodes, 128))
        return self._train("replay_samples", "gradient sample", learner, seeds, updates, each, episodes * seeds)[0]

    def orders(self, name, executor, episodes, shared):
        shared = min(shared, episodes)
        sample = self._sample(episodes // shared)
        tapes = sample.dealt if len(sample) >= jax.device_count() else jax.device_put(sample.tapes())
        sizes = np.float32(10 ** self.rng.uniform(-3, -1, (len(tapes.first), shared)))
        arguments = (
            jax.device_put(executor),
            tapes,
            self.rng.choice([-1, 1], len(sizes)),
            sizes,
            self.study.execution_params,
        )
        row, outcome = self._time(name, "order step", sizes.size, self.steps, work_orders, *arguments)
        assert not outcome.unfilled.any() and np.isfinite(outcome.markout).all()
        return row | {"episodes": sizes.size}

    def matching(self, episodes, shared=256):
        return self.orders("matching_steps" + f"_{shared}_to_a_tape" * (shared != 256), RULE, episodes, shared)

    def policy(self, episodes, shared=256):
        row = self.orders("policy_steps" + f"_{shared}_to_a_tape" * (shared != 256), self.network, episodes, shared)
        layers = self.network.params["params"].items()
        weights = {name: sum(2 * leaf.size for leaf in jax.tree.leaves(own) if leaf.ndim == 4) for name, own in layers}
        return row | {"useful_flop": weights.pop("encoder") / shared + sum(weights.values())}

    def ledger(self, episodes):
        periods = 8

        def wealth(arena, starts, targets):
            def episode(start, targets):
                def step(held, row):
                    return arena.period_from(held, *row, 0.0)

                days = start + arena.period * jnp.arange(periods)
                return jax.lax.scan(step, all_cash(arena.capital, arena.stocks), (days, targets))[0].cash.high

            return devices.spread(episode, devices.in_flight(arena.bytes_per_decision(0, 0), "a period"))(
                starts, targets
            )

        targets = np.float32(self.rng.dirichlet(np.ones(self.arena.stocks + 1), (episodes, periods)))
        arguments = wealth, self.arena, self.rng.integers(30, 1400, episodes), targets
        row, cash = self._time("ledger_steps", "rebalance of 23 stocks", episodes, periods, *arguments)
        assert (cash >= 0).all()
        return row | {"episodes": episodes}

    def allocator(self, episodes=256):
        own, seeds = (
            replace(_PAPER, episodes=max(1, episodes // _PAPER.samples)),
            jax.device_count(),
        )
        learner = Reinforce.of(replace(SETTINGS, portfolio=own), self.arena)
        updates, in_flight = max(1, 2**13 // max(episodes, 256)), learner.footprint.episodes * seeds
        return self._train(
            "allocator_decisions", "decision on 23 stocks", learner, seeds, updates, own.periods, in_flight
        )[0]


def measure(kernels, episodes, learner_scale):
    rows = [kernels.matmul(), kernels.simulation(episodes // 32), kernels.grid(), kernels.replay()]
    rows += [
        kernels.matching(episodes),
        kernels.orders("pegged_steps", PEGGED, episodes, 256),
        kernels.policy(episodes),
    ]
    rows += [
        each(max(episodes // 32, 1) * shared, shared)
        for each in (kernels.matching, kernels.policy)
        for shared in (8, 1)
    ]
    rows += [kernels.ledger(episodes), kernels.allocator()]
    if learner_scale:
        for kernel, usual in ((kernels.grid, 64), (kernels.replay, 128), (kernels.allocator, 256)):
            row = kernel(usual * learner_scale)
            rows.append(row | {"name": f"{row['name']}_x{learner_scale}"})
    return [row | {"flop_each": rows[0]["per_second"] / row["per_second"]} for row in rows]


def main(json: Path | None = None, episodes: int | None = None, learner_scale: int | None = None, repeats: int = 5):
    """Measure, print, and with --json also write a list of {name, per_second, ...}.

    Args:
        json: Where to write the results.
        episodes: Orders in flight at 256 to a tape. None is 8,192 for each CPU core, and 131,072 for an accelerator.
        learner_scale: Also time the three learners on batches this many times their usual size.
        repeats: Timed calls of each kernel, after one to warm up. The median is reported.
    """
    episodes = max(episodes or jax.device_count() * (8192 if jax.default_backend() == "cpu" else 2**17), 256)
    rows = measure(Kernels(repeats), episodes, learner_scale)
    report("Kernels, on simulated books", rows, COLUMNS, json)
    return rows


if __name__ == "__main__":
    tyro.cli(main)
