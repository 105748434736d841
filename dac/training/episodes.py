"""Episode accounting, in which an episode's outcome never determines whether or when it is counted.

Short episodes end first. Counting the episodes that happen to be complete at some step would therefore overweight
them, so episodes are selected by the step at which they started.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dac.data.progress import INFO_PREFIX, SUCCESS_COLUMN
from dac.envs.episode_info import EpisodeInfo, compute_success_rate
from dac.envs.task import MAX_UNLIMITED_EPISODE_STEPS

NO_CUTOFF = np.iinfo(np.int64).max


class Episode(NamedTuple):
    step: int  # the environment steps, summed over all copies, when it ended
    reward: float
    length: int
    info: dict[str, float]  # by column of episodes.csv, with NaN for a value that the environment did not report


def get_episode_scalars(episodes: Sequence[Episode]) -> dict[str, float]:
    """Return the means of `episodes`, by TensorBoard tag."""
    _, returns, lengths, infos = zip(*episodes, strict=True)
    scalars = {"rollout/ep_rew_mean": float(np.mean(returns)), "rollout/ep_len_mean": float(np.mean(lengths))}
    for column in infos[-1]:
        values = np.array([info.get(column, np.nan) for info in infos])
        if np.isnan(values).all():
            continue
        if column == SUCCESS_COLUMN:
            scalars["rollout/success_rate"] = compute_success_rate(values) or 0.0
        else:
            scalars[f"rollout/{column}"] = float(np.nanmean(values))
    return scalars


class EpisodeTracker:
    """The episodes in progress in one task's vector environment.

    The first episodes are truncated at evenly spaced lengths, so that later ones do not all end together. An episode
    that has such a cutoff is never counted, even if it ends earlier.

    Attributes:
        is_counted: [num_envs], whether each current episode will be reported.
        has_variable_length: Whether any episode has ended at a length other than `episode_limit`.
    """

    def __init__(self, num_envs: int, episode_limit: int | None, action_repeat: int, info_keys: Sequence[str]) -> None:
        self._episode_limit, self._action_repeat = episode_limit, action_repeat
        self.returns, self.lengths = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        cutoffs = (episode_limit or 0) * np.arange(num_envs) // num_envs
        self.cutoffs, self.is_counted = np.where(cutoffs > 0, cutoffs, NO_CUTOFF), cutoffs == 0
        self.has_variable_length, self._info = False, EpisodeInfo(num_envs, info_keys)
        self._info_columns = [SUCCESS_COLUMN, *(INFO_PREFIX + key for key in info_keys)]

    def add_step(
        self, rewards: NDArray[np.float64], ended: NDArray[np.bool_], info: Mapping[str, Any]
    ) -> NDArray[np.bool_]:
        """Add one step of every environment, and return the mask of the episodes that have reached their cutoff."""
        self._info.add_step(info, ended)
        self.returns += rewards
        self.lengths += self._action_repeat
        return self.lengths >= self.cutoffs

    def end_episodes(
        self, ended: NDArray[np.bool_], done: NDArray[np.bool_], info: Mapping[str, Any], step: int
    ) -> list[Episode]:
        """Start new episodes where `done`, and return the counted ones. `ended` excludes those at a cutoff."""
        self.has_variable_length |= bool((self.lengths[ended] != self._episode_limit).any())
        columns = self.returns, self.lengths, self._info.end_episodes(info, ended, done)
        rows = zip(*(column[done & self.is_counted].tolist() for column in columns), strict=True)
        episodes = [
            Episode(step, total, length, dict(zip(self._info_columns, values, strict=True)))
            for total, length, values in rows
        ]
        self.returns[done], self.lengths[done], self.cutoffs[done], self.is_counted[done] = 0, 0, NO_CUTOFF, True
        return episodes

    def get_oldest_age(self) -> int:
        """Return the length of the oldest counted episode in progress, ignoring any that may never end."""
        ages = self.lengths[self.is_counted]
        return int(ages[ages <= (self._episode_limit or MAX_UNLIMITED_EPISODE_STEPS)].max(initial=0))

    def state_dict(self) -> dict[str, Any]:
        arrays = {"returns": self.returns, "lengths": self.lengths, "cut_at": self.cutoffs, "counted": self.is_counted}
        arrays["successes"] = self._info.successes
        return {name: array.copy() for name, array in arrays.items()} | {"variable": self.has_variable_length}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        arrays = (np.asarray(state[name]) for name in ("returns", "lengths", "cut_at", "counted"))
        self.returns, self.lengths, self.cutoffs, self.is_counted = arrays
        self.has_variable_length, self._info.successes[:] = state["variable"], np.asarray(state["successes"])
