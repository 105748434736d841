"""Return estimators. Every tensor is [time, ...]."""

import torch
from torch import Tensor


def compute_discounted_sums(terms: Tensor, decay: Tensor) -> Tensor:
    """Return y, where y_t = terms_t + decay_t y_{t+1} and y is 0 after the last row, in log2(time) passes."""
    sums, decay, span = terms.clone(), decay.clone(), 1
    while span < len(terms):
        sums[:-span] += decay[:-span] * sums[span:]
        decay[:-span] = decay[:-span] * decay[span:]
        span *= 2
    return sums


def compute_gae(
    reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, done: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Return the generalised advantage estimate sum_k (gamma lambda)^k delta_{t+k}, within each episode.

    Args:
        reward: r_t.
        value: V(s_t).
        next_value: V of the true successor of s_t, also where the episode ended.
        terminated: Where the successor is terminal, so that its value is 0.
        done: Where the episode terminated or was truncated, which ends the sum.
        gamma: The discount.
        gae_lambda: The trace decay.
    """
    delta = reward + gamma * torch.where(terminated, 0, next_value) - value
    return compute_discounted_sums(delta, gamma * gae_lambda * (~done).to(delta.dtype))


def compute_n_step_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, done: Tensor, gamma: float
) -> Tensor:
    """Return the discounted rewards up to the end of the episode or rollout, plus the bootstrap value there.

    The arguments are those of `compute_gae`.
    """
    is_last = done.clone()
    is_last[-1] = True
    bootstrap = torch.where(is_last & ~terminated, next_value, 0)
    return compute_discounted_sums(reward + gamma * bootstrap, gamma * (~is_last).to(reward.dtype))


def standardize(values: Tensor, min_std: Tensor | float = 0.0) -> Tensor:
    """Return (values - mean) / max(std, min_std). Equal values give zeros, and a single value is unchanged."""
    if values.numel() == 1:
        return values
    std = values.std(correction=0).clamp(min=min_std)
    return torch.where(values.max() > values.min(), (values - values.mean()) / (std + 1e-8), 0)
