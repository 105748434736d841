"""The interface of this package's vector environments, and its implementation for any Gymnasium environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain, pairwise
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from dac.envs.classic.moving_goal import MovingGoalEnv
from dac.envs.shard import EnvFactory, Shard
from dac.envs.workers import Worker

type VectorStep = tuple[Any, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]
type Seed = int | Sequence[int | None] | None


class ResumableVectorEnv(VectorEnv, ABC):
    """Resets an episode in the step that ends it, with the last observation in `info["final_obs"]`.

    Attributes:
        episode_limit: The maximum number of simulator steps in an episode, or None if none is stated.
        classic_env: For a built-in classic domain, the copy that holds the layout and the common goal.
    """

    episode_limit: int | None
    classic_env: MovingGoalEnv | None = None

    def __init__(self, num_envs: int, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = observation_space, action_space
        self.observation_space = batch_space(observation_space, num_envs)
        self.action_space = batch_space(action_space, num_envs)

    @abstractmethod
    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset every environment, or those where `options["reset_mask"]` [num_envs] is true."""

    @abstractmethod
    def step(self, actions: Any, active: NDArray[np.bool_] | None = None) -> VectorStep:
        """Step the environments. The results are unspecified where `active` [num_envs] is false."""

    @abstractmethod
    def get_state(self) -> Any:
        """Return what `set_state` requires to continue exactly, or None for a wrapped or third-party environment."""

    @abstractmethod
    def set_state(self, state: Any) -> None: ...

    def get_goal_kwargs(self) -> dict[str, int]:
        """Return the arguments that fix a new copy at the goal that these have reached, if their goal can move."""
        return self.classic_env.get_last_goal_kwargs() if self.classic_env else {}

    def expand_seed(self, seed: Seed) -> Sequence[int | None]:
        """Return one seed for each environment, by Gymnasium's convention."""
        if seed is None or isinstance(seed, int | np.integer):
            return [None if seed is None else int(seed) + index for index in range(self.num_envs)]
        return seed


class ShardedVectorEnv(ResumableVectorEnv):
    """Splits the copies into `shard_count` shards, of which all but the first run in worker processes.

    The results are independent of `shard_count`. Gymnasium's AsyncVectorEnv has a process for each copy, and its
    messages take longer than most steps.

    Args:
        make_env: Returns the copy with the given index.
        num_envs: The number of copies.
        shard_count: The number of processes, including this one.
        has_state: Whether the copies implement `get_state` and `set_state`.
    """

    def __init__(self, make_env: EnvFactory, num_envs: int, shard_count: int, has_state: bool = False) -> None:
        boundaries = [num_envs * shard // shard_count for shard in range(shard_count + 1)]
        self._slices, self._has_state = [slice(*pair) for pair in pairwise(boundaries)], has_state
        indices = range(num_envs)
        with ExitStack() as stack:
            self.workers = [stack.enter_context(Worker(make_env, indices[part])) for part in self._slices[1:]]
            self.local_shard = Shard(make_env, indices[self._slices[0]])
            stack.callback(self.local_shard.close)
            for worker in self.workers:
                worker.receive()
            self._resources = stack.pop_all()
        first = self.local_shard.envs[0]
        super().__init__(num_envs, first.observation_space, first.action_space)
        self.metadata, self.render_mode = first.metadata | self.metadata, first.render_mode
        self.episode_limit = first.get_wrapper_attr("episode_limit")

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        env_options = {key: value for key, value in (options or {}).items() if key != "reset_mask"} or None
        mask = (options or {}).get("reset_mask", [True] * self.num_envs)
        results = self._call_shards("reset", self.expand_seed(seed), mask, [env_options] * self.num_envs)
        observations, infos = zip(*results, strict=True)
        return _concatenate(observations), batch_infos(list(chain(*infos)))

    def step(self, actions: Any, active: NDArray[np.bool_] | None = None) -> VectorStep:
        mask = [True] * self.num_envs if active is None else active
        results = self._call_shards("step", list(iterate(self.action_space, actions)), mask)
        *columns, infos = zip(*results, strict=True)
        observations, rewards, terminated, truncated = map(_concatenate, columns)
        return observations, rewards, terminated, truncated, batch_infos(list(chain(*infos)))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Return each copy's attribute `name`, or the result of calling it if it is a method."""
        return tuple(chain(*self._call_shards("call", [(name, args, kwargs)] * self.num_envs)))

    get_attr = call

    def set_attr(self, name: str, values: Any) -> None:
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        self._call_shards("set_attr", [(name, value) for value in values])

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def get_state(self) -> list[Any] | None:
        return list(self.call("get_state")) if self._has_state else None

    def set_state(self, state: list[Any]) -> None:
        self._call_shards("call", [("set_state", (env_state,), {}) for env_state in state])

    def close_extras(self, **_: Any) -> None:
        self._resources.close()

    def _call_shards(self, method: str, *per_env_arguments: Sequence[Any] | NDArray[Any]) -> list[Any]:
        local_arguments, *remote = ([argument[part] for argument in per_env_arguments] for part in self._slices)
        for worker, arguments in zip(self.workers, remote, strict=True):
            worker.send(method, arguments)
        return [getattr(self.local_shard, method)(*local_arguments), *(worker.receive() for worker in self.workers)]


def make_final_info(observations: NDArray[Any], info: dict[str, Any], done: NDArray[np.bool_]) -> dict[str, Any]:
    """Return the entries that hold a step's `observations` and `info` for the episodes that it ended."""
    final_observations = np.full(len(done), None)
    for index in np.flatnonzero(done):
        final_observations[index] = observations[index].copy()
    return {"final_obs": final_observations, "_final_obs": done, "final_info": info, "_final_info": done}


def batch_infos(infos: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    """Return Gymnasium's vector form of `infos`: an array for each key, and its mask under "_key".

    Values that differ in type or shape between environments are stored in an object array.
    """
    columns: dict[Any, dict[int, Any]] = {}
    for index, info in enumerate(infos):
        for key, value in info.items():
            columns.setdefault(key, {})[index] = value
    batched: dict[Any, Any] = {}
    for key, values in columns.items():
        batched[key] = _batch_values(values, len(infos), as_objects=key == "final_obs")
        batched[f"_{key}"] = mask = np.zeros(len(infos), bool)
        mask[list(values)] = True
    return batched


def _batch_values(values: dict[int, Any], count: int, as_objects: bool) -> Any:
    first = next(iter(values.values()))
    if not as_objects and len({(type(value), getattr(value, "shape", ())) for value in values.values()}) == 1:
        if isinstance(first, dict):
            return batch_infos([values.get(index, {}) for index in range(count)])
        if isinstance(first, bool | int | float | np.number | np.bool_ | np.ndarray):
            present = np.array(list(values.values()))
            batched = np.zeros((count, *present.shape[1:]), present.dtype)
            batched[list(values)] = present
            return batched
    batched = np.full(count, None)
    for index, value in values.items():
        batched[index] = value
    return batched


def _concatenate(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, dict):
        return {key: _concatenate([part[key] for part in parts]) for key in first}
    return tuple(map(_concatenate, zip(*parts, strict=True))) if isinstance(first, tuple) else np.concatenate(parts)
