"""Advantage actor-critic (Mnih et al. 2016, synchronous)."""

from dataclasses import dataclass

lazy from torch import Tensor

from dac.algorithms.base import Algorithm, PolicyBatch
from dac.settings import NonNegativeFloat, PositiveInt


@dataclass(kw_only=True)
class A2C(Algorithm, name="a2c"):
    """Advantage actor-critic."""

    n_steps: PositiveInt = 8
    batch_size: PositiveInt | None = None
    n_epochs: PositiveInt = 1
    learning_rate: NonNegativeFloat = 2e-3
    precondition_critic: bool = False  # a preconditioned critic that bootstraps every few steps can diverge

    def loss(self, batch: PolicyBatch) -> Tensor:
        """Return -E[A log pi + ent_coef H]."""
        return -(batch.advantage * batch.log_prob + self.ent_coef * batch.entropy).mean()
