"""What training marks each fill against: the later mid, with most of its noise taken out.

The mid five minutes on is nearly all noise that no action can foresee. So only the first steps of its
move are taken as they happened, and the rest is replaced by its ridge regression on the market
features at that point. The mean is the same, and the variance a fraction.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hrpm_jax.market.tape import SIDES, Tape

_RIDGE = 3000.0
"""The prior, as a number of steps on which nothing could be foreseen."""


@jax.jit
def training_gains(
    tapes: Tape,
    features: Float[Array, "tape side step feature"],
    count: Int[Array, ""],
    mark_steps: Int[Array, ""],
    exact_steps: Int[Array, ""],
) -> Float[Array, "tape side step"]:
    """The facing mid's rise over `mark_steps`, of which `exact_steps` are as recorded. It fits `count` tapes."""
    steps, first, last = (
        jnp.arange(tapes.steps + 1)[None, None],
        tapes.first[:, None, None],
        tapes.last[:, None, None],
    )
    mid = tapes.books.mid[:, None] * jnp.array(SIDES)[None, :, None]
    scale = tapes.step_volatility[:, None, None]

    def later(values: Array, ahead: Array) -> Array:
        return jnp.take_along_axis(values, jnp.minimum(steps + ahead, last), axis=2)

    exact_steps = jnp.minimum(exact_steps, mark_steps)
    recorded = (steps >= first) & (steps < last) & (jnp.arange(len(mid)) < count)[:, None, None]
    inputs = features * recorded[..., None]
    rest = (later(mid, mark_steps - exact_steps) - mid) / scale
    gram = jnp.einsum("tdsf,tdsg->fg", inputs, inputs, precision="highest") + _RIDGE * jnp.eye(features.shape[3])
    slopes = jnp.linalg.solve(gram, jnp.einsum("tdsf,tds->f", inputs, rest, precision="highest"))
    return later(mid + scale * jnp.einsum("tdsf,f->tds", inputs, slopes), exact_steps) - mid
