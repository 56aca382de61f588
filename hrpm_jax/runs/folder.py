"""A run's folder, and the manifest that keeps one run from overwriting another."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hrpm_jax.errors import RunError
from hrpm_jax.runs.writing import replacing, sole_writer

FORMAT_VERSION = 1
MANIFEST = "run.json"
_TABLES = ("execution", "policy", "episodes", "weights", "trades", "equity", "comparison", "*_curve")
_OWN_FILES = ("*.npz", "metrics.csv", "verdicts.csv", "report.html", *(f"{name}.parquet" for name in _TABLES))


def checkpoint_path(folder: Path, learner: str, fold: int = 0) -> Path:
    return folder / (f"{learner}_fold{fold + 1}.npz" if fold else f"{learner}.npz")


def curve_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.stem}_curve.parquet")


def read_stages(folder: Path) -> dict[str, Any]:
    """What the manifest says of each stage that has begun: `executor` and `allocator`."""
    path = folder / MANIFEST
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise RunError(f"{path}: is in format {manifest['format']}, which needs a newer hrpm_jax")
        return dict(manifest["stages"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path}: is not the manifest of a run ({error!r})") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if need be, and keep other processes from writing to it."""
    if not read_stages(folder) and (clashes := [path.name for name in _OWN_FILES for path in folder.glob(name)]):
        raise RunError(f"{folder}: holds {clashes[0]}, which is not from a run; choose another --out")
    with sole_writer(folder / ".lock", folder):
        yield


def check_stage(folder: Path, stage: str, identity: Mapping[str, Any]) -> None:
    """Refuse to go on with a stage that the folder holds with another identity."""
    held = read_stages(folder).get(stage, {}).get("identity", identity)
    for name, value in identity.items():
        if held.get(name, value) != value:
            raise RunError(
                f"{folder}: holds an {stage} made with {name} = {held[name]}, not {value}; "
                "choose another --out for a new run"
            )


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
        with replacing(folder / MANIFEST) as stream:
            stream.write(json.dumps({"format": FORMAT_VERSION, "stages": stages}, indent=1).encode())
