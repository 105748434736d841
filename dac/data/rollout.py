"""A batch of experience in time order."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

DUMMY_OPTION = -1  # the previous option at an episode's first step


class Steps(NamedTuple):
    """The agent's inputs and decisions. All tensors have the same leading axes.

    Attributes:
        observation: [..., observation_size], normalised as it was for acting.
        previous_option: DUMMY_OPTION at an episode's first step.
        stopped: Whether the previous option terminated, even if it was selected again.
        option: The active option.
        action: [..., action_size] before scaling and clipping, or the index of a discrete action.
    """

    observation: Tensor
    previous_option: Tensor
    stopped: Tensor
    option: Tensor
    action: Tensor

    def flatten(self) -> Steps:
        """Merge the time and environment axes."""
        return Steps(*(field.flatten(0, 1) for field in self))


class SuccessorIndex(NamedTuple):
    """Locates each step's successor, so that a network evaluates each distinct state once.

    Attributes:
        boundary_steps: The flat indices of the steps whose successor is not the next row's state, padded to
            `get_padded_count`.
        rows: For each step, its successor's index in the states followed by the successors of `boundary_steps`.
    """

    boundary_steps: Tensor
    rows: Tensor

    @classmethod
    def from_done(cls, done: Tensor) -> SuccessorIndex:
        step_count, num_envs = done.numel(), done.shape[1]
        is_boundary = done.clone()
        is_boundary[-1] = True
        boundary_steps = is_boundary.flatten().nonzero()[:, 0]
        rows = torch.arange(num_envs, step_count + num_envs, device=done.device)
        boundary_rows = torch.arange(step_count, step_count + len(boundary_steps), device=done.device)
        rows.index_copy_(0, boundary_steps, boundary_rows)
        return cls(pad(boundary_steps, (0, max(0, cls.get_padded_count(done) - len(boundary_steps)))), rows)

    @staticmethod
    def get_padded_count(done: Tensor) -> int:
        return done.shape[1] + max(16, done.numel() // 16)


class Rollout(NamedTuple):
    """Transitions of parallel environments. Every tensor is [time, envs, ...].

    Attributes:
        steps: The agent's inputs and decisions.
        reward: In normalised units.
        terminated: Whether the successor is terminal.
        done: Whether the episode terminated or was truncated, so that the next row belongs to another episode.
        next_observation: The true successor, also where the episode ended, normalised.
        raw_observation: Flattened, but not normalised. An image is its encoder's features.
        raw_next_observation: The same for the successor.
        successors: The index that `evaluate` uses.
        intrinsic_reward: None until the agent has computed one.
        raw_reward: The environment's reward.
        reward_scale: The scalar that normalises `raw_reward`, before clipping.
        is_exploring: Where `exploration` replaced the action, or None without it.
        packed_observation: As `Spaces.flatten` returns it: `raw_observation`, or with images, uint8.
        packed_next_observation: The same for the successor.
    """

    steps: Steps
    reward: Tensor
    terminated: Tensor
    done: Tensor
    next_observation: Tensor
    raw_observation: Tensor
    raw_next_observation: Tensor
    successors: SuccessorIndex
    intrinsic_reward: Tensor | None = None
    raw_reward: Tensor | None = None
    reward_scale: Tensor | None = None
    is_exploring: Tensor | None = None
    packed_observation: Tensor | None = None
    packed_next_observation: Tensor | None = None

    def evaluate(self, network: Callable[[Tensor], Tensor], raw: bool = False) -> tuple[Tensor, Tensor]:
        """Return `network`'s outputs at each step's state and at its successor, both [time, envs, ...].

        Args:
            network: A function of observations [batch, observation_size].
            raw: Whether it takes raw observations instead of normalised ones.
        """
        states = self.raw_observation if raw else self.steps.observation
        next_states = self.raw_next_observation if raw else self.next_observation
        boundary_states = next_states.flatten(0, 1).index_select(0, self.successors.boundary_steps)
        outputs = network(torch.cat([states.flatten(0, 1), boundary_states]))
        current, successor = outputs[: self.done.numel()], outputs.index_select(0, self.successors.rows)
        return current.unflatten(0, self.done.shape), successor.unflatten(0, self.done.shape)

    @property
    def has_static_shapes(self) -> bool:
        """Whether the episode ends fit in the padding, as a compiled function requires."""
        return len(self.successors.boundary_steps) == SuccessorIndex.get_padded_count(self.done)
