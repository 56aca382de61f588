"""Which of the user's own strategies made a folder's results, so that an audit cannot pass without them."""

import inspect
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pyarrow.csv
import pyarrow.parquet as pq

from hrpm_jax import config
from hrpm_jax.data.tables.files import reading
from hrpm_jax.errors import RunError
from hrpm_jax.execution.agents.bdq import Bdq
from hrpm_jax.execution.agents.first_network import FirstNetwork
from hrpm_jax.runs.checkpoints import fingerprint
from hrpm_jax.runs.folder import OWN_STRATEGIES, read_stages
from hrpm_jax.runs.writing import write_json
from hrpm_jax.workflows.allocators import RESERVED, rule_names
from hrpm_jax.workflows.trained import TrainedRun

_UNKNOWN = ""
"""The signature of a strategy that the results show, but of which there is no record."""


class OwnStrategies(NamedTuple):
    """The signatures of those that are not the run's."""

    allocators: dict[str, str]
    executor: str | None

    @staticmethod
    def of(trained: TrainedRun) -> OwnStrategies:
        executor = trained.executor
        saved = read_stages(trained.study.settings.out)["allocator"]["identity"]["executor"]
        return OwnStrategies(
            {name: _signature(allocator) for name, allocator in trained.allocators.items() if name in trained.own},
            None if type(executor) in (Bdq, FirstNetwork) and fingerprint(executor) == saved else _signature(executor),
        )


def _not_built_in(names: set[str]) -> set[str]:
    """Of the strategies in some results. Results that lack a desk rule are from before those had their names."""
    return names - set(RESERVED) - (set(rule_names()) if set(rule_names()) <= names else set())


def _signature(strategy: Any) -> str:
    """Its class, with a digest of its fields and of as much of its methods' code as can be read."""
    fields = re.sub(r" at 0x\w+", "", str(jax.tree.structure(strategy)))
    parts = {"numbers": fingerprint(strategy), "fields": re.sub(r"<class '[^']*'>", "", fields)}
    for method in ("begin", "decide", "observe", "act"):
        with suppress(AttributeError, OSError, TypeError):
            parts[method] = inspect.getsource(getattr(strategy, method))
    return f"{type(strategy).__name__} {config.digest(parts)}"


def record_own_strategies(trained: TrainedRun) -> None:
    """To be called just before a backtest's results are written."""
    write_json(OwnStrategies.of(trained)._asdict(), trained.study.settings.out / OWN_STRATEGIES)


def _recorded(path: Path) -> OwnStrategies:
    try:
        held = json.loads(path.read_bytes())
        return OwnStrategies(dict(held["allocators"]), held["executor"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path}: is damaged ({error!r}); backtest again, which replaces it") from None


def _behind_results(trained: TrainedRun) -> OwnStrategies:
    """Those in the record, and any others that the results show. Older folders have no record."""
    folder = trained.study.settings.out
    record, metrics, report = folder / OWN_STRATEGIES, folder / "metrics.csv", folder / "report.html"
    allocators, executor = _recorded(record) if record.exists() else OwnStrategies({}, None)
    if metrics.exists():
        with reading(metrics):
            names = _not_built_in(set(pyarrow.csv.read_csv(metrics)["strategy"].to_pylist()))
        allocators = dict.fromkeys(sorted(names), _UNKNOWN) | allocators
    shown = report.exists() and b"Your own executor worked every order" in report.read_bytes()
    if not record.exists() and (comparison := folder / "comparison.parquet").exists():
        with reading(comparison):
            shown |= "custom" in pq.read_table(comparison)["executor"].to_pylist()
    return OwnStrategies(allocators, executor or (_UNKNOWN if shown else None))


def require_own_strategies(trained: TrainedRun) -> None:
    """Refuse a run that lacks any strategy that made its folder's results."""
    made, given = _behind_results(trained), OwnStrategies.of(trained)
    pairs = {f"allocator {name}": (own, given.allocators.get(name)) for name, own in made.allocators.items()}
    pairs |= {} if made.executor is None else {"executor": (made.executor, given.executor)}
    missing = [
        f"your own {role}" + " (not as it is now)" * (offered is not None)
        for role, (wanted, offered) in pairs.items()
        if offered is None or wanted not in (_UNKNOWN, offered)
    ]
    if missing:
        raise RunError(
            f"{trained.study.settings.out}: its results were made by strategies that the audit was not given: "
            f"{', '.join(missing)}. In Python, call api.audit(settings, allocators=..., executor=...) with those that "
            "api.backtest had. Or backtest again, which replaces the results, and then audit"
        )
