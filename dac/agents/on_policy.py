"""The interface of an on-policy agent: loss terms, and their targets for a rollout."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dac.agents.base import Agent, AgentSpec
from dac.agents.mdp import MDP
from dac.agents.terms import Loss, Phase, PolicyTarget, Term, compute_policy_loss, compute_value_loss
from dac.algorithms import Algorithm
from dac.config.agents import AgentSettings
from dac.data.rollout import Rollout, Steps
from dac.networks.distributions import gather_last_dim
from dac.networks.encoder import ENCODER_LR_SCALE
from dac.networks.heads import Critic, IntraOptionPolicies
from dac.networks.normalizer import AdvantageNormalizer


class OnPolicyAgent[S: AgentSettings](Agent[S]):
    """The base class of agents that train with PPO or A2C. It builds `normalizer`, `options` and `critic`."""

    algo: Algorithm
    options: IntraOptionPolicies
    value_name = "state_values"  # of the critic's outputs, in `inspect`

    def __init__(self, settings: S, spec: AgentSpec, num_options: int, critic_outputs: int) -> None:
        super().__init__(settings, spec, num_options)
        spaces, network = spec.spaces, spec.network
        self.advantages = AdvantageNormalizer()
        self.options = self.build_seeded("options", lambda: IntraOptionPolicies(spaces, self.option_groups, network))
        self.critic = self.build_seeded("critic", lambda: Critic(spaces.observation_size, critic_outputs, network))

    @abstractmethod
    def get_phases(self) -> list[list[Phase]]:
        """Return the phases to run after each rollout. Successive rollouts cycle through the outer list."""

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        values = self.critic(self.normalizer(raw_observation))[:, -self.num_options :]
        return super().inspect(raw_observation) | {self.value_name: values.expand(-1, self.num_options)}

    def add_intrinsic_reward(self, rollout: Rollout) -> Rollout:
        return rollout

    @abstractmethod
    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        """Return each term's constants, by its name, as a tree of [time, envs, ...] tensors.

        It is called once for each rollout. To compile, it must not read tensor values in Python.
        """

    def make_policy_term(self, name: str, mdp: MDP, algo: Algorithm, *networks: nn.Module) -> Term:
        def compute_loss(steps: Steps, target: PolicyTarget) -> Loss:
            return compute_policy_loss(algo, *mdp.evaluate_policy(steps), target)

        return Term(name, networks, compute_loss, algo)

    def make_policy_target(self, mdp: MDP, algo: Algorithm, rollout: Rollout, advantage: Tensor) -> PolicyTarget:
        old_log_prob = mdp.evaluate_policy(rollout.steps.flatten())[0].view_as(advantage)
        return PolicyTarget(old_log_prob, self.advantages(advantage, algo))

    def make_critic_term(self, time_ordered: bool = False) -> Term:
        critic_algo = self.algo.scale_learning_rate(self.algo.critic_lr_scale)
        if not self.algo.precondition_critic:
            critic_algo = replace(critic_algo, precondition_every=0)
        return Term("critic", [self.critic], self.compute_critic_loss, critic_algo, time_ordered)

    def make_encoder_term(self, terms: Sequence[Term]) -> Term:
        """Return the sum of the losses of `terms` as a function of the encoder, on the last one's kind of minibatch.

        Its targets are the packed observations, and the other terms' targets by name.
        """
        encoder, time_ordered = self.encoder, terms[-1].time_ordered
        assert encoder is not None

        def compute_loss(steps: Steps, target: tuple[Tensor, dict[str, Any]]) -> Loss:
            packed, targets = target
            steps = steps._replace(observation=self.normalizer(encoder.encode_minibatch(packed)))
            losses = [term.loss(steps, targets[term.name])[0] for term in terms if term.time_ordered == time_ordered]
            return torch.stack(losses).sum(), {}

        return Term("encoder", [encoder], compute_loss, self.algo.scale_learning_rate(ENCODER_LR_SCALE), time_ordered)

    def compute_critic_loss(self, steps: Steps, target: Tensor) -> Loss:
        return compute_value_loss(self.algo, gather_last_dim(self.critic(steps.observation), steps.option), target)
