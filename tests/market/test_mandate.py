import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hrpm_jax.errors import SettingsError
from hrpm_jax.market.mandate import Mandate, check_groups, learned_cap
from tests.builders import settings_with

ALL = jnp.ones(4, bool)


def mandate(groups=None, **limits):
    return Mandate.of(settings_with(portfolio=limits).portfolio, groups)


def applied(own, target, weights=(1.0, 0, 0, 0, 0), member=ALL, free=ALL):
    return np.asarray(own.applied(jnp.array(target), jnp.array(weights), jnp.array(member), jnp.array(free), 1.0))


def test_what_a_stock_sheds_goes_to_the_others_pro_rata_or_else_to_cash():
    own = mandate(max_weight=0.4)
    np.testing.assert_allclose(applied(own, [0, 0.7, 0.2, 0.1, 0]), [0, 0.4, 0.4, 0.2, 0], atol=1e-5)
    np.testing.assert_allclose(applied(own, [0, 1.0, 0, 0, 0]), [0.6, 0.4, 0, 0, 0], atol=1e-6)
    halted = applied(own, [0, 0.7, 0.2, 0.1, 0], free=[False, True, True, True])  # its sale may not be made
    np.testing.assert_allclose(halted, [0.3, 0.4, 0.2, 0.1, 0], atol=1e-5)


def test_a_named_cap_replaces_the_usual_one_and_a_blank_group_has_none():
    own = mandate(["Oil", "Oil", "Tech", ""], max_group_weight=0.3, group_caps={"oil": 0.2})
    np.testing.assert_allclose(applied(own, [0, 0.3, 0.1, 0.4, 0.2]), [0, 0.15, 0.05, 0.3, 0.5], atol=1e-5)


def test_forced_sales_use_up_the_turnover_first_and_are_never_cut():
    weights, target, member = [0, 0.3, 0.7, 0, 0], [0, 0, 0, 0.5, 0.5], [False, True, True, True]
    np.testing.assert_allclose(
        applied(mandate(max_turnover=0.1), target, weights, member), [0.3, 0, 0.7, 0, 0], atol=1e-6
    )
    paced = applied(mandate(max_turnover=0.47), target, weights, member)
    np.testing.assert_allclose(paced, [0.27, 0, 0.63, 0.05, 0.05], atol=1e-6)


def test_any_target_from_any_weights_ends_within_every_limit():
    rng, cases, stocks = np.random.default_rng(0), 4000, 9
    signs = np.where(rng.random((2, cases, stocks)) < 0.15, -1, 1) * (rng.random((2, cases, stocks)) < 0.7)
    both = rng.dirichlet(np.full(stocks + 1, 0.4), (2, cases))[..., 1:] * signs
    target, weights = np.concatenate([1 - both.sum(axis=-1, keepdims=True), both], axis=-1).astype(np.float32)
    member, group = rng.random((cases, stocks)) < 0.85, rng.integers(3, size=(cases, stocks))
    own = Mandate(rng.uniform(0.05, 1, cases), rng.uniform(0.01, 1.5, cases), group, rng.uniform(0, 1, (cases, 3)))
    free = member & (rng.random((cases, stocks)) < 0.9)
    result = np.asarray(jax.jit(jax.vmap(Mandate.applied))(own, target, weights, member, free, np.ones(cases)))
    size = np.abs(result[:, 1:])
    np.testing.assert_allclose(result.sum(axis=1), 1, atol=1e-5)
    assert (
        not size[~member].any() and (size <= own.max_weight[:, None] + 1e-6).all() and size.sum(axis=1).max() < 1.00001
    )

    def by_group(sizes):
        return np.stack([(sizes * (group == each)).sum(axis=1) for each in range(3)], axis=1)

    assert (by_group(size) <= own.group_caps + 1e-5).all()
    kept = by_group(np.minimum(np.abs(weights[:, 1:]) * member, own.max_weight[:, None]))
    forced = np.abs(weights[:, 1:]).sum(axis=1) - np.minimum(kept, own.group_caps).sum(axis=1)
    turnover, allowed = np.abs(result - weights)[:, 1:].sum(axis=1), np.maximum(own.max_turnover, forced)
    assert (turnover <= allowed + 1e-5).all() and (turnover > own.max_turnover - 1e-4).mean() > 0.3


def test_the_caps_pass_the_gradient_of_what_is_shed():
    def third(target):
        return mandate(max_weight=0.5).capped(target, ALL)[3]

    # The third stock gets its share, 0.1 / (0.2 + 0.1), of what the capped one leaves of the total.
    expected = [0, 1 / 3, 1 / 3 - 0.5 * 0.1 / 0.09, 1 / 3 + 0.5 * 0.2 / 0.09]
    np.testing.assert_allclose(jax.grad(third)(jnp.array([0, 0.7, 0.2, 0.1, 0]))[:4], expected, atol=1e-3)


def test_the_default_cap_allows_one_stock_only_where_there_is_no_other():
    caps = [float(learned_cap(None, np.arange(400) < count)) for count in (1, 4, 25, 100, 400)]
    assert caps == pytest.approx([1, 0.5, 0.2, 0.1, 0.1])


@pytest.mark.parametrize(
    ("groups", "limits", "cause"),
    [
        (None, {"max_group_weight": 0.2}, "need --groups"),
        (["Oil"], {}, "but no cap"),
        (["Oil"], {"group_caps": ["Tech=0.1"]}, "names Tech, which is not among Oil"),
        (["Oil"], {"group_caps": ["Oil=20"]}, "a cap is a fraction"),
        (["Oil"], {"group_caps": ["Oil=0.1", "oil=0.2"]}, "given twice"),
    ],
)
def test_caps_and_groups_that_do_not_meet_are_refused(groups, limits, cause):
    with pytest.raises(SettingsError, match=cause):
        check_groups(settings_with(portfolio=limits).portfolio, groups)
