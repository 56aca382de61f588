"""`hrpm pretrain`: train the executor, and compare it with the rules on test days."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from hrpm_jax.config import Settings
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.agents.bdq import Bdq, Policy
from hrpm_jax.execution.evaluate import Costs, evaluate
from hrpm_jax.execution.tuning import evaluate_tuned, tuned_rules
from hrpm_jax.report.console import progress_bar
from hrpm_jax.report.execution import show_execution
from hrpm_jax.report.page import write_report
from hrpm_jax.runs.folder import locked
from hrpm_jax.runs.writing import write_parquet
from hrpm_jax.workflows.behaviour import episodes_table, policy_table
from hrpm_jax.workflows.executor import load_executor, train_executor
from hrpm_jax.workflows.samples import Sample, Samples, draw_samples
from hrpm_jax.workflows.study import Study

_MOST_TUNING_TAPES = 256


def pretrain(settings: Settings) -> pa.Table:
    """Train `settings.seeds` executors in `settings.out`. Returns the rows of `execution.parquet`."""
    if settings.executor:
        raise SettingsError("executor names a trained executor, so there is nothing for pretrain to do")
    study = Study.open(settings)
    with locked(study.settings.out):
        return pretrain_in(study, draw_samples(study))


def pretrain_in(study: Study, samples: Samples, report: bool = True) -> pa.Table:
    training = train_executor(study, samples)
    execution = compare_executors(study, training.best, samples)
    out = study.settings.out
    executor = load_executor(out, study).executor
    write_parquet(policy_table(study, executor, samples.test), out / "policy.parquet")
    write_parquet(episodes_table(study, executor, samples.test), out / "episodes.parquet")
    write_parquet(execution, out / "execution.parquet")
    if report and not (out / "verdicts.csv").exists():  # a backtest's page already has all of this
        write_report(out)
    show_execution(execution, None)
    return execution


def compare_executors(study: Study, params: Any, samples: Samples) -> pa.Table:
    """Every seed of the learned executor and every rule, on each test day, side and size.

    The rules are tuned on training and validation days.
    """
    policy, given = (
        Policy.of(study.settings.execution),
        dict[str, Any](sizes=study.sizes, params=study.execution_params),
    )
    seeds = study.settings.seed_range()
    networks = (Bdq(policy, jax.tree.map(itemgetter(place), params)) for place in range(len(seeds)))
    with progress_bar("Comparing executors", 2) as tick:
        tuning = (samples.train + samples.validation).spread_out(_MOST_TUNING_TAPES)
        rules = tuned_rules(jax.device_put(tuning.tapes()), **given, schedule=policy.actions.schedule)
        tick(1)
        measures = [*(partial(evaluate, own, **given) for own in networks), partial(evaluate_tuned, rules, **given)]
        *learned, of_rules = samples.test.costs(*measures)
        tick(1)
    tables = [_rows(study, samples.test, "bdq", *each) for each in zip(seeds, learned, strict=True)]
    return pa.concat_tables(tables + [_rows(study, samples.test, name, seeds[0], of_rules[name]) for name in rules])


def _rows(study: Study, sample: Sample, executor: str, seed: int, costs: Costs) -> pa.Table:
    tape, side, size = np.indices(costs.markout_bps.shape).reshape(3, -1)
    return pa.table(
        {
            "executor": pa.repeat(executor, len(tape)),
            "seed": np.full(len(tape), seed),
            "symbol": np.array(study.dataset.symbols)[sample.stocks[tape]],
            "date": study.dataset.dates[sample.days[tape]],
            "side": np.array(["buy", "sell"])[side],
            "size_adv": np.array(study.settings.execution.sizes)[size],
            **{
                name: np.asarray(values, np.result_type(values.dtype, np.int64)).ravel()
                for name, values in costs._asdict().items()
            },
            "book": np.where(sample.real[tape], "real", "simulated"),
        }
    )
