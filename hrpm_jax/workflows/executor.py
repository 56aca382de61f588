"""A run's executor: training it, and loading it back."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.errors import DataError, RunError
from hrpm_jax.execution.bdq import Bdq, Policy
from hrpm_jax.execution.grid import GridLearner
from hrpm_jax.execution.practice import Practice
from hrpm_jax.execution.replay import ReplayLearner
from hrpm_jax.runs import checkpoints
from hrpm_jax.runs.folder import checkpoint_path, claim_stage, read_stages
from hrpm_jax.workflows.loop import Training, check_updates, load_best, train_learner
from hrpm_jax.workflows.samples import Samples
from hrpm_jax.workflows.study import Study

_MARKET_SETTINGS = ("lot", "pace_charge", "session_minutes", "price_limit")
"""Those that an executor's training depends on."""


class SavedExecutor(NamedTuple):
    executor: Bdq
    """The seed with the best validation markout."""
    stage: dict[str, Any]
    """Its entry in the manifest."""

    @property
    def fingerprint(self) -> str:
        return checkpoints.fingerprint(self.executor)

    def seen_test_books(self, study: Study) -> np.ndarray:
        """A [day, stock] mask of the test days' real books on which it was trained or chosen."""
        dataset, seen = study.dataset, self.stage["real_books"]
        mask = np.column_stack([np.isin(dataset.dates.astype(str), seen.get(symbol, [])) for symbol in dataset.symbols])
        return mask & (dataset.book_index >= 0) & np.isin(np.arange(len(mask)), study.split.test)[:, None]

    def note(self, study: Study) -> str:
        """What a reader must know of an executor from another run."""
        if not study.settings.executor:
            return ""
        days = self.stage["identity"]
        return (
            f"The executor comes from another run. It was trained on {days['training days']} and chosen on "
            f"{days['validation days']}. Simulated books stand in for the {self.seen_test_books(study).sum()} real "
            "ones of the test days that it has seen."
        )


def executor_learner(study: Study, samples: Samples) -> GridLearner | ReplayLearner:
    settings, (train, validation, _), symbols = study.settings, samples, study.dataset.symbols
    if settings.execution.per_stock and (missing := sorted(set(range(len(symbols))) - set(train.stocks))):
        raise DataError(
            f"execution.per_stock needs training days of every stock, and {symbols[missing[0]]} has none; "
            "leave it out, share one network, or raise execution.simulated_days"
        )
    practice = Practice.of(settings, train.tapes, validation.tapes, study.terms, len(symbols))
    if settings.execution.learner == "replay":
        return ReplayLearner.of(settings.replay, practice)
    return GridLearner.of(settings.execution, practice)


def executor_checks(settings: Settings) -> np.ndarray:
    replays = settings.execution.learner == "replay"
    return check_updates((settings.replay if replays else settings.execution).updates, settings.checks)


def executor_identity(study: Study) -> dict[str, Any]:
    market = {f"market.{name}": getattr(study.settings.market, name) for name in _MARKET_SETTINGS}
    return study.identity("execution", "replay") | market | {"seeds": len(study.seeds())}


def train_executor(study: Study, samples: Samples) -> Training:
    """Train in the study's folder, or resume, or just read back a training that has finished."""
    settings, dataset, learner = study.settings, study.dataset, executor_learner(study, samples)
    fitted = slice(study.split.train.start, study.split.validation.stop)
    real = (dataset.book_index >= 0)[fitted]
    claim_stage(
        settings.out,
        "executor",
        executor_identity(study),
        settings=study.saved_settings(),
        provenance=study.provenance,
        symbols=dataset.symbols,
        real_books={
            symbol: dataset.dates[fitted][own].astype(str).tolist()
            for symbol, own in zip(dataset.symbols, real.T, strict=True)
        },
    )
    return fit_executor(study, learner)


def fit_executor(study: Study, learner: GridLearner | ReplayLearner) -> Training:
    settings = study.settings
    marks, evidence = executor_checks(settings), settings.execution.evidence
    return train_learner(learner, study.seeds(), marks, evidence, checkpoint_path(settings.out, "executor"))


def load_executor(folder: Path, study: Study) -> SavedExecutor:
    """The executor of a run, checked against the market that it is to work in."""
    stage = read_stages(folder).get("executor")
    if stage is None:
        raise RunError(f"{folder}: holds no executor; make one with `hrpm pretrain --out {folder}`")
    settings = config.override(Settings(), stage["settings"], str(folder))
    if settings.data.step_seconds != study.settings.data.step_seconds:
        raise RunError(f"{folder}: its executor was trained with data.step_seconds = {settings.data.step_seconds}")
    if settings.execution.per_stock and tuple(stage["symbols"]) != study.dataset.symbols:
        raise RunError(f"{folder}: its executor has a network for each of other stocks: {', '.join(stage['symbols'])}")
    policy = Policy.of(settings.execution)
    models = 2 * len(stage["symbols"]) if settings.execution.per_stock else 1
    shapes = jax.eval_shape(lambda: policy.init(jax.random.PRNGKey(0), models))
    params, curve = load_best(
        checkpoint_path(folder, "executor"), shapes, settings.seeds or 1, executor_checks(settings)
    )
    return SavedExecutor(Bdq(policy, jax.tree.map(lambda field: field[curve.chosen_score.argmax()], params)), stage)
