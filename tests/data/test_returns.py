import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.data.returns import compute_gae, compute_n_step_returns, standardize


def test_gae_matches_worked_example():
    reward, value, next_value = torch.tensor([[1.0, 2, 3, 4], [1, 1, 1, 1], [1, 10, 10, 2]])
    terminated, done = torch.tensor([[0, 0, 1, 0], [0, 1, 1, 0]]).bool()
    assert compute_gae(reward, value, next_value, terminated, done, 0.5, 0.5).tolist() == [2, 6, 2, 4]


@given(st.lists(st.sampled_from(["continues", "continues", "truncated", "terminated"]), min_size=1, max_size=70))
def test_gae_with_lambda_one_equals_n_step_return_minus_value(endings):
    reward, value, final = torch.randn(3, len(endings), generator=torch.Generator().manual_seed(0)).double()
    terminated, done = torch.tensor([(e == "terminated", e != "continues") for e in endings]).T
    next_value = torch.where(done, final, value.roll(-1))
    returns = compute_n_step_returns(reward, next_value, terminated, done, 0.9)
    torch.testing.assert_close(compute_gae(reward, value, next_value, terminated, done, 0.9, 1) + value, returns)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gradient"), [(1.1, 2, -2.2), (1.3, 2, 0), (1.3, -2, 2.6), (0.7, -2, 0), (0.7, 2, -1.4)]
)
def test_ppo_gradient_is_zero_only_beyond_clip_range(ratio, advantage, gradient):
    log_prob, zero = torch.tensor([ratio]).log().requires_grad_(), torch.zeros(1)
    dac.PPO().loss(dac.PolicyBatch(log_prob, zero, zero, zero + advantage)).backward()
    assert log_prob.grad.item() == pytest.approx(gradient)


@given(st.floats(-100, 100), st.integers(2, 3000))
def test_equal_values_standardize_to_zero(value, count):
    assert not standardize(torch.full((count,), value)).any()
