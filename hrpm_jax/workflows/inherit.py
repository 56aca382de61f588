"""Settings that a later command takes over from an earlier one, so that they need not be typed again."""

from hrpm_jax import config
from hrpm_jax.config import Settings
from hrpm_jax.report.console import say
from hrpm_jax.runs.folder import read_stages


def as_first_format(settings: Settings) -> Settings:
    """Orders last one step in a run of format 1, and for an executor from one, as they did when it was trained."""
    for folder in filter(None, (settings.out, settings.executor)):
        if settings.execution.keep_queue and any(stage["format"] == 1 for stage in read_stages(folder).values()):
            say(f"{folder} is a run of format 1, so execution.keep_queue is off. A new run's orders keep their places.")
            return config.override(settings, {"execution": {"keep_queue": False}})
    return settings


def inherited(command: str, given: Settings) -> Settings:
    """The defaults over which a command's config file and flags are applied.

    `train` starts from the settings of its folder's last stage, and `backtest` and `audit` from those of `train`.
    An executor from another run brings its own settings. New data replaces all of the old.
    """
    stages = read_stages(given.out) if command not in ("pretrain", "run", "sweep") else {}
    saved = dict(stages.get("allocator", stages.get("executor", {})).get("settings", {}))
    if "allocator" not in stages:
        saved.pop("seeds", None)
    if given.bars or given.books:
        saved |= {"bars": (), "books": ()}
    if given.executor and not saved and (other := read_stages(given.executor).get("executor")):
        saved = {"execution": other["settings"]["execution"]}
        saved["data"] = {"step_seconds": other["settings"]["data"]["step_seconds"]}
    return config.override(Settings(), saved, str(given.out))
