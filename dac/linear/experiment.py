"""One independent run of a linear agent, through all of its goals."""

from dataclasses import asdict
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from dac.config.agents import ACPG, Linear, LinearOC
from dac.config.intrinsic import Eigen, IntrinsicChoice
from dac.envs.classic import four_rooms
from dac.envs.classic.moving_goal import GoalSchedule
from dac.envs.classic.pinball_layout import Array
from dac.envs.make import make_env
from dac.envs.spaces import Spaces
from dac.envs.task import Task
from dac.errors import NonFiniteError
from dac.intrinsic.nystrom import Nystrom
from dac.intrinsic.spectrum import compute_eigenpairs, get_option_signs
from dac.linear.domain import Domain
from dac.linear.learners import Hyperparameters, LinearWeights, train_option_critic, train_primitive
from dac.seeding import derive_seed, derive_seeds
from dac.system import check_memory

GRAPH_EPISODE_COUNT = 10  # Pinball's graph is fitted to the states of its first episodes
GRID_POINT_COUNT = 2**14


class RunResult(NamedTuple):
    episodes: Array  # [goals, episodes, (return, length)]
    weights: LinearWeights
    potentials: Array


def get_hyperparameters(settings: Linear) -> Hyperparameters:
    return Hyperparameters(**{key: value for key, value in asdict(settings).items() if key in Hyperparameters._fields})


class Experiment:
    """What the runs of one job share. `settings` must have its domain's defaults filled in."""

    def __init__(
        self, settings: Linear, intrinsic: IntrinsicChoice, task: Task, num_options: int, goal_count: int, seed: int
    ) -> None:
        self.settings, self.task, self.goal_count, self._seed = settings, task, goal_count, seed
        self.num_options = num_options if isinstance(settings, LinearOC) else 1
        order = settings.fourier_order
        check_memory(200 * self.num_options * (order + 1) ** 4, f"agent.fourier_order={order}")
        self.env = cast(Any, make_env(task.env, task.env_kwargs).unwrapped)
        sizes = f"goals={goal_count} with env_kwargs.episodes_per_goal={self.env.episodes_per_goal}"
        check_memory(400 * goal_count * self.env.episodes_per_goal, sizes)
        self.spaces = Spaces(self.env.observation_space, self.env.action_space)
        self.domain, self.hyperparameters = Domain.from_env(self.env, order), get_hyperparameters(settings)
        if limit := task.env_kwargs.get("max_episode_steps"):
            self.domain = self.domain._replace(episode_limit=min(int(limit), self.domain.episode_limit))
        self._eigen = intrinsic if isinstance(intrinsic, Eigen) else None
        self._signs = get_option_signs(self.num_options)
        self._potentials = np.zeros((self.num_options, 1, 1, 1, 1))
        if self._eigen:
            self._features = self._eigen.get_feature_indices(self.spaces)
            if self.domain.is_tabular:
                adjacency = four_rooms.get_adjacency_matrix()
                functions = compute_eigenpairs(adjacency, len(self._signs), self._eigen.laplacian)[1]
                self._potentials = (functions @ self._signs).T.reshape(self.num_options, -1, 1, 1, 1).copy()

    def get_goal_seed(self, run_index: int) -> int:
        """Each run has its own goals, which are the same for every agent."""
        return self.env.goal_seed + derive_seed(self._seed, f"goals of run {run_index}")

    def train_run(self, run_index: int) -> RunResult:
        domain, schedule = self.domain, GoalSchedule()
        generator = np.random.default_rng(derive_seeds(self._seed, f"run {run_index}", 4))
        weights = LinearWeights.zeros(domain, self.num_options)
        episodes, potentials = np.empty((self.goal_count, self.env.episodes_per_goal, 2)), self._potentials
        hyperparameters = self.hyperparameters._replace(alpha=self._eigen.get_alphas(1)[0] if self._eigen else 0.0)
        for goal_index, rows in enumerate(episodes):
            goal = self.env.get_goal(self.env.first_goal + goal_index, self.get_goal_seed(run_index), schedule)
            if not isinstance(self.settings, LinearOC):
                train_primitive(
                    domain, goal, weights, hyperparameters, generator, rows, isinstance(self.settings, ACPG)
                )
                continue
            if self._eigen and not domain.is_tabular and goal_index == 0:
                graph_rows, rows = rows[:GRAPH_EPISODE_COUNT], rows[GRAPH_EPISODE_COUNT:]
                states = np.empty((len(graph_rows) * domain.episode_limit, 4))
                train_option_critic(
                    domain, goal, weights, self.hyperparameters, generator, graph_rows, potentials, states
                )
                potentials = self._tabulate_potentials(self._eigen, states[: int(graph_rows[:, 1].sum())])
            train_option_critic(domain, goal, weights, hyperparameters, generator, rows, potentials, np.empty((0, 4)))
        if not all(np.isfinite(array).all() for array in weights):
            raise NonFiniteError(f"the weights of run {run_index} are not finite: lower agent.critic_rate")
        return RunResult(episodes, weights, potentials)

    def _tabulate_potentials(self, eigen: Eigen, states: Array) -> Array:
        """Fit the Nyström layer to `states` [count, 4], and evaluate it on the grid that the learner interpolates."""
        layer = Nystrom(len(self._features), len(self._signs), eigen.anchors, eigen.neighbours)
        layer.fit(torch.from_numpy(states[:: 1 + len(states) // (32 * eigen.anchors), self._features]))
        space, axis_size = self.env.observation_space, round(GRID_POINT_COUNT ** (1 / len(set(self._features))))
        axes = [np.linspace(space.low[i], space.high[i], axis_size if i in self._features else 1) for i in range(4)]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        functions = layer(torch.from_numpy(grid[..., self._features])).double().numpy()
        return np.moveaxis(functions @ self._signs, -1, 0).copy()
