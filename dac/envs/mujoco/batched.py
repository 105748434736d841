"""A vector environment whose simulations all step in one call to `mujoco.batch`."""

from contextlib import suppress
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS, Batch, SimulationError
from numpy.typing import NDArray

from dac.envs.mujoco.contact_pairs import build_walker_model
from dac.envs.mujoco.reference import (
    INTEGRATION_STATE,
    GymnasiumReferenceEnv,
    ReferenceEnv,
    SuiteReferenceEnv,
    get_generator_state,
    set_generator_state,
)
from dac.envs.mujoco.settling import PoseSettler
from dac.envs.mujoco.tasks import BATCHED_TASKS
from dac.envs.mujoco.tasks.base import Simulation
from dac.envs.mujoco.tasks.transfer import Cheetah, Walker
from dac.envs.names import BUILT_IN_NAMES
from dac.envs.vector import ResumableVectorEnv, Seed, VectorStep, make_final_info
from dac.envs.wrappers import REPEAT_COUNT_KEY

# One MjData for each simulation avoids recomputation. More than this exceed the processor's caches, and at 13 MB of
# address space each they can make fork() fail.
MAX_PERSISTENT_ENVS = 256


class BatchedEnv(ResumableVectorEnv):
    """`num_envs` simulations of the task `name` in BATCHED_TASKS, on up to `threads` threads."""

    def __init__(self, name: str, num_envs: int, threads: int, action_repeat: int = 1) -> None:
        self.task, self._action_repeat = BATCHED_TASKS[name], action_repeat
        reference: ReferenceEnv = SuiteReferenceEnv(name) if name in BUILT_IN_NAMES else GymnasiumReferenceEnv(name)
        super().__init__(num_envs, reference.observation_space, reference.action_space)
        self.reference, self.episode_limit = reference, reference.episode_limit

        randomized_fields = _find_randomized_model_fields(reference)
        persistent = num_envs <= MAX_PERSISTENT_ENVS
        model = build_walker_model() if isinstance(self.task, Walker) else reference.model
        self.batch = Batch(model, num_envs, min(threads, num_envs), persistent=persistent)
        self._model_fields = {field: self.batch.expand(field) for field in randomized_fields}
        self._simulation = Simulation(self.batch, reference.model, reference.substeps * reference.model.opt.timestep)
        self._generators: list[Any] = [None] * num_envs
        is_cheetah = isinstance(self.task, Cheetah)
        self._settler = PoseSettler(reference.model, num_envs, self.batch.nthread) if is_cheetah else None
        self._elapsed_steps = np.zeros(num_envs, np.int64)
        self._observations = self._compute_observations()
        self.task.compute_reward(self._simulation)  # reading a field binds it, which must precede the first step

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        indices = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        seeds = self.expand_seed(seed)
        for index in indices.tolist():
            env_seed = seeds[index]
            if env_seed is not None or self._generators[index] is None:
                self._generators[index] = self.reference.make_generator(None if env_seed is None else int(env_seed))
        self._reset_simulations(indices)
        return self._observations.copy(), {}

    def step(self, actions: NDArray[Any], active: NDArray[np.bool_] | None = None) -> VectorStep:
        step = self.simulate if self._action_repeat == 1 else self._simulate_repeatedly
        observations, rewards, terminated, truncated, info = step(actions)
        done = terminated | truncated
        if done.any():
            info = make_final_info(observations, info | {f"_{key}": done for key in info}, done)
            self._reset_simulations(np.flatnonzero(done))
        return self._observations.copy(), rewards, terminated, truncated, info

    def simulate(self, actions: NDArray[Any]) -> VectorStep:
        """Step every simulation once, and reset none. `info` has no masks, and is empty unless an episode ends."""
        simulation, batch = self._simulation, self.batch
        simulation.ctrl[:] = actions
        simulation.previous_qpos[:] = simulation.qpos
        with suppress(SimulationError):  # `status` marks the simulations that failed
            batch.step(nstep=self.reference.substeps, stage=self.reference.stage)
        self._elapsed_steps += 1
        observations, rewards = self._compute_observations(), self.task.compute_reward(simulation)
        terminated, truncated = self.task.is_terminal(simulation), self._elapsed_steps >= (self.episode_limit or np.inf)
        info = self.task.get_info(simulation) if np.count_nonzero(terminated | truncated) else {}
        if np.count_nonzero(batch.warning) or np.count_nonzero(batch.status):
            # MuJoCo has discarded those states, so the episode is truncated at its last valid observation.
            diverged = batch.warning[:, :, 1].any(axis=1) | (batch.status != 0)
            observations[diverged], rewards[diverged] = self._observations[diverged], 0
            terminated, truncated = terminated & ~diverged, truncated | diverged
            info["diverged"] = diverged
        self._observations = observations
        return observations, rewards, terminated, truncated, info

    def copy_to_reference(self, index: int) -> None:
        """Put `reference` in the state of simulation `index`, for rendering."""
        reference = self.reference
        for field, values in self._model_fields.items():
            getattr(reference.model, field)[:] = values[index]
        mujoco.mj_setState(reference.model, reference.data, self.batch.state[index], INTEGRATION_STATE)
        mujoco.mj_forward(reference.model, reference.data)

    def get_state(self) -> dict[str, Any]:
        return {
            "physics": self.batch.state.copy(),
            "model": {field: values.copy() for field, values in self._model_fields.items()},
            "elapsed": self._elapsed_steps.copy(),
            "observations": self._observations.copy(),
            "generators": [get_generator_state(generator) for generator in self._generators],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.batch.state[:] = np.asarray(state["physics"])
        for field, values in self._model_fields.items():
            values[:] = np.asarray(state["model"][field])
        self._elapsed_steps[:] = np.asarray(state["elapsed"])
        self._observations[:] = np.asarray(state["observations"])
        self._generators = [self.reference.make_generator(0) for _ in range(self.num_envs)]
        for generator, generator_state in zip(self._generators, state["generators"], strict=True):
            set_generator_state(generator, generator_state)

    def _simulate_repeatedly(self, actions: NDArray[Any]) -> VectorStep:
        """The batch cannot skip a simulation, so the results after an episode's last step are discarded."""
        observations, rewards = self._observations.copy(), np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        info = {REPEAT_COUNT_KEY: np.zeros(self.num_envs, np.int64)}
        for _ in range(self._action_repeat):
            running = ~(terminated | truncated)
            step_observations, step_rewards, step_terminated, step_truncated, step_info = self.simulate(actions)
            np.copyto(observations, step_observations, where=running[:, None])
            np.add(rewards, step_rewards, out=rewards, where=running)
            info[REPEAT_COUNT_KEY] += running
            terminated |= running & step_terminated
            truncated |= running & step_truncated
            info |= {key: np.where(running, values, info.get(key, False)) for key, values in step_info.items()}
        return observations, rewards, terminated, truncated, info if (terminated | truncated).any() else {}

    def _compute_observations(self, rows: NDArray[np.intp] | slice = np.s_[:]) -> NDArray[Any]:
        parts = [part.reshape(self.num_envs, -1)[rows] for part in self.task.get_observation(self._simulation)]
        return np.concatenate(parts, axis=1, dtype=self.single_observation_space.dtype)

    def _reset_simulations(self, indices: NDArray[np.intp]) -> None:
        reference = self.reference
        self.batch.reset(indices, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._elapsed_steps[indices] = 0
        if self._settler is not None:
            self.batch.state[indices] = self._settler.sample_states(indices, self._generators)
            self._observations[indices] = self._compute_observations(indices)
            return
        for index in indices:
            self._observations[index] = reference.reset(self._generators[index])
            mujoco.mj_getState(reference.model, reference.data, self.batch.state[index], INTEGRATION_STATE)
            for field, values in self._model_fields.items():
                values[index] = getattr(reference.model, field)


def _find_randomized_model_fields(reference: ReferenceEnv) -> list[str]:
    """Return the model fields that differ between episodes, such as a target's position."""
    generator = reference.make_generator(0)
    reference.reset(generator)
    names = sorted(name for name in MODEL_FIELDS if not name.startswith("opt."))
    first_values = {name: getattr(reference.model, name).copy() for name in names}
    reference.reset(generator)
    return [name for name in names if not np.array_equal(first_values[name], getattr(reference.model, name))]
