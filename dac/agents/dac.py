"""The double actor-critic (Zhang & Whiteson 2019): two MDPs, two policy losses, one critic."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dac.agents.base import AgentSpec
from dac.agents.hierarchical import OptionValueAgent
from dac.agents.mdp import HighMDP
from dac.agents.terms import Loss, Phase, PolicyTarget, Term, compute_policy_loss, group_into_phases
from dac.config.agents import DAC
from dac.data.rollout import Rollout, Steps
from dac.networks.heads import IntraOptionPolicies
from dac.networks.normalizer import AdvantageNormalizer

EXCESS_SHARE_WEIGHT = 100  # keeps an option's share within about 0.1 of agent.max_share


def compute_usage_penalty(log_probs: Tensor, settings: DAC, min_limit: float = 0.0) -> Tensor:
    """Return the penalty on underused and overused options, given log pi_H [batch, options].

    A share is excessive above `settings.max_share`, or above `min_limit` if that is larger.
    """
    usage = log_probs.exp().mean(0).clamp(min=torch.finfo().tiny)
    excess = (usage - settings.max_share).minimum(usage - min_limit).clamp(min=0).square().sum()
    return settings.usage_coef * (EXCESS_SHARE_WEIGHT * excess - usage.log().mean())


def select_task_options(log_probs: Tensor, task_options: Tensor) -> Tensor:
    """Return log pi_H of `task_options`, relative to their total share, about which a usage penalty is then neutral."""
    task_log_probs = log_probs.index_select(1, task_options)
    return task_log_probs - task_log_probs.exp().sum(1).mean().clamp(min=1e-6).log()


class DoubleActorCritic(OptionValueAgent[DAC]):
    """DAC with PPO or A2C. A subclass may replace `high`, from observations to an `OptionKernel`, or `options`."""

    def __init__(self, settings: DAC, spec: AgentSpec) -> None:
        super().__init__(settings, spec)
        self.high_advantages = AdvantageNormalizer()
        self.high_algo, self.low_algo = settings.resolve_levels(self.algo).values()

    @property
    def high_mdp(self) -> HighMDP:
        return HighMDP(self.high)

    def compute_high_loss(self, steps: Steps, target: PolicyTarget) -> Loss:
        """Return the algorithm's loss on the high MDP, plus the usage penalty."""
        policy = self.high_mdp.get_distribution(steps)
        loss, metrics = compute_policy_loss(self.high_algo, policy.log_prob(steps.option), policy.entropy(), target)
        log_probs = policy.log_probs
        if self.intrinsic is not None and len(self.intrinsic.alphas.task_options) < self.num_options:
            log_probs = select_task_options(log_probs, self.intrinsic.alphas.task_options)
        return loss + compute_usage_penalty(log_probs, self.settings), metrics

    def get_phases(self) -> list[list[Phase]]:
        high = Term("high", [self.high], self.compute_high_loss, self.high_algo)
        low = self.make_policy_term("low", self.low_mdp, self.low_algo, self.options)
        if isinstance(self.options, IntraOptionPolicies):
            alphas = (
                self.intrinsic.alphas.values
                if self.intrinsic
                else torch.zeros(sum(self.option_groups), device=self.device)
            )
            low = replace(low, couplings=self.options.make_couplings(alphas == 0, self.settings.policy_sharing))
        critic = self.make_critic_term()
        return {
            "summed": [group_into_phases(high, low, critic)],
            "in_turn": [group_into_phases(high) + group_into_phases(low, critic)],
            "alternate": [group_into_phases(high, critic), group_into_phases(low, critic)],
        }[self.settings.updates]

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        eta = self.settings.deliberation_cost
        state, next_state = self.compute_high_states(rollout, *self.evaluate_networks(rollout), eta)

        high = self.high_mdp.get_transitions(rollout, state, next_state)
        high_advantage = high.compute_advantage(rollout, self.high_algo)
        low = self.low_mdp.get_transitions(rollout, state, next_state, self.algo.gamma)
        low_advantage = low.compute_advantage(rollout, self.low_algo)

        old_log_prob = state.policy.log_prob(rollout.steps.option)
        high_target = PolicyTarget(old_log_prob, self.high_advantages(high_advantage, self.high_algo))
        return {"high": high_target} | self.compute_low_targets(self.low_algo, rollout, state.q, low_advantage)
