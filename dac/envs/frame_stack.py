"""Stacks the last observations of a whole vector environment, so that a batched task stays batched."""

from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from dac.data.tree import get_leaves, replace_leaves
from dac.envs.vector import ResumableVectorEnv, Seed, VectorStep


class StackedVectorEnv(ResumableVectorEnv):
    """Gives the observations that Gymnasium's `FrameStackObservation(env, count)` would give for each of `envs`."""

    def __init__(self, envs: ResumableVectorEnv, count: int) -> None:
        super().__init__(envs.num_envs, batch_space(envs.single_observation_space, count), envs.single_action_space)
        self.episode_limit, self.classic_env, self.metadata = envs.episode_limit, envs.classic_env, envs.metadata
        self._envs, self._count, self.render_mode = envs, count, envs.render_mode
        self._stacks: list[NDArray[Any]] = []  # [envs, count, ...] for each array of the observation

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self._envs.reset(seed=seed, options=options)
        stacks = self._stacks or [array[:, None].repeat(self._count, 1) for array in get_leaves(observations)]
        return self._restart_stacks(stacks, observations, (options or {}).get("reset_mask", slice(None))), info

    def step(self, actions: Any, active: NDArray[np.bool_] | None = None) -> VectorStep:
        observations, rewards, terminated, truncated, info = self._envs.step(actions, active)
        for index in (ended := np.flatnonzero(terminated | truncated)):
            pairs = zip(self._stacks, get_leaves(final := info["final_obs"][index]), strict=True)
            info["final_obs"][index] = replace_leaves(final, (np.concatenate([x[index, 1:], [y]]) for x, y in pairs))
        pairs = zip(self._stacks, get_leaves(observations), strict=True)
        stacks = [np.concatenate([stack[:, 1:], array[:, None]], 1) for stack, array in pairs]
        return self._restart_stacks(stacks, observations, ended), rewards, terminated, truncated, info

    def _restart_stacks(self, stacks: list[NDArray[Any]], observations: Any, indices: Any) -> Any:
        for stack, array in zip(stacks, get_leaves(observations), strict=True):
            stack[indices] = array[indices, None]
        self._stacks = stacks
        return replace_leaves(observations, map(np.copy, stacks))

    def render(self) -> Any:
        return self._envs.render()

    def get_state(self) -> Any:
        state = self._envs.get_state()
        return None if state is None else {"envs": state, "stacks": list(map(np.copy, self._stacks))}

    def set_state(self, state: Any) -> None:
        self._envs.set_state(state["envs"])
        self._stacks = [np.asarray(stack).copy() for stack in state["stacks"]]

    def close_extras(self, **_: Any) -> None:
        self._envs.close()
