"""Small environments with known optimal policies and values."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

SPACE_PAIRS = [("box", "multi"), ("discrete", "box"), ("dict", "discrete"), ("tuple", "binary")]  # of Echo


class Echo(gymnasium.Env):
    """The reward is 1 for an action equal to the observed bit. The optimal return is 10, and a random one about 5."""

    def __init__(self, actions="box", observations="box", nan_after=None, nan_in="reward"):
        self.action_space = {
            "box": Box(10, 14, (1,)),
            "discrete": Discrete(2, start=3),
            "multi": MultiDiscrete([[3, 2]], start=[[-1, 3]]),
            "binary": MultiBinary(2),
            "integers": Box(0, 1, (1,), int),
        }[actions]
        self.observation_space = {
            "box": Box(0, 1, (1, 1)),
            "discrete": Discrete(2, start=-1),
            "dict": Dict({"cue": Discrete(2), "more": Dict({"noise": Box(0, 1, (2,))})}),
            "text": Text(3),
            "image": Box(0, 255, (20, 24, 3), np.uint8),
            "images": Dict({"noise": Box(0, 1, (2,)), "view": Box(0, 255, (2, 20, 20), np.uint8), "z": Discrete(2)}),
            "tuple": Tuple([MultiBinary(2), Dict({"cue": MultiDiscrete([3, 2], start=[5, 1])})]),
        }[observations]
        self.observations, self.nan_after, self.nan_in, self.total_steps = observations, nan_after, nan_in, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        response = np.ravel(action)[-1] - getattr(self.action_space, "start", np.zeros(1)).ravel()[-1]
        response = (response - 10) / 4 if isinstance(self.action_space, Box) else response
        reward, self.steps, self.total_steps = 1 - abs(float(response) - self.cue), self.steps + 1, self.total_steps + 1
        observation = self._sample_observation()
        if self.nan_after is not None and self.total_steps > self.nan_after:
            reward, observation = (np.nan, observation) if self.nan_in == "reward" else (reward, observation * np.nan)
        return observation, reward, self.steps == 10, False, {}

    def _sample_observation(self):
        self.cue = int(self.np_random.integers(2))
        if self.observations == "image":
            return self._draw_cue(self.observation_space.shape)
        if self.observations == "images":
            return {"noise": self.np_random.random(2, np.float32), "view": self._draw_cue((2, 20, 20)), "z": 1}
        if self.observations == "tuple":
            return self.np_random.integers(2, size=2), {"cue": np.array([6, 1 + self.cue])}
        if self.observations == "dict":
            return {"cue": self.cue, "more": {"noise": self.np_random.random(2, np.float32)}}
        return np.full((1, 1), self.cue, np.float32) if self.observations == "box" else self.cue - 1

    def _draw_cue(self, shape):
        """Noise, with a bright half whose side is the cue."""
        image = self.np_random.integers(100, size=shape, dtype=np.uint8)
        np.array_split(image, 2, axis=1)[self.cue][:] += 150
        return image


class Constant(gymnasium.Env):
    """The reward is always 1. With `ends`, every step terminates."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, self.ends, False, {}


class Counter(Constant):
    """The observation is the episode's step count."""

    observation_space = Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), 1.0, False, False, {}


class Crash(Constant):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGKILL)


gymnasium.register("Echo-v0", Echo)
gymnasium.register("Constant-v0", Constant, max_episode_steps=5)
gymnasium.register("Counter-v0", Counter, max_episode_steps=8)
gymnasium.register("Crash-v0", Crash)
