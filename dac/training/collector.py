"""Acts in a vector environment and records rollouts."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dac.agents.base import Agent
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps, SuccessorIndex
from dac.envs.task import MAX_UNLIMITED_EPISODE_STEPS, Task
from dac.envs.wrappers import REPEAT_COUNT_KEY
from dac.errors import NonFiniteError
from dac.networks.normalizer import RewardNormalizer
from dac.seeding import derive_seed, derive_seeds
from dac.training.episodes import Episode, EpisodeTracker
from dac.training.exploration import Explorer
from dac.training.magnitudes import check_magnitudes


class Collector:
    """Collects rollouts of `agent.algo.rollout_length` steps. `act` is `agent.act`, possibly compiled.

    Attributes:
        steps: The simulator steps so far, summed over all environments and tasks.
        diverged_count: The episodes that ended because their simulation diverged.
    """

    tracker: EpisodeTracker

    def __init__(self, agent: Agent[Any], act: Callable[..., Sequence[Tensor]], explorer: Explorer | None) -> None:
        self._agent, self._act, spec = agent, act, agent.spec
        self._shape = spec.algo.rollout_length, spec.num_envs
        self._generators = {name: self._make_generator(f"{name} noise") for name in ("option", "action")}
        self.reward_normalizer = RewardNormalizer(spec.num_envs, spec.algo.gamma)
        self.steps = self.diverged_count = 0
        self._explorer = explorer

    def start_task(self, task: Task, threads: int, info_keys: Sequence[str] = ()) -> None:
        """Create the environments of `task`, on up to `threads` cores, and start their episodes."""
        spec = self._agent.spec
        if self._explorer is not None and hasattr(self, "tracker"):  # the previous task's episodes are truncated
            self._explorer.observe_step(np.zeros(spec.num_envs), self.tracker.lengths > 0)
        self.task, self.envs = task, task.make_vec(spec.num_envs, threads)
        seeds = derive_seeds(spec.seed, f"episodes from step {self.steps}", spec.num_envs)
        self._observation = self._flatten(self.envs.reset(seed=seeds)[0])
        self._option = torch.full((spec.num_envs,), DUMMY_OPTION, device=self._agent.device)
        self.tracker = EpisodeTracker(spec.num_envs, self.envs.episode_limit, task.action_repeat, info_keys)
        self.reward_normalizer.discounted_returns[:] = 0

    @torch.no_grad()
    def collect(self) -> tuple[Rollout, list[Episode]]:
        """Return a rollout, and the counted episodes that ended in it."""
        agent, device, (step_count, num_envs) = self._agent, self._agent.device, self._shape
        observations = np.empty((step_count + 1, num_envs, agent.spaces.packed_size), agent.spaces.packed_dtype)
        next_observations, rewards = np.empty_like(observations[1:]), np.empty(self._shape)
        terminated, done, is_exploring = (np.empty(self._shape, bool) for _ in range(3))
        option_noise = agent.sample_option_noise(self._shape, self._generators["option"])
        action_noise = agent.sample_action_noise(self._shape, self._generators["action"])
        observations[0], encoded, decisions, episodes = self._observation, [], [], []
        inputs = zip(torch.from_numpy(observations), option_noise, action_noise, strict=False)
        for t, (observation, *noise) in enumerate(inputs):
            encoded.append(agent.encode(observation.to(device)))
            action, option, stopped, is_exploring[t] = self._decide(encoded[-1], *noise)
            decisions.append((self._option, stopped, option, action))
            self._option = option
            observations[t + 1], rewards[t], terminated[t], ended, done[t], info = self._step_envs(action)
            next_observations[t] = observations[t + 1]
            if np.count_nonzero(done[t]):
                for index in np.flatnonzero(ended):
                    next_observations[t, index] = self._flatten(info["final_obs"][index])
                if (is_cut := done[t] & ~ended).any():
                    reset_observations = self.envs.reset(options={"reset_mask": is_cut})[0]
                    observations[t + 1, is_cut] = self._flatten(reset_observations)[is_cut]
                episodes += self._end_episodes(ended, done[t], info)
        self._observation = observations[-1].copy()

        check_magnitudes(rewards.ravel(), f"{self.task.name} returned a reward")
        vectors = agent.spaces.select_vectors(observations.reshape(-1, observations.shape[-1]))
        check_magnitudes(vectors, f"{self.task.name} returned an observation")
        raw_reward = torch.from_numpy(rewards.astype(np.float32)).to(device)
        if agent.spec.normalize.rewards:
            rewards = self.reward_normalizer.normalize(rewards, done)
        arrays = observations[:-1], next_observations, rewards.astype(np.float32), terminated, done
        packed, packed_next, reward, is_terminal, is_done = (torch.from_numpy(array).to(device) for array in arrays)
        raw, raw_next, successors = packed, packed_next, SuccessorIndex.from_done(is_done)
        if agent.encoder is not None:  # acting has encoded all but the successors at the boundaries
            raw, boundary = torch.stack(encoded), agent.encoder(packed_next.flatten(0, 1)[successors.boundary_steps])
            raw_next = torch.cat([raw.flatten(0, 1), boundary])[successors.rows].view_as(raw)
        steps = Steps(agent.normalizer(raw), *map(torch.stack, zip(*decisions, strict=True)))
        rollout = Rollout(steps, reward, is_terminal, is_done, agent.normalizer(raw_next), raw, raw_next, successors)
        scale = raw_reward.new_tensor(self.reward_normalizer.get_bounded_scale())
        exploring = None if self._explorer is None else torch.from_numpy(is_exploring).to(device)
        rollout = rollout._replace(packed_observation=packed, packed_next_observation=packed_next)
        return rollout._replace(raw_reward=raw_reward, reward_scale=scale, is_exploring=exploring), episodes

    @torch.no_grad()
    def finish_episodes(self) -> list[Episode]:
        """Run the counted episodes in progress to their ends, without recording their transitions.

        The environments and `steps` are then restored, so that the run can be extended as if this had not happened.
        """
        agent, tracker, batch_shape = self._agent, self.tracker, (self.envs.num_envs,)
        active = tracker.is_counted & (tracker.lengths > 0)
        if not (tracker.has_variable_length and active.any()):  # with a fixed length, omitting them is unbiased
            return []
        env_state, tracker_state, option, steps = self.envs.get_state(), tracker.state_dict(), self._option, self.steps
        tracker_state["counted"] &= ~active
        tracker.cutoffs[:] = self.envs.episode_limit or MAX_UNLIMITED_EPISODE_STEPS
        generator = self._make_generator(f"last episodes from step {steps}")
        observation, explorer, episodes = self._observation, deepcopy(self._explorer), []
        while active.any():
            noise = agent.sample_option_noise(batch_shape, generator), agent.sample_action_noise(batch_shape, generator)
            encoded = agent.encode(torch.from_numpy(observation).to(agent.device))
            action, self._option, *_ = self._decide(encoded, *noise)
            observation, _, _, ended, done, info = self._step_envs(action, active)
            if (done := done & active).any():
                episodes += self._end_episodes(ended & active, done, info)
                active = active & ~done
        check_magnitudes(np.array([episode.reward for episode in episodes]), f"{self.task.name} returned a reward")
        tracker.load_state_dict(tracker_state)
        self._option, self.steps, self._explorer = option, steps, explorer
        if env_state is not None:
            self.envs.set_state(env_state)
        return episodes

    def _make_generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(derive_seed(self._agent.spec.seed, purpose))

    def _decide(self, observation: Tensor, option_noise: Tensor, action_noise: Tensor) -> tuple[Any, ...]:
        """Return the action, the option, whether the previous one terminated, and whether the action was replaced."""
        if self._explorer is None:
            return *self._act(observation, self._option, option_noise, action_noise), False
        option_noise = self._explorer.replace_option_noise(option_noise, self._option)
        action, option, stopped = self._act(observation, self._option, option_noise, action_noise)
        action, is_replaced = self._explorer.replace_actions(action)
        return action, option, stopped, is_replaced

    def _step_envs(self, action: Tensor, active: NDArray[np.bool_] | None = None) -> tuple[Any, ...]:
        """Return the observations, rewards, `terminated`, `ended`, `done` (ended or at a cutoff) and the info."""
        env_actions = self._agent.spaces.to_env_actions(action.cpu().numpy())
        observations, rewards, terminated, truncated, info = self.envs.step(env_actions, active)
        self.steps += len(rewards) * self.task.action_repeat
        ended = terminated | truncated
        done = ended | self.tracker.add_step(rewards, ended, info)
        if self._explorer is not None:
            self._explorer.observe_step(rewards, done)
        return self._flatten(observations), rewards, terminated, ended, done, info

    def _end_episodes(self, ended: NDArray[np.bool_], done: NDArray[np.bool_], info: dict[str, Any]) -> list[Episode]:
        final_info = info.get("final_info", {})
        if self.task.action_repeat > 1 and ended.any():
            skipped_steps = self.task.action_repeat - final_info[REPEAT_COUNT_KEY][ended]
            self.tracker.lengths[ended] -= skipped_steps
            self.steps -= int(skipped_steps.sum())
        if isinstance(diverged := final_info.get("diverged"), np.ndarray) and diverged.dtype == bool:
            self.diverged_count += int(np.count_nonzero(diverged[ended]))
        self._option = self._option.masked_fill(torch.from_numpy(done).to(self._agent.device), DUMMY_OPTION)
        return self.tracker.end_episodes(ended, done, info, self.steps)

    def _flatten(self, observations: Any) -> NDArray[Any]:
        flat = self._agent.spaces.flatten(observations)
        vectors = self._agent.spaces.select_vectors(flat)
        if np.count_nonzero(np.isfinite(vectors)) < vectors.size:
            raise NonFiniteError(f"{self.task.name} returned an observation that is not finite")
        return flat

    def state_dict(self) -> dict[str, Any]:
        episodes = {"observation": self._observation, "discounted": self.reward_normalizer.discounted_returns}
        return {
            "generators": {name: generator.get_state() for name, generator in self._generators.items()},
            "return_moments": self.reward_normalizer.moments.state_dict(),
            "max_return": self.reward_normalizer.max_return,
            "diverged": self.diverged_count,
            "option": self._option,
            "explorer": self._explorer and self._explorer.state_dict(),
            "episodes": episodes | self.tracker.state_dict(),
        }

    def load_reward_statistics(self, state: Mapping[str, Any]) -> None:
        self.reward_normalizer.moments.load_state_dict(state["return_moments"])
        self.reward_normalizer.max_return = state["max_return"]

    def load_state_dict(self, state: Mapping[str, Any], env_state: Any) -> None:
        """Call after `start_task`. If `env_state` is None, the episodes that it started are kept."""
        for name, generator in self._generators.items():
            generator.set_state(state["generators"][name])
        self.load_reward_statistics(state)
        self.diverged_count = state["diverged"]
        if self._explorer is not None:
            self._explorer.load_state_dict(state["explorer"])
        self.tracker.has_variable_length = state["episodes"]["variable"]
        if env_state is not None:
            self.envs.set_state(env_state)
            self.tracker.load_state_dict(state["episodes"])
            self._option = state["option"].to(self._agent.device)
            self._observation = state["episodes"]["observation"].numpy()
            self.reward_normalizer.discounted_returns = state["episodes"]["discounted"].numpy()
