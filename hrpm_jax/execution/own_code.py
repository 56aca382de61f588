"""Whether the user's own parts still compute what they did, by what they make of fixed inputs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.config import ExecutionSettings
from hrpm_jax.errors import RunError, SettingsError
from hrpm_jax.execution.features import PRIVATE_FEATURES, MarketFeatures
from hrpm_jax.execution.own_parts import OwnParts, TapeLayout, of_all_sizes, sample_tape
from hrpm_jax.execution.rewards import StepOutcome
from hrpm_jax.market.tape import BUY, SIDES

Behaviour = dict[str, list[float]]
"""For each part that is the user's, a few weighted sums of its results."""
_CASES, _SUMS = 256, 4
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
        try:
            with jax.default_matmul_precision("highest"):
                result = trial()
        except Exception as error:  # the user's code can raise anything
            advice = _ADVICE[name].format(columns=", ".join(layout.columns) or "no column")
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}"
            raise SettingsError(f"execution.{name} = {getattr(settings, name)} failed ({cause}). {advice}") from error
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
        trial = partial(_of_module, parts.encoder, rng, (getattr(parts.encoder, "lookback", 1), count))
        units = run("encoder", trial, "one vector", 2).shape[1]
    if parts.head:
        run("head", partial(_of_module, parts.head, rng, (units,), (PRIVATE_FEATURES,)), "one vector", 2)
    if parts.reward:
        outcomes = _outcomes(rng)
        finite = np.isfinite(run("reward", partial(jax.vmap(parts.reward), outcomes), "one number", 1))
        if not finite.all():
            case = ", ".join(f"{name} = {field[finite.argmin()]:.3g}" for name, field in outcomes._asdict().items())
            raise SettingsError(f"execution.reward = {settings.reward} is not a finite number for a step with {case}")
    return {name: _sums(result) for name, result in results.items()}


def require_same_code(folder: Path, settings: ExecutionSettings, trained: Behaviour, now: Behaviour) -> None:
    for name, sums in now.items():
        if not np.allclose(sums, trained[name], rtol=0, atol=1e-3 * np.abs(trained[name]).max() + 1e-6):
            raise RunError(
                f"{folder}: execution.{name} = {getattr(settings, name)} no longer computes what it did when this run "
                "was trained. Restore its code, or train again with another --out"
            )


def _of_module(module: nn.Module, rng: np.random.RandomState, *shapes: tuple[int, ...]) -> Any:
    """Weights are scaled by their number of inputs, so that a recurrent module does not amplify rounding."""

    def drawn(leaf: Any) -> np.ndarray:
        return np.asarray(rng.uniform(-1, 1, leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1])), np.float32)

    inputs = [2 * rng.standard_normal((_CASES, *shape)).astype(np.float32) for shape in shapes]
    weights = jax.tree.map(drawn, jax.eval_shape(module.init, jax.random.PRNGKey(0), *(each[0] for each in inputs)))
    return jax.vmap(partial(module.apply, weights))(*inputs)


def _outcomes(rng: np.random.RandomState) -> StepOutcome:
    """With steps that fill nothing, orders that are done, and deadlines."""
    shares = rng.uniform(-0.3, 1, (4, _CASES)).clip(0) ** 3
    costs = of_all_sizes(rng, 2, _CASES) * (shares[0] + shares[1] > 0)
    fields: Any = np.array([*costs, *shares, rng.randint(4, size=_CASES)], np.float32)
    return StepOutcome(*fields)


def _sums(result: jax.Array) -> list[float]:
    """Large values are compressed, or they would hide a change in the others."""
    values = np.arcsinh(np.nan_to_num(np.asarray(result, np.float64).ravel(), posinf=0, neginf=0))
    return list((np.random.RandomState(0).uniform(-1, 1, (_SUMS, len(values))) @ values).tolist())
