"""`hrpm evaluate`: a run's executors on other books, for monitoring and transfer."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hrpm_jax import config
from hrpm_jax.config import EVALUATION_SETTINGS, Settings
from hrpm_jax.data.account import Account
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.sources import read_sources
from hrpm_jax.data.split import Split, days_between
from hrpm_jax.errors import DataError, SettingsError
from hrpm_jax.execution.env import ExecutionParams
from hrpm_jax.execution.rollout import Executor
from hrpm_jax.market.bars import extra_scales
from hrpm_jax.market.history import build_history
from hrpm_jax.report.console import say
from hrpm_jax.report.execution import read_deployment, show_execution
from hrpm_jax.report.page import write_evaluation_report
from hrpm_jax.report.tables import counted
from hrpm_jax.runs.folder import DEPLOYMENT, check_stage, claim_stage, executor_folder, locked
from hrpm_jax.runs.writing import write_json, write_parquet
from hrpm_jax.workflows.comparison import admit, compare_executors, rules_table, write_execution
from hrpm_jax.workflows.executor import executor_identity
from hrpm_jax.workflows.inherit import evaluating
from hrpm_jax.workflows.look_ahead import check_own_features
from hrpm_jax.workflows.samples import Sample, draw_samples
from hrpm_jax.workflows.saved_executor import SavedExecutor, load_executor
from hrpm_jax.workflows.study import Study, start


def evaluate(settings: Settings, executors: Mapping[str, Executor] | None = None) -> pa.Table:
    """Score the executors of the run `settings.executor`, and your own. Returns the rows of `execution.parquet`.

    Every real book counts, but for those on which the run was trained or chosen.
    """
    study = _open(settings)
    settings, run = study.settings, study.settings.executor
    assert run is not None
    saved = load_executor(run, study)
    identity = executor_identity(study) | {"executor": saved.fingerprint}
    check_stage(settings.out, "evaluation", identity)
    sample, provenance = _unseen_books(study, saved)
    say(provenance)
    check_own_features(sample)
    admit(executors or {}, sample)
    with locked(settings.out):
        execution, deployment = compare_executors(saved, sample, executors), read_deployment(run)
        claim_stage(settings.out, "evaluation", identity, settings=study.saved_settings(), provenance=provenance)
        execution = write_execution(execution, settings.out)
        write_parquet(rules_table(saved), settings.out / "rules.parquet")
        if deployment:
            write_json(deployment, settings.out / DEPLOYMENT)
        write_evaluation_report(settings.out)
    show_execution(execution, deployment, "evaluation")
    return execution


def _open(settings: Settings) -> Study:
    """A study all of whose days are test days."""
    if not (settings.executor and settings.books) or settings.out == Settings.out:
        raise SettingsError("evaluate needs --run, a trained run's folder, with --books and --out")
    settings = replace(settings, executor=executor_folder(settings.executor))
    _refuse_unused(settings)
    settings, account = start(settings), Account()
    dataset = assemble(*read_sources(settings, account))
    say("\n".join(account.summary()))
    days = days_between(dataset.dates, settings.split)
    if not (dataset.tradable & (dataset.book_index >= 0))[days.start : days.stop].any():
        raise DataError(
            "no book can be traded between split.start and split.end. A stock needs an earlier day, of books or bars, "
            "for its usual volume and volatility"
        )
    history = replace(build_history(dataset, settings, extra_scales(dataset, days)), simulates=False)
    return Study(settings, dataset, Split(days, days, days), history, ExecutionParams.of(settings, history))


def _refuse_unused(settings: Settings) -> None:
    assert settings.executor is not None
    given, usual = config.to_dict(settings), config.to_dict(evaluating(settings.executor))
    for section in given.keys() - EVALUATION_SETTINGS:
        pairs = {section: (given[section], usual[section])}
        if isinstance(given[section], dict):
            pairs = {f"{section}.{name}": (value, usual[section][name]) for name, value in given[section].items()}
        for name, (own, other) in pairs.items():
            if own != other and name not in EVALUATION_SETTINGS:
                raise SettingsError(f"{name} would change nothing in an evaluation, which trains and tunes nothing")


def _unseen_books(study: Study, saved: SavedExecutor) -> tuple[Sample, str]:
    """The stock-days to score, and what a reader must know of them."""
    sample = draw_samples(study).test
    seen = saved.seen_test_books(study)[sample.days, sample.stocks]
    if not len(sample := sample[sample.real & ~seen]):
        raise DataError("the run was trained or chosen on every one of these books, so give it others")
    dates = study.dataset.dates[np.unique(sample.days)]
    lines = [
        f"Your data: {len(sample):,} stock-days of real books, of {counted(len(set(sample.stocks)), 'stock')}.",
        f"Days: {dates[0]} to {dates[-1]}.",
        *[f"The {seen.sum():,} stock-days on which the run was trained or chosen are left out."] * bool(seen.any()),
        *study.assumptions,
    ]
    return sample, "\n".join(lines)
