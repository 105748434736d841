"""Measures the state coverage of DAC+PPO without any reward, with and without eigenoptions.

Prints the number of grid cells visited, as a mean over seeds with its 95% confidence interval.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from dac import Config
from dac.api.components import build_components
from dac.report import statistics

SEED_COUNT, STEPS = 12, 200_000


def get_cartpole_cells(states: Any) -> Any:
    """The cart's position, the pole's angle and its angular velocity."""
    angle = np.arctan2(states[:, 2], states[:, 1])
    return np.stack([states[:, 0] / 0.2, angle / (np.pi / 10), states[:, 4] / 2], axis=1)


def get_point_mass_cells(states: Any) -> Any:
    return states[:, :2] / 0.01


def count_visited_cells(env: str, get_cells: Callable[[Any], Any], intrinsic: str, seed: int) -> int:
    settings = {"env": env, "intrinsic": intrinsic, "seed": seed, "steps": STEPS, "threads": 1, "compile": True}
    trainer: Any = build_components(Config.from_dict(settings)).trainer
    cells = set()
    while trainer.collector.steps < STEPS:
        progress = trainer.collector.steps / STEPS
        rollout, _ = trainer.collector.collect()
        rollout.reward.zero_()
        trainer.learner.learn(rollout, progress)
        cells |= set(map(tuple, np.floor(get_cells(rollout.raw_observation.flatten(0, 1).numpy())).tolist()))
    return len(cells)


if __name__ == "__main__":
    os.environ["MUJOCO_GL"] = "disable"
    for name, grid in ("cartpole-swingup_sparse", get_cartpole_cells), ("point_mass-easy", get_point_mass_cells):
        for kind in "none", "eigen":
            counts = [count_visited_cells(name, grid, kind, seed) for seed in range(SEED_COUNT)]
            print(
                "{} intrinsic={}: {:.0f} [{:.0f}, {:.0f}]".format(name, kind, *statistics.estimate_mean(counts)),
                flush=True,
            )
