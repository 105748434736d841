"""Prints the rank correlation of option 0's eigenfunction with the distance along a maze, for runs from pixels.

python scripts/correlate_eigenfunction.py RUN...
"""

import sys
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import dac
from dac.envs.make import make_env
from dac.envs.pixels import OBSERVATION_SIDE


def correlate_with_distance(run: dac.Run) -> float:
    """The states are a grid over the whole maze, and the distance is in cells from the start."""
    maze: Any = make_env(run.settings["env"], {}).unwrapped
    maze.reset(seed=0)
    states, frames = maze.get_floor_plan().states, []
    for state in states:
        maze.set_state(maze.get_state() | {"state": state})
        frames.append(maze.render_observation(OBSERVATION_SIDE))
    distances = maze.layout.compute_distances(maze.layout.start)[tuple(states[:, :2].astype(int).T)]
    return abs(spearmanr(dac.load(run).inspect(np.array(frames))["eigenfunctions"][:, 0], distances).statistic)


if __name__ == "__main__":
    for directory in sys.argv[1:] or sys.exit(__doc__):
        print(f"{directory}: {correlate_with_distance(dac.Run(directory)):.2f}")
