import numpy as np
import pytest

from hrpm_jax.execution.actions import Actions
from hrpm_jax.execution.ladder import ladder_price, ladder_prices
from tests.builders import book, settings_with

WIDE = book([(100, 1), (98, 1), (97, 1), (90, 1)], [(107, 1), (108, 1), (112, 1), (120, 1)])


def test_the_ladder_runs_through_both_sides_on_ticks():
    assert ladder_price(WIDE, np.arange(-3.0, 4)).tolist() == [97, 98, 100, 101, 107, 108, 112]
    assert ladder_price(WIDE, np.array([-1.5, 0.5, 0.99, 2.5])).tolist() == [99, 104, 106, 110]


def test_a_spread_of_one_tick_has_no_inside():
    assert ladder_price(book([(100, 1)], [(101, 1)]), np.array([0.0, 0.9])).tolist() == [100, 100]


@pytest.mark.parametrize(("prices", "quantities"), [(2, 2), (3, 3), (8, 5), (33, 17)])
def test_any_branch_sizes_span_the_same_range_and_hold_twap(prices, quantities):
    actions = Actions.of(settings_with(execution={"n_prices": prices, "n_quantities": quantities}).execution)
    limits = ladder_prices(WIDE, prices)
    np.testing.assert_array_equal(limits, ladder_price(WIDE, np.linspace(-3, 3, prices)))
    assert (len(limits), limits[0], limits[-1]) == (prices, 97, 112)
    assert (len(actions.multiples), *actions.multiples[:2]) == (quantities, 0, 1)
