"""The returns of a policy, in environments that training does not use."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dac.envs.episode_info import EpisodeInfo, compute_success_rate
from dac.envs.make import EnvSource
from dac.envs.spaces import Spaces
from dac.envs.task import MAX_UNLIMITED_EPISODE_STEPS, Task
from dac.envs.wrappers import REPEAT_COUNT_KEY, WrapperEntry
from dac.errors import NonFiniteError, UsageError
from dac.inference.policy import Policy
from dac.seeding import derive_seed, derive_seeds

MAX_PARALLEL_ENVS = 64


class Evaluation(NamedTuple):
    """The results of some episodes, each [episodes].

    Attributes:
        returns: Undiscounted.
        lengths: In simulator steps.
        successes: 0 or 1, from `info["success"]` at any step or `info["is_success"]` at the last; otherwise NaN.
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    successes: NDArray[np.float64]

    @property
    def success_rate(self) -> float | None:
        """The fraction of episodes that succeeded, or None if the environment reports no success."""
        return compute_success_rate(self.successes)


def evaluate(
    policy: Policy,
    env: EnvSource,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    threads: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] = (),
) -> NDArray[np.float64]:
    """Return the undiscounted return of each episode, [episodes]. The arguments are those of `evaluate_episodes`."""
    return evaluate_episodes(policy, env, episodes, seed, deterministic, threads, env_kwargs, wrappers).returns


def evaluate_episodes(
    policy: Policy,
    env: EnvSource,
    episodes: int = 10,
    seed: int = 0,
    deterministic: bool = True,
    threads: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] = (),
) -> Evaluation:
    """Return each episode's return, length and success.

    Each parallel environment runs a fixed number of episodes, so short episodes are not overrepresented.

    Args:
        policy: A result of `dac.load`. Its `action_repeat` and `frame_stack` are applied.
        env: An environment's name, or a function that returns one `gymnasium.Env`.
        episodes: The number of episodes. Without a stated time limit, each is truncated at 10,000 steps.
        seed: Seeds the episodes and the policy.
        deterministic: Whether to take each action's mode.
        threads: The maximum number of cores for simulation; by default all.
        env_kwargs: The environment's arguments.
        wrappers: As the setting of that name.
    """
    if not isinstance(policy, Policy):
        raise UsageError("evaluate takes an agent: pass dac.load(run)")
    if episodes < 1:
        raise UsageError(f"episodes={episodes} is not valid: it should be at least 1")
    task, num_envs = (
        Task(env, env_kwargs or {}, policy.action_repeat, policy.run_seed, wrappers, policy.frame_stack),
        min(episodes, MAX_PARALLEL_ENVS),
    )
    remaining_counts = (episodes + np.arange(num_envs)) // num_envs
    results, episode_info = [], EpisodeInfo(num_envs)
    with closing(task.make_vec(num_envs, threads)) as envs:
        policy.check_spaces(Spaces(envs.single_observation_space, envs.single_action_space), task.name)
        policy.seed(derive_seed(seed, "evaluation noise"))
        max_length = envs.episode_limit or MAX_UNLIMITED_EPISODE_STEPS
        observation, _ = envs.reset(seed=derive_seeds(seed, "evaluation episodes", num_envs))
        state, done, totals, lengths = None, None, np.zeros(num_envs), np.zeros(num_envs, int)
        while remaining_counts.any():
            action, state = policy.predict(observation, state, done, deterministic)
            observation, reward, terminated, truncated, info = envs.step(action, remaining_counts > 0)
            totals += reward
            lengths += policy.action_repeat
            ended = terminated | truncated
            done = ended | (lengths >= max_length)
            episode_info.add_step(info, ended)
            if done.any():
                if policy.action_repeat > 1 and ended.any():
                    lengths[ended] -= policy.action_repeat - info["final_info"][REPEAT_COUNT_KEY][ended]
                if (done & ~ended).any():
                    observation, _ = envs.reset(options={"reset_mask": done & ~ended})
                columns = totals, lengths, episode_info.end_episodes(info, ended, done)[:, 0]
                results.append([column[done & (remaining_counts > 0)] for column in columns])
                remaining_counts, totals[done], lengths[done] = np.maximum(remaining_counts - done, 0), 0, 0
    evaluation = Evaluation(*map(np.concatenate, zip(*results, strict=True)))
    if not np.isfinite(evaluation.returns).all():
        raise NonFiniteError(f"{task.name} returned a reward that is not finite")
    return evaluation
