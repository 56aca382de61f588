import numpy as np

from hrpm_jax.stats.intervals import lower_bounds, mean_by_blocks, mean_by_days, verdict


def test_intervals_cover_the_truth_at_their_level_though_a_days_orders_move_together():
    rng, days = np.random.default_rng(0), np.arange(8).repeat(6)
    estimates = [mean_by_days(1 + rng.normal(size=8)[days] + 0.2 * rng.normal(size=48), days) for _ in range(600)]
    assert 0.925 < np.mean([estimate.low < 1 < estimate.high for estimate in estimates]) < 0.975


def test_one_day_gives_no_interval():
    assert np.isnan(mean_by_days(np.ones(4), np.zeros(4)).high)


def test_block_intervals_keep_their_level_with_dependent_days_and_scattered_seeds():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        market = np.convolve(rng.normal(size=243), np.ones(4), "valid")
        estimate = mean_by_blocks(market + 0.25 * rng.normal(size=(8, 1)) + rng.normal(size=(8, 240)), 12)
        covered.append(estimate.low < 0 < estimate.high)
    assert 0.91 < np.mean(covered) < 0.985


def test_seeds_that_disagree_are_no_evidence():
    def edge(*by_seed):
        return verdict(mean_by_blocks(np.array(by_seed)[:, None] * np.ones(100), 10))

    assert edge(5, -4, 6, -3) == "no evidence of an edge"
    assert edge(1, 1.1, 0.9, 1) == "evidence of an edge"
    assert edge(-1, -1.1, -0.9, -1) == "evidence that it does worse"
    assert edge(0.001, 0.001).startswith("no evidence of an edge")


def test_one_trial_is_no_evidence():
    assert [lower_bounds(np.ones((1, 1)), evidence)[0] for evidence in (0, 2)] == [1, -np.inf]
