"""The steps at which the tasks of a run start and end."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.data.progress import EpisodeTable


class TaskBoundaries:
    """Each task ends at the first rollout boundary at or after its cumulative budget.

    Attributes:
        steps: [tasks + 1], the step at which each task starts, and the run's total.
        final_starts: [tasks], the step after which each task is in its last tenth.
    """

    def __init__(self, task_steps: Sequence[int], num_envs: int, steps_per_env_rollout: int) -> None:
        self._num_envs, rollout_steps = num_envs, num_envs * steps_per_env_rollout
        rollout_counts = (-(-budget // rollout_steps) for budget in accumulate(task_steps))
        increasing_counts = accumulate(rollout_counts, lambda last, count: max(count, last + 1), initial=0)
        self.steps = [count * rollout_steps for count in increasing_counts]
        self.final_starts = (np.array(self.steps[:-1], float) + 9 * np.array(self.steps[1:], float)) / 10

    def get_start_steps(self, episodes: EpisodeTable) -> NDArray[Any]:
        return episodes["step"] - episodes["length"] * self._num_envs

    def select_final(self, episodes: EpisodeTable) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the masks of the episodes that started, and that ended, in the last tenth of their task."""
        thresholds = self.final_starts[episodes["task"].astype(int)]
        return self.get_start_steps(episodes) >= thresholds, episodes["step"] > thresholds
