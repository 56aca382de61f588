"""`hrpm train`: train the allocator on an executor's costs."""

from dataclasses import replace
from typing import Any

import numpy as np

from hrpm_jax.allocation.brokers import CurveBroker
from hrpm_jax.allocation.reinforce import Reinforce
from hrpm_jax.config import Settings
from hrpm_jax.data.split import require_days
from hrpm_jax.errors import SettingsError
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.report.console import show_table
from hrpm_jax.runs.folder import check_stage, claim_stage, locked, read_stages
from hrpm_jax.workflows.executor import SavedExecutor, executor_identity, load_executor
from hrpm_jax.workflows.loop import Training, check_updates, train_learner
from hrpm_jax.workflows.pretrain import pretrain_in
from hrpm_jax.workflows.samples import Samples, draw_samples
from hrpm_jax.workflows.study import Study


def train(settings: Settings) -> Training:
    """Train `settings.seeds` allocators in `settings.out`, over `settings.executor` or the folder's own.

    If there is neither, an executor is pre-trained first.
    """
    study = Study.open(settings)
    check_allocation(study)
    with locked(study.settings.out):
        return train_in(study)


def check_allocation(study: Study) -> None:
    """Refuse, before anything is trained, what would stop the allocator."""
    portfolio, dataset = study.settings.portfolio, study.dataset
    period = portfolio.holding_days + 1
    require_days(study.split, dataset.dates, (portfolio.window_days + period, period, 2), "the allocator")
    lot_prices = np.where(dataset.tradable, dataset.prices[..., 3], np.nan) * study.settings.market.lot
    if portfolio.capital > MOST_HELD * np.nanmin(lot_prices[study.split.test.start : study.split.test.stop]):
        raise SettingsError(f"portfolio.capital would buy more than {MOST_HELD:,} lots of a stock; raise market.lot")
    if portfolio.capital < np.nanmin(lot_prices):
        raise SettingsError(
            f"portfolio.capital does not buy one lot of any stock; the cheapest is {np.nanmin(lot_prices):.6g}"
        )
    check_stage(study.settings.out, "allocator", allocator_identity(study))


def allocator_identity(study: Study) -> dict[str, Any]:
    execution = study.settings.execution
    window = {f"execution.{name}": getattr(execution, name) for name in ("window_start_minutes", "window_minutes")}
    return study.identity("market", "portfolio") | window


def train_in(study: Study) -> Training:
    settings = study.settings
    samples = draw_samples(study)
    saved = _executor_for(study, samples)
    identity = allocator_identity(study) | {"executor": saved.fingerprint}
    claim_stage(settings.out, "allocator", identity, settings=study.saved_settings(), provenance=study.provenance)
    broker = CurveBroker.measure(saved.executor, samples.train.tapes, study.terms)
    learner = Reinforce.of(settings.portfolio, study.history, broker, study.split)
    marks = check_updates(settings.portfolio.updates, settings.checks)
    training = train_learner(learner, study.seeds, marks, settings.portfolio.evidence, settings.out / "allocator.npz")
    curve = training.curve
    rows = [
        [str(seed), str(marks[check]), f"{score:.3f}", f"{untrained:.3f}"]
        for seed, check, score, untrained in zip(
            study.seeds, curve.chosen, curve.chosen_score, curve.score[0], strict=True
        )
    ]
    title = "The allocator's mean reward on validation days: a period's return in percent, plus the entropy bonus."
    show_table(title, ["seed", "chosen update", "reward", "untrained"], rows)
    return training


def _executor_for(study: Study, samples: Samples) -> SavedExecutor:
    settings = study.settings
    if settings.executor:
        return load_executor(settings.executor, study)
    held = read_stages(settings.out).get("executor", {}).get("identity", {})
    pretraining = replace(
        study, settings=replace(settings, seed=held.get("seed", settings.seed), seeds=held.get("seeds", 1))
    )
    check_stage(settings.out, "executor", executor_identity(pretraining))
    if not (settings.out / "execution.parquet").exists():
        pretrain_in(pretraining, samples)
    return load_executor(settings.out, study)
