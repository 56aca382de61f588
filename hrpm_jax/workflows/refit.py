"""`hrpm refit`: train a run's allocators again, on every day up to the last, for `hrpm orders`."""

from dataclasses import replace

from hrpm_jax import config
from hrpm_jax.config import RefitSettings, Settings, SplitSettings
from hrpm_jax.errors import RunError
from hrpm_jax.report.console import say
from hrpm_jax.runs.folder import executor_folder, read_stages
from hrpm_jax.workflows.inherit import with_latest_files
from hrpm_jax.workflows.train import train
from hrpm_jax.workflows.trained import allocator_stage


def refit(given: RefitSettings) -> None:
    """The new folder has the run's settings and uses its executor. It has no test days, and so no backtest."""
    given = config.checked(given)
    if "sweep" in read_stages(given.run):
        raise RunError(f"{given.run}: holds a sweep. Run a point by its `command` in sweep.parquet, and refit that run")
    settings = with_latest_files(allocator_stage(given.run), given, ("index", "universe", "groups"))
    portfolio = replace(settings.portfolio, folds=1, compare=False)
    if not portfolio.purged_folds:
        portfolio = replace(portfolio, purged_folds=Settings.portfolio.purged_folds)
        say("The run kept validation days out of training. To train on all days, purged folds judge it instead.")
    changes = {
        "bars": given.bars,
        "books": given.books or settings.books,
        "out": given.out,
        "executor": executor_folder(given.run),
    }
    split = SplitSettings(start=settings.split.start, test=False)
    train(replace(config.override(settings, changes), portfolio=portfolio, split=split, machine=given.machine))
    say(f"For the next day's orders: hrpm orders --run {given.out} --holdings FILE --bars ...")
