"""SAC on the task's own MDP, and on DAC's two MDPs, whose one critic is the low MDP's Q(s, o, a).

With the temperatures t_L and t_H, the previous option p and the deliberation cost c:

    V(s, o)      = E_{a ~ pi_o} [Q(s, o, a) - t_L log pi_o(a | s)]
    Q_H(p, s, o) = V(s, o) - c(p, o)
    V_H(p, s)    = sum_o pi_H(o | p, s) [Q_H(p, s, o) - t_H log pi_H(o | p, s)]
    Q(s, o, a)  <- r + gamma V_H(o, s')
"""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dac.agents.base import Agent, AgentSpec
from dac.agents.dac import compute_usage_penalty
from dac.agents.hierarchical import build_high_network
from dac.agents.mdp import compute_switch_cost
from dac.agents.terms import Loss
from dac.algorithms import SAC
from dac.algorithms.sac import ActionValues
from dac.config.agents import DAC, AgentSettings
from dac.data.replay import ReplayBatch
from dac.data.rollout import DUMMY_OPTION
from dac.networks.distributions import Categorical, gather_last_dim
from dac.networks.encoder import ENCODER_LR_SCALE
from dac.networks.soft import ActionCritic, SoftOptionPolicies, Temperature

TEMPERATURE_LEARNING_RATE = 1e-3
MIN_HIGH_BATCH_SIZE = 16


class UpdateNoise(NamedTuple):
    """The random numbers of one update, each [batch, ...]."""

    action: Tensor  # from `sample_action_noise`
    next_action: Tensor
    next_option: Tensor  # from `sample_option_noise`


