"""The user's own functions and classes, which a run knows by their import paths, as MODULE:NAME(field=value)."""

import ast
import dataclasses
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from hrpm_jax.errors import RunError, SettingsError

Behaviour = dict[str, list[float]]
"""For each part that is the user's, a few weighted sums of what it makes of fixed inputs."""
_SUMS = 4


def import_path(setting: str, part: Any) -> str:
    """The text that names a part: a function or class at the top of its module, or a dataclass with its fields."""
    if isinstance(part, str):
        return part
    source, fields = part, ""
    if dataclasses.is_dataclass(part) and not isinstance(part, type):
        source, skipped = type(part), ("parent", "name") * isinstance(part, nn.Module)
        own = [(field, getattr(part, field.name)) for field in dataclasses.fields(part) if field.name not in skipped]
        given = [f"{field.name}={value!r}" for field, value in own if value != field.default]
        fields = f"({', '.join(given)})" if given else ""
    path = f"{getattr(source, '__module__', '')}:{getattr(source, '__qualname__', '')}"
    if not _leads_to(path, source):
        raise SettingsError(
            f"{setting}: a run keeps its import path and pickles nothing, so define it at the top level of a "
            "module, and not as a lambda, a partial, a wrapper of another function or inside a function"
        )
    return path + fields


def _leads_to(path: str, source: Any) -> bool:
    try:
        return pkgutil.resolve_name(path) is source
    except ImportError, AttributeError, ValueError:
        return False


def _found(setting: str, path: str) -> Any:
    target = path.partition("(")[0]
    if (here := str(Path.cwd())) not in sys.path:  # as `python -m` has it, and the `hrpm` script does not
        sys.path.append(here)
    if target.partition(":")[0].endswith(".py"):
        raise SettingsError(f"{setting} = {path} must name a module, and not its file: leave out .py")
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"{setting} = {path} cannot be imported ({error}). Work in its folder, or put that on PYTHONPATH. "
            "One from __main__ must be defined or imported by the script that is running"
        ) from None


def imported_function(setting: str, path: str) -> Any:
    if not callable(found := _found(setting, path)) or "(" in path:
        raise SettingsError(f"{setting} = {path} must name a function, with no arguments after it")
    return found


def imported_module(setting: str, path: str) -> nn.Module:
    if not (isinstance(found := _found(setting, path), type) and issubclass(found, nn.Module)):
        raise SettingsError(f"{setting} = {path} must name a subclass of flax.linen.Module")
    return imported_instance(setting, path)


def imported_instance(setting: str, path: str) -> Any:
    """The class that the path names, called with the fields that follow it."""
    if not (isinstance(found := _found(setting, path), type) and dataclasses.is_dataclass(found)):
        raise SettingsError(f"{setting} = {path} must name a class with @flax.struct.dataclass on it")
    try:
        call: Any = ast.parse(f"part({path.partition('(')[2] or ')'}", mode="eval").body
        fields: dict[Any, Any] = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        hash(part := found(*map(ast.literal_eval, call.args), **fields))
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise SettingsError(
            f"{setting} = {path}: its fields must be the class's own, and numbers, text or tuples ({error})"
        ) from None
    return part


def sums_of(result: Any) -> list[float]:
    """Large values are compressed, or they would hide a change in the others."""
    values = np.arcsinh(np.nan_to_num(np.asarray(result, np.float64).ravel(), posinf=0, neginf=0))
    return list((np.random.RandomState(0).uniform(-1, 1, (_SUMS, len(values))) @ values).tolist())


def require_same_code(folder: Path, section: str, settings: Any, trained: Behaviour, now: Behaviour) -> None:
    """`settings` are those of the `section` that names the parts."""
    for name, sums in now.items():
        if not np.allclose(sums, trained[name], rtol=0, atol=1e-3 * np.abs(trained[name]).max() + 1e-6):
            raise RunError(
                f"{folder}: {section}.{name} = {getattr(settings, name)} no longer computes what it did when this run "
                "was trained. Restore its code, or train again with another --out"
            )


def of_module(module: nn.Module, rng: np.random.RandomState, cases: int, *shapes: tuple[int, ...]) -> Any:
    """A module's results on so many random inputs of these shapes, with random weights.

    Those are scaled by their number of inputs, so that a recurrent module does not amplify rounding.
    """

    def drawn(leaf: Any) -> np.ndarray:
        return np.asarray(rng.uniform(-1, 1, leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1])), np.float32)

    inputs = [2 * rng.standard_normal((cases, *shape)).astype(np.float32) for shape in shapes]
    weights = jax.tree.map(drawn, jax.eval_shape(module.init, jax.random.PRNGKey(0), *(each[0] for each in inputs)))
    return jax.vmap(partial(module.apply, weights))(*inputs)


def tried(setting: str, path: str, advice: str, trial: Callable[[], Any]) -> Any:
    """The result of running a part, or an error that names its setting."""
    try:
        with jax.default_matmul_precision("highest"):
            return trial()
    except Exception as error:  # the user's code can raise anything
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
        raise SettingsError(f"{setting} = {path} failed ({cause}). {advice}") from error
