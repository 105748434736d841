"""Linear functions of a state's features, and Boltzmann policies over them. Weights are [outputs, size]."""

import numpy as np

from dac.envs.classic.jit import jit
from dac.envs.classic.pinball_layout import Array

# Sums may be reordered, so that they vectorise; NaN is preserved, so that divergence is detected.
# None of these allocates, and without reference counting a call costs a few nanoseconds.
jit_scalar = jit(fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False)


@jit_scalar
def compute_value(weights: Array, row: int, offset: int, features: Array) -> float:
    total, window = 0.0, weights[row, offset:]
    for k in range(len(features)):
        total += window[k] * features[k]
    return total


@jit_scalar
def compute_values(weights: Array, first_row: int, offset: int, features: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = compute_value(weights, first_row + i, offset, features)


@jit_scalar
def add_features(weights: Array, row: int, offset: int, features: Array, rate_scales: Array, step_size: float) -> None:
    window = weights[row, offset:]
    for k in range(len(features)):
        window[k] += step_size * rate_scales[k] * features[k]


@jit_scalar
def sample_boltzmann(preferences: Array, temperature: float, uniform: float) -> int:
    """Turn `preferences` into probabilities, in place, and sample from them."""
    maximum, total = -np.inf, 0.0
    for preference in preferences:
        maximum = max(maximum, preference)
    for i in range(len(preferences)):
        preferences[i] = np.exp((preferences[i] - maximum) / temperature)
        total += preferences[i]
    choice = 0
    for i in range(len(preferences)):
        preferences[i] /= total
        uniform -= preferences[i]
        choice += uniform >= 0
    return min(choice, len(preferences) - 1)


@jit_scalar
def ascend_log_policy(
    weights: Array,
    first_row: int,
    offset: int,
    features: Array,
    rate_scales: Array,
    policy: Array,
    action: int,
    step_size: float,
) -> None:
    """Ascend log pi(action). As in Option-Critic's code, the gradient's 1 / temperature is included in `step_size`."""
    for i in range(len(policy)):
        add_features(weights, first_row + i, offset, features, rate_scales, step_size * ((i == action) - policy[i]))


@jit_scalar
def compute_action_advantage(
    weights: Array, first_row: int, offset: int, features: Array, policy: Array, action: int, baseline: bool
) -> float:
    """Return the action's value; with `baseline`, minus the policy's mean value."""
    advantage = compute_value(weights, first_row + action, offset, features)
    for i in range(len(policy) if baseline else 0):
        advantage -= policy[i] * compute_value(weights, first_row + i, offset, features)
    return advantage


@jit_scalar
def sample_epsilon_greedy(scores: Array, epsilon: float, explore_uniform: float, uniform: float) -> int:
    """Ties are broken at random, since all weights are initially zero."""
    threshold = -np.inf if explore_uniform < epsilon else find_max(scores)
    candidate_count = 0
    for score in scores:
        candidate_count += score >= threshold
    skip_count = int(uniform * candidate_count)
    for i in range(len(scores)):
        if scores[i] >= threshold:
            if skip_count == 0:
                return i
            skip_count -= 1
    return 0


@jit_scalar
def find_max(scores: Array) -> float:
    maximum = scores[0]
    for score in scores:
        maximum = max(maximum, score)
    return maximum


@jit_scalar
def sigmoid(x: float) -> float:
    return 1 / (1 + np.exp(-x))
