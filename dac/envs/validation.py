"""The boundary between this package and an environment, which validates and copies whatever crosses it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import TimeLimit

from dac.envs.global_generators import GlobalGenerators
from dac.errors import EnvError, UsageError

_open_env_ids: set[int] = set()


class ValidatedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Checks an environment's results, so that it may reuse its buffers and modify its actions.

    Args:
        env: The environment.
        name: Its name, for error messages.
        generators: The context in which it is called: its `GlobalGenerators`, or a null context.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, generators: AbstractContextManager[None]) -> None:
        super().__init__(env)
        self._is_open = False
        if id(env.unwrapped) in _open_env_ids:
            raise UsageError(f"{name} returned the same environment twice: it must create a new one at each call")
        for attribute in "observation_space", "action_space":
            if not isinstance(getattr(env, attribute, None), gymnasium.Space):
                raise UsageError(f"{name} must have a Gymnasium space as its {attribute}")
        self._name, self._generators, self._is_open = name, generators, True
        self._space = env.observation_space
        self._env_id = id(env.unwrapped)
        _open_env_ids.add(self._env_id)
        self._time_limits = [wrapper for wrapper in _get_wrappers(env) if isinstance(wrapper, TimeLimit)]

    @property
    def episode_limit(self) -> int | None:
        """The maximum episode length that the environment or a wrapper states, if any."""
        is_built_in = type(self.unwrapped).__module__.startswith("dac.")
        limits: list[int | None] = [wrapper._max_episode_steps for wrapper in self._time_limits]
        limits.append(self.unwrapped.episode_limit if is_built_in else None)  # type: ignore[attr-defined]
        return min(filter(None, limits), default=None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and isinstance(self._generators, GlobalGenerators):
            self._generators.seed(seed)
            if self.unwrapped._np_random is None:  # its `reset` may not call `super().reset(seed=seed)`
                self.unwrapped.np_random = np.random.default_rng(seed)
        result = self._call(self.env.reset, seed=seed, options=options)
        if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], Mapping):
            raise EnvError(f"reset() of {self._name} must return (observation, info), with a dictionary as info")
        return self._copy_observation(self._space, result[0]), dict(result[1])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self._call(self.env.step, action.copy() if type(action) is np.ndarray else action)
        try:
            observation, reward, terminated, truncated, info = result
            reward = reward if type(reward) is float else float(np.asarray(reward).item())
            scalars = reward, bool(terminated), bool(truncated), dict(info)
        except TypeError, ValueError:
            expected = "(observation, reward, terminated, truncated, info), with scalars and a dictionary"
            raise EnvError(f"step() of {self._name} must return {expected}; got {repr(result)[-80:]}") from None
        return self._copy_observation(self._space, observation), *scalars

    def get_state(self) -> dict[str, Any]:
        """Return the state of a built-in environment."""
        elapsed_steps = [wrapper._elapsed_steps for wrapper in self._time_limits]
        return self.unwrapped.get_state() | {"time_limits": elapsed_steps}  # type: ignore[attr-defined]

    def set_state(self, state: dict[str, Any]) -> None:
        self.unwrapped.set_state(state)  # type: ignore[attr-defined]
        for wrapper, elapsed_steps in zip(self._time_limits, state.get("time_limits", ()), strict=False):
            wrapper._elapsed_steps = elapsed_steps

    def close(self) -> None:
        self.__del__()
        super().close()

    def __del__(self) -> None:
        if self._is_open:
            self._is_open = False
            _open_env_ids.discard(self._env_id)

    def _call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with self._generators:
                return method(*args, **kwargs)
        except SystemExit as error:
            raise EnvError(f"{self._name} called sys.exit({error.code!r})") from error

    def _copy_observation(self, space: Any, value: Any, path: str = "observation") -> Any:
        if isinstance(space, Dict):
            if not isinstance(value, Mapping) or not space.keys() <= value.keys():
                raise self._make_error(path, f"has type {type(value).__name__}, or lacks a key", space)
            return {key: self._copy_observation(part, value[key], f"{path}[{key!r}]") for key, part in space.items()}
        if isinstance(space, Tuple):
            if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
                raise self._make_error(path, f"is {repr(value)[:40]}", space)
            return tuple(self._copy_observation(part, value[i], f"{path}[{i}]") for i, part in enumerate(space))
        if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
            return deepcopy(value)
        try:
            array = np.asarray(value)
            converted = array.astype(space.dtype)
        except TypeError, ValueError:
            raise self._make_error(path, f"is {repr(value)[:40]}", space) from None
        if array.shape != space.shape:
            if array.squeeze().shape != tuple(size for size in space.shape or () if size != 1):
                raise self._make_error(path, f"has shape {array.shape}", space)
            array, converted = array.reshape(space.shape), converted.reshape(space.shape)
        is_lossy = array.dtype != converted.dtype and converted.dtype.kind != "f" and (array != converted).any()
        if isinstance(space, Discrete):
            is_lossy = is_lossy or not 0 <= int(converted) - int(space.start) < space.n
        if is_lossy or (isinstance(space, MultiDiscrete | MultiBinary) and converted not in space):
            raise self._make_error(path, f"is {repr(value)[:40]}", space)
        return converted[()] if isinstance(space, Discrete) else converted

    def _make_error(self, path: str, description: str, space: Any) -> EnvError:
        expected = f"a Box of {space.dtype} with shape {space.shape}" if isinstance(space, Box) else str(space)[:80]
        return EnvError(f"the {path} that {self._name} returned {description}, but its space is {expected}")


def _get_wrappers(env: Any) -> list[Any]:
    return [env, *_get_wrappers(env.env)] if isinstance(env, gymnasium.Wrapper) else []
