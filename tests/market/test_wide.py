import jax
import numpy as np

from hrpm_jax.market.wide import Wide


def test_arithmetic_agrees_with_float64():
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(5, 4, (2, 1000)) * rng.choice([-1, 1], (2, 1000))
    lots = rng.integers(-(2**31) + 1, 2**31 - 1, 1000, dtype=np.int32)
    product, total, held = jax.jit(lambda a, b: (a * b, a + b, a * lots))(Wide.from_host(a), Wide.from_host(b))
    np.testing.assert_allclose(product.to_host(), a * b, rtol=1e-13)
    np.testing.assert_allclose(held.to_host(), a * lots, rtol=1e-13)
    assert (np.abs(total.to_host() - (a + b)) <= 1e-13 * (np.abs(a) + np.abs(b))).all()


def test_cents_survive_beside_billions():
    values = np.array([[9e9 + 0.01, 0.01, -9e9, 0.02]] * 3)
    np.testing.assert_allclose(jax.jit(jax.vmap(Wide.sum))(Wide.from_host(values)).to_host(), 0.04, atol=1e-4)
