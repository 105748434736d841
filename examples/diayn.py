"""DIAYN (Eysenbach et al. 2019): each option is paid for reaching states from which a classifier can identify it.

cd examples && dac train env=point_maze-umaze intrinsic.name=diayn:Diayn intrinsic.alpha=1 steps=2e5
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import dac


class DiaynReward(dac.IntrinsicReward):
    def __init__(self, observation_size: int, num_options: int, learning_rate: float) -> None:
        super().__init__()
        self.classifier = nn.Sequential(nn.Linear(observation_size, 64), nn.ReLU(), nn.Linear(64, num_options))
        self.optimizer = torch.optim.Adam(self.classifier.parameters(), learning_rate)

    def forward(self, rollout: Any) -> Tensor:
        """Return log q(o | s'). The reward is standardised, so the constant log p(o) is omitted."""
        log_probs = self.classifier(rollout.next_observation).log_softmax(-1)
        return log_probs.gather(-1, rollout.steps.option[..., None])[..., 0]

    def observe(self, rollout: Any) -> dict[str, Tensor]:
        loss = -self(rollout).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"classifier_loss": loss}


@dataclass(kw_only=True)
class Diayn(dac.Intrinsic):
    learning_rate: float = 0.01

    def build(self, spaces: Any, num_options: int, seed: int) -> DiaynReward:
        return DiaynReward(spaces.observation_size, num_options, self.learning_rate)
