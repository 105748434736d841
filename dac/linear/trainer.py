"""Many independent runs of a linear agent, as one job with one directory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.data.progress import LINEAR_COLUMNS, EpisodeRow, EpisodeTable, Update
from dac.envs.classic.moving_goal import make_fixed_goal_kwargs
from dac.linear.experiment import Experiment

CURVE_POINT_COUNT = 400


class LinearTrainer:
    """Implements `dac.data.progress.Trainer`. Each goal is a task. Only the first run's weights are kept."""

    unit = "run"
    columns: tuple[str, ...] = LINEAR_COLUMNS
    evaluations: Sequence[EpisodeRow] = ()

    def __init__(self, experiment: Experiment, run_count: int, thread_count: int) -> None:
        self.experiment, self._episodes_per_goal = experiment, experiment.env.episodes_per_goal
        self.task_names = [experiment.task.name] * experiment.goal_count
        self._thread_count, self._pool = thread_count, ThreadPoolExecutor(thread_count)
        self.total, self.position, self.steps = run_count, 0, 0
        self._episode_sums = np.zeros((experiment.goal_count * self._episodes_per_goal, 2))
        self._first_run: dict[str, Any] = {"weights": None}

    def advance(self) -> Update:
        """Train one run on each thread."""
        rows: list[EpisodeRow] = []
        run_indices = range(self.position, min(self.total, self.position + self._thread_count))
        for result in list(self._pool.map(self.experiment.train_run, run_indices)):
            if self.position == 0:
                self._first_run = {"weights": result.weights._asdict(), "potentials": result.potentials}
            episodes = result.episodes.reshape(-1, 2)
            episode_indices, lengths = np.arange(len(episodes)), episodes[:, 1].astype(int)
            rows += zip(
                lengths.cumsum().tolist(),
                (episode_indices // self._episodes_per_goal).tolist(),
                repeat(self.task_names[0]),
                episodes[:, 0].tolist(),
                lengths.tolist(),
                repeat(self.position),
                episode_indices.tolist(),
            )
            self._episode_sums += episodes
            self.steps += int(lengths.sum())
            self.position += 1
        return Update(rows, self._compute_mean_curve() if self.position == self.total else [])

    def _compute_mean_curve(self) -> list[tuple[int, dict[str, float]]]:
        """Return the means over runs, against the mean number of steps so far."""
        step, points = 0.0, []
        for block in np.array_split(self._episode_sums / self.total, min(CURVE_POINT_COUNT, len(self._episode_sums))):
            step += block[:, 1].sum()
            reward, length = block.mean(axis=0)
            points.append((int(step), {"rollout/ep_rew_mean": reward, "rollout/ep_len_mean": length}))
        return points

    def select_final(self, episodes: EpisodeTable) -> tuple[NDArray[Any], NDArray[Any]]:
        is_final = 10 * (episodes["episode"] % self._episodes_per_goal + 1) > 9 * self._episodes_per_goal
        return is_final, is_final

    def select_unsaved(self, episodes: EpisodeTable) -> NDArray[Any]:
        return episodes["run"] >= self.position

    def get_summary(self) -> dict[str, Any]:
        return {"runs": self.position}

    def state_dict(self) -> dict[str, Any]:
        last_goal = make_fixed_goal_kwargs(self.experiment.env.first_goal + self.experiment.goal_count - 1)
        return self._first_run | {
            "env": self.task_names[0],
            "goal_kwargs": last_goal | {"goal_seed": self.experiment.get_goal_seed(0)},
            "runs": self.position,
            "steps": self.steps,
            "sums": self._episode_sums,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position, self.steps, self._episode_sums = state["runs"], state["steps"], state["sums"].numpy()
        self._first_run = {key: state.get(key) for key in ("weights", "potentials")}

    def close(self) -> None:
        self._pool.shutdown()
