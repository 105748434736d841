"""A replay buffer of raw transitions, in which each observation is stored once."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dac.data.rollout import DUMMY_OPTION, Rollout


class Slots(NamedTuple):
    """The buffer's tensors, each [envs * slots, ...]. Each environment has a ring of consecutive slots.

    A transition's successor is the observation in the next slot. After a truncation, and after the newest
    transition, that slot holds only an observation.

    Attributes:
        observation: As `Spaces.flatten` returns it.
        action: As the policy returns it.
        reward: Not normalised.
        previous_option: DUMMY_OPTION at an episode's first step.
        option: The active option.
        terminated: Whether the successor is terminal.
        is_transition: False for a slot that is empty or holds only an observation.
        is_exploring: Whether exploration replaced the option's action.
    """

    observation: Tensor
    action: Tensor
    reward: Tensor
    previous_option: Tensor
    option: Tensor
    terminated: Tensor
    is_transition: Tensor
    is_exploring: Tensor


class ReplayBatch(NamedTuple):
    """N-step transitions, each [batch, ...].

    Attributes:
        observation: The first state, not normalised. An agent receives an image as its encoder's features.
        previous_option: The option before it.
        option: The option whose values this row trains.
        action: The first action.
        reward: The discounted sum of the n normalised rewards.
        discount: gamma ** n, or 0 if the episode terminated.
        next_observation: The state after n steps, not normalised.
    """

    observation: Tensor
    previous_option: Tensor
    option: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensor


class ReplayBuffer:
    """Holds the last `size` slots, on `device`. `action_size` is None for discrete actions.

    Attributes:
        cursors: [envs], the number of slots that each environment has filled since the start, on the CPU.
        first_positions: [envs], the number of slots that each environment has discarded since the start.
    """

    def __init__(
        self,
        size: int,
        num_envs: int,
        observation_size: int,
        action_size: int | None,
        device: torch.device,
        observation_dtype: torch.dtype = torch.float32,
    ) -> None:
        self.ring_size, self._device = size // num_envs, device
        self.cursors = torch.zeros(num_envs, dtype=torch.int64)
        self.first_positions = torch.zeros_like(self.cursors)
        self._offsets = self.ring_size * torch.arange(num_envs)
        action = (torch.int64, ()) if action_size is None else (torch.float32, (action_size,))
        layouts = (observation_dtype, (observation_size,)), action, (torch.float32, ()), *[(torch.int16, ())] * 2
        self.slots = Slots(
            *(
                torch.zeros(num_envs * self.ring_size, *shape, dtype=dtype, device=device)
                for dtype, shape in (*layouts, *[(torch.bool, ())] * 3)
            )
        )

    @staticmethod
    def get_slot_bytes(observation_bytes: int, action_size: int | None) -> int:
        return observation_bytes + 4 * ((action_size or 2) + 1) + 2 * 2 + 3

    def __len__(self) -> int:
        return int(self.cursors.clamp(max=self.ring_size).sum())

    def add(self, rollout: Rollout) -> None:
        steps, slots = rollout.steps, self.slots
        assert rollout.packed_next_observation is not None
        last_terminated = slots.terminated[self._to_indices(self.cursors - 1)]
        follows_termination = torch.cat([last_terminated[None], rollout.terminated[:-1]])
        follows_truncation = (steps.previous_option == DUMMY_OPTION) & ~follows_termination
        positions = self.cursors - 1 + (1 + follows_truncation.cpu()).cumsum(0)
        self.cursors = positions[-1] + 1
        indices, next_indices = self._to_indices(positions).flatten(), self._to_indices(positions + 1).flatten()
        slots.observation.index_copy_(0, next_indices, rollout.packed_next_observation.flatten(0, 1))
        slots.is_transition.index_fill_(0, next_indices, False)
        is_exploring = torch.zeros_like(rollout.done) if rollout.is_exploring is None else rollout.is_exploring
        values: Any = rollout.packed_observation, steps.action, rollout.raw_reward, steps.previous_option, steps.option
        flags = rollout.terminated, torch.ones_like(rollout.done), is_exploring
        for tensor, value in zip(slots, (*values, *flags), strict=True):
            tensor.index_copy_(0, indices, value.flatten(0, 1).to(tensor.dtype))

    def get_sizes(self) -> Tensor:
        """Return the number of slots that can be sampled in each environment's ring."""
        return (self.cursors - self.first_positions).clamp(max=self.ring_size - 1)

    def discard_older_slots(self, max_age: int) -> None:
        self.first_positions = self.cursors - max_age

    def sample_indices(
        self, count: int, half_life: int | None, generator: torch.Generator, min_age: int = 0, max_age: int = 2**62
    ) -> Tensor:
        """Return `count` transitions' indices. A probability halves for each `half_life` newer transitions.

        An age is the number of newer slots in the same ring, and lies in [`min_age`, `max_age`).
        """
        envs = torch.randint(len(self.cursors), (count,), generator=generator)
        cursors, uniform = self.cursors[envs], torch.rand(count, generator=generator, dtype=torch.float64)
        sizes = self.get_sizes()[envs].clamp(max=max_age) - min_age
        if half_life is None:
            ages = uniform * sizes
        else:  # the inverse distribution function of an exponential that is truncated at `sizes`
            rate = math.log(2) * len(self.cursors) / half_life
            ages = -(uniform * (-rate * sizes.double()).expm1()).log1p() / rate
        indices = ((cursors - 1 - min_age - ages.long()) % self.ring_size + self._offsets[envs]).to(self._device)
        is_invalid = ~self.slots.is_transition[indices]
        if invalid_count := int(is_invalid.sum()):
            indices[is_invalid] = self.sample_indices(invalid_count, half_life, generator, min_age, max_age)
        return indices

    def get_newest_indices(self, slot_count: int, max_count: int, generator: torch.Generator) -> Tensor:
        """Return the last `slot_count` slots of each ring, or a random subset of `max_count` of them, on the CPU."""
        positions = self.cursors - 1 - torch.arange(min(slot_count, self.ring_size - 1))[:, None]
        indices = self._to_indices(positions).flatten().cpu()
        return indices[torch.randperm(len(indices), generator=generator)[:max_count]]

    def select_transitions(self, indices: Tensor) -> Tensor:
        """Return those of `indices`, on the CPU, whose slots hold a transition."""
        return indices[self.slots.is_transition[indices.to(self._device)].cpu()]

    def is_discarded(self, indices: Tensor) -> Tensor:
        """Return whether each of `indices`, on the CPU, is older than `discard_older_slots` allowed."""
        envs = indices // self.ring_size
        return (self.cursors[envs] - 1 - indices) % self.ring_size >= self.get_sizes()[envs]

    def export_slots(self, start_cursors: Tensor) -> dict[str, Any]:
        """Return what `import_slots` requires to update a copy whose cursors are `start_cursors`."""
        starts = start_cursors.maximum(self.cursors - self.ring_size + 1)
        positions = starts + torch.arange(int((self.cursors - starts).max()) + 1)[:, None]
        indices = self._to_indices(positions)[(positions <= self.cursors).to(self._device)]
        slots = [tensor[indices] for tensor in self.slots]
        return {"cursors": self.cursors, "first_positions": self.first_positions, "indices": indices, "slots": slots}

    def import_slots(self, exported: dict[str, Any]) -> None:
        self.cursors, self.first_positions = exported["cursors"], exported["first_positions"]
        indices = exported["indices"].to(self._device)
        for tensor, values in zip(self.slots, exported["slots"], strict=True):
            tensor.index_copy_(0, indices, values.to(self._device))

    def _to_indices(self, positions: Tensor) -> Tensor:
        return (positions % self.ring_size + self._offsets).to(self._device)


