"""A trained agent's public interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from dac.agents.base import Agent
from dac.data.rollout import DUMMY_OPTION
from dac.envs.spaces import Spaces
from dac.errors import UsageError

type PolicyState = tuple[NDArray[np.int64]]

INSPECTION_CHUNK_SIZE = 16_384  # pairs of a state and an option


class Policy(ABC):
    """What `dac.load` returns. It follows Stable-Baselines3's protocol for recurrent policies.

    Attributes:
        observation_space: The Gymnasium space that it was trained on.
        action_space: The same for actions.
        num_options: 1 for a flat agent.
        action_repeat: The number of environment steps for which the caller should apply each action.
        frame_stack: If above 1, an observation is that many, one for each action, stacked with the oldest first.
    """

    frame_stack = 1
    write_file: Callable[[Path], None]  # set by `dac.load`

    def __init__(self, spaces: Spaces, num_options: int, action_repeat: int, run_seed: int) -> None:
        self.spaces, self.num_options, self.action_repeat, self.run_seed = spaces, num_options, action_repeat, run_seed
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self.forced_option: int | NDArray[np.int64] | None = None  # an array has one for each observation of a batch
        self.seed(0)

    def seed(self, seed: int) -> None:
        """Seed the sampling of options and actions."""
        self._generator = torch.Generator().manual_seed(seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent, with its present weights, to one file that `dac.load` and `init_from` read."""
        self.write_file(Path(path).expanduser())

    def force(self, option: int | None) -> None:
        """Use only `option` from now on, or with None, let the agent select options again."""
        if option is not None and not 0 <= option < self.num_options:
            raise UsageError(f"there is no option {option}: this agent has options 0 to {self.num_options - 1}")
        self.forced_option = option

    def predict(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, PolicyState]:
        """Return the action, and the state to pass to the next call, whose item 0 is the active options [batch].

        Args:
            observation: One raw observation, or a batch with a leading axis. The action is batched in the same way.
            state: The previous call's state, or None at the start of the episodes.
            episode_start: [batch], true where `state` belongs to an episode that has ended.
            deterministic: Whether to take the action's mode. Options are always sampled, since the most probable
                one would never change while its termination probability is below 0.5.
        """
        is_batch, flat = self.spaces.is_batch(observation), self.encode_observations(observation)
        previous_option = np.full(len(flat), DUMMY_OPTION) if state is None else np.asarray(state[0]).reshape(-1)
        if len(previous_option) != len(flat):
            raise UsageError(f"the state is for {len(previous_option)} observations, and {len(flat)} were given")
        if episode_start is not None:
            previous_option = np.where(np.reshape(episode_start, -1), DUMMY_OPTION, previous_option)
        outputs, option = self._sample_actions(flat, previous_option, deterministic)
        actions = self.spaces.to_env_actions(outputs)
        return actions if is_batch else actions[0], (option,)

    def inspect(self, observations: Any) -> dict[str, NDArray[Any]]:
        """Return what each option would do at one raw observation, or at a batch, as arrays [(batch,) options, ...].

        The keys are those of these that the agent has: "master" and "termination", which are probabilities;
        "q_values", in normalised reward units, or for a critic without them, "state_values" after that option;
        "action_mode", in the environment's units; and "eigenfunctions", which each option ascends.
        """
        is_batch, outputs = (
            self.spaces.is_batch(observations),
            self.inspect_states(self.encode_observations(observations)),
        )
        modes = outputs["action_mode"]
        actions = self.spaces.to_env_actions(modes.reshape(-1, *modes.shape[2:]))
        outputs["action_mode"] = actions.reshape(*modes.shape[:2], *actions.shape[1:])
        return {name: array if is_batch else array[0] for name, array in outputs.items()}

    def inspect_states(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return `inspect`'s arrays for `flat` [batch, observation_size], with unscaled actions.

        Any further columns of `flat` are ignored.
        """
        chunks = np.array_split(
            flat[:, : self.spaces.observation_size], 1 + len(flat) * self.num_options // INSPECTION_CHUNK_SIZE
        )
        outputs = list(map(self._inspect_chunk, chunks))
        return {name: np.concatenate([output[name] for output in outputs]) for name in outputs[0]}

    def check_spaces(self, spaces: Spaces, env_name: str) -> None:
        if reason := self.spaces.describe_mismatch(spaces):
            raise UsageError(f"this agent cannot act in {env_name}: their {reason}")

    def encode_observations(self, observations: Any) -> NDArray[Any]:
        """Return one observation, or a batch, as [batch, observation_size]."""
        flat = self.spaces.flatten(observations)
        if not np.isfinite(self.spaces.select_vectors(flat)).all():
            raise UsageError("the observation is not finite")
        return flat

    @abstractmethod
    def _inspect_chunk(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]: ...

    @abstractmethod
    def _sample_actions(
        self, flat: NDArray[Any], previous_option: NDArray[Any], deterministic: bool
    ) -> tuple[Any, Any]:
        """Return the unscaled actions and the options, given `flat` [batch, observation_size]."""


class NeuralPolicy(Policy):
    def __init__(self, agent: Agent[Any], action_repeat: int = 1, frame_stack: int = 1) -> None:
        super().__init__(agent.spaces, agent.num_options, action_repeat, agent.spec.seed)
        self.agent, self.frame_stack = agent, frame_stack

    def encode_observations(self, observations: Any) -> NDArray[Any]:
        flat = super().encode_observations(observations)
        if self.agent.encoder is None:
            return flat
        with torch.inference_mode():
            return self.agent.encoder(torch.tensor(flat, device=self.agent.device)).cpu().numpy()

    @torch.inference_mode()
    def _inspect_chunk(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        outputs = self.agent.inspect(torch.tensor(flat, device=self.agent.device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    @torch.inference_mode()
    def _sample_actions(
        self, flat: NDArray[Any], previous_option: NDArray[Any], deterministic: bool
    ) -> tuple[Any, Any]:
        agent, batch_shape, device = self.agent, (len(flat),), self.agent.device
        observation, option = torch.tensor(flat, device=device), torch.tensor(previous_option, device=device)
        noise = observation.new_zeros(()) if deterministic else agent.sample_action_noise(batch_shape, self._generator)
        if self.forced_option is None:
            option_noise = agent.sample_option_noise(batch_shape, self._generator)
            action, option, _ = agent.act(observation, option, option_noise, noise)
        else:
            option = torch.tensor(np.full(len(flat), self.forced_option), device=device)
            action = agent.options(agent.normalizer(observation), option).sample(noise)
        return action.cpu().numpy(), option.cpu().numpy()
