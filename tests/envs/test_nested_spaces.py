import pytest
import torch
from gymnasium import spaces as gym_spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.envs.spaces import Spaces
from dac.inference.policy import NeuralPolicy
from dac.networks.distributions import Categorical, OneHotProduct
from tests.support import ECHO, NEURAL_AGENTS, make_config, make_sac_config, train_in_memory

LEAVES = st.sampled_from(
    [Box(-1, 1, (2, 1)), Discrete(3, start=-2), MultiBinary((2, 2)), MultiDiscrete([[2], [3]], start=[[1], [-1]])]
)
NESTED_SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(Dict)
    ),
    max_leaves=6,
)


@given(NESTED_SPACES, st.integers(0, 100))
def test_any_nesting_flattens_as_in_gymnasium_and_round_trips(space, seed):
    space.seed(seed)
    spaces, observation = Spaces.from_dict(Spaces(space, Discrete(2)).to_dict()), space.sample()
    assert spaces.observation == space and not spaces.is_batch(observation)
    assert spaces.flatten(observation).tolist() == [gym_spaces.flatten(space, observation).tolist()]


def test_one_hot_product_matches_independent_categoricals():
    generator, masks = torch.Generator().manual_seed(0), torch.tensor([0, 0, 0, 1, 1]) == torch.arange(2)[:, None]
    logits = torch.randn(5, generator=generator)
    policy, parts = (
        OneHotProduct.from_logits(logits, masks),
        [torch.distributions.Categorical(logits=x) for x in logits.split(3)],
    )
    samples = policy.sample(Categorical.sample_noise((20_000, 5), generator))
    torch.testing.assert_close(samples.mean(0), torch.cat([part.probs for part in parts]), atol=0.01, rtol=0)
    torch.testing.assert_close(policy.entropy(), sum(part.entropy() for part in parts))
    expected = sum(part.log_prob(x.argmax(1)) for part, x in zip(parts, samples.split(3, 1), strict=True))
    torch.testing.assert_close(policy.log_prob(samples), expected)


@pytest.mark.parametrize(("algo", "actions"), [("ppo", "binary"), ("sac", "multi")])
def test_learns_with_nested_observations_and_factored_actions(algo, actions):
    env_kwargs = {"observations": "tuple", "actions": actions}
    config = make_config(env_kwargs=env_kwargs, steps=2048, algo={"learning_rate": 0.01, "gamma": 0.5})
    if algo == "sac":
        fast = {"learning_rate": 0.01, "gamma": 0.5, "gradient_steps": 8, "tau": 0.2}
        config = make_sac_config(env_kwargs=env_kwargs, steps=1024, algo=fast, exploration="repeat")
    policy = NeuralPolicy(train_in_memory(config).agent)
    assert dac.evaluate(policy, ECHO, 20, env_kwargs=env_kwargs).mean() > 9


@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_each_agent_updates_its_factored_policy(agent):
    trainer = train_in_memory(make_config(agent=agent, env_kwargs={"actions": "multi"}, steps=64))
    assert trainer.agent.options.net.head.bias.view(-1, 5).all(1).any()
