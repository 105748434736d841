"""The option kernel: the distribution of an option given the previous one. It is the high MDP's policy."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import logsigmoid

from dac.data.rollout import DUMMY_OPTION
from dac.networks.distributions import Categorical, gather_last_dim, to_one_hot

CERTAIN_NOISE = 1e9


def force_option(noise: NDArray[Any], previous_option: NDArray[Any], option: NDArray[Any]) -> NDArray[Any]:
    """Return `noise` for which `OptionKernel.sample` returns `option` [batch], except where that is DUMMY_OPTION."""
    rows, noise = np.flatnonzero(option != DUMMY_OPTION), noise.copy()
    noise[rows, option[rows]] = CERTAIN_NOISE
    noise[rows, -1] = np.where(previous_option[rows] == option[rows], CERTAIN_NOISE, -CERTAIN_NOISE)
    return noise


class OptionKernel(NamedTuple):
    """The master policy and the terminations at some states, both [..., options].

    Each method takes the previous option p as indices [...].
    """

    log_master: Tensor
    termination_logits: Tensor

    @property
    def master(self) -> Categorical:
        return Categorical(self.log_master)

    def get_probabilities(self) -> dict[str, Tensor]:
        return {"master": self.log_master.exp(), "termination": self.termination_logits.sigmoid()}

    def log_prob_stop(self, previous_option: Tensor) -> Tensor:
        """Return log beta_p(s), which is 0 for the dummy option."""
        logit = gather_last_dim(self.termination_logits, previous_option)
        return torch.where(previous_option == DUMMY_OPTION, 0, logsigmoid(logit))

    def log_prob_continue(self, previous_option: Tensor) -> Tensor:
        """Return log(1 - beta_p(s)). The value for the dummy option is finite and meaningless."""
        return logsigmoid(-gather_last_dim(self.termination_logits, previous_option))

    def get_high_policy(self, previous_option: Tensor) -> Categorical:
        """Return pi_H(o | p, s) = (1 - beta_p(s)) [o = p] + beta_p(s) pi(o | s)."""
        log_stop = self.log_prob_stop(previous_option)
        log_switch = log_stop[..., None] + self.log_master
        log_continue = self.log_prob_continue(previous_option)
        log_same = torch.logaddexp(log_continue, log_stop + self.master.log_prob(previous_option))
        is_same = to_one_hot(previous_option, log_switch.shape[-1])
        return Categorical(torch.where(is_same, log_same[..., None], log_switch))

    def sample(self, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next option, and whether the previous one terminated, given Gumbel noise [..., options + 2]."""
        logistic_noise = noise[..., -1] - noise[..., -2]
        logit = gather_last_dim(self.termination_logits, previous_option)
        stopped = (previous_option == DUMMY_OPTION) | (logit > logistic_noise)
        return torch.where(stopped, self.master.sample(noise[..., :-2]), previous_option), stopped
