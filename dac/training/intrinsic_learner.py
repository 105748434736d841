"""The off-policy learner with an intrinsic reward: each minibatch gains rows that train the options on it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from dac.agents.soft_intrinsic import INTRINSIC_GAMMA, SoftCustomRewardCritic, SoftIntrinsicCritic
from dac.agents.terms import Loss
from dac.data.replay import Slots, gather_batch, get_window
from dac.data.rollout import Rollout, Steps, SuccessorIndex
from dac.networks.normalizer import CLIP_LIMIT
from dac.training.off_policy import OffPolicyLearner

INTRINSIC_ROW_FRACTION = 0.375  # of algo.batch_size, in addition to it
INTRINSIC_VALUE_SCALE = 0.5  # Q_in of an option that always earns its reward's mean magnitude


class IntrinsicLearner(OffPolicyLearner, ABC):
    """The reward of a stored transition is computed when it is sampled, for a random option with a positive alpha."""

    _agent: SoftIntrinsicCritic

    @abstractmethod
    def _compute_rewards(self, indices: Tensor, option: Tensor, states: Tensor) -> Tensor:
        """Return the rewards [updates, rows], given the raw `states` [2, updates, rows, size] before and after."""

    def _select_rows(
        self, indices: Tensor, row_count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor | float]:
        """Return the intrinsic rows and their rewards' weight. It may modify the task's `indices` [updates, batch]."""
        return indices[:, :row_count].contiguous(), 1.0

    @torch.no_grad()
    def _sample_inputs(self, generators: Mapping[str, torch.Generator]) -> list[Tensor]:
        agent, task_inputs = self._agent, super()._sample_inputs(generators)
        row_count = max(1, int(INTRINSIC_ROW_FRACTION * agent.algo.batch_size))
        indices, weight = self._select_rows(task_inputs[0], row_count, generators["indices"])
        choices = torch.randint(len(agent.rewarded_options), indices.shape, generator=generators["options"])
        option = agent.rewarded_options[choices.to(agent.device)]
        window = get_window(indices.flatten(), self.replay.ring_size, 2)
        states = agent.encode(self.replay.slots.observation[window.T]).unflatten(1, indices.shape)
        # The buffer does not store a terminal successor.
        reward = self._compute_rewards(indices, option, states) * ~self.replay.slots.terminated[indices]
        normalized = (reward / reward.abs().mean().clamp(min=1e-6)).clamp(-CLIP_LIMIT, CLIP_LIMIT)
        reward = weight * (INTRINSIC_VALUE_SCALE * (1 - INTRINSIC_GAMMA) * normalized)
        noise = agent.sample_action_noise((2, *indices.shape), generators["actions"])
        return [*task_inputs, indices, option, reward, *noise]

    def _compute_losses(self, slots: Slots, reward_scale: Tensor, *inputs: Tensor) -> dict[str, Loss]:
        *task_inputs, indices, option, reward, action_noise, next_action_noise = inputs
        losses = super()._compute_losses(slots, reward_scale, *task_inputs)
        batch = gather_batch(slots, self.replay.ring_size, indices, option, reward[:, None], INTRINSIC_GAMMA)
        batch = self._encode_batch(batch, shifts=task_inputs[1])
        intrinsic_losses = self._agent.compute_intrinsic_losses(batch, action_noise, next_action_noise)
        for name, (loss, metrics) in intrinsic_losses.items():
            task_loss, task_metrics = losses.get(name, (0, {}))
            losses[name] = task_loss + loss, task_metrics | metrics
        return losses


class CustomRewardLearner(IntrinsicLearner):
    _agent: SoftCustomRewardCritic

    def _compute_rewards(self, indices: Tensor, option: Tensor, states: Tensor) -> Tensor:
        """Return the centred reward of a rollout in which each transition is an episode of its own."""
        agent, slots, done = self._agent, self.replay.slots, torch.ones_like(indices, dtype=torch.bool)
        previous_option, reward = slots.previous_option[indices].long(), slots.reward[indices]
        observation, next_observation = agent.normalizer(states)
        steps = Steps(observation, previous_option, previous_option != option, option, slots.action[indices])
        transitions = self._normalize_rewards(reward, self._state.reward_scale), slots.terminated[indices], done
        rollout = Rollout(steps, *transitions, next_observation, states[0], states[1], SuccessorIndex.from_done(done))
        intrinsic_reward = agent.intrinsic.compute_reward(rollout._replace(raw_reward=reward))
        return intrinsic_reward - intrinsic_reward.mean()
