import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dac.data.rollout import DUMMY_OPTION
from dac.networks.distributions import Categorical, Gaussian
from dac.networks.kernel import OptionKernel
from dac.networks.normalizer import RunningMoments

logits = st.integers(1, 8).flatmap(lambda n: arrays(np.float32, (2, n), elements=st.floats(-500, 500, width=32)))


@given(logits)
def test_high_policy_is_normalized_with_finite_gradients(values):
    values = torch.tensor(values, requires_grad=True)
    previous = torch.arange(DUMMY_OPTION, values.shape[1])
    master, terminations = values[:, None].expand(2, len(previous), -1)
    policy = OptionKernel(master.log_softmax(-1), terminations).get_high_policy(previous)
    torch.testing.assert_close(policy.log_probs.exp().sum(-1), torch.ones(len(previous)))
    assert torch.autograd.grad(policy.log_probs.sum() + policy.entropy().sum(), values)[0].isfinite().all()


@pytest.mark.parametrize(("previous", "expected"), [(DUMMY_OPTION, [0.2, 0.8]), (0, [0.92, 0.08]), (1, [0.1, 0.9])])
def test_high_policy_uses_previous_options_termination(previous, expected):
    rows = 40_000
    kernel = OptionKernel(torch.tensor([0.2, 0.8]).log().expand(rows, 2), torch.tensor([0.1, 0.5]).logit())
    previous = torch.full((rows,), previous)
    assert kernel.get_high_policy(previous).log_probs[0].exp().tolist() == pytest.approx(expected)
    drawn, _ = kernel.sample(previous, Categorical.sample_noise((rows, 4), torch.Generator().manual_seed(0)))
    assert drawn.float().mean() == pytest.approx(expected[1], abs=0.01)


def test_distributions_match_torch():
    mean, log_std, action = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    normal = torch.distributions.Independent(torch.distributions.Normal(mean, log_std.exp()), 1)
    categorical = torch.distributions.Categorical(logits=mean)
    pairs = (
        (Gaussian(mean, log_std), normal, action),
        (Categorical(mean.log_softmax(-1)), categorical, action.argmax(-1)),
    )
    for actual, expected, value in pairs:
        torch.testing.assert_close(actual.log_prob(value), expected.log_prob(value))
        torch.testing.assert_close(actual.entropy(), expected.entropy())


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_running_moments_match_batch_moments(sizes):
    rows = 1000 + torch.randn(sum(sizes), 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    moments = RunningMoments(3)
    for batch in rows.split(sizes):
        moments.update(batch)
    torch.testing.assert_close((moments.variance, moments.mean), torch.var_mean(rows, 0, correction=0))