def gather_batch(
    slots: Slots, ring_size: int, indices: Tensor, option: Tensor, reward: Tensor, gamma: float
) -> ReplayBatch:
    """Return the transitions at `indices` [batch], for training `option` [batch]. A pure function.

    Given its action, a transition is independent of the option, so its first step trains any option. The return
    continues only while `option` was the one that acted, and within the episode.

    Args:
        slots: The buffer's tensors.
        ring_size: The number of slots of each environment.
        indices: From `sample_indices`.
        option: The option of each row.
        reward: [batch, n], the normalised rewards at `get_window(indices, ring_size, n)`.
        gamma: The discount.
    """
    window = get_window(indices, ring_size, reward.shape[1] + 1)
    total, discount, last = reward[:, 0], gamma * ~slots.terminated[indices], window[:, 1]
    is_continuing = torch.ones_like(discount, dtype=torch.bool)
    for step in range(1, reward.shape[1]):
        index = window[:, step]
        is_same_option = (slots.option[index] == option) & ~slots.is_exploring[index]
        is_continuing = is_continuing & (discount > 0) & slots.is_transition[index] & is_same_option
        total = torch.where(is_continuing, total + discount * reward[:, step], total)
        discount = torch.where(is_continuing, discount * gamma * ~slots.terminated[index], discount)
        last = torch.where(is_continuing, window[:, step + 1], last)
    first = (
        slots.observation.index_select(0, indices),
        slots.previous_option[indices].long(),
        option,
        slots.action[indices],
    )
    return ReplayBatch(*first, total, discount, slots.observation.index_select(0, last))


def find_successors(slots: Slots, ring_size: int, indices: Tensor, lag: int) -> Tensor:
    """Return the slots of the states `lag` steps after `indices`, or of their episodes' last stored states."""
    window = get_window(indices, ring_size, lag + 1)
    has_successor = slots.is_transition[window[:, :-1]] & ~slots.terminated[window[:, :-1]]
    return window.gather(1, has_successor.cumprod(1).sum(1, keepdim=True))[:, 0]


def get_window(indices: Tensor, ring_size: int, length: int) -> Tensor:
    """Return [batch, length]: each of `indices`, and the slots that follow it in its ring."""
    positions = indices[:, None] % ring_size
    return indices[:, None] - positions + (positions + torch.arange(length, device=indices.device)) % ring_size
