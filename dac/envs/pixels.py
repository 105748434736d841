"""Observations that are rendered frames."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from dac.envs.names import BUILT_IN_NAMES, get_short_name
from dac.envs.wrappers import StepResult
from dac.errors import UsageError

PIXEL_KEY, OBSERVATION_SIDE = "from_pixels", 84
STATE_KEY = "state"  # in `info`: the observation that the image replaces


def split_pixel_argument(name: str, env_kwargs: Mapping[str, Any]) -> tuple[bool, dict[str, Any]]:
    """Return whether the environment `name` is a built-in one from pixels, and its constructor's arguments."""
    arguments = dict(env_kwargs)
    has_pixels = get_short_name(name) in BUILT_IN_NAMES and arguments.pop(PIXEL_KEY, False)
    if not isinstance(has_pixels, bool):
        raise UsageError(f"env_kwargs.{PIXEL_KEY}={has_pixels!r} is not valid: it should be true or false")
    return has_pixels, arguments


class PixelObservation(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders a built-in environment at every `stride`-th step and at an episode's last. Others repeat that frame."""

    def __init__(self, env: gymnasium.Env[Any, Any], stride: int) -> None:
        super().__init__(env)
        self.observation_space = Box(0, 255, (OBSERVATION_SIDE, OBSERVATION_SIDE, 3), np.uint8)
        self._render, self._stride, self._step_count = env.get_wrapper_attr("render_observation"), stride, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        state, info = self.env.reset(**kwargs)
        self._frame, self._step_count = self._render(OBSERVATION_SIDE), 0
        return self._frame, info | {STATE_KEY: state}

    def step(self, action: Any) -> StepResult:
        state, reward, terminated, truncated, info = self.env.step(action)
        self._step_count += 1
        if (terminated or truncated or self._step_count % self._stride == 0) and not info.get("diverged"):
            self._frame = self._render(OBSERVATION_SIDE)
        return self._frame, reward, terminated, truncated, info | {STATE_KEY: state}
