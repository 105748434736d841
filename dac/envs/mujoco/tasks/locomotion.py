"""The four Gymnasium MuJoCo tasks of the DAC paper, with their default arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dac.envs.mujoco.tasks.base import Array, BatchedTask, Simulation, compute_norm


@dataclass
class Locomotion(BatchedTask):
    control_cost: float
    excluded_coordinate_count: int = 1

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, self.excluded_coordinate_count :], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        return _get_velocity(sim, 0) - self._get_control_cost(sim)

    def get_info(self, sim: Simulation) -> dict[str, Array]:
        info = {"reward_forward": _get_velocity(sim, 0), "reward_ctrl": -self._get_control_cost(sim)}
        for axis, name in enumerate("xy"[: self.excluded_coordinate_count]):
            info |= {f"{name}_position": sim.qpos[:, axis].copy(), f"{name}_velocity": _get_velocity(sim, axis)}
        return info | ({"distance_from_origin": compute_norm(sim.qpos[:, :2])} if "y_position" in info else {})

    def _get_control_cost(self, sim: Simulation) -> Array:
        return self.control_cost * np.vecdot(sim.ctrl, sim.ctrl)


@dataclass(kw_only=True)
class LeggedLocomotion(Locomotion):
    """Adds a reward of 1 for each healthy step, and terminates outside the healthy ranges."""

    height_range: tuple[float, float]
    max_tilt: float
    max_state: float = np.inf

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 1:], sim.qvel.clip(-10, 10)

    def compute_reward(self, sim: Simulation) -> Array:
        return super().compute_reward(sim) + ~self.is_terminal(sim)

    def get_info(self, sim: Simulation) -> dict[str, Array]:
        height_change = sim.qpos[:, 1] - sim.model.qpos0[1]
        return super().get_info(sim) | {
            "reward_survive": 1.0 - self.is_terminal(sim),
            "z_distance_from_origin": height_change,
        }

    def is_terminal(self, sim: Simulation) -> Array:
        height, tilt = sim.qpos[:, 1], np.abs(sim.qpos[:, 2])
        max_magnitude = np.abs(np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1)).max(axis=1)
        low, high = self.height_range
        return (height <= low) | (height >= high) | (tilt >= self.max_tilt) | (max_magnitude >= self.max_state)


def _get_velocity(sim: Simulation, axis: int) -> Array:
    return (sim.qpos[:, axis] - sim.previous_qpos[:, axis]) / sim.step_seconds


TASKS: dict[str, BatchedTask] = {
    "HalfCheetah-v5": Locomotion(0.1),
    "Swimmer-v5": Locomotion(1e-4, excluded_coordinate_count=2),
    "Walker2d-v5": LeggedLocomotion(1e-3, height_range=(0.8, 2.0), max_tilt=1.0),
    "Hopper-v5": LeggedLocomotion(1e-3, height_range=(0.7, np.inf), max_tilt=0.2, max_state=100),
}
