"""A vector environment whose point masses all step in one compiled call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.envs.classic.point_maze import PointMaze, apply_actions
from dac.envs.vector import ResumableVectorEnv, Seed, VectorStep, make_final_info


class BatchedMaze(ResumableVectorEnv):
    """`num_envs` copies of `maze`, which holds their layout and their common goal."""

    def __init__(self, maze: PointMaze, num_envs: int) -> None:
        super().__init__(num_envs, maze.observation_space, maze.action_space)
        self.maze, self.episode_limit, self.render_mode = maze, maze.episode_limit, maze.render_mode
        self.classic_env, self.metadata = maze, maze.metadata | self.metadata
        self._states, self._elapsed_steps = np.zeros((num_envs, 4)), np.zeros(num_envs, np.int64)
        self._generators = [np.random.default_rng() for _ in range(num_envs)]

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        indices = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self._start_episodes(indices, seed)
        if seed is not None:
            self.maze.schedule.episode_count = 0
        return self._states.astype(np.float32), {}

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> VectorStep:
        maze, actions = self.maze, np.asarray(actions, np.float64).reshape(self.num_envs, 2)
        rewards = apply_actions(self._states, actions, maze.layout.is_free, maze.get_current_goal())
        self._elapsed_steps += 1 if active is None else active
        truncated = self._elapsed_steps >= maze.episode_limit
        info = {"success": rewards > 0, "_success": np.ones(self.num_envs, bool)}
        if truncated.any():
            final_info = make_final_info(self._states.astype(np.float32), info, truncated)
            info = info | {"_success": ~truncated} | final_info
            self._start_episodes(np.flatnonzero(truncated))
        return self._states.astype(np.float32), rewards, np.zeros_like(truncated), truncated, info

    def render(self) -> Any:
        goal = self.maze.get_current_goal()
        return tuple(self.maze.render_state(state, goal) if self.render_mode else None for state in self._states)

    def get_state(self) -> dict[str, Any]:
        return {
            "states": self._states.copy(),
            "elapsed_steps": self._elapsed_steps.copy(),
            "episode_count": self.maze.schedule.episode_count,
            "generators": [generator.bit_generator.state for generator in self._generators],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._states[:], self._elapsed_steps[:] = np.asarray(state["states"]), np.asarray(state["elapsed_steps"])
        self.maze.schedule.episode_count = state["episode_count"]
        for generator, generator_state in zip(self._generators, state["generators"], strict=True):
            generator.bit_generator.state = generator_state

    def _start_episodes(self, indices: NDArray[np.intp], seed: Seed = None) -> None:
        self.maze.schedule.episode_count += int(np.count_nonzero(self._elapsed_steps[indices]))
        self._elapsed_steps[indices], seeds = 0, self.expand_seed(seed)
        for index in indices.tolist():
            if seeds[index] is not None:
                self._generators[index] = np.random.default_rng(seeds[index])
            self._states[index] = self.maze.sample_start(self._generators[index].random(2))
