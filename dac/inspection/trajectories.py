"""Episodes in which each option is forced, and episodes in which the agent selects its options."""

from contextlib import closing
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dac.envs.classic.floor_plan import FloorPlan
from dac.envs.pixels import STATE_KEY, split_pixel_argument
from dac.envs.spaces import Spaces
from dac.envs.task import Task
from dac.inference.policy import Policy
from dac.seeding import derive_seed, derive_seeds

EPISODES_PER_OPTION = 3
MAX_OPTION_COUNT, DEFAULT_STEPS = 16, 500


class Trajectories(NamedTuple):
    """One episode of each environment. Every array is [steps, envs, ...]."""

    states: NDArray[np.float32]  # flattened observations, and then any state that `from_pixels` replaced
    options: NDArray[np.int64]
    rewards: NDArray[np.float64]
    is_running: NDArray[np.bool_]  # false after the episode's end, where the other arrays are meaningless


class Recording(NamedTuple):
    options: list[int]
    forced: Trajectories  # EPISODES_PER_OPTION consecutive environments for each of `options`
    free: Trajectories
    floor_plan: FloorPlan | None
    state_size: int  # of the state that `from_pixels` replaced, or 0


def record_options(
    policy: Policy, task: Task, options: list[int], max_steps: int, seed: int, deterministic: bool = False
) -> Recording:
    """Run each of `options` from the same initial states, for at most `max_steps` actions."""
    policy, seeds = copy(policy), derive_seeds(seed, "inspection episodes", EPISODES_PER_OPTION * len(options))
    policy.seed(derive_seed(seed, "inspection noise"))
    has_pixels, _ = split_pixel_argument(task.name, task.env_kwargs)
    with closing(task.make_vec(len(seeds), threads=1)) as envs:
        policy.check_spaces(Spaces(envs.single_observation_space, envs.single_action_space), task.name)

        def record_episodes(forced_option: Any, env_seeds: list[int]) -> Trajectories:
            policy.forced_option, state = forced_option, None
            rows: list[tuple[NDArray[Any], ...]] = []
            (observation, info), is_running = envs.reset(seed=env_seeds), np.ones(len(seeds), bool)
            while is_running.any() and len(rows) < max_steps:
                action, state = policy.predict(observation, state, deterministic=deterministic)
                states = policy.encode_observations(observation)
                if has_pixels:
                    states = np.column_stack([states, info[STATE_KEY]]).astype(np.float32)
                observation, reward, terminated, truncated, info = envs.step(action, is_running)
                rows.append((states, state[0], reward, is_running))
                is_running = is_running & ~(terminated | truncated)
            return Trajectories(*map(np.stack, zip(*rows, strict=True)))

        forced = record_episodes(np.repeat(options, EPISODES_PER_OPTION), seeds[:EPISODES_PER_OPTION] * len(options))
        is_wrapped = task.wrappers or has_pixels or task.frame_stack > 1
        floor_plan = envs.classic_env.get_floor_plan() if envs.classic_env and not is_wrapped else None
        state_size = forced.states.shape[-1] - policy.spaces.observation_size
        return Recording(options, forced, record_episodes(None, seeds), floor_plan, state_size)
