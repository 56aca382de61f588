"""Markouts at each horizon, against values worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.execution.baselines import Twap
from hrpm_jax.execution.evaluate import costs_of
from hrpm_jax.market.tape import BUY, SELL
from tests.builders import flat_bars, history_of, params, step, tape

DAY = tape([step([(mid - 1, 99)], [(mid + 1, 99)]) for mid in (90, 100, 102, 105, 109, 114, 120, 127, 135)], 1.25)
WINDOW = params(2, opening=1, mark_steps=2, other_mark_steps=(1, 4))
"""Ten lots, of which TWAP takes five at a mid of 100 and five at 102. A price of 1 is 100 bp."""


def markouts(day, side, window=WINDOW):
    costs = jax.jit(costs_of)(Twap(), day, side, 1.0, window)
    return np.array([costs.markout_30s_bps, costs.markout_bps, costs.markout_30min_bps, costs.markout_close_bps])


@pytest.mark.parametrize(("side", "expected"), [(BUY, [-150, -500, -1500, -3300]), (SELL, [350, 700, 1700, 3500])])
def test_each_fill_is_marked_against_the_mid_at_each_horizon(side, expected):
    # Half the spread is 1, and the mid rises by (2 + 3) / 2, (5 + 7) / 2, (14 + 18) / 2 and (35 + 33) / 2.
    np.testing.assert_allclose(markouts(DAY, side), expected, rtol=1e-5)


@pytest.mark.parametrize(("side", "expected"), [(BUY, [-150, -500, -1200, -1200]), (SELL, [350, 700, 1400, 1400])])
def test_a_horizon_ends_at_the_last_book_recorded(side, expected):
    np.testing.assert_allclose(markouts(DAY._replace(last=jnp.int32(5)), side), expected, rtol=1e-5)


def test_every_horizon_pays_the_same_fees():
    with_fees = markouts(DAY, BUY, WINDOW.replace(fees=(0.0, 0.01)))
    np.testing.assert_allclose(with_fees - markouts(DAY, BUY), 102, rtol=1e-4)


@pytest.mark.parametrize(("seconds", "steps"), [(10, (3, 180)), (30, (1, 60)), (300, (1, 6))])
def test_a_horizon_is_at_least_one_step(seconds, steps):
    _, window = history_of(flat_bars(np.full((30, 1), 50)), data={"step_seconds": seconds})
    assert window.other_mark_steps == steps


def test_a_program_that_reads_one_markout_does_not_compute_the_others():
    def program(other_mark_steps):
        read = jax.jit(lambda day, window: costs_of(Twap(), day, BUY, 1.0, window).markout_bps)
        return read.lower(DAY, WINDOW.replace(other_mark_steps=other_mark_steps)).as_text()

    assert program((1, 4)) == program((3, 7))
