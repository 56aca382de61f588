"""How a learned policy does on days that it was not trained on, and the tilt from equal weights that this earns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hrpm_jax.allocation.arena import Arena
from hrpm_jax.allocation.portfolio import Memoryless, Past, in_proportion
from hrpm_jax.allocation.signals import centred, standardised
from hrpm_jax.stats.gates import normal_score

_DRIFT = 0.2
"""An equal weight that has drifted by less than this share of itself is not taken for a holding of the policy's."""


@struct.dataclass
class Tilted(Memoryless):
    """An `Allocator` that gives a share of the portfolio to a policy, and holds the rest in equal weights."""

    policy: Any
    tilt: Float[Array, ""]

    @property
    def lookback(self) -> int:
        return self.policy.lookback

    @property
    def days_needed(self) -> int:
        return getattr(self.policy, "days_needed", self.lookback) if self.tilt else 1

    def scores(self, past: Past) -> Float[Array, " stock"]:
        return self.policy.scores(past)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        # The policy is shown its own part as if that were all. Shown the whole, it would trade the rest away.
        rest = (1 - self.tilt) * in_proportion(past.eligible, past, weights)
        own = (weights - rest)[1:]
        noise = past.eligible & ((jnp.abs(own) < _DRIFT * rest[1:]) | (weights[1:] == 0))
        own = jnp.where(noise, 0, own) / jnp.maximum(self.tilt, 1e-3)
        shown = jnp.where(self.tilt < 1, jnp.append(1 - own.sum(), own), weights)
        return memory, rest + self.tilt * self.policy.decide(None, past, shown)[1]


class HeldOut(NamedTuple):
    """Successive periods of held-out days. Returns are in percent."""

    day: Any
    """Of the decision, or -1 for a period past the end of those days."""
    reward: Any
    """The policy's log growth in the ledger, net of costs."""
    equal: Any
    """That of equal weights."""
    correlation: Any
    """Across the stocks, of the policy's scores with the returns that followed."""
    slope: Any
    """The return to a standard deviation of score."""
    exposure: Any
    """The policy's weights times those standardised scores."""
    gross: Any
    """Its weights times the returns, each less the mean stock's."""

    @staticmethod
    def of(arena: Arena, policy: Any) -> HeldOut:
        history, (start, stop) = arena.history, arena.held_out
        days = start + arena.period * jnp.arange(arena.held_out_periods)
        counted, days = days + arena.period + 1 < stop, jnp.minimum(days, stop - arena.period - 2)

        def through(tilt: Array) -> tuple[Any, Array]:
            allocator = Tilted(policy, tilt)

            def decide(past: Past, weights: Array, day: Array) -> tuple[Any, Array]:
                target = allocator.decide(None, past, weights)[1]
                now, later = (arena.broker.expected_prices(history, day + 1 + ahead) for ahead in (0, arena.period))
                both, mask = jnp.column_stack([policy.scores(past), 100 * (later / now - 1)]), past.eligible
                (scores, standard), returns = standardised(both, mask).T, centred(both, mask)[:, 1]
                means = [(scores * each).sum() / mask.sum().clip(1) for each in (standard, returns)]
                return (*means, *((target[1:] * each).sum() for each in (scores, returns))), target

            return arena.run(decide, policy.lookback, arena.already_held(allocator, start), days, 0.0, days)

        notes, rewards = jax.vmap(through)(jnp.array([1.0, 0.0]))
        growth = 100 * jnp.log1p((rewards / 100).clip(-0.999))
        return HeldOut(jnp.where(counted, days, -1), *growth, *(note[0] for note in notes))

    def pooled(self) -> HeldOut:
        """From [fold, period] arrays, the periods of all folds in order, on the host."""
        return HeldOut(*(np.asarray(field, float)[np.asarray(self.day) >= 0] for field in self))

    def tilted(self, tilt: float) -> np.ndarray:
        """About what each period would have brought at this tilt."""
        return self.equal + tilt * (self.reward - self.equal)


class Evidence(NamedTuple):
    """Gains are over equal weights, net of costs, in percent a period. Scores are in standard errors."""

    gain: float
    gain_score: float
    correlation: float
    correlation_score: float
    expected_gain: float
    """The gain without the luck of the few stocks held: each is credited with what its score earned across all."""
    tilt: float

    @staticmethod
    def of(periods: HeldOut, needed: float | None) -> Evidence:
        """The tilt rises from 0 at `needed` standard errors to 1 at twice as many. With None it is 1.

        A portfolio's own gain is too noisy to show most real signals, and the correlation over all stocks is several
        times as sharp. But a signal can be real and not pay for its trading, so that counts only if a gain is expected.
        """
        gains = periods.reward - periods.equal
        expected = gains.mean() - periods.gross.mean() + periods.slope.mean() * periods.exposure.mean()
        gain_score, correlation_score = normal_score(gains), normal_score(periods.correlation)
        score = max(gain_score, correlation_score if expected > 0 else 0)
        tilt = 1 if needed is None else np.clip(score / max(needed, 1e-9) - 1, 0, 1)
        figures = gains.mean(), gain_score, periods.correlation.mean(), correlation_score, expected, tilt
        return Evidence(*map(float, figures))
