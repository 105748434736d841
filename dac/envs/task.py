"""A task: an environment with everything that is required to create it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from dac.envs.make import EnvSource, make_vec
from dac.envs.spaces import Spaces
from dac.envs.vector import ResumableVectorEnv
from dac.envs.wrappers import WrapperEntry
from dac.serialization import to_builtin_types

MAX_UNLIMITED_EPISODE_STEPS = 10_000  # where an episode must end, and the environment states no limit


@dataclass(frozen=True)
class Task:
    """The fields are the arguments of `make_vec`."""

    env: EnvSource
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    action_repeat: int = 1
    seed: int = 0
    wrappers: Sequence[WrapperEntry] = ()
    frame_stack: int = 1

    @property
    def name(self) -> str:
        return to_builtin_types(self.env)

    def make_vec(self, num_envs: int, threads: int | None) -> ResumableVectorEnv:
        return make_vec(
            self.env,
            num_envs,
            threads,
            env_kwargs=self.env_kwargs,
            wrappers=self.wrappers,
            action_repeat=self.action_repeat,
            frame_stack=self.frame_stack,
            seed=self.seed,
        )

    def get_spaces(self, num_envs: int = 1) -> Spaces:
        """Return the spaces of `num_envs` temporary copies. Two copies reveal a factory that reuses its result."""
        with closing(self.make_vec(num_envs, threads=1)) as envs:
            return Spaces(envs.single_observation_space, envs.single_action_space)
