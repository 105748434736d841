"""The replay buffer, against a list of the same transitions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dac.data.replay import ReplayBuffer, gather_batch, get_window
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps

NUM_ENVS, ROLLOUT_LENGTH, GAMMA = 2, 4, 0.5
CPU = torch.device("cpu")


def make_rollouts(rollout_count, end_probability, seed):
    """Transition k has observation k and reward k. A truncated episode's last observation is k + 0.5."""
    generator, shape = torch.Generator().manual_seed(seed), (rollout_count * ROLLOUT_LENGTH, NUM_ENVS)
    done = torch.rand(shape, generator=generator) < end_probability
    terminated = done & (torch.rand(shape, generator=generator) < 0.5)
    option = (torch.rand(shape, generator=generator) < 0.2).long()
    is_exploring = torch.rand(shape, generator=generator) < 0.1
    is_first = torch.cat([torch.ones_like(done[:1]), done[:-1]])
    number = torch.arange(done.numel()).view(shape).float()
    state, successor = number[..., None], torch.where(done, number + 0.5, number + NUM_ENVS)[..., None]
    steps = Steps(state, option.roll(1, 0).masked_fill(is_first, DUMMY_OPTION), done, option, -state)
    full_rollout = Rollout(
        steps,
        number,
        terminated,
        done,
        successor,
        state,
        successor,
        None,
        None,
        number,
        None,
        is_exploring,
        state,
        successor,
    )
    parts = [slice(start, start + ROLLOUT_LENGTH) for start in range(0, len(done), ROLLOUT_LENGTH)]
    return full_rollout, [
        Rollout(Steps(*(x[part] for x in steps)), *(None if x is None else x[part] for x in full_rollout[1:]))
        for part in parts
    ]


@given(st.integers(1, 12), st.floats(0, 1), st.integers(1, 4), st.integers(28, 90), st.integers(0, 99))
def test_samples_are_the_n_step_transitions_of_the_rollouts(rollout_count, end_probability, n_steps, size, seed):
    full_rollout, rollouts = make_rollouts(rollout_count, end_probability, seed)
    buffer = ReplayBuffer(size, NUM_ENVS, 1, 1, CPU)
    for rollout in rollouts:
        buffer.add(rollout)
    indices = buffer.sample_indices(40, None, torch.Generator().manual_seed(0))
    rewards, options = buffer.slots.reward[get_window(indices, buffer.ring_size, n_steps)], torch.arange(40) % 2
    for row in zip(*gather_batch(buffer.slots, buffer.ring_size, indices, options, rewards, GAMMA), strict=True):
        observation, previous_option, option, action, reward, discount, next_observation = row
        first, env = divmod(int(observation), NUM_ENVS)
        assert action == -observation and previous_option == full_rollout.steps.previous_option[first, env]
        last = first
        while last - first + 1 < n_steps and last + 1 < len(full_rollout.done) and not full_rollout.done[last, env]:
            if full_rollout.steps.option[last + 1, env] != option or full_rollout.is_exploring[last + 1, env]:
                break
            last += 1
        assert reward == sum(GAMMA**k * r for k, r in enumerate(full_rollout.reward[first : last + 1, env]))
        if full_rollout.terminated[last, env]:
            assert discount == 0
        else:
            assert (
                discount == GAMMA ** (last - first + 1) and next_observation == full_rollout.next_observation[last, env]
            )


@pytest.mark.parametrize(("half_life", "expected_ratio"), [(None, 1), (100, 2), (50, 4)])
def test_sampling_probability_halves_with_each_half_life(half_life, expected_ratio):
    buffer = ReplayBuffer(1000, NUM_ENVS, 1, 1, CPU)
    for rollout in make_rollouts(25, 0.02, 0)[1]:
        buffer.add(rollout)
    numbers = buffer.slots.reward[buffer.sample_indices(200_000, half_life, torch.Generator().manual_seed(0))]
    assert len(numbers.unique()) == 200
    assert (numbers >= 100).sum() / (numbers < 100).sum() == pytest.approx(expected_ratio, rel=0.06)


@given(st.lists(st.booleans(), min_size=1, max_size=20), st.floats(0, 1))
def test_exported_slots_restore_the_buffer(exports, end_probability):
    buffer, restored = (ReplayBuffer(40, NUM_ENVS, 1, 1, CPU) for _ in range(2))
    for rollout, should_export in zip(make_rollouts(len(exports), end_probability, 0)[1], exports, strict=True):
        buffer.add(rollout)
        if should_export:
            restored.import_slots(buffer.export_slots(restored.cursors))
            torch.testing.assert_close((restored.slots, restored.cursors), (buffer.slots, buffer.cursors))


def test_memory_estimate_is_the_allocated_size():
    for action_size in None, 3:
        slots = ReplayBuffer(100, NUM_ENVS, 7, action_size, CPU).slots
        assert sum(tensor.nbytes for tensor in slots) == 100 * ReplayBuffer.get_slot_bytes(4 * 7, action_size)


def test_discarded_slots_are_not_sampled_even_from_an_imported_copy():
    buffer, copy = (ReplayBuffer(1000, NUM_ENVS, 1, 1, CPU) for _ in range(2))
    for index, rollout in enumerate(make_rollouts(10, 0, 0)[1]):
        buffer.add(rollout)
        if index == 7:
            buffer.discard_older_slots(ROLLOUT_LENGTH)
    copy.import_slots(buffer.export_slots(copy.cursors))
    numbers = copy.slots.reward[copy.sample_indices(2000, 100, torch.Generator().manual_seed(0))]
    assert numbers.unique().tolist() == list(range(7 * ROLLOUT_LENGTH * NUM_ENVS, 80))
