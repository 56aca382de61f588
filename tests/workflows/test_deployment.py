import numpy as np
import pytest

from hrpm_jax.workflows.deployment import deployed_places
from hrpm_jax.workflows.loop import Curve


@pytest.mark.parametrize(
    ("merits", "places"),
    [([1], [0]), ([-1], []), ([-1, 2], [1]), ([1, -1, -1, 1, -1], []), ([1, -1, 1, 1, -1], [0, 2, 3])],
)
def test_the_seeds_that_beat_the_rule_are_deployed_if_half_of_all_did(merits, places):
    assert (
        deployed_places(Curve.blank(2, len(merits))._replace(merit=np.array([0 * np.array(merits), merits]))) == places
    )
