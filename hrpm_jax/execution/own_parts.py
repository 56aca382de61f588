"""The user's own encoder, head, features and reward, which a run knows by their import paths."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.features import OwnFeatures
from hrpm_jax.execution.rewards import Reward
from hrpm_jax.import_paths import imported_function, imported_module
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
        return OwnParts(**{name: path and _part(name, path) for name, path in paths.items()})


def _part(name: str, path: str) -> Any:
    if name not in _MODULES:
        return imported_function(f"execution.{name}", path)
    module = imported_module(f"execution.{name}", path)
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
