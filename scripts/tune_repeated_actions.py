"""Rank the settings of `exploration=repeat` by how often they find each maze's goal before anything is learned.

python scripts/tune_repeated_actions.py
"""

from contextlib import closing
from itertools import product

import numpy as np
import torch
from tabulate import tabulate

import dac
from dac.envs.spaces import Spaces
from dac.training.exploration import RepeatedActions

MAZES = "point_maze-large", "point_maze-giant"
EPISODE_COUNT, SEED = 4000, 100
EPSILONS, EXPONENTS, MAX_DURATIONS = (0.02, 0.05, 0.2, 1.0), (0.0, 1.0, 2.0), (10, 30, 100, 300)


def count_successes(maze: str, settings: dac.Repeat) -> int:
    """Return the number of episodes that reach the goal. The policy is uniform noise, as an untrained SAC's is."""
    generator, is_successful = np.random.default_rng(SEED), np.zeros(EPISODE_COUNT, bool)
    with closing(dac.make_vec(maze, EPISODE_COUNT)) as envs:
        spaces = Spaces(envs.single_observation_space, envs.single_action_space)
        explorer = RepeatedActions(settings, spaces, EPISODE_COUNT, generator)
        envs.reset(seed=SEED)
        for _ in range(envs.episode_limit or 0):
            actions, _ = explorer.replace_actions(torch.from_numpy(generator.uniform(-1, 1, (EPISODE_COUNT, 2))))
            is_successful |= envs.step(actions.numpy())[1] > 0
    return int(is_successful.sum())


if __name__ == "__main__":
    rows = []
    for epsilon, exponent, max_duration in product(EPSILONS, EXPONENTS, MAX_DURATIONS):
        settings = dac.Repeat(epsilon=epsilon, exponent=exponent, max_duration=max_duration)
        rows.append([epsilon, exponent, max_duration, *(count_successes(maze, settings) for maze in MAZES)])
    print(
        tabulate(sorted(rows, key=lambda row: row[3:], reverse=True), ["epsilon", "exponent", "max_duration", *MAZES])
    )
