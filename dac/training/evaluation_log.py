"""The evaluations during a run."""

import gc

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dac.data.progress import EpisodeRow
from dac.envs.task import Task
from dac.inference.evaluation import evaluate_episodes
from dac.inference.policy import Policy


class EvaluationLog:
    """Evaluates a policy on up to `core_count` cores, and keeps the `rows` of evaluations.csv."""

    def __init__(self, episode_count: int, core_count: int) -> None:
        self._episode_count, self._core_count = episode_count, core_count
        self.rows: list[EpisodeRow] = []

    def evaluate_policy(self, policy: Policy, task: Task, task_index: int, step: int) -> dict[str, float]:
        """Add a row for each episode, and return their means by TensorBoard tag."""
        results = evaluate_episodes(
            policy, task.env, self._episode_count, task.seed, True, self._core_count, task.env_kwargs, task.wrappers
        )
        gc.collect(1)  # the closed simulator is in a reference cycle, and holds megabytes
        rows = zip(*(column.tolist() for column in results), strict=True)
        self.rows += [(step, task_index, task.name, *row) for row in rows]
        scalars = {"eval/mean_reward": results.returns.mean(), "eval/mean_ep_length": results.lengths.mean()}
        return scalars | ({} if results.success_rate is None else {"eval/success_rate": results.success_rate})

    def to_array(self) -> NDArray[np.float64]:
        return np.array([(step, task, *values) for step, task, _, *values in self.rows])

    def load_array(self, array: Tensor, task_names: list[str]) -> None:
        self.rows = [
            (int(step), int(task), task_names[int(task)], episode_return, int(length), success)
            for step, task, episode_return, length, success in array.tolist()
        ]
