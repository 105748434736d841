"""The off-policy learner with eigenoptions, which fits their graph and samples the buffer evenly over its nodes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from dac.agents.soft_intrinsic import SoftEigenoptionCritic
from dac.compilation.function import Compiler
from dac.data.rollout import Rollout
from dac.networks.distributions import gather_last_dim
from dac.training.intrinsic_learner import IntrinsicLearner
from dac.training.replay_graph import ReplayGraph

MIN_INTRINSIC_WEIGHT = 0.2  # of the eigen-reward, where every step of the task is rewarded


class EigenoptionLearner(IntrinsicLearner):
    _agent: SoftEigenoptionCritic

    def __init__(self, agent: SoftEigenoptionCritic, compiler: Compiler, thread_count: int = 1) -> None:
        super().__init__(agent, compiler, thread_count)
        self.graph = ReplayGraph(self.replay, agent.encode, agent.eigenfunctions, agent.eigen_settings.refit_every)

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        metrics = super().learn(rollout, progress)
        self.graph.observe(rollout, self._generators["indices"])
        scalars = self._agent.eigenfunctions.get_scalars()
        return metrics | {f"intrinsic/{name}": float(value) for name, value in scalars.items()}

    def _select_rows(self, indices: Tensor, row_count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The denser the task's rewards, the fewer of its rows are balanced and the smaller the eigen-reward is."""
        intrinsic_indices = self.graph.sample_indices(indices[:, :row_count], generator, is_for_task=False)
        balanced_indices = self.graph.sample_indices(indices[:, ::2], generator, is_for_task=True)
        # Replacing a row according to its own reward would bias the values of stochastic rewards.
        sparsity = (self.replay.slots.reward[indices] <= 0).float().mean()
        is_balanced = torch.rand(balanced_indices.shape, generator=generator).to(indices.device) < sparsity
        indices[:, ::2] = torch.where(is_balanced, balanced_indices, indices[:, ::2])
        return intrinsic_indices, sparsity.clamp(min=MIN_INTRINSIC_WEIGHT)

    def _compute_rewards(self, indices: Tensor, option: Tensor, states: Tensor) -> Tensor:
        """Return e_o(s') - e_o(s)."""
        eigenfunctions = self._agent.eigenfunctions
        potential, next_potential = gather_last_dim(eigenfunctions.compute_potentials(states), option)
        return eigenfunctions.mask_unknown_states(next_potential - potential, *states)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"graph": self.graph.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.graph.load_state_dict(state["graph"])
