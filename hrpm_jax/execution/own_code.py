"""Whether the user's own parts still compute what they did, by what they make of fixed inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.errors import SettingsError
from hrpm_jax.execution.features import PRIVATE_FEATURES, MarketFeatures
from hrpm_jax.execution.own_parts import OwnParts, TapeLayout, of_all_sizes, sample_tape
from hrpm_jax.execution.rewards import StepOutcome
from hrpm_jax.import_paths import Behaviour, of_module, sums_of, tried
from hrpm_jax.market.tape import BUY, SIDES

_CASES = 256
_ADVICE = {
    "features": "It is traced by JAX, so use jax.numpy, and jnp.where for a choice. data.book_columns names {columns}",
    "encoder": "It is traced by JAX, and may hold only params, so no batch statistics or dropout",
    "reward": "It is traced by JAX, so use jax.numpy, and jnp.where for a choice",
}
_ADVICE["head"] = _ADVICE["encoder"]


def behaviour(settings: ExecutionSettings, layout: TapeLayout) -> Behaviour:
    """A part that fails, or whose result has the wrong shape, is refused."""
    parts, tape, results = OwnParts.of(settings), sample_tape(layout), {}
    rng = np.random.RandomState(0)  # the legacy generator's stream never changes

    def run(name: str, trial: Callable[[], Any], wanted: str, *ranks: int, rows: int = _CASES) -> Any:
        advice = _ADVICE[name].format(columns=", ".join(layout.columns) or "no column")
        result = tried(f"execution.{name}", getattr(settings, name), advice, trial)
        if not (isinstance(result, jax.Array) and result.ndim in ranks and len(result) == rows):
            raise SettingsError(f"execution.{name} must return {wanted}")
        results[name] = result
        return result

    if parts.features:
        trial = partial(jax.jit(jax.vmap(parts.features, (None, 0), -1)), tape, jnp.array(SIDES))
        run("features", trial, "an array of [step] or [step, feature]", 2, 3, rows=tape.steps + 1)
    units = settings.encoder_width
    if parts.encoder:
        count = jax.eval_shape(MarketFeatures(settings.history, parts.features), tape, BUY).shape[1]
        trial = partial(of_module, parts.encoder, rng, _CASES, (getattr(parts.encoder, "lookback", 1), count))
        units = run("encoder", trial, "one vector", 2).shape[1]
    if parts.head:
        run("head", partial(of_module, parts.head, rng, _CASES, (units,), (PRIVATE_FEATURES,)), "one vector", 2)
    if parts.reward:
        outcomes = _outcomes(rng)
        finite = np.isfinite(run("reward", partial(jax.vmap(parts.reward), outcomes), "one number", 1))
        if not finite.all():
            case = ", ".join(f"{name} = {field[finite.argmin()]:.3g}" for name, field in outcomes._asdict().items())
            raise SettingsError(f"execution.reward = {settings.reward} is not a finite number for a step with {case}")
    return {name: sums_of(result) for name, result in results.items()}


def _outcomes(rng: np.random.RandomState) -> StepOutcome:
    """With steps that fill nothing, orders that are done, and deadlines."""
    shares = rng.uniform(-0.3, 1, (4, _CASES)).clip(0) ** 3
    costs = of_all_sizes(rng, 2, _CASES) * (shares[0] + shares[1] > 0)
    fields: Any = np.array([*costs, *shares, rng.randint(4, size=_CASES)], np.float32)
    return StepOutcome(*fields)
