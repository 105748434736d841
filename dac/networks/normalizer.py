"""Running statistics of observations, returns and advantages."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dac.algorithms import Algorithm
from dac.data.returns import standardize

CLIP_LIMIT = 10.0
MAX_SCALED_RETURN = 8.0
EPSILON = 1e-8


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        """Add `rows` [batch, size], by Chan's formula."""
        rows = rows.double()
        mean = rows.mean(0)
        weight, shift = len(rows) / self.count.add_(len(rows)).item(), mean - self.mean
        self.variance.lerp_((rows - mean).square_().mean(0).addcmul_(shift, shift, value=1 - weight), weight)
        self.mean.add_(shift, alpha=weight)


class ObservationNormalizer(nn.Module):
    """Standardises and clips the entries where `entries` [size] is true. It changes only between rollouts."""

    entries: Tensor
    shift: Tensor
    scale: Tensor
    limit: Tensor

    def __init__(self, entries: Tensor) -> None:
        super().__init__()
        self.moments = RunningMoments(len(entries))
        self.register_buffer("entries", entries)
        self.register_buffer("shift", torch.zeros(len(entries)))
        self.register_buffer("scale", torch.ones(len(entries)))
        self.register_buffer("limit", torch.where(entries, CLIP_LIMIT, torch.inf))

    def forward(self, raw: Tensor) -> Tensor:
        return ((raw - self.shift) * self.scale).clamp(-self.limit, self.limit)

    def update(self, raw: Tensor) -> None:
        self.moments.update(raw)
        self.shift.copy_(torch.where(self.entries, self.moments.mean, 0))
        self.scale.copy_(torch.where(self.entries, (self.moments.variance + EPSILON).rsqrt(), 1))


class RewardNormalizer:
    """Divides rewards by the running standard deviation of the discounted return, and clips them."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self._gamma, self._num_envs = gamma, num_envs
        self.reset_statistics()

    def reset_statistics(self) -> None:
        self.moments, self.discounted_returns, self.max_return = RunningMoments(1), np.zeros(self._num_envs), 0.0

    def normalize(self, rewards: NDArray[np.float64], done: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Update the statistics with `rewards` and `done`, both [time, envs], and return the normalised rewards."""
        returns = np.empty_like(rewards)
        for t, discount in enumerate(self._gamma * ~done):
            returns[t] = self.discounted_returns + rewards[t]
            self.discounted_returns = returns[t] * discount
        self.moments.update(torch.from_numpy(returns).view(-1, 1))
        self.max_return = max(self.max_return, float(np.abs(returns).max()))
        return (rewards / self.get_std()).clip(-CLIP_LIMIT, CLIP_LIMIT)

    def get_bounded_scale(self) -> float:
        """Return 1 / deviation, but small enough that no return so far exceeds MAX_SCALED_RETURN (Lee et al. 2025).

        While rewards are rare the deviation is nearly 0, and a replayed reward would give values in the thousands.
        """
        return 1 / max(self.get_std(), self.max_return / MAX_SCALED_RETURN)

    def get_std(self) -> float:
        return np.sqrt(self.moments.variance.item() + EPSILON)


class AdvantageNormalizer(nn.Module):
    """Centres a rollout's advantages, and divides by their deviation or by its running mean, whichever is larger.

    When the reward becomes constant the advantages then shrink, whereas standardising would amplify the critic's
    error. The entropy bonus then dominates the loss, and the policy explores again.
    """

    steps: Tensor
    usual_spread: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("usual_spread", torch.zeros(()))

    def forward(self, advantage: Tensor, algo: Algorithm) -> Tensor:
        if not algo.normalize_advantage:
            return advantage
        size = advantage.numel()
        self.steps.copy_((self.steps + size).clamp(max=max(algo.advantage_memory, size)))
        self.usual_spread.lerp_(advantage.std(correction=0), size / self.steps)
        return standardize(advantage, self.usual_spread)
