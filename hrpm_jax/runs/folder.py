"""A run's folder, and the manifest that keeps one run from overwriting another."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hrpm_jax.errors import RunError
from hrpm_jax.runs.writing import sole_writer, write_json

FORMAT_VERSION = 4
MANIFEST = "run.json"
OWN_STRATEGIES = "own_strategies.json"
DEPLOYMENT = "deployment.json"
_IN_FORMAT_1 = {
    "execution.keep_queue": False,
    "execution.max_participation": None,
    "data.latency_ms": 0,
    "market.maker_fee": 0,
    "market.taker_fee": 0,
    "market.tick": None,
}
PORTFOLIO_IN_FORMAT_3 = {
    **{"forecast": False, "gradient": "reinforce", "purged_folds": 0, "max_weight": 1.0},
    **{"eta": 0.05, "width": 32, "discount": 0.9, "updates": 600, "episodes": 32, "periods": 3},
}
"""What was then the only way, and the defaults that have changed since."""
_NEW_IN_FORMAT_4 = {
    **dict.fromkeys(("max_turnover", "max_group_weight", "features", "network")),
    **{"group_caps": [], "min_trade": 0, "cash_interest": 0, "costs": "executor"},
}
_KINDS = {"sweep": "a sweep", "evaluation": "an evaluation"}
_TABLES = (
    "execution",
    "rules",
    "policy",
    "episodes",
    "weights",
    "trades",
    "equity",
    "comparison",
    "child_orders",
    "sweep",
    "*_curve",
)
_OWN_FILES = (
    "*.npz",
    "*_evidence.json",
    "metrics.csv",
    "verdicts.csv",
    "report.html",
    OWN_STRATEGIES,
    DEPLOYMENT,
    "tensorboard/*/*.hrpm",
    "points/*.parquet",
    "points/*.json",
    "settings/*.toml",
    *(f"{name}.parquet" for name in _TABLES),
)


def checkpoint_path(folder: Path, learner: str, fold: int = 0) -> Path:
    return folder / (f"{learner}_fold{fold + 1}.npz" if fold else f"{learner}.npz")


def curve_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.stem}_curve.parquet")


def evidence_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.stem}_evidence.json")


def read_evidence(checkpoint: Path) -> list[dict[str, float]]:
    """What the purged folds showed of a finished training, for each variant of its settings."""
    try:
        return list(json.loads((path := evidence_path(checkpoint)).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RunError(
            f"{path}: is missing or damaged ({error}); run the training's command again to write it"
        ) from None


def read_stages(folder: Path) -> dict[str, Any]:
    """What the manifest says of each stage that has begun: `executor` and `allocator`, or `sweep`, or `evaluation`."""
    path = folder / MANIFEST
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise RunError(f"{path}: is in format {manifest['format']}, which needs a newer hrpm_jax")
        return {name: _migrated(name, stage, manifest["format"]) for name, stage in dict(manifest["stages"]).items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path}: is not the manifest of a run ({error!r})") from None


def _migrated(kind: str, stage: dict[str, Any], format_version: int) -> dict[str, Any]:
    """In format 1 every order lasted one step, with no latency, fees or cap. Before format 3 no part was the user's.

    Before format 4 the allocator was the paper's, with no mandate, and the built-in market had no signal.
    Each stage keeps its own `format`.
    """
    if format_version == 1:
        stage["settings"]["execution"]["keep_queue"] = False
        stage["identity"] |= _IN_FORMAT_1
    if format_version < 3:
        stage["identity"] |= {f"execution.{name}": None for name in ("encoder", "head", "features", "reward")}
    if format_version < 4:
        stage["settings"]["planted"], held = False, stage["settings"].get("portfolio", {})
        if kind in ("allocator", "sweep"):
            own = stage["settings"]["portfolio"] = PORTFOLIO_IN_FORMAT_3 | _NEW_IN_FORMAT_4 | held
            stage["identity"] |= {f"portfolio.{name}": own[name] for name in own.keys() - held.keys()}
            stage["identity"]["universe and groups"] = None
        else:  # allocators that are trained over this executor get today's defaults
            stage["settings"]["portfolio"] = {
                name: held[name] for name in held if held[name] != PORTFOLIO_IN_FORMAT_3.get(name)
            }
    return {"format": format_version} | stage


def executor_folder(run: Path) -> Path:
    """The run's own folder, unless its executor came from another."""
    return Path(read_stages(run).get("allocator", {}).get("settings", {}).get("executor") or run)


def executor_stage(folder: Path) -> dict[str, Any]:
    if evaluation := read_stages(folder).get("evaluation"):
        raise RunError(f"{folder}: holds an evaluation, whose executors are in {evaluation['settings']['executor']}")
    if (stage := read_stages(folder).get("executor")) is None:
        raise RunError(f"{folder}: holds no executor; make one with `hrpm pretrain --out {folder}`")
    return dict(stage)


def has_first_network(stage: Mapping[str, Any]) -> bool:
    """Whether its executors are of formats 1 and 2, whose network does not see its place in the queue."""
    return bool(stage.get("format", FORMAT_VERSION) < 3)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if need be, and keep other processes from writing to it."""
    if not read_stages(folder) and (clashes := [path.name for name in _OWN_FILES for path in folder.glob(name)]):
        raise RunError(f"{folder}: holds {clashes[0]}, which is not from a run; choose another --out")
    with sole_writer(folder / ".lock", folder):
        yield


def difference(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The first entry in which two identities differ, in words, or nothing."""
    wanted = json.loads(json.dumps(wanted))
    names = (name for name, value in wanted.items() if held.get(name, value) != value)
    return next((f"{name} = {held[name]}, not {wanted[name]}" for name in names), "")


def check_stage(folder: Path, stage: str, identity: Mapping[str, Any]) -> None:
    """Refuse to go on with a stage that the folder holds with another identity, or to mix kinds of folder."""
    stages = read_stages(folder)
    if stages and (held := _KINDS.get(next(iter(stages)), "a run")) != _KINDS.get(stage, "a run"):
        raise RunError(f"{folder}: holds {held}; choose another --out")
    if differs := difference(stages.get(stage, {}).get("identity", {}), identity):
        raise RunError(f"{folder}: its {stage} was made with {differs}; choose another --out for a new run")


def claim_stage(folder: Path, stage: str, identity: Mapping[str, Any], **details: Any) -> None:
    """Record that a stage has begun. `identity` is all that decides its result."""
    check_stage(folder, stage, identity)
    stages = read_stages(folder)
    if stage not in stages:
        versions = {name: version(name) for name in ("hrpm-jax", "jax", "flax", "optax", "numpy")}
        stages[stage] = {
            "identity": identity,
            "versions": versions | {"python": platform.python_version()},
            **details,
        }
        write_json({"format": FORMAT_VERSION, "stages": stages}, folder / MANIFEST)
        if stage not in read_stages(folder):
            raise RunError(f"{folder}: must be on a file system that every host shares")
