"""The eigenfunction that each option ascends, from the graph that the settings and the observation space select."""

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn
from torch.nn.functional import pad

from dac.config.intrinsic import MAX_ANCHORS, Eigen
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.intrinsic.nystrom import Nystrom
from dac.intrinsic.spectrum import get_option_signs
from dac.intrinsic.transition_nystrom import TransitionNystrom
from dac.intrinsic.transitions import TransitionGraph


class Eigenfunctions(nn.Module):
    """The options after the last one with a positive `alpha` in a list get the zero function."""

    signs: Tensor
    features: Tensor

    def __init__(self, settings: Eigen, spaces: Spaces, num_options: int) -> None:
        super().__init__()
        features, used_count = settings.get_feature_indices(spaces), settings.get_rewarded_option_count(num_options)
        signs = pad(torch.from_numpy(get_option_signs(used_count)).float(), (0, num_options - used_count))
        self.layer: Nystrom | TransitionNystrom | TransitionGraph
        if isinstance(spaces.observation, Discrete):
            if len(features) > MAX_ANCHORS:
                raise UsageError(f"intrinsic=eigen takes at most {MAX_ANCHORS} discrete states")
            self.layer = TransitionGraph(len(features), len(signs), settings.laplacian)
        elif settings.graph == "transitions":
            self.layer = TransitionNystrom(len(features), len(signs), settings.anchors)
        else:
            self.layer = Nystrom(len(features), len(signs), settings.anchors, settings.neighbours)
        self.register_buffer("signs", signs)
        self.register_buffer("features", torch.tensor(features))

    def select_features(self, raw_observation: Tensor) -> Tensor:
        return raw_observation.index_select(-1, self.features)

    def compute_potentials(self, raw_observation: Tensor) -> Tensor:
        """Return e_o(s), [..., options]."""
        return self.layer(self.select_features(raw_observation)) @ self.signs

    def mask_unknown_states(self, reward: Tensor, raw_observation: Tensor, raw_next_observation: Tensor) -> Tensor:
        """Return `reward`, with 0 for a step from or to a discrete state that is not in the graph."""
        if not isinstance(self.layer, TransitionGraph):
            return reward
        return reward * self.layer.contains_states(raw_observation) * self.layer.contains_states(raw_next_observation)

    def get_scalars(self) -> dict[str, Tensor]:
        return {f"eigenvalue_{k}": value for k, value in enumerate(self.layer.eigenvalues)}
