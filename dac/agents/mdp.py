"""Views that present one rollout as ordinary MDPs, so that any policy optimiser can train on it.

DAC (Zhang & Whiteson 2019) is `HighMDP` and `LowMDP`, which share the one critic Q(s, o).
Below, p is the previous option, and c = eta [o != p] is the deliberation cost, which is 0 at an episode's first step.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dac.algorithms import Algorithm
from dac.data.returns import compute_gae
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps
from dac.networks.distributions import Categorical, gather_last_dim, to_one_hot
from dac.networks.heads import HighNetwork, IntraOptionPolicies
from dac.networks.kernel import OptionKernel


class MDP(Protocol):
    def evaluate_policy(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """Return the log-probability of each step's action in this MDP, and the policy's entropy, both [batch]."""


class Transitions(NamedTuple):
    """A rollout's rewards and state values in some MDP, each [time, envs]."""

    reward: Tensor
    value: Tensor
    next_value: Tensor

    def compute_advantage(self, rollout: Rollout, algo: Algorithm) -> Tensor:
        return compute_gae(*self, rollout.terminated, rollout.done, algo.gamma, algo.gae_lambda)


def compute_switch_cost(previous_option: Tensor, like: Tensor, eta: float) -> Tensor:
    """Return c for each option, with the shape [..., options] and the type of `like`."""
    is_switch = ~to_one_hot(previous_option, like.shape[-1]) & (previous_option != DUMMY_OPTION)[..., None]
    return eta * is_switch.to(like.dtype)


class HighState(NamedTuple):
    """States (p, s) of the high MDP. Each field is [..., options]."""

    policy: Categorical  # pi_H(o | p, s)
    q: Tensor  # Q(s, o)
    cost: Tensor  # c

    @classmethod
    def from_outputs(cls, kernel: OptionKernel, q: Tensor, previous_option: Tensor, eta: float = 0.0) -> HighState:
        return cls(kernel.get_high_policy(previous_option), q, compute_switch_cost(previous_option, q, eta))

    def compute_value(self) -> Tensor:
        """Return V_H(p, s) = sum_o pi_H(o | p, s) (Q(s, o) - c). It has no parameters of its own."""
        return self.policy.expectation(self.q - self.cost)


@dataclass(frozen=True)
class HighMDP:
    """State (p, s), action o, reward r - c. Its policy consists of the master and the terminations."""

    network: HighNetwork

    def get_distribution(self, steps: Steps) -> Categorical:
        return self.network(steps.observation).get_high_policy(steps.previous_option)

    def evaluate_policy(self, steps: Steps) -> tuple[Tensor, Tensor]:
        policy = self.get_distribution(steps)
        return policy.log_prob(steps.option), policy.entropy()

    @staticmethod
    def get_transitions(rollout: Rollout, state: HighState, next_state: HighState) -> Transitions:
        cost = gather_last_dim(state.cost, rollout.steps.option)
        return Transitions(rollout.reward - cost, state.compute_value(), next_state.compute_value())


@dataclass(frozen=True)
class LowMDP:
    """State (s, o), action a, reward r - gamma c'. Its policy consists of the intra-option policies.

    The next option is part of this MDP's dynamics and its distribution is known, so the next cost and the next value
    are expectations over it. With one option, this is the task's own MDP.
    """

    options: IntraOptionPolicies

    def evaluate_policy(self, steps: Steps) -> tuple[Tensor, Tensor]:
        policy = self.options(steps.observation, steps.option)
        return policy.log_prob(steps.action), policy.entropy()

    @staticmethod
    def get_transitions(rollout: Rollout, state: HighState, next_state: HighState, gamma: float) -> Transitions:
        next_cost = torch.where(rollout.terminated, 0, next_state.policy.expectation(next_state.cost))
        value = gather_last_dim(state.q, rollout.steps.option)
        next_value = next_state.policy.expectation(next_state.q)
        return Transitions(rollout.reward - gamma * next_cost, value, next_value)


def get_flat_transitions(rollout: Rollout, critic: torch.nn.Module) -> Transitions:
    """Return the transitions of the task's own MDP, given a `critic` whose one output is V(s)."""
    value, next_value = rollout.evaluate(critic)
    return Transitions(rollout.reward, value[..., 0], next_value[..., 0])
