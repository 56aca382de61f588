"""The user's own encoder, head, features and reward, which a run knows by their import paths."""

import ast
import dataclasses
import functools
import pkgutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.features import OwnFeatures
from hrpm_jax.execution.rewards import Reward
from hrpm_jax.market.tape import Book, Levels, Tape
from hrpm_jax.market.wide import Wide

_MODULES = ("encoder", "head")
_MOST_LOOKBACK = 1024
_SAMPLE_STEPS = 256


class TapeLayout(NamedTuple):
    """What the number of the user's features may depend on."""

    levels: int = 10
    columns: tuple[str, ...] = ()


class OwnParts(NamedTuple):
    encoder: nn.Module | None
    head: nn.Module | None
    features: OwnFeatures | None
    reward: Reward | None

    @staticmethod
    def of(settings: ExecutionSettings) -> OwnParts:
        paths = {name: getattr(settings, name) for name in OwnParts._fields}
        return OwnParts(**{name: path and _imported(name, path) for name, path in paths.items()})


def import_path(name: str, part: Any) -> str:
    """The setting that names a part: a function or class at the top of its module, or a flax module with its fields."""
    if isinstance(part, str):
        return part
    source, fields = part, ""
    if isinstance(part, nn.Module):
        source = type(part)
        own = [field for field in dataclasses.fields(part) if field.name not in ("parent", "name")]
        given = [
            f"{each.name}={getattr(part, each.name)!r}" for each in own if getattr(part, each.name) != each.default
        ]
        fields = f"({', '.join(given)})" if given else ""
    path = f"{getattr(source, '__module__', '')}:{getattr(source, '__qualname__', '')}"
    if not _leads_to(path, source):
        raise SettingsError(
            f"execution.{name}: a run keeps its import path and pickles nothing, so define it at the top level of a "
            "module, and not as a lambda, a partial, a wrapper of another function or inside a function"
        )
    return path + fields


def _leads_to(path: str, source: Any) -> bool:
    try:
        return pkgutil.resolve_name(path) is source
    except ImportError, AttributeError, ValueError:
        return False


def _imported(name: str, path: str) -> Any:
    target, _, arguments = path.partition("(")
    if (here := str(Path.cwd())) not in sys.path:  # as `python -m` has it, and the `hrpm` script does not
        sys.path.append(here)
    if target.partition(":")[0].endswith(".py"):
        raise SettingsError(f"execution.{name} = {path} must name a module, and not its file: leave out .py")
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"execution.{name} = {path} cannot be imported ({error}). Work in its folder, or put that on PYTHONPATH. "
            "One from __main__ must be defined or imported by the script that is running"
        ) from None
    if name not in _MODULES:
        if arguments or not callable(found):
            raise SettingsError(f"execution.{name} = {path} must name a function, with no arguments after it")
        return found
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise SettingsError(f"execution.{name} = {path} must name a subclass of flax.linen.Module")
    try:
        call: Any = ast.parse(f"module({arguments or ')'}", mode="eval").body
        fields: dict[Any, Any] = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        module = found(*map(ast.literal_eval, call.args), **fields)
        hash(module)
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise SettingsError(
            f"execution.{name} = {path}: its fields must be the class's own, and numbers, text or tuples ({error})"
        ) from None
    if getattr(module, "lookback", 1) not in range(1, _MOST_LOOKBACK + 1):
        raise SettingsError(f"execution.{name} = {path}: its lookback must be from 1 to {_MOST_LOOKBACK:,} steps")
    return module


@functools.cache
def sample_tape(layout: TapeLayout) -> Tape:
    """A made-up day as an executor is shown one, which is always the same."""
    rng, steps = np.random.RandomState(0), _SAMPLE_STEPS + 1  # the legacy generator's stream never changes
    mid, depth, even = (
        1000.5 + rng.randint(-1, 2, steps).cumsum(),
        0.5 + np.arange(layout.levels),
        np.linspace(0, 1, steps),
    )
    sides: Any = [(mid[:, None] + sign * depth, rng.randint(1, 100, (steps, len(depth)))) for sign in (-1, 1, -1, 1)]
    books: Any = mid, np.ones(steps), *(Levels(*side) for side in sides)
    # A column is positive for half of the day, in case the user takes its logarithm.
    columns = of_all_sizes(rng, len(layout.columns), steps)
    extra = dict(zip(sorted(layout.columns), np.where(even < 0.5, np.abs(columns), columns), strict=True)) or None
    unit = Wide(*np.ones(2))
    fields: Any = Book(*books), None, None, 25_600 * even, 0, steps - 1, unit, 100.0, 1.0, even, 0, True, extra
    return jax.tree.map(lambda field: np.asarray(field, jax.dtypes.result_type(field)), Tape(*fields))


def of_all_sizes(rng: np.random.RandomState, *shape: int) -> np.ndarray:
    """Numbers of both signs, from a hundredth to a hundred."""
    return rng.choice([-1, 1], shape) * 10 ** rng.uniform(-2, 2, shape)
