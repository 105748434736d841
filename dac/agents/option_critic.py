"""Option-critic (Bacon, Harb & Precup 2017) and its proximal form, PPOC (Klissarov et al. 2017)."""

from abc import abstractmethod
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from dac.agents.base import AgentSpec
from dac.agents.hierarchical import NetworkOutputs, OptionValueAgent
from dac.agents.terms import Loss, Phase, Term, group_into_phases
from dac.config.agents import OC, PPOC
from dac.data.returns import compute_n_step_returns
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps
from dac.networks.distributions import gather_last_dim, to_one_hot
from dac.networks.kernel import OptionKernel


def compute_option_advantages(outputs: NetworkOutputs) -> Tensor:
    """Return Q(s, o) - V(s), [..., options], where V = sum_o pi(o | s) Q(s, o)."""
    return outputs.q - outputs.kernel.master.expectation(outputs.q)[..., None]


class _OptionCriticBase[S: (OC, PPOC)](OptionValueAgent[S]):
    @abstractmethod
    def compute_high_loss(self, steps: Steps, advantages: Tensor) -> Loss: ...

    def compute_termination_loss(self, kernel: OptionKernel, previous_option: Tensor, advantages: Tensor) -> Tensor:
        """Return the mean of beta_p(s) (Q(s, p) - V(s) + margin), which is 0 at an episode's first step."""
        beta = kernel.log_prob_stop(previous_option).exp()
        loss = beta * (gather_last_dim(advantages, previous_option) + self.settings.termination_margin)
        return torch.where(previous_option == DUMMY_OPTION, 0, loss).mean()

    def get_phases(self) -> list[list[Phase]]:
        high = Term("high", [self.high], self.compute_high_loss, self.algo)
        low = self.make_policy_term("low", self.low_mdp, self.algo, self.options)
        return [group_into_phases(high, low, self.make_critic_term())]


class OptionCritic(_OptionCriticBase[OC]):
    steps_since_copy: Tensor

    def __init__(self, settings: OC, spec: AgentSpec) -> None:
        super().__init__(settings, spec, has_master=False)
        self.target_critic = deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("steps_since_copy", torch.tensor(0))

    def compute_kernel(self, observation: Tensor) -> OptionKernel:
        """The master is epsilon-greedy on Q."""
        q, epsilon = self.critic(observation), self.settings.epsilon
        greedy = to_one_hot(q.argmax(-1), self.num_options).to(q.dtype)
        return self.high(observation, ((1 - epsilon) * greedy + epsilon / self.num_options).log())

    def compute_high_loss(self, steps: Steps, advantages: Tensor) -> Loss:
        kernel = self.high(steps.observation, log_master=torch.zeros_like(advantages))  # this loss reads no master
        return self.compute_termination_loss(kernel, steps.previous_option, advantages), {}

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        option, gamma = rollout.steps.option, self.algo.gamma
        outputs, next_outputs = self.evaluate_networks(rollout)
        next_target_q = rollout.evaluate(self.target_critic)[1]
        next_value = next_outputs.kernel.get_high_policy(option).expectation(next_target_q)  # (1 - beta) Q + beta V
        returns = compute_n_step_returns(rollout.reward, next_value, rollout.terminated, rollout.done, gamma)
        low = self.compute_low_targets(self.algo, rollout, outputs.q, returns - gather_last_dim(outputs.q, option))
        return {"high": compute_option_advantages(outputs)} | low

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        self.steps_since_copy += rollout.done.numel()
        if self.steps_since_copy >= self.settings.target_every:
            self.steps_since_copy %= self.settings.target_every
            self.target_critic.load_state_dict(self.critic.state_dict())
        return super().observe(rollout)


class ProximalOptionCritic(_OptionCriticBase[PPOC]):
    def compute_high_loss(self, steps: Steps, advantages: Tensor) -> Loss:
        """Return OC's termination loss, plus the master's policy-gradient loss at the steps where it selected."""
        kernel = self.high(steps.observation)
        entropy = kernel.master.entropy()
        objective = kernel.master.expectation(advantages) + self.settings.master_ent_coef * entropy
        termination_loss = self.compute_termination_loss(kernel, steps.previous_option, advantages)
        return termination_loss - torch.where(steps.stopped, objective, 0).mean(), {"entropy": entropy.mean()}

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        outputs, next_outputs = self.evaluate_networks(rollout)
        states = self.compute_high_states(rollout, outputs, next_outputs)
        transitions = self.low_mdp.get_transitions(rollout, *states, self.algo.gamma)
        low = self.compute_low_targets(self.algo, rollout, outputs.q, transitions.compute_advantage(rollout, self.algo))
        return {"high": compute_option_advantages(outputs)} | low
