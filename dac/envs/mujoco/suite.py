"""dm_control's tasks as single Gymnasium environments: the `dac/domain-task-v0` ids."""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray
lazy from dm_control.rl.control import PhysicsError

from dac.envs.mujoco.batched import BatchedEnv
from dac.envs.mujoco.reference import (
    INTEGRATION_STATE,
    SuiteReferenceEnv,
    get_generator_state,
    set_generator_state,
)
from dac.envs.mujoco.tasks import BATCHED_TASKS
from dac.envs.wrappers import StepResult
from dac.errors import UsageError


def make_suite_env(suite_task: str, render_mode: str | None = None, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    if kwargs:
        raise UsageError(
            f"dm_control's tasks take no env_kwargs but from_pixels, and {suite_task} was given {', '.join(kwargs)}"
        )
    return (SingleBatchedEnv if suite_task in BATCHED_TASKS else SuiteEnv)(suite_task, render_mode)


class _MujocoEnv(gymnasium.Env[Any, Any]):
    def __init__(self, reference: Any, render_mode: str | None) -> None:
        self.reference: SuiteReferenceEnv = reference
        fps = round(1 / (reference.substeps * reference.model.opt.timestep))
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        self.render_mode, self.episode_limit = render_mode, reference.episode_limit
        self.observation_space, self.action_space = reference.observation_space, reference.action_space

    def render(self) -> Any:
        return self.render_observation(None) if self.render_mode else None

    def render_observation(self, side: int | None) -> NDArray[np.uint8]:
        return self.reference.render_frame(side)


class SingleBatchedEnv(_MujocoEnv):
    """A task that has a batched implementation, as a batch of size 1."""

    def __init__(self, name: str, render_mode: str | None) -> None:
        self.batched_env = BatchedEnv(name, num_envs=1, threads=1)
        self.get_state, self.set_state = self.batched_env.get_state, self.batched_env.set_state
        super().__init__(self.batched_env.reference, render_mode)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self.batched_env.reset(seed=seed)[0][0], {}

    def step(self, action: NDArray[Any]) -> StepResult:
        observation, reward, terminated, truncated, info = self.batched_env.simulate(np.asarray(action)[None])
        info = {key: values[0].item() for key, values in info.items()}
        return observation[0].copy(), float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render_observation(self, side: int | None) -> NDArray[np.uint8]:
        self.batched_env.copy_to_reference(0)
        return super().render_observation(side)


class SuiteEnv(_MujocoEnv):
    """Any other task, stepped by dm_control."""

    def __init__(self, name: str, render_mode: str | None) -> None:
        super().__init__(SuiteReferenceEnv(name), render_mode)
        self.name, self._generator = name, self.reference.make_generator(None)
        self._seed: int | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._seed, self._generator = seed, self.reference.make_generator(seed)
            if self.name.startswith("lqr-"):  # its model is also sampled from the seed
                self.reference = SuiteReferenceEnv(self.name, self._generator)
        self._generator_state_at_reset = get_generator_state(self._generator)
        self._observation = self.reference.reset(self._generator)
        return self._observation.copy(), {}

    def step(self, action: NDArray[Any]) -> StepResult:
        try:
            step = self.reference.env.step(action)
        except PhysicsError:
            return self._observation.copy(), 0.0, False, True, {"diverged": True}
        self._observation = step.observation["observations"].astype(np.float32)
        terminated = bool(step.last() and step.discount == 0)
        return self._observation.copy(), float(step.reward), terminated, step.last() and not terminated, {}

    def get_state(self) -> dict[str, Any]:
        reference = self.reference
        physics = np.empty(mujoco.mj_stateSize(reference.model, INTEGRATION_STATE))
        mujoco.mj_getState(reference.model, reference.data, physics, INTEGRATION_STATE)
        return {
            "seed": self._seed,
            "generator": self._generator_state_at_reset,
            "physics": physics,
            "elapsed": reference.env._step_count,
            "observation": self._observation,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.reset(seed=state["seed"])
        set_generator_state(self._generator, state["generator"])
        self.reset()  # repeats this episode's randomisation of the model
        reference = self.reference
        mujoco.mj_setState(reference.model, reference.data, np.asarray(state["physics"]), INTEGRATION_STATE)
        mujoco.mj_step1(reference.model, reference.data)
        reference.env._step_count = state["elapsed"]
        self._observation = np.asarray(state["observation"])
