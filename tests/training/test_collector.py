import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dac.data.rollout import DUMMY_OPTION, Rollout, Steps, SuccessorIndex
from tests.support import make_config, make_trainer


@pytest.fixture
def collection():
    return make_trainer(make_config(env="tests.toy_envs:Counter-v0", algo={"n_steps": 12})).collector.collect()


def test_first_episodes_are_staggered_and_not_counted(collection):
    rollout, episodes = collection
    assert [column.nonzero()[:, 0].tolist() for column in rollout.done.T] == [[7], [1, 9], [3, 11], [5]]
    assert [episode[:3] for episode in episodes] == [(32, 8, 8), (40, 8, 8), (48, 8, 8)]
    assert not rollout.terminated.any()


def test_next_observation_is_true_successor_and_episodes_start_with_dummy_option(collection):
    rollout, _ = collection
    assert torch.equal(rollout.raw_next_observation, rollout.raw_observation + 1)
    assert torch.equal(rollout.steps.previous_option == DUMMY_OPTION, rollout.raw_observation[..., 0] == 0)
    now, after = rollout.evaluate(torch.sqrt, raw=True)
    assert torch.equal(now, rollout.raw_observation.sqrt()) and torch.equal(after, rollout.raw_next_observation.sqrt())


def test_adjacent_seeds_have_distinct_initial_states():
    a, b = (
        make_trainer(make_config(env="cartpole-balance", seed=seed)).collector.collect()[0].raw_observation[0]
        for seed in (0, 1)
    )
    assert len(torch.cat([a, b]).unique(dim=0)) == 8


@given(st.integers(1, 12), st.integers(1, 9), st.floats(0, 1))
def test_rollout_evaluate_returns_true_successor_outputs(time, envs, ending):
    generator = torch.Generator().manual_seed(0)
    states, finals = torch.randn(2, time + 1, envs, 1, generator=generator)
    done = torch.rand(time, envs, generator=generator) < ending
    after = torch.where(done[..., None], finals[1:], states[1:])
    rollout = Rollout(
        Steps(states[:-1], *[done] * 4), done, done, done, after, states[:-1], after, SuccessorIndex.from_done(done)
    )
    torch.testing.assert_close(rollout.evaluate(torch.exp), (states[:-1].exp(), after.exp()))
    assert rollout.has_static_shapes or done.sum() > 16
