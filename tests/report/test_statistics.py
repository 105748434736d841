"""The coverage of the confidence intervals, by simulation."""

import numpy as np
import pytest
from scipy import stats

from dac.report import statistics
from dac.report.statistics import estimate_interquartile_mean, estimate_mean

DISTRIBUTIONS = {"normal": stats.norm(), "uniform": stats.uniform(), "skewed": stats.skewnorm(-4)}


@pytest.mark.parametrize("run_count", [2, 3, 5, 10])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_mean_interval_covers_the_true_mean(name, run_count):
    distribution = DISTRIBUTIONS[name]
    _, low, high = estimate_mean(distribution.rvs((run_count, 5000), random_state=0))
    assert 0.9 <= np.mean((low <= distribution.mean()) & (distribution.mean() <= high)) <= 0.97


@pytest.mark.parametrize("run_count", [3, 5, 10])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("offsets", "scales"),
    [([0, 0], [1, 1]), ([0, 1, 2, 3, 4, 5], [1] * 6), ([0, 5, 10], [0.01, 1, 0.01]), ([0, 9], [1, 1])],
    ids=["equal", "overlapping", "one noisy", "separated"],
)
def test_iqm_interval_covers_the_true_iqm(offsets, scales, name, run_count):
    def sample_scores(*shape):
        return DISTRIBUTIONS[name].rvs((*shape, len(offsets)), random_state=0) * scales + offsets

    true_iqm = stats.trim_mean(sample_scores(100_000).ravel(), 0.25)
    estimates = [estimate_interquartile_mean(scores.T) for scores in sample_scores(250, run_count)]
    assert np.mean([low <= true_iqm <= high for _, low, high in estimates]) >= 0.9


def test_aggregates_match_rliable():
    """The probability and the IQM are the results of rliable's `metrics` for these scores."""
    first = list(np.array([[0.1, 0.4, 0.4, 0.8], [0.5, 0.9, 0.2, 0.7]]))
    second = list(np.array([[0.3, 0.4, 0.0, 0.2], [0.6, 0.1, 0.7, 0.3]]))
    value, low, high = statistics.estimate_improvement_probability(first, second)
    assert value == pytest.approx(0.703125) and 0 < low < value < high <= 1
    assert statistics.estimate_interquartile_mean(first).value == pytest.approx(0.5)
    assert statistics.compute_performance_profile(first, np.array([0, 0.4, 0.75])).tolist() == [1, 0.5, 0.25]
