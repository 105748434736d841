"""The five dm_control domains of the transfer benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dac.envs.mujoco.tasks.base import (
    XX,
    XZ,
    ZZ,
    Array,
    BatchedTask,
    Simulation,
    compute_control_reward,
    compute_norm,
    compute_row_mean,
    compute_tolerance,
    get_forward_speed,
    to_local_frame,
)


@dataclass
class Cartpole(BatchedTask):
    sparse: bool = False

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 0], sim.xmat[:, 2:, [ZZ, XZ]], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        cart, cosines = sim.qpos[:, 0], sim.xmat[:, 2:, ZZ]
        if self.sparse:
            return compute_tolerance(cart, -0.25, 0.25) * compute_tolerance(cosines, 0.995, 1).prod(axis=1)
        upright = (1 + compute_row_mean(cosines)) / 2
        centred = (1 + compute_tolerance(cart, margin=2)) / 2
        slow = (1 + compute_tolerance(sim.qvel[:, 1:], margin=5).min(axis=1)) / 2
        return upright * compute_control_reward(sim) * slow * centred


class Reacher(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos, self._get_target_offset(sim), sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        radius_sum = sim.geom("target").size[:, 0] + sim.geom("finger").size[:, 0]
        return compute_tolerance(compute_norm(self._get_target_offset(sim)), 0, radius_sum)

    def _get_target_offset(self, sim: Simulation) -> Array:
        return sim.geom("target").xpos[:, :2] - sim.geom("finger").xpos[:, :2]


@dataclass
class Cheetah(BatchedTask):
    direction: int = 1

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 1:], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        speed = self.direction * get_forward_speed(sim)
        return compute_tolerance(speed, 10, np.inf, margin=10, sigmoid="linear", value_at_margin=0)


@dataclass
class FishUpright(BatchedTask):
    direction: int = 1

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 7:], sim.body("torso").xmat[:, ZZ], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        return compute_tolerance(self.direction * sim.body("torso").xmat[:, ZZ], 1, 1, margin=1)


class FishSwim(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 7:], sim.body("torso").xmat[:, ZZ], self._get_target_offset(sim), sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        radius_sum = sim.geom("mouth").size[:, 0] + sim.geom("target").size[:, 0]
        near = compute_tolerance(compute_norm(self._get_target_offset(sim)), 0, radius_sum, margin=2 * radius_sum)
        return (7 * near + (1 + sim.body("torso").xmat[:, ZZ]) / 2) / 8

    def _get_target_offset(self, sim: Simulation) -> Array:
        return to_local_frame(sim.geom("target").xpos - sim.geom("mouth").xpos, sim.geom("mouth").xmat)


@dataclass
class Walker(BatchedTask):
    velocity: float = 0
    height: float = 1.2

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.xmat[:, 1:, [XX, XZ]], sim.body("torso").xpos[:, 2], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        torso = sim.body("torso")
        height_reward = compute_tolerance(torso.xpos[:, 2], self.height, np.inf, margin=self.height / 2)
        standing = (3 * height_reward + (1 + torso.xmat[:, ZZ]) / 2) / 4
        if not self.velocity:
            return standing
        progress = get_forward_speed(sim) / self.velocity
        moving = compute_tolerance(progress, 1, np.inf, margin=0.5, sigmoid="linear", value_at_margin=0.5)
        return standing * (5 * moving + 1) / 6


TASKS: dict[str, BatchedTask] = {
    "cartpole-balance": Cartpole(),
    "cartpole-balance_sparse": Cartpole(sparse=True),
    "cartpole-swingup": Cartpole(),
    "cartpole-swingup_sparse": Cartpole(sparse=True),
    "cartpole-two_poles": Cartpole(),
    "cartpole-three_poles": Cartpole(),
    "reacher-easy": Reacher(),
    "reacher-hard": Reacher(),
    "cheetah-run": Cheetah(),
    "cheetah-backward": Cheetah(direction=-1),
    "fish-upright": FishUpright(),
    "fish-downleft": FishUpright(direction=-1),
    "fish-swim": FishSwim(),
    "walker-squat": Walker(height=0.6),
    "walker-stand": Walker(),
    "walker-walk": Walker(velocity=1),
    "walker-backward": Walker(velocity=-1),
    "walker-run": Walker(velocity=8),
}
