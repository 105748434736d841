"""Mixes an intrinsic reward into the advantage of the intra-option policies, and into nothing else."""

import torch
from torch import Tensor, nn

from dac.config.intrinsic import Intrinsic
from dac.data.returns import standardize
from dac.data.rollout import Rollout
from dac.envs.spaces import Spaces
from dac.errors import NonFiniteError
from dac.networks.distributions import to_one_hot
from dac.schedules import evaluate_schedule
from dac.seeding import derive_seed
from dac.serialization import is_schedule

MIN_ADVANTAGE_STD = 1e-6  # so that options explore even where the task's advantage is constant


class Alphas(nn.Module):
    """Options to the weights of their intrinsic rewards.

    Attributes:
        task_options: The indices of the options with alpha < 1, or of all if there is none.
    """

    values: Tensor
    task_options: Tensor

    def __init__(self, settings: Intrinsic, num_options: int) -> None:
        super().__init__()
        self._schedule = settings.alpha if is_schedule(settings.alpha) else None
        self.register_buffer("values", torch.tensor(settings.get_alphas(num_options)), persistent=False)
        is_task_option = (self.values < 1) | (self.values.min() == 1)
        self.register_buffer("task_options", is_task_option.nonzero()[:, 0], persistent=False)

    def apply_schedule(self, progress: float) -> None:
        if self._schedule:
            self.values.fill_(evaluate_schedule(self._schedule, progress))

    def forward(self, option: Tensor) -> Tensor:
        return self.values[option]


class IntrinsicAdvantage(nn.Module):
    def __init__(self, settings: Intrinsic, spaces: Spaces, num_options: int, seed: int) -> None:
        super().__init__()
        self.num_options, self.alphas = num_options, Alphas(settings, num_options)
        self.reward = settings.build(spaces, num_options, derive_seed(seed, "intrinsic reward"))
        self._metrics: dict[str, Tensor] = {}

    def compute_reward(self, rollout: Rollout) -> Tensor:
        """Return the intrinsic reward [time, envs], and record each option's mean for `observe`."""
        reward = self.reward(rollout).to(rollout.reward)
        if not reward.isfinite().all():
            raise NonFiniteError("the intrinsic reward is not finite")
        is_active = to_one_hot(rollout.steps.option.flatten(), self.num_options).to(reward.dtype)
        mean_rewards = reward.flatten() @ is_active / is_active.sum(0).clamp(min=1)
        self._metrics = {f"reward_{option}": mean for option, mean in enumerate(mean_rewards)}
        return reward

    def mix_advantages(self, advantage: Tensor, reward: Tensor, option: Tensor, is_normalized: bool) -> Tensor:
        """Return (1 - alpha) A + alpha A_in, where A_in is the one-step `reward`, scaled to the deviation of A.

        Rewards are not mixed: the critic estimates the task's return, so it would bias a mixed return.
        """
        std = 1 if is_normalized else advantage.std(correction=0).clamp(min=MIN_ADVANTAGE_STD)
        return torch.lerp(advantage, std * standardize(reward), self.alphas(option))

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        with torch.enable_grad():
            metrics = self._metrics | (self.reward.observe(rollout) or {})
        return {f"intrinsic/{name}": torch.as_tensor(value).detach() for name, value in metrics.items()}
