"""A point mass in a maze, whose only reward is at a goal that it does not observe."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import TypeAdapter
lazy from PIL import Image, ImageDraw

from dac.envs.classic.floor_plan import FloorPlan
from dac.envs.classic.jit import jit
from dac.envs.classic.layout_file import LayoutSource
from dac.envs.classic.maze_layout import BUILT_IN_MAPS, read_maze_layout
from dac.envs.classic.moving_goal import FIXED_GOAL_EPISODES, MovingGoalEnv, State
from dac.settings import PositiveInt, validate_value

DAMPING, MAX_SPEED, STEP_SECONDS = 0.8, 5.0, 0.03
START_RANGE, GOAL_RADIUS = 0.25, 0.45
MAX_FRAME_SIZE, FLOOR_PLAN_SIZE = 480, 96  # in pixels, and in grid points


@jit()
def apply_actions(states: State, actions: State, is_free: NDArray[np.bool_], goal: State) -> NDArray[np.float64]:
    """Update `states` [batch, (x, y, vx, vy)] with `actions` [batch, 2], and return the rewards [batch]."""
    rewards = np.empty(len(states))
    for index, state in enumerate(states):
        for axis in range(2):
            action = min(1.0, max(-1.0, actions[index, axis]))
            velocity, position = min(MAX_SPEED, max(-MAX_SPEED, DAMPING * state[2 + axis] + action)), state[axis]
            state[axis] += STEP_SECONDS * velocity
            if not (0 <= state[axis] < is_free.shape[axis] and is_free[int(state[0]), int(state[1])]):
                state[axis], velocity = position, 0.0
            state[2 + axis] = velocity
        rewards[index] = (state[0] - goal[0]) ** 2 + (state[1] - goal[1]) ** 2 <= GOAL_RADIUS**2
    return rewards


class PointMaze(MovingGoalEnv):
    """The first goal is the map's. Each later one is a cell that is far from both the start and the previous goal."""

    metadata = MovingGoalEnv.metadata | {"render_fps": 1 / STEP_SECONDS}

    def __init__(
        self,
        layout: LayoutSource = BUILT_IN_MAPS["point_maze-umaze"],
        max_episode_steps: int = 500,
        episodes_per_goal: int = FIXED_GOAL_EPISODES,
        goal_seed: int = 0,
        first_goal: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(episodes_per_goal, goal_seed, first_goal, render_mode)
        self.layout = read_maze_layout(layout)
        self.episode_limit = validate_value("env_kwargs.max_episode_steps", max_episode_steps, TypeAdapter(PositiveInt))
        high = np.array([*self.layout.is_free.shape, MAX_SPEED, MAX_SPEED], np.float32)
        self.observation_space = Box(np.array([0, 0, -MAX_SPEED, -MAX_SPEED], np.float32), high)
        self.action_space = Box(-1, 1, (2,))

    def sample_start(self, uniforms: NDArray[np.float64]) -> State:
        """Return a state at rest, given two `uniforms` from [0, 1)."""
        return np.append(np.add(self.layout.start, 0.5) + START_RANGE * (2 * uniforms - 1), [0, 0])

    def render_state(self, state: State, goal: State) -> NDArray[np.uint8]:
        cell_size = min(48, MAX_FRAME_SIZE // max(self.layout.is_free.shape))
        cells = np.where(self.layout.is_free.T[..., None], (245, 245, 245), (70, 70, 70)).astype(np.uint8)
        image = Image.fromarray(cells.repeat(cell_size, axis=0).repeat(cell_size, axis=1))
        draw = ImageDraw.Draw(image)
        draw.circle(tuple(cell_size * goal), cell_size * GOAL_RADIUS, fill=(213, 60, 40))
        draw.circle(tuple(cell_size * state[:2]), cell_size * 0.2, fill=(0, 114, 178))
        return np.array(image)

    def get_floor_plan(self) -> FloorPlan:
        is_free = self.layout.is_free
        count = max(1, FLOOR_PLAN_SIZE // max(is_free.shape))
        positions = (np.argwhere(is_free.repeat(count, axis=0).repeat(count, axis=1)) + 0.5) / count
        return FloorPlan.from_positions(positions, is_free.shape, 1 / count)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"success": reward > 0}

    def _sample_goal(self, index: int, previous_goal: Any, generator: Any) -> State:
        if index == 0:
            return np.add(self.layout.goal, 0.5)
        distances = np.minimum(*map(self.layout.compute_distances, (self.layout.start, previous_goal)))
        return generator.choice(np.argwhere(distances >= np.median(distances[distances >= 0]))) + 0.5

    def _sample_start(self, goal: State, uniform: float) -> State:
        return self.sample_start(np.array([uniform, self.np_random.random()]))

    def _apply_action(self, action: Any, goal: State, uniform: float) -> tuple[float, bool]:
        actions = np.asarray(action, np.float64).reshape(1, 2)
        return float(apply_actions(self._state[None], actions, self.layout.is_free, goal)[0]), False

    def _get_observation(self) -> NDArray[np.float32]:
        return self._state.astype(np.float32)

    def _render_frame(self, goal: State) -> NDArray[np.uint8]:
        return self.render_state(self._state, goal)
