"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass

lazy from torch import Tensor

from dac.algorithms.base import Algorithm, PolicyBatch
from dac.schedules import PositiveCoefficient


@dataclass(kw_only=True)
class PPO(Algorithm, name="ppo"):
    """Proximal policy optimisation."""

    clip_range: PositiveCoefficient = 0.2

    def loss(self, batch: PolicyBatch) -> Tensor:
        """Return -E[min(ratio A, clip(ratio) A) + ent_coef H]."""
        ratio = (batch.log_prob - batch.old_log_prob).exp()
        clipped_ratio = ratio.clamp(1 - self.clip_range, 1 + self.clip_range)
        surrogate = (ratio * batch.advantage).minimum(clipped_ratio * batch.advantage)
        return -(surrogate + self.ent_coef * batch.entropy).mean()
