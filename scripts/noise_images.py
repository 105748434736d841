"""An environment of 84x84 RGB images that takes almost no time, for timing a learner: `noise_images:Noise-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

FRAMES = np.random.default_rng(0).integers(256, size=(16, 84, 84, 3), dtype=np.uint8)


class Noise(gymnasium.Env[Any, Any]):
    observation_space, action_space = Box(0, 255, FRAMES.shape[1:], np.uint8), Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return FRAMES[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.np_random.choice(FRAMES), float(action == 0), False, False, {}


gymnasium.register("Noise-v0", f"{__name__}:Noise", max_episode_steps=1000)
