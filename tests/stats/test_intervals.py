import numpy as np

from hrpm_jax.stats.intervals import mean_by_days


def test_intervals_cover_the_truth_at_their_level_though_a_days_orders_move_together():
    rng, days = np.random.default_rng(0), np.arange(8).repeat(6)
    estimates = [mean_by_days(1 + rng.normal(size=8)[days] + 0.2 * rng.normal(size=48), days) for _ in range(600)]
    assert 0.925 < np.mean([estimate.low < 1 < estimate.high for estimate in estimates]) < 0.975


def test_one_day_gives_no_interval():
    assert np.isnan(mean_by_days(np.ones(4), np.zeros(4)).high)
