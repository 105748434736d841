"""The agent without options: PPO or A2C on the task's own MDP."""

from typing import Any

import torch
from torch import Tensor

from dac.agents.base import AgentSpec
from dac.agents.mdp import LowMDP, get_flat_transitions
from dac.agents.on_policy import OnPolicyAgent
from dac.agents.terms import Phase, group_into_phases
from dac.config.agents import Flat
from dac.data.rollout import DUMMY_OPTION, Rollout


class FlatAgent(OnPolicyAgent[Flat]):
    def __init__(self, settings: Flat, spec: AgentSpec) -> None:
        super().__init__(settings, spec, num_options=1, critic_outputs=1)
        self.mdp = LowMDP(self.options)

    def select_option(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(previous_option), previous_option == DUMMY_OPTION

    def get_phases(self) -> list[list[Phase]]:
        policy = self.make_policy_term("low", self.mdp, self.algo, self.options)
        return [group_into_phases(policy, self.make_critic_term())]

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        transitions = get_flat_transitions(rollout, self.critic)
        advantage = transitions.compute_advantage(rollout, self.algo)
        return {
            "low": self.make_policy_target(self.mdp, self.algo, rollout, advantage),
            "critic": transitions.value + advantage,
        }
