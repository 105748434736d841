"""The augmented hierarchical policy (Levy & Shimkin 2011): all decisions form the action of one MDP."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dac.agents.base import AgentSpec
from dac.agents.hierarchical import OptionAgent
from dac.agents.mdp import LowMDP, Transitions
from dac.agents.terms import Loss, Phase, compute_value_loss, group_into_phases
from dac.config.agents import AHP
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps
from dac.networks.distributions import gather_last_dim
from dac.networks.heads import HighNetwork


@dataclass(frozen=True)
class AugmentedMDP:
    """State (s, p), action (stop?, o, a), reward r."""

    high: HighNetwork
    low: LowMDP

    def evaluate_policy(self, steps: Steps) -> tuple[Tensor, Tensor]:
        """The probability is beta_p pi(o) pi_o(a) on a stop, and (1 - beta_p) pi_p(a) otherwise."""
        kernel = self.high(steps.observation)
        log_stop = kernel.log_prob_stop(steps.previous_option)
        log_continue = kernel.log_prob_continue(steps.previous_option)
        log_choice = torch.where(steps.stopped, log_stop + kernel.master.log_prob(steps.option), log_continue)
        beta = log_stop.exp()
        choice_entropy = beta * (kernel.master.entropy() - log_stop) - (1 - beta) * log_continue
        log_action, action_entropy = self.low.evaluate_policy(steps)
        return log_choice + log_action, choice_entropy + action_entropy


def _select_value(values: Tensor, previous_option: Tensor) -> Tensor:
    """Return V(s, p) from `values` [..., options + 1], whose first entry is the dummy option's."""
    return gather_last_dim(values, previous_option - DUMMY_OPTION)


class AugmentedHierarchicalPolicy(OptionAgent[AHP]):
    def __init__(self, settings: AHP, spec: AgentSpec) -> None:
        super().__init__(settings, spec, critic_outputs=spec.num_options + 1)
        self.mdp = AugmentedMDP(self.high, LowMDP(self.options))

    def get_phases(self) -> list[list[Phase]]:
        policy = self.make_policy_term("policy", self.mdp, self.algo, self.high, self.options)
        return [group_into_phases(policy, self.make_critic_term())]

    def compute_critic_loss(self, steps: Steps, target: Tensor) -> Loss:
        value = _select_value(self.critic(steps.observation), steps.previous_option)
        return compute_value_loss(self.algo, value, target)

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        values, next_values = rollout.evaluate(self.critic)
        value = _select_value(values, rollout.steps.previous_option)
        transitions = Transitions(rollout.reward, value, _select_value(next_values, rollout.steps.option))
        advantage = transitions.compute_advantage(rollout, self.algo)
        return {"policy": self.make_policy_target(self.mdp, self.algo, rollout, advantage), "critic": value + advantage}
