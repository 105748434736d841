"""The four-rooms domain (Sutton, Precup & Singh 1999). The dynamics are compiled, for the linear agents."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from dac.envs.classic.floor_plan import FloorPlan
from dac.envs.classic.jit import jit
from dac.envs.classic.moving_goal import MovingGoalEnv, State
from dac.errors import make_unknown_name_error

MAP = """
#############
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############
"""
IS_FREE = np.array([[character == "." for character in row] for row in MAP.split()])
CELLS = np.argwhere(IS_FREE)  # the row and column of each state
DIRECTIONS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left
_STATE_BY_CELL = {tuple(cell): state for state, cell in enumerate(CELLS)}
NEIGHBOURS = np.array(
    [[_STATE_BY_CELL.get(tuple(cell + d), state) for d in DIRECTIONS] for state, cell in enumerate(CELLS)]
)
EAST_DOORWAY = _STATE_BY_CELL[7, 9]
GOAL_REGIONS = {
    "anywhere": np.arange(len(CELLS)),
    "lower_right": np.flatnonzero((CELLS > (7, 6)).all(axis=1)),
}


def get_adjacency_matrix() -> NDArray[np.float64]:
    """Return [cells, cells], with unit weights between neighbouring cells."""
    weights = np.zeros((len(CELLS), len(CELLS)))
    np.put_along_axis(weights, NEIGHBOURS, 1, axis=1)
    np.fill_diagonal(weights, 0)
    return weights


@jit()
def sample_start(goal: State, uniform: float) -> State:
    """Return any cell but `goal`, given a `uniform` sample from [0, 1)."""
    cell = int(uniform * (len(NEIGHBOURS) - 1))
    return np.array([float(cell + (cell >= goal[0]))])


@jit(inline="always")
def apply_action(state: State, action: int, goal: State, uniform: float) -> tuple[float, bool]:
    """Update `state`, and return the reward and termination. Each unintended direction has probability 1/9."""
    slip = max(0, int(9 * uniform) - 5)
    state[0] = NEIGHBOURS[int(state[0]), (action + slip) % 4]
    at_goal = state[0] == goal[0]
    return 1.0 if at_goal else 0.0, at_goal


class FourRooms(MovingGoalEnv):
    episode_limit = 1000

    def __init__(
        self,
        episodes_per_goal: int = 1000,
        goal_region: str = "anywhere",
        goal_seed: int = 0,
        first_goal: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(episodes_per_goal, goal_seed, first_goal, render_mode)
        if goal_region not in GOAL_REGIONS:
            raise make_unknown_name_error("env_kwargs.goal_region", goal_region, GOAL_REGIONS)
        self._region = GOAL_REGIONS[goal_region]
        self.observation_space, self.action_space = Discrete(len(CELLS)), Discrete(len(DIRECTIONS))

    def get_floor_plan(self) -> FloorPlan:
        return FloorPlan(np.eye(len(CELLS), dtype=np.float32), CELLS[:, ::-1] + 0.5, IS_FREE.T.shape, 1.0)

    def _sample_goal(self, index: int, previous_goal: Any, generator: Any) -> State:
        return np.array(
            [generator.choice(self._region[self._region != previous_goal]) if index else EAST_DOORWAY], float
        )

    def _sample_start(self, goal: State, uniform: float) -> State:
        return sample_start(goal, uniform)

    def _apply_action(self, action: int, goal: State, uniform: float) -> tuple[float, bool]:
        return apply_action(self._state, int(action), goal, uniform)

    def _get_observation(self) -> np.int64:
        return np.int64(self._state[0])

    def _render_frame(self, goal: State) -> NDArray[np.uint8]:
        image = np.where(IS_FREE[..., None], (245, 245, 245), (70, 70, 70)).astype(np.uint8)
        image[*CELLS[int(goal[0])]] = 213, 60, 40
        image[*CELLS[int(self._state[0])]] = 0, 114, 178
        return image.repeat(24, axis=0).repeat(24, axis=1)