class SoftActorCritic[S: AgentSettings](Agent[S]):
    """The flat agent, which is the low MDP of a single option."""

    algo: SAC
    value_count = 1  # the critic's outputs for each option and action

    def __init__(self, settings: S, spec: AgentSpec, num_options: int = 1) -> None:
        super().__init__(settings, spec, num_options)
        spaces, network = spec.spaces, spec.network
        self.options = self.build_seeded("options", lambda: SoftOptionPolicies(spaces, self.option_groups, network))
        self.critic = self.build_seeded(
            "critic", lambda: ActionCritic(spaces, num_options, self.algo.n_critics, self.value_count, network)
        )
        self.target_critic = deepcopy(self.critic)
        self.low_algo = self.get_level_algorithms()["low"]
        self.low_temperature = Temperature(self.low_algo.ent_coef, "options" not in spec.freeze)

    def get_level_algorithms(self) -> dict[str, Any]:
        return {"low": self.algo}

    def get_trained_networks(self) -> dict[str, tuple[nn.Module, SAC]]:
        """Return the network and the optimiser's settings of each loss in `compute_losses`.

        The encoder minimises the critic's loss.
        """
        critic_algo = self.algo.scale_learning_rate(self.algo.critic_lr_scale)
        return {
            "critic": (self.critic, critic_algo),
            "low": (self.options, self.low_algo),
            "low_temperature": (self.low_temperature, get_temperature_algorithm(self.algo)),
        } | (
            {} if self.encoder is None else {"encoder": (self.encoder, self.algo.scale_learning_rate(ENCODER_LR_SCALE))}
        )

    def reset_values(self) -> None:
        """Zero Q and restore the initial temperatures, unless frozen. Hidden layers and policies are kept."""
        self.critic.zero_outputs()
        self.target_critic.load_state_dict(self.critic.state_dict())
        for module in self.children():
            if isinstance(module, Temperature):
                module.reset_parameters()

    def select_option(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(previous_option), previous_option == DUMMY_OPTION

    def evaluate_low_actions(
        self, critic: nn.Module, observation: Tensor, option: Tensor, noise: Tensor, intrinsic_weight: Any = None
    ) -> ActionValues:
        """Return the low MDP's actions at (s, o), with the minimum of the ensemble's values."""
        policy = self.options(observation, option)
        if isinstance(policy, Categorical):
            q = critic(observation, option, None, intrinsic_weight).amin(0)
            return ActionValues(policy.log_probs.exp(), policy.log_probs, q)
        q = critic(observation, option, policy.sample(noise), intrinsic_weight).amin(0)
        return ActionValues(torch.ones_like(q), policy.log_prob_of_noise(noise)[:, None], q)

    def evaluate_all_options(self, observation: Tensor, noise: Tensor) -> Tensor:
        """Return V(s, o), [batch, options]. All options use a row's `noise`, which largely cancels in differences."""
        (states, options), (noise, _) = map(self.pair_with_options, (observation, noise))
        actions = self.evaluate_low_actions(self.critic, states, options, noise)
        return actions.compute_soft_value(self.low_temperature()).view(-1, self.num_options)

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        noise = raw_observation.new_zeros(len(raw_observation), self.spaces.action_size)
        values = self.evaluate_all_options(self.normalizer(raw_observation), noise)
        return super().inspect(raw_observation) | {"q_values": values}

    def evaluate_taken_actions(self, observation: Tensor, batch: ReplayBatch, intrinsic_weight: Any = None) -> Tensor:
        """Return the ensemble's values of `batch.action`, [critics, batch]."""
        if self.spaces.has_discrete_actions:
            return gather_last_dim(self.critic(observation, batch.option, None, intrinsic_weight), batch.action)
        return self.critic(observation, batch.option, batch.action, intrinsic_weight)[..., 0]

    def evaluate_policy_objective(self, observation: Tensor, option: Tensor, noise: Tensor) -> ActionValues:
        """Return the actions and values that train the intra-option policies."""
        return self.evaluate_low_actions(self.critic, observation, option, noise)

    def compute_next_value(self, next_observation: Tensor, option: Tensor, noise: UpdateNoise) -> Tensor:
        """Return an unbiased estimate of the target critic's value on arriving at s' with `option`, [batch]."""
        actions = self.evaluate_low_actions(self.target_critic, next_observation, option, noise.next_action)
        return actions.compute_soft_value(self.low_temperature())

    def compute_losses(self, batch: ReplayBatch, noise: UpdateNoise) -> dict[str, Loss]:
        """Return each loss by name. Only its own network's gradient is used. It reads no tensor value in Python."""
        observation = self.normalizer(batch.observation)
        with torch.no_grad():
            next_value = self.compute_next_value(self.normalizer(batch.next_observation), batch.option, noise)
        q = self.evaluate_taken_actions(observation, batch)
        critic_loss = self.algo.compute_critic_loss(q, batch.reward, batch.discount, next_value)

        actions = self.evaluate_policy_objective(observation, batch.option, noise.action)
        target_entropy = self.low_algo.get_target_entropy(self.spaces.action_size, self.spaces.max_action_entropy)
        low_losses = compute_policy_losses("low", self.low_algo, actions, self.low_temperature, target_entropy)
        return {"critic": (critic_loss, {"q": q.mean()})} | low_losses


class SoftDoubleActorCritic(SoftActorCritic[DAC]):
    """DAC with SAC. A subclass may replace `high` or `options`, and add or change losses."""

    def __init__(self, settings: DAC, spec: AgentSpec) -> None:
        super().__init__(settings, spec, spec.num_options)
        self.high, self.high_algo = build_high_network(self), self.get_level_algorithms()["high"]
        self.high_temperature = Temperature(self.high_algo.ent_coef, "terminations" not in spec.freeze)

    def get_level_algorithms(self) -> dict[str, Any]:
        return self.settings.resolve_levels(self.algo)

    def get_trained_networks(self) -> dict[str, tuple[nn.Module, SAC]]:
        return super().get_trained_networks() | {
            "high": (self.high, self.high_algo),
            "high_temperature": (self.high_temperature, get_temperature_algorithm(self.algo)),
        }

    def select_option(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self.high(observation).sample(previous_option, noise)

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        return super().inspect(raw_observation) | self.high(self.normalizer(raw_observation)).get_probabilities()

    def evaluate_high_actions(
        self, observation: Tensor, previous_option: Tensor, low_values: Tensor | float
    ) -> ActionValues:
        """Return the high MDP's actions at (p, s), given V(s, o) as `low_values` [batch, options]."""
        log_probs = self.high(observation).get_high_policy(previous_option).log_probs
        cost = compute_switch_cost(previous_option, log_probs, self.settings.deliberation_cost)
        return ActionValues(log_probs.exp(), log_probs, low_values - cost)

    def compute_next_value(self, next_observation: Tensor, option: Tensor, noise: UpdateNoise) -> Tensor:
        """V_H(o, s') is linear in V(s', o'), which is evaluated for one sampled o'. The other terms are exact."""
        actions = self.evaluate_high_actions(next_observation, option, low_values=0.0)
        next_option = Categorical(actions.log_prob).sample(noise.next_option[:, : self.num_options])
        low_value = super().compute_next_value(next_observation, next_option, noise)
        return low_value + actions.compute_soft_value(self.high_temperature())

    def compute_losses(self, batch: ReplayBatch, noise: UpdateNoise) -> dict[str, Loss]:
        row_count = max(MIN_HIGH_BATCH_SIZE, len(batch.option) // (2 * self.num_options))  # each evaluates every option
        observation = self.normalizer(batch.observation[:row_count])
        high_losses = self.compute_high_losses(observation, batch.previous_option[:row_count], noise.action[:row_count])
        return super().compute_losses(batch, noise) | high_losses

    def compute_high_losses(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> dict[str, Loss]:
        with torch.no_grad():
            low_values = self.evaluate_all_options(observation, noise)
        actions = self.evaluate_high_actions(observation, previous_option, low_values)
        target_entropy = self.high_algo.get_target_entropy(self.num_options, math.log(self.num_options))
        losses = compute_policy_losses("high", self.high_algo, actions, self.high_temperature, target_entropy)
        loss, metrics = losses["high"]
        return losses | {"high": (loss + self.compute_usage_loss(actions.log_prob), metrics)}

    def compute_usage_loss(self, log_probs: Tensor) -> Tensor:
        """An equal share's sampling error is no excess: penalising it would favour switching at every step."""
        row_count, option_count = log_probs.shape
        return compute_usage_penalty(log_probs, self.settings, min_limit=1 / option_count + row_count**-0.5)


def compute_policy_losses(
    name: str, algo: SAC, actions: ActionValues, temperature: Temperature, target_entropy: float
) -> dict[str, Loss]:
    """Apply SAC to one MDP."""
    entropy, value = actions.compute_entropy().mean(), temperature()
    return {
        name: (algo.compute_policy_loss(actions, value), {"entropy": entropy, "temperature": value}),
        f"{name}_temperature": (algo.compute_temperature_loss(temperature.log_value[0], entropy, target_entropy), {}),
    }


def get_temperature_algorithm(algo: SAC) -> SAC:
    return replace(algo, learning_rate=TEMPERATURE_LEARNING_RATE, lr_schedule="constant", weight_decay=0.0)
