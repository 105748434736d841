"""Statistics over runs, with 95% confidence intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

type Array = NDArray[np.float64]

RESAMPLE_COUNT = 2000
UPPER_QUANTILE = 0.975


class Estimate(NamedTuple):
    """Of one number, or of each point of a curve. The bounds are NaN for one run, and the value is NaN for none."""

    value: Array
    low: Array
    high: Array


def estimate_mean(values: ArrayLike) -> Estimate:
    """Return the mean of `values` [runs, ...] over axis 0, with Student's t interval."""
    values = np.asarray(values, float)
    undefined = np.full(values.shape[1:], np.nan)
    if len(values) < 2:
        return Estimate(values[0] if len(values) else undefined, undefined, undefined)
    return _make_t_interval(values.mean(0), values.std(0, ddof=1) / np.sqrt(len(values)), len(values) - 1)


def estimate_interquartile_mean(task_scores: Sequence[ArrayLike]) -> Estimate:
    """Return the mean of the middle half of all runs (Agarwal et al. 2021), in which every task has equal weight.

    `task_scores` has the normalised scores [runs] of each task. A percentile bootstrap is too narrow for few runs, so
    the interval is Student's t on a stratified bootstrap's standard error, with the degrees of freedom of the task
    that has the fewest runs, since one task can contribute all of the variance.
    """
    scores, generator = [np.asarray(task, float) for task in task_scores], np.random.default_rng(0)
    pooled = np.concatenate(scores)
    order = pooled.argsort()

    def compute_iqm(weights: Array) -> Array:
        cumulative_weights = weights[..., order].cumsum(-1) / len(scores)
        return 2 * np.diff(cumulative_weights.clip(0.25, 0.75), prepend=0.25) @ pooled[order]

    uniform_weights = [np.full(len(task), 1 / len(task)) for task in scores]
    value, min_run_count = compute_iqm(np.concatenate(uniform_weights)), min(map(len, scores))
    if min_run_count < 2:
        return Estimate(value, np.array(np.nan), np.array(np.nan))
    # Drawing n - 1 of n runs makes the bootstrap variance of a mean unbiased.
    weights = [generator.multinomial(len(p) - 1, p, RESAMPLE_COUNT) / (len(p) - 1) for p in uniform_weights]
    return _make_t_interval(value, compute_iqm(np.concatenate(weights, axis=1)).std(), min_run_count - 1)


def compute_performance_profile(task_scores: Sequence[Array], thresholds: Array) -> Array:
    """Return the fraction of runs whose score exceeds each threshold, as a mean over tasks (Agarwal et al. 2021)."""
    return np.mean([(scores[:, None] > thresholds).mean(0) for scores in task_scores], axis=0)


def estimate_improvement_probability(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """Return how often a run of `first` beats one of `second` on the same task, with ties as half, over all tasks.

    The interval is a percentile bootstrap of both methods' runs within each task (Agarwal et al. 2021).
    """
    generator, values, resamples = np.random.default_rng(0), [], []
    for x, y in zip(first, second, strict=True):
        outcomes = (1 + np.sign(x[:, None] - y)) / 2
        x_weights, y_weights = (generator.multinomial(n, np.full(n, 1 / n), RESAMPLE_COUNT) / n for n in outcomes.shape)
        values.append(outcomes.mean())
        resamples.append(np.vecdot(x_weights @ outcomes, y_weights))
    bounds = np.quantile(np.mean(resamples, axis=0), [1 - UPPER_QUANTILE, UPPER_QUANTILE])
    return Estimate(np.mean(values), *(bounds if min(map(len, [*first, *second])) > 1 else bounds * np.nan))


def _make_t_interval(value: Array, standard_error: ArrayLike, degrees_of_freedom: int) -> Estimate:
    half_width = stdtrit(degrees_of_freedom, UPPER_QUANTILE) * np.asarray(standard_error)
    return Estimate(value, value - half_width, value + half_width)
