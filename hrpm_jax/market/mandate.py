"""The limits on a portfolio's target weights: for each stock, for each group, and on one decision's turnover."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hrpm_jax.config import PortfolioSettings
from hrpm_jax.errors import SettingsError

_LEAST_DEFAULT_CAP = 0.1
_HALVINGS = 26
_MOST_LOG_SCALE = 9.0
"""A weight grows at most e**9 times to take up what others shed. What is left stays in cash."""


def crossing(rising: Callable[[Array], Array], low: Array | float, high: Array | float) -> Float[Array, ""]:
    """The greatest x between `low` and `high` at which a rising function is not above 0, by bisection.

    Its gradient is that of the implicit function theorem, so the search itself is not differentiated.
    """

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, half = bracket[0], bracket[1] / 2
        return jnp.where(rising(low + half) > 0, low, low + half), half

    bracket = jax.lax.stop_gradient((jnp.float32(low), jnp.float32(high - low)))
    found = jax.lax.fori_loop(0, _HALVINGS, halve, bracket)[0]
    value, slope = jax.jvp(rising, (found,), (jnp.float32(1),))
    return found - (value - jax.lax.stop_gradient(value)) / jax.lax.stop_gradient(jnp.maximum(slope, 1e-6))


def learned_cap(max_weight: Array | float | None, eligible: Bool[Array, " stock"]) -> Float[Array, ""]:
    """A learned strategy's cap on one stock. By default it is one over the root of their number, and at least 10%."""
    if max_weight is not None:
        return jnp.float32(max_weight)
    return jnp.maximum(jax.lax.rsqrt(jnp.maximum(eligible.sum(), 1.0)), _LEAST_DEFAULT_CAP)


def _with_cash(stocks: Float[Array, " stock"]) -> Float[Array, " asset"]:
    return jnp.append(1 - stocks.sum(), stocks)


class Mandate(NamedTuple):
    """A limit that is None is not compiled."""

    max_weight: Float[Array, ""] | None = None
    max_turnover: Float[Array, ""] | None = None
    group: Int[Array, " stock"] | None = None
    group_caps: Float[Array, " group"] | None = None
    """On the sum of longs and shorts."""

    @staticmethod
    def of(settings: PortfolioSettings, groups: Sequence[str] | None) -> Mandate:
        """`groups` has each stock's, or a blank for none."""
        weight, turnover = jax.tree.map(jnp.float32, (settings.max_weight, settings.max_turnover))
        named, usual = {name.casefold(): cap for name, cap in settings.caps_by_group.items()}, settings.max_group_weight
        if groups is None or not (named or usual):
            return Mandate(weight, turnover)
        names, group = np.unique([name.casefold() for name in groups], return_inverse=True)
        caps = [named.get(name, usual if usual and name else np.inf) for name in names]
        return Mandate(weight, turnover, jnp.asarray(group, jnp.int32), jnp.asarray(caps, jnp.float32).clip(max=1e9))

    def among(self, stocks: Int[Array, " slot"]) -> Mandate:
        return self if self.group is None else self._replace(group=self.group[stocks])

    def cut(self, stocks: Float[Array, " stock"]) -> Float[Array, " stock"]:
        """Weights clipped to the cap, and scaled down in each group that is over its own."""
        if self.max_weight is not None:
            stocks = stocks.clip(-self.max_weight, self.max_weight)
        if self.group is None or self.group_caps is None:
            return stocks
        belongs = self.group[None] == jnp.arange(len(self.group_caps))[:, None]
        totals = jnp.where(belongs, jnp.abs(stocks)[None], 0).sum(axis=1)
        return stocks * jnp.where(totals > self.group_caps, self.group_caps / totals.clip(1e-9), 1)[self.group]

    def capped(self, target: Float[Array, " asset"], free: Bool[Array, " stock"]) -> Float[Array, " asset"]:
        """The target within the caps. What `free` longs shed goes to the others pro rata, or failing that to cash."""
        if self.max_weight is None and self.group is None:
            return target
        stocks = target[1:]
        grows = free & (stocks > 0)

        def scaled(log_scale: Array) -> Array:
            return self.cut(jnp.where(grows, stocks * jnp.exp(log_scale), stocks))

        log_scale = crossing(lambda x: jnp.where(grows, scaled(x) - stocks, 0).sum(), 0, _MOST_LOG_SCALE)
        return jnp.where((self.cut(stocks) != stocks).any(), _with_cash(scaled(log_scale)), target)

    def paced(self, target: Array, weights: Array, nearest: Array) -> Float[Array, " asset"]:
        """As far towards an allowed target as the cap on turnover goes.

        The trades from `weights` to the `nearest` allowed weights are forced. They come first, and are never cut.
        """
        if self.max_turnover is None:
            return target
        forced, wanted = (jnp.abs(change[1:]).sum() for change in (nearest - weights, target - nearest))
        share = (self.max_turnover - forced).clip(0) / wanted.clip(1e-9)
        fits = jnp.abs(target - weights)[1:].sum() <= self.max_turnover
        return jnp.where(fits, target, nearest + jnp.minimum(share, 1) * (target - nearest))

    def applied(
        self, target: Array, weights: Array, member: Bool[Array, " stock"], free: Bool[Array, " stock"], gross: Array
    ) -> Float[Array, " asset"]:
        """The target that is traded to from `weights`, within every limit and with nothing outside the universe."""
        target = jnp.where((member | (target[1:] == 0)).all(), target, _with_cash(target[1:] * member))
        held = self.cut(weights[1:] * member)
        nearest = _with_cash(held * jnp.minimum(gross / jnp.abs(held).sum().clip(1e-9), 1))
        return self.paced(self.capped(target, free), weights, nearest)


def within_learned_cap(target: Array, eligible: Array, max_weight: float | None) -> Float[Array, " asset"]:
    return target if max_weight == 1 else Mandate(learned_cap(max_weight, eligible)).capped(target, eligible)


def check_groups(settings: PortfolioSettings, groups: Sequence[str] | None) -> None:
    """Refuse a cap that no group would have, and groups that no cap would read."""
    capped = settings.max_group_weight or settings.group_caps
    if groups is None and capped:
        raise SettingsError(
            "portfolio.max_group_weight and portfolio.group_caps need --groups, a table of symbol, group"
        )
    if groups is not None and not capped:
        raise SettingsError("groups is given, but no cap: set portfolio.max_group_weight or portfolio.group_caps")
    known = {name.casefold(): name for name in groups or () if name}
    if strangers := [name for name in settings.caps_by_group if name.casefold() not in known]:
        raise SettingsError(
            f"portfolio.group_caps names {strangers[0]}, which is not among {', '.join(sorted(known.values())[:30])}"
        )
