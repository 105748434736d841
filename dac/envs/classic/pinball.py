"""The Pinball domain (Konidaris & Barto 2009). The dynamics are compiled, for the linear agents."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from dac.envs.classic.floor_plan import FloorPlan
from dac.envs.classic.jit import jit
from dac.envs.classic.layout_file import LayoutSource
from dac.envs.classic.moving_goal import MovingGoalEnv, State
from dac.envs.classic.pinball_layout import DEFAULT_LAYOUT, GRID_SIZE, Array, read_layout

THRUST, DRAG, SUBSTEPS = 0.2, 0.995, 20
IDLE_ACTION = 4  # after +x, +y, -x, -y
THRUST_REWARD, IDLE_REWARD, GOAL_REWARD = -5.0, -1.0, 10_000.0
MAX_SPEED = math.sqrt(2)  # a bounce can turn all of the speed into one component
FRAME_SIZE = 320


@jit()
def sample_start(starts: Array, uniform: float) -> State:
    x, y = starts[int(uniform * len(starts))]
    return np.array([x, y, 0.0, 0.0])


@jit(inline="always")
def _get_edge_offset(edges: Array, i: int, x: float, y: float) -> tuple[float, float]:
    """Return the vector to (x, y) from the nearest point of edge i."""
    dx, dy, edge_x, edge_y = x - edges[i, 0], y - edges[i, 1], edges[i, 2], edges[i, 3]
    fraction = min(1.0, max(0.0, (dx * edge_x + dy * edge_y) / (edge_x**2 + edge_y**2)))
    return dx - fraction * edge_x, dy - fraction * edge_y


@jit()
def apply_action(state: State, action: int, goal: State, edges: Array, radius: float) -> tuple[float, bool]:
    """Update `state` (x, y, vx, vy), and return the reward and termination. `edges` is `Layout.edges`."""
    if action != IDLE_ACTION:
        state[2 + action % 2] += THRUST if action < 2 else -THRUST
    x, y = state[0], state[1]
    vx, vy = min(1.0, max(-1.0, state[2])), min(1.0, max(-1.0, state[3]))
    nearby_edges, nearby_count = np.empty(len(edges), np.int64), 0  # the edges that this step can contact
    for i in range(len(edges)):
        dx, dy = _get_edge_offset(edges, i, x, y)
        nearby_edges[nearby_count] = i
        nearby_count += dx * dx + dy * dy <= ((1 + MAX_SPEED) * radius) ** 2

    at_goal = False
    for _ in range(SUBSTEPS):
        new_x, new_y = x + vx * radius / SUBSTEPS, y + vy * radius / SUBSTEPS
        contact_count, blocked, normal_x, normal_y = 0, False, 0.0, 0.0
        for k in range(nearby_count):
            dx, dy = _get_edge_offset(edges, nearby_edges[k], new_x, new_y)
            squared = dx * dx + dy * dy
            if squared <= radius**2 and dx * vx + dy * vy < 0:
                contact_count, normal_x, normal_y = contact_count + 1, dx, dy
            if squared < (radius / 2) ** 2:  # steady thrust into a corner could otherwise penetrate an edge
                old_dx, old_dy = _get_edge_offset(edges, nearby_edges[k], x, y)
                blocked |= squared < old_dx**2 + old_dy**2 or dx * old_dx + dy * old_dy <= 0
        if not blocked:
            x, y = new_x, new_y
        if contact_count == 1:
            impulse = 2 * (vx * normal_x + vy * normal_y) / (normal_x**2 + normal_y**2)
            vx, vy = vx - impulse * normal_x, vy - impulse * normal_y
        elif contact_count:
            vx, vy = -vx, -vy
        if not 0 <= x <= 1:  # a layout may have no boundary polygons
            x, vx = min(1.0, max(0.0, x)), -vx
        if not 0 <= y <= 1:
            y, vy = min(1.0, max(0.0, y)), -vy
        if (x - goal[0]) ** 2 + (y - goal[1]) ** 2 < goal[2] ** 2:
            at_goal = True
            break
    state[0], state[1], state[2], state[3] = x, y, vx * DRAG, vy * DRAG
    return GOAL_REWARD if at_goal else IDLE_REWARD if action == IDLE_ACTION else THRUST_REWARD, at_goal


class Pinball(MovingGoalEnv):
    """The goals are the layout's targets, followed by random reachable points."""

    episode_limit = 10_000

    def __init__(
        self,
        layout: LayoutSource = DEFAULT_LAYOUT,
        episodes_per_goal: int = 250,
        goal_seed: int = 0,
        first_goal: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(episodes_per_goal, goal_seed, first_goal, render_mode)
        self.layout = read_layout(layout)
        low, high = np.array([[0, 0, -MAX_SPEED, -MAX_SPEED], [1, 1, MAX_SPEED, MAX_SPEED]], np.float32)
        self.observation_space, self.action_space = Box(low, high), Discrete(IDLE_ACTION + 1)

    def get_floor_plan(self) -> FloorPlan:
        return FloorPlan.from_positions(self.layout.reachable_points, (1, 1), 1 / GRID_SIZE)

    def _sample_goal(self, index: int, previous_goal: Any, generator: Any) -> State:
        layout = self.layout
        if index < len(layout.targets):
            return layout.targets[index]
        distances = np.min(
            [np.hypot(*(layout.reachable_points - point).T) for point in (previous_goal[:2], layout.starts[0])], 0
        )
        return np.append(generator.choice(layout.reachable_points[distances >= np.median(distances)]), previous_goal[2])

    def _sample_start(self, goal: State, uniform: float) -> State:
        return sample_start(self.layout.starts, uniform)

    def _apply_action(self, action: int, goal: State, uniform: float) -> tuple[float, bool]:
        return apply_action(self._state, int(action), goal, self.layout.edges, self.layout.radius)

    def _get_observation(self) -> NDArray[np.float32]:
        return self._state.astype(np.float32)

    def _render_frame(self, goal: State) -> NDArray[np.uint8]:
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (FRAME_SIZE, FRAME_SIZE), (245, 245, 245))
        draw = ImageDraw.Draw(image)
        for polygon in self.layout.polygons:
            draw.polygon((FRAME_SIZE * polygon).ravel().tolist(), fill=(70, 70, 70))
        draw.circle(tuple(FRAME_SIZE * goal[:2]), FRAME_SIZE * goal[2], fill=(213, 60, 40))
        draw.circle(tuple(FRAME_SIZE * self._state[:2]), FRAME_SIZE * self.layout.radius, fill=(0, 114, 178))
        return np.array(image)
