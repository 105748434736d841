"""Fits eigenfunctions to a replay buffer, and samples the buffer evenly over their graph's nodes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from dac.data.balanced_sample import MIN_NODE_COUNT, BalancedSample
from dac.data.replay import ReplayBuffer, find_successors
from dac.data.rollout import Rollout
from dac.intrinsic.eigenfunctions import Eigenfunctions
from dac.intrinsic.nystrom import Nystrom
from dac.intrinsic.transitions import TransitionGraph

NODE_CAPACITY = 128
GRAPH_SAMPLE_SIZE = 4096  # of the earlier transitions, and at most as many of the new ones
GRAPH_LAG = 10  # steps


class ReplayGraph:
    """The graph is fitted after the first rollout, and then at intervals that double up to `refit_every`."""

    def __init__(
        self, replay: ReplayBuffer, encode: Callable[[Tensor], Tensor], eigenfunctions: Eigenfunctions, refit_every: int
    ) -> None:
        self._replay, self._eigenfunctions, self._sample = replay, eigenfunctions, BalancedSample(NODE_CAPACITY)
        self._encode = encode
        self._max_interval = max(1, refit_every // len(replay.cursors))  # in slots of one ring
        self._interval, self._fitted_cursor = 1, 0

    def observe(self, rollout: Rollout, generator: torch.Generator) -> None:
        """Call after `rollout` was added to the buffer."""
        if isinstance(layer := self._eigenfunctions.layer, TransitionGraph):
            layer.add_transitions(rollout.raw_observation, rollout.raw_next_observation)
        cursor = int(self._replay.cursors[0])
        if cursor <= self._fitted_cursor:  # an extended run has restarted with an empty buffer
            self._sample, self._fitted_cursor = BalancedSample(NODE_CAPACITY), 0
        if (new_slot_count := cursor - self._fitted_cursor) >= self._interval:
            self.refit(new_slot_count, generator)
            self._interval, self._fitted_cursor = min(cursor, self._max_interval), cursor

    @torch.no_grad()
    def refit(self, new_slot_count: int, generator: torch.Generator) -> None:
        """Fit to the balanced sample and each ring's newest slots. The cost is independent of the buffer's size."""
        replay, sample, layer = self._replay, self._sample, self._eigenfunctions.layer

        def get_states(indices: Tensor) -> Tensor:
            unique_indices, inverse = indices.unique(return_inverse=True)  # a sample repeats rare transitions
            states = [self._encode(replay.slots.observation[chunk]) for chunk in unique_indices.split(1024)]
            return self._eigenfunctions.select_features(torch.cat(states))[inverse]

        new_indices = replay.get_newest_indices(new_slot_count, GRAPH_SAMPLE_SIZE, generator)
        earlier_indices = sample.sample_indices(GRAPH_SAMPLE_SIZE, generator) if len(sample.indices) else sample.indices
        indices = replay.select_transitions(torch.cat([earlier_indices, new_indices]))
        states = get_states(indices)
        if isinstance(layer, TransitionGraph):
            layer.fit()
        elif isinstance(layer, Nystrom):
            layer.fit(states)
        else:
            nodes = layer.find_nodes(states)
            successors = find_successors(replay.slots, replay.ring_size, indices.to(nodes.device), GRAPH_LAG)
            layer.fit(states, get_states(successors), 1 / nodes.bincount()[nodes].clamp(min=MIN_NODE_COUNT))
        indices = replay.select_transitions(torch.cat([sample.indices, new_indices]).unique())
        sample.replace_transitions(indices, layer.find_nodes(get_states(indices)).cpu(), generator)

    def sample_indices(self, fallback: Tensor, generator: torch.Generator, is_for_task: bool) -> Tensor:
        """Return indices in the shape of `fallback`, whose entries replace those that are no longer valid."""
        if not len(self._sample.indices):
            return fallback.clone()
        indices = self._sample.sample_indices(fallback.numel(), generator).view(fallback.shape)
        is_valid = self._replay.slots.is_transition[indices]
        if is_for_task:  # the rewards of discarded transitions are stale
            is_valid &= ~self._replay.is_discarded(indices).to(fallback.device)
        return torch.where(is_valid, indices.to(fallback.device), fallback)

    def state_dict(self) -> dict[str, Any]:
        return {"sample": self._sample.state_dict(), "schedule": (self._interval, self._fitted_cursor)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sample.load_state_dict(state["sample"])
        self._interval, self._fitted_cursor = state["schedule"]
