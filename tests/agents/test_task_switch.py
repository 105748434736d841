"""The defaults that keep an agent able to learn a second task."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, kl_divergence

import dac
from dac.data.returns import standardize
from dac.networks.distributions import Gaussian
from dac.networks.normalizer import AdvantageNormalizer
from tests.support import make_config, train_in_memory

NOISE = torch.randn(100, generator=torch.Generator().manual_seed(0))


@given(st.floats(-5, 5), st.floats(-3, 1), st.floats(0.2, 3))
def test_entropy_with_prior_decreases_by_the_kl_divergence(mean, log_std, prior):
    policy, maximizer = (torch.tensor([[mean], [log_std]]).double(), torch.tensor([[1.0], [prior]]).double().log())
    loss = Gaussian(*maximizer, prior).entropy() - Gaussian(*policy, prior).entropy()
    divergence = kl_divergence(Normal(policy[0], policy[1].exp()), Normal(0, prior))
    assert loss.item() == pytest.approx(divergence.item(), rel=1e-5, abs=1e-5)


def test_advantages_shrink_with_the_signal_and_recover_after_advantage_memory():
    normalize, algo = AdvantageNormalizer(), dac.PPO(advantage_memory=1000)
    stds = [normalize(scale * NOISE + 7, algo).std(correction=0).item() for scale in [1, 5, 3] + [0.03] * 200]
    assert stds[:3] == pytest.approx([1, 1, 1], abs=1e-4)
    assert stds[3] == pytest.approx(0.03 / 2.2575, rel=1e-3)
    assert stds[-1] == pytest.approx(1, abs=1e-3)


def test_zero_advantage_memory_standardizes_each_rollout():
    normalize = AdvantageNormalizer()
    for scale in 100, 0.01:
        torch.testing.assert_close(normalize(scale * NOISE, dac.PPO(advantage_memory=0)), standardize(NOISE))


@pytest.mark.parametrize(("prior_std", "is_restored"), [(1.15, True), (None, False)])
def test_prior_restores_a_saturated_mean(prior_std, is_restored):
    trainer = train_in_memory(make_config(agent="flat", network={"prior_std": prior_std}, algo={"weight_decay": 0}))
    options = trainer.agent.options
    options.net.head.bias.data.fill_(10)
    trainer.agent.advantages.usual_spread.fill_(1e9)
    for _ in range(60):
        trainer.learner.learn(trainer.collector.collect()[0], progress=-10)
    states = trainer.collector.collect()[0].steps.observation.flatten(0, 1)
    assert (options(states).mean.abs().mean().item() < 1) == is_restored


def test_max_share_limits_the_largest_option_share():
    def get_largest_share(limit):
        agent = dac.DAC(max_share=limit, deliberation_cost=0)
        trainer = train_in_memory(
            make_config(agent=agent, num_options=2, steps=64, network={"initial_termination": 0.5})
        )
        for _ in range(60):
            rollout = trainer.collector.collect()[0]
            rollout.reward.copy_(rollout.steps.option == 0)
            trainer.learner.learn(rollout, progress=0)
        steps = torch.cat([trainer.collector.collect()[0].steps.option for _ in range(20)])
        return (steps == 0).float().mean()

    assert get_largest_share(0.55) < 0.8 < get_largest_share(1.0)
