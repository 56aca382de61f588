"""The commands and their arguments. JAX is imported only once there is work to do."""

import argparse
import importlib
import re
import sys
from dataclasses import dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from hrpm_jax import config, hosts, runtime
from hrpm_jax.config import DataSettings, OrdersSettings, RefitSettings, Settings
from hrpm_jax.errors import SettingsError, UserError

COMMANDS = {
    "run": "Pre-train the executor, train the allocator and backtest, in turn.",
    "pretrain": "Train the executor, and compare it with the rules on test days.",
    "evaluate": "Score the executors of the run at --run DIR on other --books, to monitor or transfer them.",
    "train": "Train the allocator on the executor's costs.",
    "backtest": "Follow every strategy through the test days, with the executor working each order.",
    "audit": "Check a trained run for look-ahead. The status is 1 if there is any.",
    "sweep": "Train and test every combination of some settings, such as eta or the branch sizes.",
    "refit": "Train a run's allocators again on all days up to the last, for orders.",
    "orders": "Print and write the next trading day's orders, from a trained run and your holdings.",
    "import bars": "Check daily bars, and store them adjusted as one Parquet file.",
    "import books": "Check order books, and store them as tapes in a folder.",
}
_CONFIG_HELP = "Each setting can also come from `--config FILE`, as a TOML key. Flags override the file."
_INHERITED = " The step, latency, levels, book columns, `market` and `execution` default to the run's own."
_FROM_A_RUN: dict[str, Any] = {"orders": OrdersSettings, "refit": RefitSettings}
_HELP = {"-h", "--help"}
_NEEDED_TO_EVALUATE = {
    "executor": Annotated[Path, tyro.conf.arg(name="run", help="A trained run's folder.")],
    "books": Annotated[tuple[Path, ...], tyro.conf.arg(help="Order books: files or folders, raw or imported.")],
    "out": Annotated[Path, tyro.conf.arg(help="A new folder, for the results.")],
}


@dataclass(frozen=True)
class _Import:
    paths: tyro.conf.Positional[tuple[Path, ...]]
    """Files, or folders of them."""
    out: Path
    """Where to store them: a .parquet file for bars, a folder for books."""
    exchange: str | None
    """For books: the market identifier code that gives the trading hours, such as XNYS or XTAI."""
    data: DataSettings


def dispatch(words: list[str]) -> int:
    """Carry out the command that the words name. Returns the exit status."""
    length = 2 if words[:1] == ["import"] else 1
    command = " ".join(words[:length])
    if command not in COMMANDS:
        asked = bool(_HELP & set(words))
        lines = [f"  {name:14}{job}" for name, job in COMMANDS.items()]
        lines = ["usage: hrpm COMMAND [--help] ...", "", *lines]
        lines += [f"\nerror: {command!r} is not a command"] if command and not asked else []
        print("\n".join(lines), file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    try:
        runtime.configure()
        return (_import if length == 2 else _from_run if command in _FROM_A_RUN else _workflow)(command, words[length:])
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _config_file(words: list[str]) -> tuple[Path | None, list[str]]:
    """The file that gives the other flags their defaults, and those flags."""
    parser = argparse.ArgumentParser(prog="hrpm", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=Path)
    known, others = parser.parse_known_args(words)
    return known.config, others


def _evaluation_flags(section: type = Settings, prefix: str = "") -> type:
    """The settings as `hrpm evaluate --help` lists them: only those that it takes, and `executor` as --run."""
    changed: list[Any] = []
    for field in fields(section):
        name = prefix + field.name
        if name in _NEEDED_TO_EVALUATE:
            changed.append((name, _NEEDED_TO_EVALUATE[name], tyro.MISSING))
        elif any(each.startswith(f"{name}.") for each in config.EVALUATION_SETTINGS):
            inner = _evaluation_flags(type(field.default), f"{name}.")
            changed.append((name, inner, inner()))
        elif name not in config.EVALUATION_SETTINGS:
            changed.append((field.name, Annotated[Any, tyro.conf.Suppress], field.default))
    return make_dataclass(
        section.__name__, changed, bases=(section,), frozen=True, namespace={"__doc__": section.__doc__}
    )


def _workflow(command: str, words: list[str]) -> int:
    file, words = _config_file(words)
    description = f"{COMMANDS[command]}\n\n{_CONFIG_HELP}"
    if command == "evaluate":
        if _HELP & set(words):
            tyro.cli(_evaluation_flags(), args=["--help"], prog="hrpm evaluate", description=description + _INHERITED)
        words = [re.sub(r"^--run(?==|$)", "--executor", word) for word in words]

    def parse(base: Settings) -> Settings:
        default = config.load(file, base) if file else base
        return tyro.cli(Settings, default=default, args=words, prog=f"hrpm {command}", description=description)

    given = config.checked(parse(Settings()))
    if given.sweep and command != "sweep":
        raise SettingsError(f"sweep is set, which only `hrpm sweep` follows, and not `hrpm {command}`")

    from hrpm_jax.workflows.inherit import inherited

    settings = parse(inherited(command, given))
    result = getattr(importlib.import_module(f"hrpm_jax.workflows.{command}"), command)(settings)
    if command == "audit":
        return int(any(finding.changed for finding in result))
    if hosts.is_writer():
        print(f"The {'evaluation' if command == 'evaluate' else 'run'}'s files are in {settings.out}")
    return 0


def _from_run(command: str, words: list[str]) -> int:
    file, words = _config_file(words)
    kind, data = _FROM_A_RUN[command], (config.load(file, Settings()) if file else Settings()).data
    default = kind(tyro.MISSING, tyro.MISSING, tyro.MISSING, data=data)
    chosen = tyro.cli(kind, default=default, args=words, prog=f"hrpm {command}", description=COMMANDS[command])
    getattr(importlib.import_module(f"hrpm_jax.workflows.{command}"), command)(chosen)
    return 0


def _import(command: str, words: list[str]) -> int:
    file, words = _config_file(words)
    settings = config.load(file, Settings()) if file else Settings()
    default = _Import(tyro.MISSING, tyro.MISSING, settings.exchange, settings.data)
    chosen = tyro.cli(_Import, default=default, args=words, prog=f"hrpm {command}", description=COMMANDS[command])

    from hrpm_jax.workflows import importing

    if command == "import bars":
        importing.import_bars(chosen.paths, chosen.out, chosen.data)
    else:
        importing.import_books(chosen.paths, chosen.exchange, chosen.out, chosen.data)
    return 0
