import jax
import numpy as np
import pytest
from scipy import stats

from hrpm_jax.rl import dirichlet

ALPHA, MASK = np.float32([0.3, 2, 7, 40]), np.array([True, True, False, True])


def test_draws_have_beta_marginals_and_leave_masked_entries_out():
    draws = np.exp(
        jax.vmap(dirichlet.sample_logs, (0, None, None))(jax.random.split(jax.random.PRNGKey(0), 500_000), ALPHA, MASK)
    )
    assert not draws[:, 2].any()
    for entry in (0, 1, 3):
        assert stats.kstest(draws[:, entry], stats.beta(ALPHA[entry], 42.3 - ALPHA[entry]).cdf).pvalue > 0.01


def test_the_density_agrees_with_scipy():
    logs = np.array([np.log(0.01), np.log(0.09), -np.inf, np.log(0.9)], np.float32)
    assert dirichlet.log_density(logs, ALPHA, MASK) == pytest.approx(
        stats.dirichlet.logpdf([0.01, 0.09, 0.9], ALPHA[MASK]), abs=1e-3
    )
    assert jax.grad(dirichlet.log_density, 1)(logs, ALPHA, MASK)[2] == 0
