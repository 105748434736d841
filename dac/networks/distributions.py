"""The distributions that policies return.

Unlike `torch.distributions` they are sampled from noise that is passed in, and never read a tensor's
value in Python, so that a function that uses them is a pure function.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)
MAX_TAIL_DISTANCE = 10.0  # standard deviations; beyond it, the tail's probability underflows float32


def to_one_hot(index: Tensor, count: int) -> Tensor:
    """Return booleans [..., count], which are all false for the dummy option's index, -1."""
    return index[..., None] == torch.arange(count, device=index.device)


def gather_last_dim(values: Tensor, index: Tensor) -> Tensor:
    """Return values[..., index], or 0 for index -1. It is a masked sum, whose gradient requires no scatter."""
    return torch.where(to_one_hot(index, values.shape[-1]), values, 0).sum(-1)


class Categorical(NamedTuple):
    log_probs: Tensor  # [..., choices]

    def log_prob(self, choice: Tensor) -> Tensor:
        return gather_last_dim(self.log_probs, choice)

    def entropy(self) -> Tensor:
        return -self.expectation(self.log_probs)

    def expectation(self, values: Tensor) -> Tensor:
        return (self.log_probs.exp() * values).sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """Return a sample for Gumbel `noise` [..., choices], and the mode for zeros."""
        return (self.log_probs + noise).argmax(-1)

    @staticmethod
    def sample_noise(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return -(-torch.rand(shape, generator=generator).log()).log()


class OneHotProduct(NamedTuple):
    """Independent categorical entries. A sample is their one-hot vectors, concatenated: [..., choices]."""

    log_probs: Tensor  # [..., choices], normalised within each entry
    masks: Tensor  # [entries, choices], true for each entry's choices

    @classmethod
    def from_logits(cls, logits: Tensor, masks: Tensor) -> OneHotProduct:
        log_sums = torch.where(masks, logits[..., None, :], -torch.inf).logsumexp(-1)
        return cls(logits - log_sums @ masks.to(logits.dtype), masks)

    def log_prob(self, action: Tensor) -> Tensor:
        return (self.log_probs * action).sum(-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.log_probs.exp())

    def sample(self, noise: Tensor) -> Tensor:
        """Return a sample for Gumbel `noise`, with the gradient of its softmax relaxation (Jang et al. 2017)."""
        scores = self.log_probs + noise
        choices = torch.where(self.masks, scores[..., None, :], -torch.inf).argmax(-1)
        relaxed = self.from_logits(scores, self.masks).log_probs.exp()
        return to_one_hot(choices, scores.shape[-1]).sum(-2) + (relaxed - relaxed.detach())

    def log_prob_of_noise(self, noise: Tensor) -> Tensor:
        """Return the expected log-probability of `sample(noise)`, which has no variance."""
        return -self.entropy()


class Gaussian(NamedTuple):
    mean: Tensor  # [..., action_size]
    log_std: Tensor
    prior_std: float | None = None
    clipped: Tensor | None = None  # [action_size]: the entries that are clipped to [-1, 1]

    def log_prob(self, action: Tensor) -> Tensor:
        """A clipped entry has the probability of its whole tail, since all those samples give the same action.

        The policy gradient has the same mean and a lower variance (Fujita & Maeda 2018).
        """
        scale = (-self.log_std).exp()
        log_prob = -0.5 * ((action - self.mean) * scale).square() - self.log_std - HALF_LOG_2_PI
        if self.clipped is not None:
            bound_distance = ((1 - action.sign() * self.mean) * scale).clamp(max=MAX_TAIL_DISTANCE)
            log_tail = (0.5 * (bound_distance / math.sqrt(2)).erfc()).log()
            log_prob = torch.where(self.clipped & (action.abs() >= 1), log_tail, log_prob)
        return log_prob.sum(-1)

    def entropy(self) -> Tensor:
        """Return the entropy, or with `prior_std`, a constant minus the KL divergence from N(0, prior_std).

        Entropy is independent of the mean, which can then drift so far beyond a bound that every sample is clipped.
        """
        entropy = self.log_std + 0.5 + HALF_LOG_2_PI
        if self.prior_std is not None:
            entropy = entropy - (self.mean.square() + (2 * self.log_std).exp()) / (2 * self.prior_std**2)
        return entropy.sum(-1)

    def sample(self, noise: Tensor) -> Tensor:
        """Return a sample for standard normal `noise` [..., action_size], and the mode for zeros."""
        return self.mean + self.log_std.exp() * noise

    @staticmethod
    def sample_noise(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randn(shape, generator=generator)


type Distribution = Categorical | OneHotProduct | Gaussian
