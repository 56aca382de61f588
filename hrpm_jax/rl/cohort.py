"""Learners that differ only in some numbers, each with several seeds, as one compiled program."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax import devices
from hrpm_jax.rl.learner import Learner, State, advance

_LARGEST_SETTING = 1024
"""Arrays with more elements are data, which the learners of a cohort share."""
_JUDGES_SEED = 2**30
"""Past any seed of the user's. It is fixed, so that a seed's result does not depend on which others are trained."""
_STATE_COPIES = 3
"""Updates hold the state that they were given, the one that they work on and the one that they return."""


@struct.dataclass
class Cohort:
    """Its members are the first learner's seeds, then the second's, and so on. Their arrays have a leading axis."""

    learner: Learner
    seeds: Array
    own: list[Array]
    """Each member's values of the leaves in which the learners differ."""
    places: tuple[int, ...] = struct.field(pytree_node=False)
    in_flight: int = struct.field(pytree_node=False)

    @staticmethod
    def of(learners: Sequence[Learner], seeds: Sequence[int], judges: Sequence[Learner] = ()) -> Cohort:
        """`judges` are further members, with one seed each. They come last, as many for each learner."""
        first, members = learners[0], len(learners) * len(seeds)
        leaves = zip(*map(jax.tree.leaves, [*learners, *judges]), strict=True)
        own = {
            place: np.repeat(np.stack(each), [len(seeds)] * len(learners) + [1] * len(judges), axis=0)
            for place, each in enumerate(leaves)
            if any(
                one is not each[0] and np.size(one) <= _LARGEST_SETTING and not np.array_equal(one, each[0])
                for one in each
            )
        }
        footprint = first.footprint
        what = f"training {members} of {type(first).__name__} at once, with these episodes, batches and widths,"
        in_flight = devices.in_flight(footprint.working, what)
        judges_seeds = range(_JUDGES_SEED, _JUDGES_SEED + len(judges) // len(learners))
        members_seeds = np.array([*seeds] * len(learners) + [*judges_seeds] * len(learners), np.int32)
        cohort = Cohort(first, jax.device_put(members_seeds), jax.device_put(list(own.values())), tuple(own), in_flight)
        state = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(Cohort.init, cohort)))
        devices.require(footprint.working + _STATE_COPIES * state, what)
        return cohort

    def only(self, members: slice) -> Cohort:
        seeds, own = jax.tree.map(lambda leaf: np.asarray(leaf)[members], (self.seeds, self.own))
        return replace(self, seeds=seeds, own=own)

    def each(self, function: Callable[..., Any], *items: Any, most: int | None = None) -> Any:
        """`function(learner, *item)` for each member, over all devices."""
        leaves, structure = jax.tree.flatten(self.learner)

        def member(own: list[Array], *arguments: Any) -> Any:
            changed = dict(enumerate(leaves)) | dict(zip(self.places, own, strict=True))
            return function(jax.tree.unflatten(structure, changed.values()), *arguments)

        mapping = devices.in_chunks if self.learner.footprint.spreads else devices.spread
        return devices.whole(mapping(member, most or self.in_flight)(self.own, *items))

    @jax.jit
    def init(self) -> State:
        return self.each(lambda learner, seed: learner.init(jax.random.PRNGKey(seed)), self.seeds)

    @jax.jit
    def advance(self, state: State, steps: int) -> tuple[State, Float[Array, " member"]]:
        return self.each(lambda learner, own: advance(learner, own, steps), state)

    @jax.jit
    def score(self, params: Any) -> Float[Array, "member trial"]:
        return self.each(lambda learner, own: learner.score(own), params, most=1)

    @jax.jit
    def forget(self, state: State) -> State:
        """For learners whose data comes in shards, when it changes."""
        return self.each(lambda learner, own: learner.forget(own), state)
