"""Rules to compare the learned allocators with. Each is an `Allocator`."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from hrpm_jax.allocation.portfolio import Allocator, Memoryless, Past, in_proportion
from hrpm_jax.config import Settings


@struct.dataclass
class Ucrp(Memoryless):
    """Back to equal weights at every decision."""

    lookback = 1

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        return memory, in_proportion(past.eligible, past, weights)


@struct.dataclass
class BuyAndHold(Memoryless):
    """Equal weights once, and no trade after."""

    in_steps: bool = struct.field(pytree_node=False, default=False)
    """Whether a cap on turnover spreads that purchase. It then goes on whenever over 2% is in cash."""
    lookback = 1

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        bought = weights[0] < 0.02 if self.in_steps else (weights[1:] > 0).any()
        return memory, jnp.where(bought, weights, in_proportion(past.eligible, past, weights))


@struct.dataclass
class Follow(Memoryless):
    """Everything in the stock with the best return over the window, or with the worst. Ties share."""

    sign: int = struct.field(pytree_node=False)
    lookback: int = struct.field(pytree_node=False)

    def decide(self, memory: None, past: Past, weights: Array) -> tuple[Any, Array]:
        returns = jnp.where(past.eligible, self.sign * past.closes[-1] / past.closes[0], -jnp.inf)
        return memory, in_proportion(returns == returns.max(), past, weights)


class _Online:
    """A rule that updates its own last portfolio, undrifted, as the papers and the OLPS toolbox do."""

    def begin(self, stocks: int) -> Float[Array, " stock"]:
        return jnp.zeros(stocks)

    def decide(self, memory: Array, past: Past, weights: Array) -> tuple[Any, Array]:
        last = jnp.where((memory * past.eligible).sum() > 0, memory, 1) * past.eligible
        updated = self.update(last / jnp.maximum(last.sum(), 1e-30), past.closes, past.eligible)
        return updated, in_proportion(updated, past, weights)

    def update(self, last: Array, closes: Float[Array, "day stock"], eligible: Array) -> Float[Array, " stock"]:
        raise NotImplementedError


def onto_simplex(point: Float[Array, " stock"], mask: Bool[Array, " stock"]) -> Float[Array, " stock"]:
    """The nearest weights that are not negative, add up to 1, and are 0 off the mask."""
    point = jnp.where(mask, point - point.max(where=mask, initial=-1e30), -2).clip(-2)
    levels = (jnp.sort(point)[::-1].cumsum() - 1) / jnp.arange(1, len(point) + 1)
    return jnp.where(mask, jnp.maximum(point - levels.max(), 0), 0)


def _passive_aggressive(last: Array, relatives: Array, wanted: Array, mask: Array) -> Array:
    """The least change that raises `last @ relatives` by `wanted`, if that is positive."""
    centred = jnp.where(mask, relatives - (relatives * mask).sum() / jnp.maximum(mask.sum(), 1), 0)
    size = (centred**2).sum()
    return onto_simplex(last + jnp.where(size > 1e-12, jnp.maximum(wanted, 0) / size, 0) * centred, mask)


@struct.dataclass
class Olmar(_Online):
    """On-line moving average reversion (Li and Hoi 2012): prices will return to their mean."""

    lookback: int = struct.field(pytree_node=False)
    epsilon: float = struct.field(pytree_node=False)

    def update(self, last: Array, closes: Array, eligible: Array) -> Array:
        forecast = (closes - closes[-1:]).mean(axis=0) / closes[-1]
        return _passive_aggressive(last, forecast, self.epsilon - 1 - last @ forecast, eligible)


@struct.dataclass
class Wmamr(_Online):
    """Weighted moving average mean reversion (Gao and Zhang 2013): recent mean returns will reverse."""

    lookback: int = struct.field(pytree_node=False)
    """The window of returns, plus one."""
    epsilon: float = struct.field(pytree_node=False)

    def update(self, last: Array, closes: Array, eligible: Array) -> Array:
        recent = (jnp.diff(closes, axis=0) / closes[:-1]).mean(axis=0)
        return _passive_aggressive(last, -recent, 1 + last @ recent - self.epsilon, eligible)


@struct.dataclass
class Anticor(_Online):
    """Borodin, El-Yaniv and Gogan (2004): move weight from a recent leader to the laggards that follow it."""

    lookback: int = struct.field(pytree_node=False)
    """Two windows of returns, plus one."""

    def update(self, last: Array, closes: Array, eligible: Array) -> Array:
        earlier, later = jnp.split(jnp.log1p(jnp.diff(closes, axis=0) / closes[:-1]), 2)

        def standardised(returns: Array) -> Array:
            centred = returns - returns.mean(axis=0, keepdims=True)
            size = jnp.linalg.norm(centred, axis=0, keepdims=True)
            return jnp.where(size > 1e-7, centred / size, 0)

        correlation = jnp.matmul(standardised(earlier).T, standardised(later), precision="highest")
        growth, reverts = closes[-1] / closes[len(earlier)], jnp.maximum(-jnp.diag(correlation), 0)
        claimed = (growth[:, None] >= growth[None]) & (correlation > 0) & eligible[None]
        claims = jnp.where(claimed, correlation + reverts[:, None] + reverts[None], 0)
        moved = last[:, None] * claims / jnp.maximum(claims.sum(axis=1, keepdims=True), 1e-30)
        return jnp.maximum(last - moved.sum(axis=1) + moved.sum(axis=0), 0)


def rules_of(settings: Settings) -> dict[str, Allocator]:
    rules, window = settings.baselines, max(settings.portfolio.window_days, 2)
    return {
        "ucrp": Ucrp(),
        "olmar": Olmar(rules.olmar_days, rules.olmar_epsilon),
        "wmamr": Wmamr(rules.wmamr_days + 1, rules.wmamr_epsilon),
        "winner": Follow(1, window),
        "loser": Follow(-1, window),
        "anticor": Anticor(2 * rules.anticor_days + 1),
        "buy_and_hold": BuyAndHold(settings.portfolio.max_turnover is not None),
    }
