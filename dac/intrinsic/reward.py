"""The interface of an intrinsic reward."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from dac.data.rollout import Rollout


class IntrinsicReward(nn.Module, ABC):
    """A reward for each option.

    The checkpoint stores its `state_dict`, and that of each attribute that is a `torch.optim.Optimizer`.
    """

    @abstractmethod
    def forward(self, rollout: Rollout) -> Tensor:
        """Return the active option's reward at each step of `rollout`, [time, envs]. It is standardised before use."""

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        """Learn from `rollout`, after the agent's update, with gradients on. Returns scalars for `intrinsic/`."""
        return {}
