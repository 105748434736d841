import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dac.data.reward_change import have_conflict


def has_conflict(old_reward, new_reward, seed, shift=0.0, scale=1.0):
    """The reward functions take a sample's inputs [count, 6], and standard normal noise [count]."""
    generator = torch.Generator().manual_seed(seed)
    inputs, noise = torch.randn(2, 1024, 6, generator=generator), torch.randn(2, 1024, generator=generator)
    inputs[1] += shift
    rewards = torch.stack([old_reward(inputs[0], noise[0]), new_reward(inputs[1], noise[1])])
    return have_conflict(inputs, scale * rewards.float(), generator)


@pytest.mark.parametrize(
    "reward",
    [
        lambda inputs, noise: inputs[:, 0],
        lambda inputs, noise: (3 * inputs[:, 0] * inputs[:, 1]).sin(),
        lambda inputs, noise: inputs[:, 0] > 2.5,
        lambda inputs, noise: inputs[:, 0] < 0,
        lambda inputs, noise: (inputs[:, 0] < 0) & (noise > -1),
        lambda inputs, noise: inputs[:, 0] + noise,
        lambda inputs, noise: noise > 0,
        lambda inputs, noise: torch.ones_like(noise),
    ],
    ids=["linear", "unlearnable", "sparse", "abandoned", "unreliable", "noisy", "random", "constant"],
)
@given(seed=st.integers(0, 999), shift=st.floats(0, 5))
def test_one_reward_function_has_no_conflict_however_the_states_shift(reward, seed, shift):
    assert not has_conflict(reward, reward, seed, shift)


@given(st.integers(0, 999), st.sampled_from([1e-3, 1, 1e4]))
def test_reversed_reward_is_a_conflict_at_any_scale(seed, scale):
    assert has_conflict(
        lambda inputs, _: inputs[:, 0].relu(), lambda inputs, _: inputs[:, 0].neg().relu(), seed, 0, scale
    )


@given(st.integers(0, 999))
def test_moved_goal_is_a_conflict_though_most_transitions_agree(seed):
    assert has_conflict(lambda inputs, _: inputs[:, 0] > 0.5, lambda inputs, _: inputs[:, 0] < -2, seed)


@given(st.integers(0, 999))
def test_resting_just_outside_the_goal_is_no_conflict(seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(2, 1024, 6, generator=generator)
    inputs[1] = inputs[0, inputs[0, :, 0].argmax()]
    inputs[1, :, 0] += 0.01
    assert not have_conflict(inputs, ((inputs[..., 0] > 0.5) & (inputs[..., 0] < inputs[1, 0, 0])).float(), generator)
