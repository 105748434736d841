"""A bounded sample of a replay buffer in which each region of the state space is about equally probable."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

MIN_NODE_COUNT = 8  # bounds the weight of a transition that is alone in its region


class BalancedSample:
    """Holds at most `node_capacity` transitions for each node of a graph. Its tensors are on the CPU.

    Attributes:
        indices: [size], of slots in the buffer.
        weights: [size], in inverse proportion to the number of transitions at the same node.
    """

    def __init__(self, node_capacity: int) -> None:
        self._node_capacity = node_capacity
        self.indices, self.weights = torch.zeros(0, dtype=torch.int64), torch.zeros(0)

    def replace_transitions(self, indices: Tensor, nodes: Tensor, generator: torch.Generator) -> None:
        """Keep a random subset of `indices` for each value of `nodes`, so a region that is revisited is renewed."""
        permutation = torch.randperm(len(indices), generator=generator)
        nodes, order = nodes[permutation].sort(stable=True)
        counts = nodes.bincount()
        is_kept = torch.arange(len(nodes)) - (counts.cumsum(0) - counts)[nodes] < self._node_capacity
        self.indices = indices[permutation[order[is_kept]]]
        self.weights = 1 / counts[nodes[is_kept]].clamp(min(MIN_NODE_COUNT, self._node_capacity), self._node_capacity)

    def sample_indices(self, count: int, generator: torch.Generator) -> Tensor:
        """Return `count` indices. The buffer may since have discarded or overwritten their slots."""
        cumulative_weights = self.weights.cumsum(0)
        thresholds = torch.rand(count, generator=generator) * cumulative_weights[-1]
        return self.indices[torch.searchsorted(cumulative_weights, thresholds)]

    def state_dict(self) -> dict[str, Any]:
        return {"indices": self.indices, "weights": self.weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.indices, self.weights = state["indices"], state["weights"]
