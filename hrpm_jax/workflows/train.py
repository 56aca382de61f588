"""`hrpm train`: train the allocators on an executor's costs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.data.split import require_days
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.import_paths import import_path
from hrpm_jax.market.bars import extra_scales
from hrpm_jax.market.ledger import MOST_HELD
from hrpm_jax.report.console import say, show_table
from hrpm_jax.report.portfolio_tables import evidence_table
from hrpm_jax.rl.cohort import Cohort
from hrpm_jax.runs.folder import check_stage, claim_stage, locked, read_stages
from hrpm_jax.workflows.allocators import (
    allocator_identity,
    cost_curves,
    jobs_of,
    ridge_forecasts,
    rule_names,
    schedule_of,
)
from hrpm_jax.workflows.executor import executor_identity
from hrpm_jax.workflows.pretrain import pretrain_in
from hrpm_jax.workflows.purged_folds import purged_folds
from hrpm_jax.workflows.samples import Samples, draw_samples
from hrpm_jax.workflows.saved_executor import SavedExecutor, load_executor
from hrpm_jax.workflows.study import Study
from hrpm_jax.workflows.trained import check_benchmark, named_allocators, own_behaviour


def train(
    settings: Settings, allocators: Mapping[str, Any] | None = None, *, network: Any = None, features: Any = None
) -> None:
    """Train the allocators in `settings.out`, over `settings.executor` or the folder's own.

    If there is neither, an executor is pre-trained first. The other arguments set the settings of `portfolio` that
    have their names, from the strategies, module or function themselves.
    """
    parts = {"network": network, "features": features}
    own: dict[str, Any] = {name: import_path(f"portfolio.{name}", part) for name, part in parts.items() if part}
    if allocators:
        own["allocators"] = {name: import_path("portfolio.allocators", each) for name, each in allocators.items()}
    study = Study.open(config.override(settings, {"portfolio": own}))
    check_allocation(study)
    with locked(study.settings.out):
        train_in(study)


def check_allocation(study: Study) -> None:
    """Refuse, before anything is trained, what would stop the allocators."""
    settings, portfolio, dataset = study.settings, study.settings.portfolio, study.dataset
    least = (portfolio.window_days + portfolio.period + 1, portfolio.period, 1 + settings.split.test)
    require_days(study.split, dataset.dates, least, "the allocator")
    if portfolio.folds > (decisions := len(schedule_of(study).decisions)) + (not settings.split.test):
        raise SettingsError(f"portfolio.folds = {portfolio.folds}, but the test days hold only {decisions} decisions")
    if settings.dueling_dqn.capacity < settings.dueling_dqn.episodes:
        raise SettingsError("dueling_dqn.capacity must be at least dueling_dqn.episodes")
    if not holds_capital(study, portfolio.capital):
        raise SettingsError(f"portfolio.capital would buy more than {MOST_HELD:,} lots of a stock; raise market.lot")
    cheapest = dataset.prices[..., 3][dataset.tradable].min() * settings.market.lot
    if portfolio.capital < cheapest:
        raise SettingsError(f"portfolio.capital does not buy one lot of any stock; the cheapest is {cheapest:.6g}")
    if not (dataset.member & dataset.tradable)[study.split.train].any():
        raise SettingsError(
            f"{settings.universe}: has no member on the training days; move split.start and split.train_end"
        )
    check_benchmark(settings, [*portfolio.learners, *rule_names(), *named_allocators(study)], bool(settings.index))
    check_stage(settings.out, "allocator", allocator_identity(study))
    own_behaviour(settings, dataset.extra.shape[-1], read_stages(settings.out).get("allocator"))
    for job in jobs_of(study, None, {}):
        Cohort.of(
            job.learners, job.course.seeds, job.learners * job.course.judges
        )  # refuses what would not fit in memory


def holds_capital(study: Study, capital: float) -> bool:
    """Whether the ledger could count the lots if all of it went into the cheapest stock of the test days."""
    closes = study.dataset.prices[study.split.test, :, 3][study.dataset.tradable[study.split.test]]
    return bool(capital <= MOST_HELD * closes.min() * study.settings.market.lot)


def train_in(study: Study, report: bool = True) -> None:
    settings, samples = study.settings, draw_samples(study)
    saved = _executor_for(study, samples, report)
    identity = allocator_identity(study) | {"executor": saved.fingerprint}
    curves = cost_curves(saved.executor, samples)
    dataset, own, usual = study.dataset, settings.portfolio, Settings.portfolio
    if own.gradient == "pathwise" and (own.samples, own.concentration) != (usual.samples, usual.concentration):
        say("portfolio.samples and portfolio.concentration have no effect without --portfolio.gradient reinforce.")
    claim_stage(
        settings.out,
        "allocator",
        identity,
        settings=study.saved_settings(),
        provenance=study.provenance,
        executor_note=saved.note(study),
        symbols=study.dataset.symbols,
        ended=np.array(study.dataset.symbols)[study.dataset.ended[-1]].tolist(),
        cost_curves=curves.costs.tolist(),
        extra_scales=extra_scales(study.dataset, study.split.train).tolist(),
        first_bars=dataset.dates[dataset.has_bar.argmax(axis=0)].astype(str).tolist(),
        purged_folds=purged_folds(study),
        periods_a_year=study.days_a_year / own.period,
        ridge=[[field.tolist() for field in ridge] for ridge in ridge_forecasts(study)],
        own_parts=own_behaviour(settings, dataset.extra.shape[-1]),
    )
    trained = [(job, job.train()) for job in jobs_of(study, curves, identity)]
    if purged_folds(study):
        evidence = {(job.strategy, job.fold): outcome.evidence[0]._asdict() for job, outcome in trained}
        show_table(*evidence_table(evidence, study.days_a_year / own.period))
        return
    rows = [
        [
            job.strategy,
            str(job.fold + 1),
            f"{np.count_nonzero(curve.chosen)} of {len(curve.chosen)}",
            f"{curve.chosen_score.mean():.3f}",
            f"{curve.score[0].mean():.3f}",
        ]
        for job, curve in ((job, outcome.curve) for job, outcome in trained)
    ]
    title = (
        "Mean reward on validation days: a period's return in percent, and for hrpm the entropy bonus. "
        "A seed whose training showed no gain there stays untrained, at equal weights."
    )
    show_table(title, ["strategy", "fold", "seeds that gained", "reward", "untrained"], rows)


def _executor_for(study: Study, samples: Samples, report: bool) -> SavedExecutor:
    settings = study.settings
    if settings.executor:
        return load_executor(settings.executor, study)
    if other := read_stages(settings.out).get("allocator", {}).get("settings", {}).get("executor"):
        raise RunError(f"{settings.out}: was made with --executor {other}; give that again, or choose another --out")
    held = read_stages(settings.out).get("executor", {}).get("identity", {})
    seeds = replace(settings, seed=held.get("seed", settings.seed), seeds=held.get("seeds", 1))
    pretraining = replace(study, settings=seeds)
    check_stage(settings.out, "executor", executor_identity(pretraining))
    if not (settings.out / "execution.parquet").exists():
        pretrain_in(pretraining, samples, report)
    return load_executor(settings.out, study)
