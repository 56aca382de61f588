"""Settings that a later command takes over from an earlier one, so that they need not be typed again."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hrpm_jax import config
from hrpm_jax.config import OrdersSettings, RefitSettings, Settings
from hrpm_jax.errors import SettingsError
from hrpm_jax.report.console import say
from hrpm_jax.runs.folder import PORTFOLIO_IN_FORMAT_3, executor_folder, executor_stage, has_first_network, read_stages

_FIRST_DEFAULTS = {"updates": 400, "learning_rate": 3e-3, "weight_decay": 0.5, "windows": 8, "grid_points": 8}
"""The settings of `execution` whose defaults were otherwise in formats 1 and 2."""


def as_first_format(settings: Settings) -> Settings:
    """Orders last one step in a run of format 1, and for an executor from one, as they did when it was trained.

    The command that made a run of an earlier format still fits it, though some defaults have changed.
    """
    for kind, stage in read_stages(settings.out).items():
        earlier: dict[str, dict[str, Any]] = {"execution": _FIRST_DEFAULTS} if has_first_network(stage) else {}
        if stage["format"] < 4:
            earlier |= {"portfolio": PORTFOLIO_IN_FORMAT_3} if kind in ("allocator", "sweep") else {}
            settings = replace(settings, planted=False)
        for section, defaults in earlier.items():
            held, now, usual = stage["settings"][section], getattr(settings, section), getattr(Settings, section)
            kept = [
                name for name in defaults if held[name] == defaults[name] and getattr(now, name) == getattr(usual, name)
            ]
            settings = config.override(settings, {section: _some(defaults, *kept)})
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
    if command == "evaluate":
        return evaluating(given.executor) if given.executor else Settings()
    stages = read_stages(given.out) if command not in ("pretrain", "run", "sweep") else {}
    saved = dict(stages.get("allocator", stages.get("executor", {})).get("settings", {}))
    if "allocator" not in stages:
        saved.pop("seeds", None)
    if given.bars or given.books:
        saved |= {"bars": (), "books": ()}
    if given.executor and not saved and (other := read_stages(given.executor).get("executor")):
        saved = {"execution": other["settings"]["execution"]}
        saved["data"] = _some(other["settings"]["data"], "step_seconds", "book_columns")
    return config.override(Settings(), saved, str(given.out))


def evaluating(run: Path) -> Settings:
    """The settings for scoring a run's executors: its own, without its data and how those files were read."""
    stage = executor_stage(executor_folder(run))
    saved = _some(stage["settings"], "execution", "market") | {"executor": run}
    saved["data"] = _some(stage["settings"]["data"], "step_seconds", "latency_ms", "levels", "book_columns")
    return config.override(Settings(), saved, str(run))


def with_latest_files(stage: dict[str, Any], given: OrdersSettings | RefitSettings, files: Sequence[str]) -> Settings:
    """A trained run's settings, with the user's changes to `data`, and with any new places of these `files`."""
    settings = config.override(Settings(), stage["settings"] | {"out": given.run}, str(given.run))
    data = {name: value for name, value in asdict(given.data).items() if value != getattr(Settings.data, name)}
    for name in ("real_moves", "columns"):
        data[name] = getattr(settings.data, name) + getattr(given.data, name)
    moved = {name: getattr(given, name) for name in files if getattr(given, name)}
    read = {f"data.{name}": getattr(settings.data, name) for name in ("splits", "answers") if name not in data}
    for name, path in (read | {name: getattr(settings, name) for name in files if name not in moved}).items():
        if path and not path.exists():
            raise SettingsError(f"{path}: the run read its bars with this file; give its new place as --{name}")
    return replace(settings, data=replace(settings.data, **data), **moved)


def _some(values: dict, *names: str) -> dict:
    return {name: values[name] for name in names if name in values}
