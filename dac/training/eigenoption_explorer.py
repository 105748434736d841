"""Explores with eigenoptions in the environments where the agent's own policy finds no reward."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dac.agents.soft_intrinsic import SoftEigenoptionCritic
from dac.config.exploration import Repeat
from dac.data.rollout import DUMMY_OPTION
from dac.networks.kernel import force_option
from dac.seeding import derive_seed
from dac.training.exploration import Explorer, RepeatedActions

MAX_PERIOD_LENGTH = 1000  # steps; a longer episode is several periods
RANDOM_ACTIONS = Repeat(epsilon=0.05, exponent=0.0, max_duration=30)
MAX_RANDOM_DELAY = 0.7  # before the first random action, as a fraction of the previous period's length
EPSILON_DOUBLING_STEPS = 40  # after that delay; a constant epsilon confines the search to the eigenfunction's extremes


class EigenoptionExplorer(Explorer):
    """An environment explores for a whole episode, with probability `share`, if its last episode under the master
    earned no positive reward. One eigenoption then acts: alone at first, and then between ever more random actions.
    """

    def __init__(self, agent: SoftEigenoptionCritic) -> None:
        spec, self._share, self._eigenoptions = (
            agent.spec,
            agent.eigen_settings.share,
            agent.rewarded_options.cpu().numpy(),
        )
        self._generator = np.random.default_rng(derive_seed(spec.seed, "eigenoption exploration"))
        self._random_actions = RepeatedActions(RANDOM_ACTIONS, spec.spaces, spec.num_envs, self._generator)
        self._options = np.full(spec.num_envs, DUMMY_OPTION)  # where the master acts
        self._lengths, self._random_starts = np.zeros((2, spec.num_envs), np.int64)
        self._is_rewarded = np.zeros(spec.num_envs, bool)  # in the current or the last period under the master

    def replace_option_noise(self, noise: Tensor, previous_option: Tensor) -> Tensor:
        if (self._options == DUMMY_OPTION).all():
            return noise
        return torch.from_numpy(force_option(noise.cpu().numpy(), previous_option.cpu().numpy(), self._options)).to(
            noise
        )

    def replace_actions(self, actions: Tensor) -> tuple[Tensor, NDArray[np.bool_]]:
        elapsed_steps = self._lengths - self._random_starts
        is_allowed = (self._options != DUMMY_OPTION) & (elapsed_steps >= 0)
        return self._random_actions.replace_actions(actions, is_allowed * 2 ** (elapsed_steps / EPSILON_DOUBLING_STEPS))

    def observe_step(self, rewards: NDArray[np.float64], done: NDArray[np.bool_]) -> None:
        self._is_rewarded |= (rewards > 0) & (self._options == DUMMY_OPTION)
        self._lengths += 1
        ended = done | (self._lengths >= MAX_PERIOD_LENGTH)
        self._random_actions.observe_step(rewards, ended)
        if count := np.count_nonzero(ended):
            explores = ~self._is_rewarded[ended] & (self._generator.random(count) < self._share)
            self._options[ended] = np.where(explores, self._generator.choice(self._eigenoptions, count), DUMMY_OPTION)
            self._random_starts[ended] = MAX_RANDOM_DELAY * self._lengths[ended] * self._generator.random(count)
            self._lengths[ended], self._is_rewarded[ended] = 0, False

    def state_dict(self) -> dict[str, Any]:
        arrays = self._options, self._lengths, self._random_starts, self._is_rewarded
        return {"random_actions": self._random_actions.state_dict(), "arrays": arrays}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._random_actions.load_state_dict(state["random_actions"])
        self._options, self._lengths, self._random_starts, self._is_rewarded = map(np.asarray, state["arrays"])
