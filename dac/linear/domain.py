"""A classic domain in the form that the compiled learners use: dynamics, features and eigenfunctions.

A state's features are a window of the weights' last axis, `offset` to `offset + len(features)`. A table
is the case of one feature, equal to 1, at the state's index. The Fourier basis has offset 0.
"""

from typing import NamedTuple

import numpy as np

from dac.envs.classic import four_rooms, pinball
from dac.envs.classic.jit import jit
from dac.envs.classic.moving_goal import MovingGoalEnv, State
from dac.envs.classic.pinball_layout import Array


class Domain(NamedTuple):
    is_tabular: bool
    action_count: int
    size: int  # of the weights' last axis
    episode_limit: int
    rate_scales: Array  # each feature's learning rate, relative to the constant feature's
    order: int
    edges: Array
    starts: Array
    radius: float
    min_reward: float = 0.0
    goal_reward: float = 1.0

    @classmethod
    def from_env(cls, env: MovingGoalEnv, order: int) -> Domain:
        if not isinstance(env, pinball.Pinball):
            unused = np.empty((0, 0))
            return cls(True, 4, len(four_rooms.CELLS), env.episode_limit, np.ones(1), 0, unused, unused, 0.0)
        # Konidaris, Osentoski & Thomas (2011) divide each feature's rate by its frequency.
        rates = 1 / np.linalg.norm(np.indices((order + 1,) * 4).reshape(4, -1), axis=0).clip(min=1)
        layout = env.layout.edges, env.layout.starts, env.layout.radius
        rewards = pinball.THRUST_REWARD, pinball.GOAL_REWARD
        return cls(False, 5, len(rates), env.episode_limit, rates, order, *layout, *rewards)


@jit()
def sample_start(domain: Domain, goal: State, uniform: float) -> State:
    return four_rooms.sample_start(goal, uniform) if domain.is_tabular else pinball.sample_start(domain.starts, uniform)


@jit(inline="always")
def apply_action(domain: Domain, state: State, action: int, goal: State, uniform: float) -> tuple[float, bool]:
    if domain.is_tabular:
        return four_rooms.apply_action(state, action, goal, uniform)
    return pinball.apply_action(state, action, goal, domain.edges, domain.radius)


@jit(inline="always")
def to_unit_range(state: State, axis: int) -> float:
    """Return one of Pinball's coordinates, scaled to [0, 1]."""
    return state[axis] if axis < 2 else 0.5 + state[axis] / (2 * pinball.MAX_SPEED)


@jit(inline="always")
def encode_state(domain: Domain, state: State, features: Array) -> int:
    """Fill in `features`, and return their offset."""
    if domain.is_tabular:
        features[0] = 1.0
        return int(state[0])
    _fill_fourier_features(state, domain.order + 1, features)
    return 0


def compute_fourier_features(observation: Array, order: int) -> Array:
    """Return the Fourier features of one of Pinball's observations."""
    features = np.empty((order + 1) ** 4)
    _fill_fourier_features(observation.astype(np.float64), order + 1, features)
    return features


@jit()
def _fill_fourier_features(state: State, terms: int, features: Array) -> None:
    """cos(pi c . s) for every c, as the real part of a product of four phases' powers."""
    phases = [np.exp(1j * np.pi * to_unit_range(state, axis)) for axis in range(4)]
    k, a = 0, 1 + 0j
    for _ in range(terms):
        b = a
        for _ in range(terms):
            c = b
            for _ in range(terms):
                d = c
                for _ in range(terms):
                    features[k] = d.real
                    k, d = k + 1, d * phases[3]
                c *= phases[2]
            b *= phases[1]
        a *= phases[0]


@jit(inline="always")
def compute_potential(domain: Domain, table: Array, state: State, option: int) -> float:
    """Return e_o(s). `table` is [options, cells, 1, 1, 1], or [options, *a grid over Pinball's four axes]."""
    return table[option, int(state[0]), 0, 0, 0] if domain.is_tabular else interpolate_table(table, state, option)


@jit()
def interpolate_table(table: Array, state: State, option: int) -> float:
    total, index = 0.0, np.empty(4, np.int64)
    for corner in range(16):
        weight = 1.0
        for axis in range(4):
            last, upper = table.shape[axis + 1] - 1, corner >> axis & 1
            position = to_unit_range(state, axis) * last
            index[axis] = min(int(position) + upper, last)
            weight *= position - int(position) if upper else 1 - position + int(position)
        total += weight * table[option, index[0], index[1], index[2], index[3]]
    return total
