from copy import deepcopy
from dataclasses import dataclass

import pytest
import torch

import dac
from tests.support import are_equal, make_config, make_trainer, read_curve, train_in_memory

SWINGUP = {"env": "cartpole-swingup"}


def get_trained_weights(agent):
    return {key: value for key, value in agent.state_dict().items() if not key.startswith("intrinsic.")}


@pytest.mark.parametrize(("agent", "algo"), [("dac", "ppo"), ("dac", "a2c"), ("oc", "a2c"), ("ppoc", "ppo")])
def test_alpha_zero_gives_weights_of_agent_without_intrinsic_reward(agent, algo):
    plain, zero, half = (
        get_trained_weights(
            train_in_memory(make_config(**SWINGUP, agent=agent, algo={"name": algo}, intrinsic=intrinsic)).agent
        )
        for intrinsic in ("none", dac.Eigen(alpha=0), dac.Eigen(alpha=0.5))
    )
    assert are_equal(plain, zero) and not are_equal(plain, half)


def test_intrinsic_reward_affects_only_intra_option_targets():
    trainer = train_in_memory(make_config(**SWINGUP, intrinsic=dac.Eigen(alpha=0.5)))
    agent, (rollout, _) = trainer.agent, trainer.collector.collect()
    with torch.no_grad():
        mixed, plain = (
            deepcopy(agent).compute_targets(agent.add_intrinsic_reward(rollout)),
            agent.compute_targets(rollout),
        )
    torch.testing.assert_close((mixed["high"], mixed["critic"]), (plain["high"], plain["critic"]), atol=0, rtol=0)
    assert not torch.allclose(mixed["low"].advantage, plain["low"].advantage)


def test_reward_is_change_in_active_options_eigenfunction():
    trainer = train_in_memory(make_config(**SWINGUP, intrinsic=dac.Eigen(alpha=0.5, features=[0])))
    reward, (rollout, _) = trainer.agent.intrinsic.reward, trainer.collector.collect()
    option, rewards = rollout.steps.option, reward(rollout)
    change = reward.layer(rollout.raw_next_observation[..., :1]) - reward.layer(rollout.raw_observation[..., :1])
    expected = torch.stack([change[..., 0], -change[..., 0], change[..., 1], -change[..., 1]], -1).gather(
        -1, option[..., None]
    )
    torch.testing.assert_close(rewards, expected[..., 0], atol=1e-4, rtol=0)
    assert rewards.any()


class ActionMagnitudeReward(dac.IntrinsicReward):
    """Rewards option 0 for large actions, and option 1 for small ones."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, rollout):
        return self.scale * rollout.steps.action[..., 0] * (1 - 2 * rollout.steps.option)


@dataclass(kw_only=True)
class ActionMagnitude(dac.Intrinsic):
    scale: float = 1.0

    def build(self, spaces, num_options, seed):
        return ActionMagnitudeReward(self.scale)


def test_custom_reward_is_scale_invariant():
    runs = [
        dac.train(make_config(num_options=2, steps=1024, intrinsic=ActionMagnitude(alpha=0.9, scale=s)))
        for s in (1e-3, 1e3)
    ]
    means = [dac.load(run).agent.options(torch.zeros(1, 1)).mean.flatten() for run in runs]
    assert means[0][0] > 0.1 > -0.1 > means[0][1]
    torch.testing.assert_close(*means, atol=1e-3, rtol=0)


@pytest.mark.parametrize("env", ["cartpole-swingup", "four_rooms", "pinball"])
def test_tensorboard_logs_eigenvalues_coverage_and_rewards(env):
    run = dac.train(make_config(env=env, intrinsic=dac.Eigen(alpha=0.5), log={"every": 128}))
    assert 0 < read_curve(run, "intrinsic/eigenvalue_0")[-1][1] <= read_curve(run, "intrinsic/eigenvalue_1")[-1][1] < 1
    assert 0 <= read_curve(run, "intrinsic/coverage")[-1][1] <= 1
    assert any(value for option in range(4) for _, value in read_curve(run, f"intrinsic/reward_{option}"))


def test_refits_follow_a_fixed_schedule_in_bounded_memory():
    trainer = make_trainer(make_config(**SWINGUP, steps=1100, intrinsic=dac.Eigen(anchors=16, refit_every=256)))
    reward, fits = trainer.agent.intrinsic.reward, []
    sizes = {key: value.shape for key, value in reward.state_dict().items()}
    reward.layer.fit = lambda _: fits.append(int(reward.steps))
    while trainer.steps < trainer.total:
        trainer.advance()
    assert fits == [64, 128, 256, 512, 768, 1024]
    assert sizes == {key: value.shape for key, value in reward.state_dict().items()}


def test_transition_outside_graph_has_zero_reward():
    trainer = train_in_memory(make_config(env="four_rooms", intrinsic="eigen", steps=64))
    reward, (rollout, _) = trainer.agent.intrinsic.reward, trainer.collector.collect()
    known, still_known = (
        reward.layer.contains_states(rollout.raw_observation),
        reward.layer.contains_states(rollout.raw_next_observation),
    )
    assert (known != still_known).any() and not reward(rollout)[known != still_known].any()
