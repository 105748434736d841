import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal

import dac
from dac.envs.spaces import Spaces
from dac.networks.distributions import Gaussian
from dac.networks.heads import Critic, IntraOptionPolicies

CLIPPED = torch.tensor([True])


def get_midpoints(low, high, count):
    edges = torch.linspace(low, high, count + 1, dtype=torch.float64)
    return (edges[1:] + edges[:-1])[:, None] / 2, (high - low) / count


@given(st.floats(-3, 3), st.floats(-2, 1))
def test_clipped_gaussian_probabilities_sum_to_one(mean, log_std):
    policy = Gaussian(*torch.tensor([[mean], [log_std]]).double(), clipped=CLIPPED)
    inside, width = get_midpoints(-1, 1, 2000)
    tails = policy.log_prob(torch.tensor([[-1.5], [7.0]]).double()).exp()
    assert (policy.log_prob(inside).exp().sum() * width + tails.sum()).item() == pytest.approx(1, abs=1e-5)


@given(st.floats(-1.5, 1.5), st.floats(-0.7, 0.5))
def test_clipping_preserves_gradient_mean_and_reduces_variance(mean, log_std):
    parameters = torch.tensor([[mean], [log_std]], dtype=torch.float64, requires_grad=True)
    actions, width = get_midpoints(-12, 12, 12_000)
    probability = Normal(parameters[0], parameters[1].exp()).log_prob(actions).exp() * width
    reward = 2 + (2 * actions.clamp(-1, 1)).sin()
    (exact,) = torch.autograd.grad((probability * reward).sum(), parameters)
    squares = []
    for clipped in CLIPPED, None:
        copies = parameters.detach()[:, None].repeat(1, len(actions), 1).requires_grad_()
        (scores,) = torch.autograd.grad(Gaussian(*copies, clipped=clipped).log_prob(actions).sum(), copies)
        torch.testing.assert_close((probability * reward * scores).sum(1), exact, atol=1e-4, rtol=0)
        squares.append((probability * (reward * scores).square()).sum(1))
    assert (squares[0] < squares[1]).all()


def test_distant_tail_has_finite_gradient():
    mean = torch.tensor([[-50.0], [50.0]], requires_grad=True)
    log_prob = Gaussian(mean, torch.tensor([-5.0]), clipped=CLIPPED).log_prob(torch.tensor([2.0]))
    assert log_prob.isfinite().all() and torch.autograd.grad(log_prob.sum(), mean)[0].isfinite().all()


def test_only_entries_with_two_bounds_count_as_clipped():
    spaces = Spaces(Box(-1, 1, (1,)), Box(np.float32([0, 0, -np.inf]), np.float32([5, np.inf, np.inf])))
    policy = IntraOptionPolicies(spaces, [1], dac.Network())(torch.zeros(1, 1), torch.tensor([0]))
    near, further = 2 * torch.eye(3), 3 * torch.eye(3)
    is_clipped = (spaces.to_env_actions(near.numpy()) == spaces.to_env_actions(further.numpy())).all(1)
    assert (policy.log_prob(near) == policy.log_prob(further)).tolist() == is_clipped.tolist() == [True, False, False]


@pytest.mark.parametrize(("scale", "shared"), [(0.4, True), (1.0, False)])
def test_option_value_scale_couples_critic_outputs(scale, shared):
    critic, state = Critic(2, 3, dac.Network(hidden=[], option_value_scale=scale)), torch.ones(1, 2)
    before = critic(state)[0]
    before[0].backward()
    torch.optim.SGD(critic.parameters(), 0.1).step()
    own, *others = (before - critic(state)[0]).tolist()
    assert all(other < own and (other > 1e-6) == shared for other in others)
