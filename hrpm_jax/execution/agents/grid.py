"""The grid learner: the paper's iterative training, taken to its end. It is fitted Q-iteration on a grid.

Orders do not move the tape, so the outcome of every action is known at every private state. For each of a few windows,
an update finds the greedy policy's cost to go on a grid of quantities left and places in the queue. It then draws
private states at every step, and gives each of their actions a target.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hrpm_jax import devices
from hrpm_jax.config import ExecutionSettings
from hrpm_jax.execution.agents.bdq import Choice
from hrpm_jax.execution.agents.targets import GridWindow, Targets, following
from hrpm_jax.execution.agents.training_set import Batch, EpisodeSpec, TrainingSet
from hrpm_jax.execution.features import QUEUES, usual_size
from hrpm_jax.rl.learner import Adam, Footprint, State

_ENOUGH_STATES = 2000
"""A processor works a window of this many faster alone than beside others."""
_VALUE_WEIGHT, _ERROR_WEIGHT, _REGRET_WEIGHT = 0.1, 0.025, 30.0
_LARGEST_TARGET = 10.0
"""In step volatilities a lot. How ruinous a ruinous action is does not matter, and must not use up the network."""
_RESTING_TEMPERATURE, _CROSSING_TEMPERATURE = 0.15, 0.5
"""In step volatilities, on an order of the usual size and on one of the schedule's pace."""


def regret(advantages: Float[Array, " action *state"], targets: Array, temperature: Array) -> Float[Array, "*state"]:
    """What a softmax policy over one branch's advantages loses to its best action."""
    return targets.max(axis=0) - (jax.nn.softmax(advantages / temperature, axis=0) * targets).sum(axis=0)


def state_losses(choice: Choice, targets: Targets) -> Float[Array, "*state"]:
    """The squared errors of the value and of each saving, and each branch's regret.

    A step's progress up a queue is worth little beside the errors of a small network, so squared errors alone leave
    it losing its place by chance. The regret spends the network on the choices that are close and that matter.
    """
    usual, pace = usual_size(choice.options.plan), choice.options.plan.pace.clip(1)
    temperatures = [_RESTING_TEMPERATURE * usual] * 2 + [_CROSSING_TEMPERATURE * pace] * 2
    loss = _VALUE_WEIGHT * optax.squared_error(choice.value, targets.value.clip(-_LARGEST_TARGET, _LARGEST_TARGET))
    branches = zip(choice.savings, jax.lax.stop_gradient(choice).lots, targets.advantages, temperatures, strict=True)
    for savings, lots, wanted, temperature in branches:
        predicted, wanted = savings * lots, wanted.clip(-_LARGEST_TARGET * lots, _LARGEST_TARGET * lots)
        loss += _ERROR_WEIGHT * (optax.squared_error(predicted, wanted) / lots.clip(1) ** 2).mean(axis=0)
        loss += _REGRET_WEIGHT * regret(predicted, wanted, temperature) / usual
    return loss


@struct.dataclass
class GridLearner:
    training_set: TrainingSet
    adam: Adam
    windows: int = struct.field(pytree_node=False)
    points: int = struct.field(pytree_node=False)
    places: int = struct.field(pytree_node=False)
    """In each queue. It is 0 where orders last one step."""
    samples: int = struct.field(pytree_node=False)
    lookahead: int = struct.field(pytree_node=False)
    burn_in: int = struct.field(pytree_node=False)
    in_flight: int = struct.field(pytree_node=False, default=1)
    """Windows worked on at once."""

    @staticmethod
    def of(settings: ExecutionSettings, training_set: TrainingSet) -> GridLearner:
        adam, params = (
            Adam.of(settings.learning_rate, settings.weight_decay, settings.updates),
            training_set.execution_params,
        )
        shape = (
            settings.grid_points,
            settings.grid_places * params.keep_queue,
            settings.grid_samples,
            settings.grid_lookahead,
            settings.grid_burn_in,
        )
        learner = GridLearner(training_set, adam, settings.windows, *shape)
        what = f"one window of {params.span:,} steps by {settings.grid_points} execution.grid_points"
        in_flight = devices.in_flight(learner._window_bytes, what)
        if jax.default_backend() == "cpu" and params.span * learner.states_per_step >= _ENOUGH_STATES:
            in_flight = 1
        return replace(learner, in_flight=in_flight)

    @property
    def states_per_step(self) -> float:
        """For estimates of memory. A state that needs no gradient counts as a half."""
        without_gradient = self.points * (1 + QUEUES * self.places)
        without_gradient += self.samples * self.lookahead * self.training_set.policy.network.outputs
        return self.samples + without_gradient / 2

    @property
    def _window_bytes(self) -> float:
        steps = self.training_set.execution_params.span + 1
        return steps * (self.states_per_step * self.training_set.state_bytes + self.training_set.encoder_bytes)

    @property
    def footprint(self) -> Footprint:
        windows, batch = self.training_set.models * self.windows, self.training_set.batch
        taken = self.windows * sum(field.nbytes for field in jax.tree.leaves(batch)) / len(batch.gains)
        working = min(self.in_flight, windows) * self._window_bytes + 2 * taken
        return Footprint(working, episodes=windows * self.samples, spreads=True)

    def init(self, key: PRNGKeyArray) -> State:
        params_key, key = jax.random.split(key)
        return self.adam.begin(self.training_set.policy.init(params_key, self.training_set.models), key)

    def forget(self, state: State) -> State:
        """It keeps nothing of the tapes that it has seen."""
        return state

    def gradients(self, state: State) -> tuple[Array, Any]:
        """Each network's mean loss over its windows, and its gradient."""

        def of_model(params: Any, keys: Array, model: Array) -> tuple[Array, Any]:
            specs = jax.vmap(self.training_set.draw, (0, None))(keys[:, 0], model)
            windows = specs, devices.take(self.training_set.batch, specs.tape), keys[:, 1]
            return devices.mean_gradient(
                lambda own, each: (self.loss(own, *each),) * 2, params, windows, self.in_flight
            )

        models = jnp.arange(self.training_set.models)
        keys = jax.random.split(state.step_key, (len(models), self.windows, 2))
        return devices.in_chunks(of_model, max(1, self.in_flight // self.windows))(state.params, keys, models)

    def update(self, state: State) -> tuple[State, Array]:
        losses, gradients = self.gradients(state)
        return self.adam.apply(state, gradients), losses.mean()

    def score(self, params: Any) -> Array:
        return self.training_set.score(params)

    @jax.numpy_rank_promotion("allow")
    def loss(self, params: Any, spec: EpisodeSpec, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """The mean of `state_losses`, at states drawn on one window."""
        policy, window = (
            self.training_set.policy,
            GridWindow.of(self.training_set, spec, batch, self.points, self.places),
        )
        market = policy.encode(params, window.inputs)
        held, markets = jax.lax.stop_gradient((params, [market]))
        for _ in range(self.lookahead):
            markets.append(following(markets[-1].T).T)
        head, *later_heads = (partial(policy.head, held, own) for own in markets)
        remaining, resting = window.burnt_in(head, window.draw_states(key, self.samples), self.burn_in)
        choice = window.choose(partial(policy.head, params, market), remaining, resting)
        targets = window.targets(remaining, jax.lax.stop_gradient(choice), window.greedy_costs(head), later_heads)
        return jnp.where(targets.counted, state_losses(choice, targets), 0).sum() / targets.counted.sum().clip(1)
