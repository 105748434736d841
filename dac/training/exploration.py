"""The interface of exploration, and temporally extended epsilon-greedy (Dabney, Ostrovski & Barreto 2021)."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dac.config.exploration import Repeat
from dac.envs.spaces import Spaces


class Explorer(ABC):
    """Overrides the agent's decisions during training. The collector calls the three methods in order at each step."""

    def replace_option_noise(self, noise: Tensor, previous_option: Tensor) -> Tensor:
        """Return the noise with which the agent samples its options."""
        return noise

    @abstractmethod
    def replace_actions(self, actions: Tensor) -> tuple[Tensor, NDArray[np.bool_]]:
        """Return the actions to take instead of the policy's `actions` [envs, ...], and where they were replaced."""

    @abstractmethod
    def observe_step(self, rewards: NDArray[np.float64], done: NDArray[np.bool_]) -> None: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class RepeatedActions(Explorer):
    """Replaces the policy's action with a uniformly random one, which it holds until a duration or the episode ends."""

    def __init__(self, settings: Repeat, spaces: Spaces, num_envs: int, generator: np.random.Generator) -> None:
        self._epsilon, self._spaces, self._generator = settings.epsilon, spaces, generator
        weights = np.arange(1, settings.max_duration + 1, dtype=float) ** -settings.exponent
        self._duration_cdf = weights.cumsum() / weights.sum()
        self._remaining_steps = np.zeros(num_envs, np.int64)
        self._actions = self._sample_actions(num_envs)

    def replace_actions(self, actions: Tensor, epsilon_scale: Any = 1.0) -> tuple[Tensor, NDArray[np.bool_]]:
        """`epsilon_scale`, a number or [envs], multiplies the probability of starting a random action."""
        remaining_steps, epsilon = self._remaining_steps, self._epsilon * epsilon_scale
        starts = (remaining_steps == 0) & (self._generator.random(len(remaining_steps)) < epsilon)
        if count := int(starts.sum()):
            remaining_steps[starts] = 1 + self._duration_cdf[:-1].searchsorted(self._generator.random(count))
            self._actions[starts] = self._sample_actions(count)
        is_replaced = remaining_steps > 0
        remaining_steps -= is_replaced
        result = actions.cpu().numpy().copy()
        result[is_replaced] = self._actions[is_replaced]
        return torch.from_numpy(result).to(actions.device), is_replaced

    def observe_step(self, rewards: NDArray[np.float64], done: NDArray[np.bool_]) -> None:
        self._remaining_steps[done] = 0

    def _sample_actions(self, count: int) -> NDArray[Any]:
        if self._spaces.has_discrete_actions:
            return self._generator.integers(self._spaces.action_size, size=count)
        if choices := self._spaces.action_choices:
            counts = np.bincount(choices.entries)
            columns = counts.cumsum() - 1 - self._generator.integers(counts, size=(count, len(counts)))
            return (columns[:, choices.entries] == np.arange(self._spaces.action_size)).astype(np.float32)
        return self._generator.uniform(-1, 1, (count, self._spaces.action_size)).astype(np.float32)

    def state_dict(self) -> dict[str, Any]:
        generator_state = self._generator.bit_generator.state
        return {"generator": generator_state, "remaining_steps": self._remaining_steps, "actions": self._actions}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._generator.bit_generator.state = state["generator"]
        self._remaining_steps, self._actions = state["remaining_steps"].numpy(), state["actions"].numpy()
