"""An edit to a user's own part shows in its behaviour, and a rewording does not."""

import sys
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest

from hrpm_jax import api
from hrpm_jax.execution.own_code import behaviour
from hrpm_jax.execution.own_parts import TapeLayout
from hrpm_jax.import_paths import require_same_code

part = None
BUILT_IN = 29


def of_column(change):
    return lambda tape, side: change(tape.extra["signal"])


def of_markout(change):
    return lambda step: change(-step.markout_bps)


def encoder(change):
    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, window):
            return nn.Dense(4)(change(window[-1, BUILT_IN:]))

    return Encoder


def head(change):
    class Head(nn.Module):
        @nn.compact
        def __call__(self, market, private):
            return nn.Dense(4)(jnp.append(market, change(private[-1])))

    return Head


def signal(tape, side):
    return tape.extra["signal"]


@pytest.mark.parametrize(
    ("name", "make"), [("features", of_column), ("reward", of_markout), ("encoder", encoder), ("head", head)]
)
def test_ordinary_edits_are_noticed(name, make, monkeypatch):
    paths = {"features": f"{__name__}:signal", name: f"{__name__}:part"}
    settings = api.settings(execution=paths).execution

    def with_code(change):
        monkeypatch.setattr(sys.modules[__name__], "part", make(change))
        return behaviour(settings, TapeLayout(3, ("signal",)))

    trained = with_code(lambda value: value)
    require_same_code(Path("run"), "execution", settings, trained, with_code(lambda value: value / 3 * 3))
    for edit in (jnp.abs, jnp.negative, lambda value: value.clip(-2, 2), lambda value: 1.05 * value):
        with pytest.raises(api.UserError, match=f"execution.{name} = .* no longer computes"):
            require_same_code(Path("run"), "execution", settings, trained, with_code(edit))


def test_an_edit_to_a_penalty_near_the_deadline_is_noticed(monkeypatch):
    settings = api.settings(execution={"reward": f"{__name__}:part"}).execution

    def with_penalty(time):
        def reward(step):
            return -step.markout_bps - jnp.where(step.time_left < time, step.remaining, 0)

        monkeypatch.setattr(sys.modules[__name__], "part", reward)
        return behaviour(settings, TapeLayout())

    with pytest.raises(api.UserError, match="no longer computes"):
        require_same_code(Path("run"), "execution", settings, with_penalty(0.1), with_penalty(0.05))
