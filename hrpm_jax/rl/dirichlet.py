"""The Dirichlet distribution over a masked simplex, in logs, since tiny weights underflow."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, PRNGKeyArray

_LEAST_CONCENTRATION = 1e-3


def concentrations(mean: Float[Array, " asset"], total: Array) -> Float[Array, " asset"]:
    return total * mean + _LEAST_CONCENTRATION


def sample_logs(key: PRNGKeyArray, alpha: Float[Array, " asset"], mask: Bool[Array, " asset"]) -> Array:
    """The logs of a draw over the unmasked entries. Masked entries are minus infinity."""
    return jax.nn.log_softmax(jnp.where(mask, _log_gamma(key, alpha), -jnp.inf))


def log_density(logs: Float[Array, " asset"], alpha: Float[Array, " asset"], mask: Bool[Array, " asset"]) -> Array:
    terms = (alpha - 1) * jnp.where(mask, logs, 0) - gammaln(alpha)
    return gammaln(alpha.sum(where=mask)) + terms.sum(where=mask)


def _log_gamma(key: PRNGKeyArray, alpha: Array) -> Array:
    """Marsaglia and Tsang's method, for all entries at once; `jax.random.loggamma` loops over them on CPU.

    It draws at alpha + 1, where 95% of tries succeed, and scales back. After four failures, which is at
    most 6 draws in a million, the mode stands in.
    """
    tries = 4
    dice = jax.random.uniform(key, (2 * tries + 1, *alpha.shape), minval=1e-7)
    scale = alpha + 2 / 3
    drawn = jnp.zeros_like(alpha)
    for normal_die, die in zip(dice[:tries], dice[tries:-1], strict=True):
        normal = 2**0.5 * jax.lax.erf_inv(2 * normal_die - 1)
        log_cube = 3 * jnp.log1p(jnp.maximum(normal / jnp.sqrt(9 * scale), -1))
        accepted = jnp.log(die) < normal**2 / 2 + scale * (log_cube - jnp.expm1(log_cube))
        drawn = jnp.where(accepted, log_cube, drawn)
    return jnp.log(scale) + drawn + jnp.log(dice[-1]) / alpha
