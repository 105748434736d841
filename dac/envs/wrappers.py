"""Users' wrappers, and those for environments that have no batched implementation."""

from typing import Any

import gymnasium
import numpy as np

from dac.envs.episode_info import ANY_STEP_SUCCESS_KEY
from dac.errors import UsageError
from dac.serialization import Plugin

type WrapperEntry = Plugin | dict[str, Any]  # a dictionary has the wrapper as "name", and its arguments
type StepResult = tuple[Any, Any, bool, bool, dict[str, Any]]

REPEAT_COUNT_KEY = "repeat_count"  # in an episode's last info: the number of steps that its last action took


def parse_wrapper(entry: WrapperEntry) -> tuple[Plugin, dict[str, Any]]:
    """Return the wrapper, and its keyword arguments."""
    arguments = dict(entry) if isinstance(entry, dict) else {"name": entry}
    if not (callable(wrapper := arguments.pop("name", None)) or isinstance(wrapper, str)):
        raise UsageError(f"wrappers has {entry}: write module:Class, or {{name: module:Class, ARGUMENT: VALUE}}")
    return wrapper, arguments


class ActionRepeat(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Applies each action `count` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gymnasium.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: Any) -> StepResult:
        total_reward, success_info = 0.0, {}
        for step_count in range(1, self._count + 1):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total_reward += float(reward)
            if np.any(info.get(ANY_STEP_SUCCESS_KEY)):
                success_info = {ANY_STEP_SUCCESS_KEY: info[ANY_STEP_SUCCESS_KEY]}
            info = info | success_info
            if terminated or truncated:
                return observation, total_reward, terminated, truncated, info | {REPEAT_COUNT_KEY: step_count}
        return observation, total_reward, False, False, info


class TruncateOnDivergence(gymnasium.Wrapper[Any, Any, Any, Any]):
    """MuJoCo resets a diverged simulation without an error. This truncates the episode at its last valid state."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._last_observation, info = self.env.reset(**kwargs)
        return self._last_observation, info

    def step(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if self.unwrapped.data.warning.number.any():  # type: ignore[attr-defined]
            return self._last_observation, 0.0, False, True, {"diverged": True}
        self._last_observation = result[0]
        return result
