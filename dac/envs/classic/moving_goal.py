"""The base class of the classic domains, whose goal can move after a number of episodes without being observed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from pydantic import TypeAdapter
lazy from PIL import Image

from dac.envs.classic.floor_plan import FloorPlan
from dac.errors import UsageError
from dac.settings import NonNegativeInt, PositiveInt, validate_value

type State = NDArray[np.float64]

GOAL_SEQUENCE_LENGTH = 100_000  # each goal depends on the previous one, so goal n takes n samples; then they repeat
FIXED_GOAL_EPISODES = 2**62
_POSITIVE, _NON_NEGATIVE = TypeAdapter(PositiveInt), TypeAdapter(NonNegativeInt)


@dataclass
class GoalSchedule:
    """The state that parallel copies of an environment share, so that all have the same goal at every step."""

    episode_count: int = 0  # completed, in all copies
    goals: list[State] = field(default_factory=list)  # the prefix of the sequence that has been sampled
    seed: int | None = None  # of `goals`
    generator: Any = None


class MovingGoalEnv(gymnasium.Env[Any, Any], ABC):
    """The sequence of goals depends on `goal_seed` alone."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    episode_limit: int
    _state: State

    def __init__(self, episodes_per_goal: int, goal_seed: int, first_goal: int, render_mode: str | None) -> None:
        self.episodes_per_goal = validate_value("env_kwargs.episodes_per_goal", episodes_per_goal, _POSITIVE)
        self.goal_seed = validate_value("env_kwargs.goal_seed", goal_seed, _NON_NEGATIVE)
        self.first_goal = validate_value("env_kwargs.first_goal", first_goal, _NON_NEGATIVE)
        if self.first_goal >= GOAL_SEQUENCE_LENGTH:
            raise UsageError(f"env_kwargs.first_goal={first_goal} must be less than {GOAL_SEQUENCE_LENGTH:,}")
        self.render_mode, self.schedule = render_mode, GoalSchedule()
        self._elapsed_steps = 0

    @property
    def goal_index(self) -> int:
        """The index of the goal that the next step uses."""
        return (self.first_goal + self.schedule.episode_count // self.episodes_per_goal) % GOAL_SEQUENCE_LENGTH

    def get_last_goal_kwargs(self) -> dict[str, int]:
        """Return the arguments that fix a new copy at the goal of the last completed episode."""
        index = self.first_goal + max(0, self.schedule.episode_count - 1) // self.episodes_per_goal
        return make_fixed_goal_kwargs(index)

    def get_goal(self, index: int, seed: int, schedule: GoalSchedule) -> State:
        """Return goal `index` of the sequence of `seed`, which `schedule` caches. Consecutive goals differ."""
        if schedule.seed != seed:
            schedule.seed, schedule.generator = seed, np.random.default_rng(seed)
            schedule.goals = [self._sample_goal(0, None, None)]
        goals, index = schedule.goals, index % GOAL_SEQUENCE_LENGTH
        while len(goals) <= index:
            goals.append(self._sample_goal(len(goals), goals[-1], schedule.generator))
        return goals[index]

    def get_current_goal(self) -> State:
        return self.get_goal(self.goal_index, self.goal_seed, self.schedule)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.schedule.episode_count = 0
        elif self._elapsed_steps:  # the caller truncated the episode
            self.schedule.episode_count += 1
        self._state, self._elapsed_steps = self._sample_start(self.get_current_goal(), self.np_random.random()), 0
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, Discrete) and not 0 <= action < self.action_space.n:
            raise UsageError(f"action {action!r} is not in {self.action_space}")
        reward, terminated = self._apply_action(action, self.get_current_goal(), self.np_random.random())
        self._elapsed_steps += 1
        truncated = not terminated and self._elapsed_steps >= self.episode_limit
        if terminated or truncated:
            self.schedule.episode_count += 1
            self._elapsed_steps = 0
        return self._get_observation(), reward, terminated, truncated, {}

    def render(self) -> Any:
        return self._render_frame(self.get_current_goal()) if self.render_mode else None

    def render_observation(self, side: int) -> NDArray[np.uint8]:
        frame = Image.fromarray(self._render_frame(self.get_current_goal()))
        return np.asarray(frame.resize((side, side), Image.Resampling.BOX))

    def get_state(self) -> dict[str, Any]:
        counters = [self.schedule.episode_count, self._elapsed_steps]
        return {"state": self._state.copy(), "counters": counters, "generator": self.np_random.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._state = np.asarray(state["state"]).copy()
        self.schedule.episode_count, self._elapsed_steps = state["counters"]
        self.np_random.bit_generator.state = state["generator"]

    @abstractmethod
    def get_floor_plan(self) -> FloorPlan: ...

    @abstractmethod
    def _sample_goal(self, index: int, previous_goal: Any, generator: Any) -> State: ...

    @abstractmethod
    def _sample_start(self, goal: State, uniform: float) -> State: ...

    @abstractmethod
    def _apply_action(self, action: Any, goal: State, uniform: float) -> tuple[float, bool]: ...

    @abstractmethod
    def _get_observation(self) -> Any: ...

    @abstractmethod
    def _render_frame(self, goal: State) -> NDArray[np.uint8]: ...


def make_fixed_goal_kwargs(index: int) -> dict[str, int]:
    """Return the arguments of an environment whose goal is goal `index` in every episode."""
    return {"first_goal": index % GOAL_SEQUENCE_LENGTH, "episodes_per_goal": FIXED_GOAL_EPISODES}
