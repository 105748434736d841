"""The rest of dm_control's benchmarking set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dac.envs.mujoco.tasks.base import (
    XZ,
    ZX,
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


def _read_sensors(sim: Simulation, *names: str) -> Array:
    return np.concatenate([sim.sensor(name).data for name in names], axis=1)


@dataclass
class Acrobot(BatchedTask):
    margin: float | None

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.xmat[:, 1:, XZ], sim.xmat[:, 1:, ZZ], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        target = sim.site("target")
        return compute_tolerance(
            compute_norm(target.xpos - sim.site("tip").xpos), 0, target.size[:, 0], margin=self.margin
        )


class BallInCup(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos, sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        target = sim.site("target")
        clearance = target.size - sim.geom("ball").size[:, :1]
        return (np.abs(target.xpos - sim.body("ball").xpos) < clearance)[:, ::2].all(axis=1).astype(np.float64)


class FingerSpin(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return (
            _read_sensors(sim, "proximal", "distal"),
            self._get_spinner_offset(sim, "tip"),
            _read_sensors(sim, "proximal_velocity", "distal_velocity", "hinge_velocity"),
            np.log1p(_read_sensors(sim, "touchtop", "touchbottom")),
        )

    def compute_reward(self, sim: Simulation) -> Array:
        return compute_tolerance(sim.sensor("hinge_velocity").data[:, 0], -np.inf, -15)

    def _get_spinner_offset(self, sim: Simulation, name: str) -> Array:
        return (sim.sensor(name).data - sim.sensor("spinner").data)[:, ::2]


class FingerTurn(FingerSpin):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return *super().get_observation(sim), self._get_spinner_offset(sim, "target"), self._get_target_distance(sim)

    def compute_reward(self, sim: Simulation) -> Array:
        return compute_tolerance(self._get_target_distance(sim), -np.inf, 0)

    def _get_target_distance(self, sim: Simulation) -> Array:
        target_offset = self._get_spinner_offset(sim, "target") - self._get_spinner_offset(sim, "tip")
        return compute_norm(target_offset) - sim.site("target").size[:, 0]


@dataclass
class Hopper(BatchedTask):
    hopping: bool

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos[:, 1:], sim.qvel, np.log1p(_read_sensors(sim, "touch_toe", "touch_heel"))

    def compute_reward(self, sim: Simulation) -> Array:
        standing = compute_tolerance(sim.body("torso").xipos[:, 2] - sim.body("foot").xipos[:, 2], 0.6, 2)
        if not self.hopping:
            return standing * compute_control_reward(sim)
        return standing * compute_tolerance(
            get_forward_speed(sim), 2, np.inf, margin=1, sigmoid="linear", value_at_margin=0.5
        )


@dataclass
class Humanoid(BatchedTask):
    speed: float

    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        torso = sim.body("torso")
        limbs = ("left_hand", "left_foot", "right_hand", "right_foot")
        return (
            sim.qpos[:, 7:],
            sim.body("head").xpos[:, 2],
            *(to_local_frame(sim.body(limb).xpos - torso.xpos, torso.xmat) for limb in limbs),
            torso.xmat[:, ZX:],
            sim.sensor("torso_subtreelinvel").data,
            sim.qvel,
        )

    def compute_reward(self, sim: Simulation) -> Array:
        height_reward = compute_tolerance(sim.body("head").xpos[:, 2], 1.4, np.inf, margin=0.35)
        upright = compute_tolerance(
            sim.body("torso").xmat[:, ZZ], 0.9, np.inf, margin=1.9, sigmoid="linear", value_at_margin=0
        )
        standing = height_reward * upright * compute_control_reward(sim)
        velocity = sim.sensor("torso_subtreelinvel").data[:, :2]
        if not self.speed:
            return standing * compute_row_mean(compute_tolerance(velocity, margin=2))
        moving = compute_tolerance(
            compute_norm(velocity) / self.speed, 1, np.inf, margin=1, sigmoid="linear", value_at_margin=0
        )
        return standing * (5 * moving + 1) / 6


class BringBall(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        names = (
            "arm_root",
            "arm_shoulder",
            "arm_elbow",
            "arm_wrist",
            "finger",
            "fingertip",
            "thumb",
            "thumbtip",
        )
        arm = [sim.joint(name) for name in names]
        angles = np.concatenate([joint.qpos for joint in arm], axis=1)
        touch_sites = ("palm", "finger", "thumb", "fingertip", "thumbtip")
        return (
            np.stack([np.sin(angles), np.cos(angles)], axis=2),
            *(joint.qvel for joint in arm),
            np.log1p(_read_sensors(sim, *(f"{pad}_touch" for pad in touch_sites))),
            *self._get_pose(sim, "hand"),
            *self._get_pose(sim, "ball"),
            *(sim.joint(f"ball_{axis}").qvel for axis in "xzy"),
            *self._get_pose(sim, "target_ball"),
        )

    def compute_reward(self, sim: Simulation) -> Array:
        return compute_tolerance(
            compute_norm(sim.site("ball").xpos - sim.site("target_ball").xpos), 0, 0.01, margin=0.02
        )

    def _get_pose(self, sim: Simulation, body: str) -> Sequence[Array]:
        return sim.body(body).xpos[:, ::2], sim.body(body).xquat[:, ::2]


class Pendulum(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.body("pole").xmat[:, [ZZ, XZ]], sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        return compute_tolerance(sim.body("pole").xmat[:, ZZ], np.cos(np.deg2rad(8)), 1)


class PointMass(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        return sim.qpos, sim.qvel

    def compute_reward(self, sim: Simulation) -> Array:
        target = sim.geom("target")
        distance, radius = compute_norm(target.xpos - sim.geom("pointmass").xpos), target.size[:, 0]
        return compute_tolerance(distance, 0, radius, margin=radius) * compute_control_reward(sim)


class Swimmer(BatchedTask):
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        velocities = sim.sensordata[:, 12:].reshape(sim.nsim, -1, 6)  # each link's velocimeter and gyro
        return sim.qpos[:, 3:], self._get_target_offset(sim), velocities[:, :, [0, 1, 5]]

    def compute_reward(self, sim: Simulation) -> Array:
        radius = sim.geom("target").size[:, 0]
        return compute_tolerance(
            compute_norm(self._get_target_offset(sim)), 0, radius, margin=5 * radius, sigmoid="long_tail"
        )

    def _get_target_offset(self, sim: Simulation) -> Array:
        return to_local_frame(sim.geom("target").xpos - sim.geom("nose").xpos, sim.body("head").xmat)[:, :2]


TASKS: dict[str, BatchedTask] = {
    "acrobot-swingup": Acrobot(margin=1),
    "acrobot-swingup_sparse": Acrobot(margin=None),
    "ball_in_cup-catch": BallInCup(),
    "finger-spin": FingerSpin(),
    "finger-turn_easy": FingerTurn(),
    "finger-turn_hard": FingerTurn(),
    "hopper-stand": Hopper(hopping=False),
    "hopper-hop": Hopper(hopping=True),
    "humanoid-stand": Humanoid(speed=0),
    "humanoid-walk": Humanoid(speed=1),
    "humanoid-run": Humanoid(speed=10),
    "manipulator-bring_ball": BringBall(),
    "pendulum-swingup": Pendulum(),
    "point_mass-easy": PointMass(),
    "point_mass-hard": PointMass(),
    "swimmer-swimmer6": Swimmer(),
    "swimmer-swimmer15": Swimmer(),
}
