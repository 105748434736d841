"""DAC+SAC with an intrinsic reward. The one critic gains an output Q_in for each option, the value of that reward.

    Q_in(s, o, a) <- r_in + gamma_in E_{a' ~ pi_o} [Q_in(s', o, a') - t_in log pi_o(a' | s')]

Option o's policy maximises (1 - alpha_o) Q + alpha_o Q_in. Q, the master and the terminations follow the task alone.
"""

import torch
from torch import Tensor, nn

from dac.agents.base import AgentSpec
from dac.agents.dac import select_task_options
from dac.agents.hierarchical import build_intrinsic_advantage
from dac.agents.soft import SoftDoubleActorCritic, compute_policy_losses, get_temperature_algorithm
from dac.agents.terms import Loss
from dac.algorithms import SAC
from dac.algorithms.sac import ActionValues
from dac.config.agents import DAC
from dac.config.intrinsic import Eigen, Intrinsic
from dac.data.replay import ReplayBatch
from dac.data.rollout import Rollout
from dac.intrinsic.eigenfunctions import Eigenfunctions
from dac.intrinsic.mixing import Alphas
from dac.networks.soft import Temperature

INTRINSIC_GAMMA = 0.97


class SoftIntrinsicCritic(SoftDoubleActorCritic):
    """DAC's two MDPs, in which some intra-option policies maximise an intrinsic reward.

    Attributes:
        rewarded_options: The indices of the options with alpha > 0.
    """

    value_count = 2
    rewarded_options: Tensor

    def __init__(self, settings: DAC, spec: AgentSpec) -> None:
        super().__init__(settings, spec)
        assert isinstance(spec.intrinsic, Intrinsic)
        self.alphas = Alphas(spec.intrinsic, spec.num_options)
        self.intrinsic_temperature = Temperature(self.low_algo.ent_coef, "options" not in spec.freeze)
        alphas, options = self.alphas.values, torch.arange(spec.num_options)
        self.register_buffer("rewarded_options", options[alphas > 0], persistent=False)
        size, max_entropy = spec.spaces.action_size, spec.spaces.max_action_entropy
        self._target_entropy = 0.5 * (max_entropy or 0.0)
        if alphas[self.alphas.task_options].any():  # a policy that both temperatures regularise has one target
            self._target_entropy = self.low_algo.get_target_entropy(size, max_entropy)

    def get_trained_networks(self) -> dict[str, tuple[nn.Module, SAC]]:
        temperature = self.intrinsic_temperature, get_temperature_algorithm(self.algo)
        return super().get_trained_networks() | {"intrinsic_temperature": temperature}

    def compute_usage_loss(self, log_probs: Tensor) -> Tensor:
        return super().compute_usage_loss(select_task_options(log_probs, self.alphas.task_options))

    def evaluate_policy_objective(self, observation: Tensor, option: Tensor, noise: Tensor) -> ActionValues:
        """The row of an option with alpha = 1 trains a task option instead, since it has rows of its own."""
        task_options = self.alphas.task_options
        substitute = task_options[torch.arange(len(option), device=option.device) % len(task_options)]
        return self._evaluate_mixed_actions(
            observation, torch.where(self.alphas(option) < 1, option, substitute), noise
        )

    def compute_intrinsic_losses(self, batch: ReplayBatch, noise: Tensor, next_noise: Tensor) -> dict[str, Loss]:
        """Return the terms to add to those of `compute_losses`, given a `batch` of intrinsic rewards."""
        observation, option = self.normalizer(batch.observation), batch.option
        with torch.no_grad():
            next_observation = self.normalizer(batch.next_observation)
            next_actions = self.evaluate_low_actions(self.target_critic, next_observation, option, next_noise, 1)
            next_value = next_actions.compute_soft_value(self.intrinsic_temperature())
        q = self.evaluate_taken_actions(observation, batch, intrinsic_weight=1)
        critic_loss = self.algo.compute_critic_loss(q, batch.reward, batch.discount, next_value)

        actions, target_entropy = self._evaluate_mixed_actions(observation, option, noise), self._target_entropy
        losses = compute_policy_losses("intrinsic", self.low_algo, actions, self.intrinsic_temperature, target_entropy)
        policy_loss, metrics = losses.pop("intrinsic")
        metrics = {f"intrinsic_{name}": value for name, value in metrics.items()}
        return losses | {"critic": (critic_loss, {"intrinsic_q": q.mean()}), "low": (policy_loss, metrics)}

    def _evaluate_mixed_actions(self, observation: Tensor, option: Tensor, noise: Tensor) -> ActionValues:
        return self.evaluate_low_actions(self.critic, observation, option, noise, self.alphas(option)[:, None])


class SoftEigenoptionCritic(SoftIntrinsicCritic):
    """r_in = e_o(s') - e_o(s)."""

    def __init__(self, settings: DAC, spec: AgentSpec) -> None:
        super().__init__(settings, spec)
        assert isinstance(spec.intrinsic, Eigen)
        self.eigen_settings = spec.intrinsic
        self.eigenfunctions = Eigenfunctions(spec.intrinsic, spec.spaces, spec.num_options)

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        potentials = self.eigenfunctions.compute_potentials(raw_observation)
        return super().inspect(raw_observation) | {"eigenfunctions": potentials}


class SoftCustomRewardCritic(SoftIntrinsicCritic):
    """r_in is a user's `IntrinsicReward`."""

    def __init__(self, settings: DAC, spec: AgentSpec) -> None:
        super().__init__(settings, spec)
        self.intrinsic = build_intrinsic_advantage(self)

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        return super().observe(rollout) | self.intrinsic.observe(rollout)
