"""The cheetah's initial states, for which dm_control simulates a random pose for 200 steps."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch
from numpy.typing import NDArray

from dac.envs.mujoco.reference import INTEGRATION_STATE

SETTLING_STEPS = 200


class PoseSettler:
    """Episodes end a few at a time, so the next poses of all copies are simulated in advance, on `threads` threads.

    It is only a cache: the states equal dm_control's, and a generator advances only when its episode starts.
    """

    def __init__(self, model: mujoco.MjModel, num_envs: int, threads: int) -> None:
        self._model, self._data, self._batch = model, mujoco.MjData(model), Batch(model, num_envs, threads)
        self._is_limited = model.jnt_limited == 1
        self._lower, upper = model.jnt_range[self._is_limited].T
        self._span = upper - self._lower
        self._poses = np.full((num_envs, len(upper)), np.nan)  # that each row of the batch settled from; NaN once used

    def sample_states(self, indices: NDArray[np.intp], generators: Sequence[np.random.RandomState]) -> NDArray:
        """Return the next initial state of each copy in `indices`. `generators` has one for every copy, or None."""
        poses = {index: self._sample_pose(generators[index]) for index in indices.tolist()}
        if missing := {index: pose for index, pose in poses.items() if (pose != self._poses[index]).any()}:
            for index in np.flatnonzero(np.isnan(self._poses[:, 0])).tolist():
                if index not in poses and (generator := generators[index]) is not None:
                    state, missing[index] = generator.get_state(), self._sample_pose(generator)
                    generator.set_state(state)
            self._settle_poses(missing)
        self._poses[indices] = np.nan
        return self._batch.state[indices]

    def _sample_pose(self, generator: np.random.RandomState) -> NDArray[np.float64]:
        return self._lower + self._span * generator.random_sample(len(self._span))  # `uniform`, without its checks

    def _settle_poses(self, poses: dict[int, NDArray[np.float64]]) -> None:
        model, data = self._model, self._data
        for index, pose in poses.items():  # dm_control's first step uses the default pose's kinematics
            mujoco.mj_resetData(model, data)
            mujoco.mj_step1(model, data)
            data.qpos[self._is_limited] = self._poses[index] = pose
            mujoco.mj_step2(model, data)
            mujoco.mj_getState(model, data, self._batch.state[index], INTEGRATION_STATE)
        self._batch.step(sorted(poses), nstep=SETTLING_STEPS - 1)
        self._batch.time = 0
