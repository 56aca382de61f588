"""`hrpm pretrain`: train the executor, and compare it with the rules on test days."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.import_paths import import_path
from hrpm_jax.report.console import say
from hrpm_jax.report.execution import read_deployment, show_execution
from hrpm_jax.report.page import write_report
from hrpm_jax.runs.folder import locked
from hrpm_jax.runs.writing import write_parquet
from hrpm_jax.workflows.behaviour import episodes_table, policy_table
from hrpm_jax.workflows.comparison import admit, compare_executors, rules_table, write_execution
from hrpm_jax.workflows.executor import train_executor
from hrpm_jax.workflows.samples import Samples, draw_samples
from hrpm_jax.workflows.saved_executor import load_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.trained import require_test_days


def pretrain(
    settings: Settings,
    executors: Mapping[str, Executor] | None = None,
    *,
    encoder: Any = None,
    head: Any = None,
    features: Any = None,
    reward: Any = None,
) -> pa.Table:
    """Train `settings.seeds` executors in `settings.out`. Returns the rows of `execution.parquet`.

    Your own `executors` join the table by name. The other arguments set the settings of `execution` that have their
    names, from the module or function itself.
    """
    if settings.executor:
        raise SettingsError("executor names a trained executor, so there is nothing for pretrain to do")
    parts = {"encoder": encoder, "head": head, "features": features, "reward": reward}
    paths = {name: import_path(f"execution.{name}", part) for name, part in parts.items() if part is not None}
    study = Study.open(config.override(settings, {"execution": paths}))
    samples = draw_samples(study)
    admit(executors or {}, samples.test)
    with locked(study.settings.out):
        return pretrain_in(study, samples, own=executors)


def pretrain_in(
    study: Study, samples: Samples, report: bool = True, own: Mapping[str, Executor] | None = None
) -> pa.Table:
    require_test_days(study.settings)
    train_executor(study, samples)
    saved = load_executor(out := study.settings.out, study)
    execution = compare_executors(saved, samples.test, own)
    write_parquet(policy_table(study, saved.executor, samples.test), out / "policy.parquet")
    write_parquet(episodes_table(study, saved.executor, samples.test), out / "episodes.parquet")
    write_parquet(rules_table(saved), out / "rules.parquet")
    execution = write_execution(execution, out)
    show_execution(execution, read_deployment(out))
    if report and (out / "verdicts.csv").exists():
        say(f"report.html is still the last backtest's. `hrpm backtest --out {out}` writes it again, with this table.")
    elif report:
        write_report(out)
    return execution
