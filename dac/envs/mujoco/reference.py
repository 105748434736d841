"""dm_control's and Gymnasium's own MuJoCo environments, which supply the models and the initial states."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol, cast
from unittest.mock import patch

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from dac.envs.mujoco.callbacks import set_callbacks
from dac.envs.mujoco.rendering import Renderer
from dac.envs.names import BASE_TASK_BY_ADDED_TASK
from dac.errors import UsageError

INTEGRATION_STATE = mujoco.mjtState.mjSTATE_INTEGRATION
FRAME_SIZE = 240, 320
CAMERAS = {"quadruped": 2}  # for observations, as in DrQ (Kostrikov et al. 2020); otherwise 0
_renderers: dict[tuple[Any, ...], Renderer] = {}  # the copies of a task share their textures


class ReferenceEnv(Protocol):
    model: mujoco.MjModel
    data: mujoco.MjData
    observation_space: Box[Any]
    action_space: Box[Any]
    substeps: int
    stage: mujoco.mjtStage  # the stage up to which derived quantities are recomputed after a step
    episode_limit: int | None

    def make_generator(self, seed: int | None) -> Any:
        """Return a random generator of the type that `reset` samples from."""

    def reset(self, generator: Any) -> NDArray[Any]:
        """Reset `model` and `data`, and return the first observation."""


class SuiteReferenceEnv:
    stage = mujoco.mjtStage.mjSTAGE_VEL

    def __init__(self, name: str, generator: np.random.RandomState | None = None) -> None:
        set_callbacks()
        domain, task = BASE_TASK_BY_ADDED_TASK.get(name, name).split("-")
        self.env = _import_suite(name).load(domain, task, {"random": generator or 0}, {"flat_observation": True})
        self.model, self.data = self.env.physics.model.ptr, self.env.physics.data.ptr
        if name.endswith("-backward"):  # the floor plane is infinite, but is rendered only for positive x
            self.model.geom_pos[self.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE, 0] *= -1
        self.substeps = round(self.env.control_timestep() / self.model.opt.timestep)
        limit = self.env._step_limit
        self.episode_limit = int(np.ceil(limit)) if np.isfinite(limit) else None
        actions = self.env.action_spec()
        self.action_space = Box(actions.minimum.astype(np.float32), actions.maximum.astype(np.float32))
        self.observation_space = Box(-np.inf, np.inf, self.env.observation_spec()["observations"].shape)
        self._name = name

    def make_generator(self, seed: int | None) -> np.random.RandomState:
        if seed is not None and not 0 <= seed < 2**32:
            raise UsageError(f"dm_control requires a seed from 0 to 2**32 - 1, not {seed}")
        return np.random.RandomState(seed)

    def reset(self, generator: np.random.RandomState) -> NDArray[np.float32]:
        self.env.task._random = generator
        if self.model.nhfield:
            # A reset that generates terrain uploads it to GL, which would create a context.
            with patch.object(type(self.env.physics), "contexts", None):
                step = self.env.reset()
        else:
            step = self.env.reset()
        return step.observation["observations"].astype(np.float32)

    def render_frame(self, side: int | None) -> NDArray[np.uint8]:
        """Return a square observation with `side` pixels, or for None, a video's frame."""
        view = (0, *FRAME_SIZE) if side is None else (CAMERAS.get(self._name.partition("-")[0], 0), side, side)
        if (key := (self._name, *view)) not in _renderers:
            _renderers[key] = Renderer(self.model, *view)
        return _renderers[key].render_frame(self.model, self.data)


class GymnasiumReferenceEnv:
    stage = mujoco.mjtStage.mjSTAGE_NONE

    def __init__(self, name: str) -> None:
        set_callbacks()
        self.env = cast(Any, gymnasium.make(name).unwrapped)
        self.model, self.data, self.substeps = self.env.model, self.env.data, self.env.frame_skip
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        self.episode_limit = gymnasium.spec(name).max_episode_steps

    def make_generator(self, seed: int | None) -> np.random.Generator:
        return np.random.default_rng(seed)

    def reset(self, generator: np.random.Generator) -> NDArray[np.float64]:
        self.env.np_random = generator
        return self.env.reset()[0]


def _import_suite(name: str) -> Any:
    if find_spec("dm_control") is None:
        raise UsageError(f"env={name} requires dm_control: run `pip install --no-deps dm_control`")
    with warnings.catch_warnings(action="ignore"):  # GLFW warns that there is no display
        return import_module("dm_control.suite")


def get_generator_state(generator: np.random.RandomState | np.random.Generator) -> dict[str, Any]:
    if isinstance(generator, np.random.RandomState):
        return dict(generator.get_state(legacy=False))
    return dict(generator.bit_generator.state)


def set_generator_state(generator: np.random.RandomState | np.random.Generator, state: Any) -> None:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state | {"state": state["state"] | {"key": np.asarray(state["state"]["key"])}})
    else:
        generator.bit_generator.state = state
