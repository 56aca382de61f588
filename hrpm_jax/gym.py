"""The execution environment for libraries that speak Gymnasium. It needs the gym extra."""

from typing import Any

import gymnasium
import jax
import numpy as np

from hrpm_jax.execution.episodes import OrderEnv

_BOUND = 1e4
"""Features are of about unit size. Observations are held within this, since a space needs bounds."""
_reset, _step = jax.jit(OrderEnv.reset), jax.jit(OrderEnv.step)


class ExecutionEnv(gymnasium.Env):
    """One `OrderEnv` episode at a time. Its own functions, under `vmap`, are far faster."""

    def __init__(self, env: OrderEnv) -> None:
        self._env, self._state = env, None
        shape = jax.eval_shape(_reset, env, jax.random.PRNGKey(0))[1].shape
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, shape, np.float32)
        self.action_space = gymnasium.spaces.MultiDiscrete(list(env.action_counts))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, observation = _reset(self._env, self.np_random.integers(2**32, size=2, dtype=np.uint32))
        return np.clip(np.asarray(observation), -_BOUND, _BOUND), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if np.asarray(action) not in self.action_space:
            raise gymnasium.error.InvalidAction(f"{action} is not in {self.action_space}")
        self._state, observation, reward, done = _step(self._env, self._state, np.asarray(action, np.int32))
        return np.clip(np.asarray(observation), -_BOUND, _BOUND), float(reward), bool(done), False, {}
