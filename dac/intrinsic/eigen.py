"""The eigenoption reward (Liu et al. 2017), learned online from the agent's own steps."""

import torch
from torch import Tensor

from dac.config.intrinsic import Eigen
from dac.data.rollout import Rollout
from dac.envs.spaces import Spaces
from dac.intrinsic.eigenfunctions import Eigenfunctions
from dac.intrinsic.nystrom import Nystrom
from dac.intrinsic.reward import IntrinsicReward
from dac.intrinsic.transitions import TransitionGraph
from dac.networks.distributions import gather_last_dim

CANDIDATES_PER_ANCHOR = 8


class EigenReward(Eigenfunctions, IntrinsicReward):
    """Option o's reward is e_o(s') - e_o(s).

    The graph is fitted after the first rollout, and then at intervals that double until they reach `refit_every`.
    """

    layer: Nystrom | TransitionGraph
    candidates: Tensor  # a uniform sample of the states since the last fit
    priorities: Tensor
    steps: Tensor
    next_fit: Tensor

    def __init__(self, settings: Eigen, spaces: Spaces, num_options: int, seed: int) -> None:
        super().__init__(settings, spaces, num_options)
        self.refit_every, self._seed = settings.refit_every, seed
        self._has_images = bool(spaces.image_leaves)
        candidate_count = 0 if isinstance(self.layer, TransitionGraph) else CANDIDATES_PER_ANCHOR * settings.anchors
        self.register_buffer("candidates", torch.zeros(candidate_count, len(self.features)))
        self.register_buffer("priorities", torch.full((candidate_count,), -1.0))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("next_fit", torch.tensor(0))

    def forward(self, rollout: Rollout) -> Tensor:
        potentials, next_potentials = rollout.evaluate(self.compute_potentials, raw=True)
        reward = gather_last_dim(next_potentials - potentials, rollout.steps.option)
        return self.mask_unknown_states(reward, rollout.raw_observation, rollout.raw_next_observation)

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        states = self.select_features(rollout.raw_observation.flatten(0, 1))
        metrics = {"coverage": self.layer.compute_coverage(states[-256:])}
        self.steps += len(states)
        if isinstance(self.layer, TransitionGraph):
            self.layer.add_transitions(states, rollout.raw_next_observation.flatten(0, 1))
        else:
            self._sample_candidates(states)
        if self.steps >= self.next_fit:
            self.next_fit.copy_(self.steps + self.steps.clamp(max=self.refit_every))
            if isinstance(self.layer, TransitionGraph):
                self.layer.fit()
            else:
                self.layer.fit(self.candidates[self.priorities >= 0])
                self.priorities.fill_(-1)
        return metrics | self.get_scalars()

    def _sample_candidates(self, states: Tensor) -> None:
        """Reservoir sampling: give each state a random priority, and keep the states with the highest."""
        if self._has_images:  # earlier rollouts' features came from an earlier encoder
            self.priorities.fill_(-1)
        generator = torch.Generator().manual_seed((self._seed + int(self.steps)) % 2**32)
        new_priorities = torch.rand(len(states), generator=generator).to(states.device)
        priorities, indices = torch.cat([self.priorities, new_priorities]).topk(len(self.priorities), sorted=False)
        self.candidates.copy_(torch.cat([self.candidates, states]).index_select(0, indices))
        self.priorities.copy_(priorities)
