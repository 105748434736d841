"""The copies of an environment that one process steps sequentially."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from dac.errors import UsageError

type EnvFactory = Callable[[int], gymnasium.Env[Any, Any]]  # from the copy's index


class Shard:
    """Each method takes one argument of each kind for each copy. Infos are returned as a list."""

    def __init__(self, make_env: EnvFactory, indices: range) -> None:
        self.envs = [make_env(index) for index in indices]
        first = self.envs[0]
        for env in self.envs:
            if env.observation_space.shape != first.observation_space.shape or env.action_space != first.action_space:
                raise UsageError("the copies of the environment have different observation or action spaces")
        self._space = first.observation_space
        self._observations: list[Any] = [None] * len(self.envs)

    def reset(self, seeds: Sequence[int | None], mask: Sequence[bool], options: Sequence[Any]) -> tuple[Any, ...]:
        infos: list[dict[str, Any]] = [{} for _ in self.envs]
        for index, env in enumerate(self.envs):
            if mask[index]:
                self._observations[index], infos[index] = env.reset(seed=seeds[index], options=options[index])
        return self._stack_observations(), infos

    def step(self, actions: Sequence[Any], mask: Sequence[bool]) -> tuple[Any, ...]:
        count = len(self.envs)
        rewards, terminated, truncated = [0.0] * count, [False] * count, [False] * count
        infos: list[dict[str, Any]] = [{}] * count
        for index, env in enumerate(self.envs):
            if mask[index]:
                observation, reward, terminated[index], truncated[index], info = env.step(actions[index])
                if terminated[index] or truncated[index]:
                    final_info = {"final_obs": observation, "final_info": info}
                    observation, info = env.reset()
                    info |= final_info
                self._observations[index], rewards[index], infos[index] = observation, float(reward), info
        return self._stack_observations(), np.array(rewards), np.array(terminated), np.array(truncated), infos

    def call(self, calls: Sequence[tuple[str, Sequence[Any], dict[str, Any]]]) -> list[Any]:
        results = []
        for env, (name, args, kwargs) in zip(self.envs, calls, strict=True):
            attribute = env.get_wrapper_attr(name)
            results.append(attribute(*args, **kwargs) if callable(attribute) else attribute)
        return results

    def set_attr(self, assignments: Sequence[tuple[str, Any]]) -> None:
        for env, (name, value) in zip(self.envs, assignments, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _stack_observations(self) -> Any:
        batch: Any = create_empty_array(self._space, len(self.envs), np.empty)
        return concatenate(self._space, self._observations, batch)
