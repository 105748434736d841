import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.data.balanced_sample import BalancedSample
from dac.errors import UsageError
from dac.inference.policy import NeuralPolicy
from dac.networks.kernel import OptionKernel, force_option
from tests.support import (
    are_equal,
    assert_identical_runs,
    make_config,
    make_sac_config,
    make_trainer,
    read_weights,
    stop_at,
    train_in_memory,
)
from tests.toy_envs import Constant

CORRIDOR = {"env": "point_maze-umaze", "env_kwargs": {"layout": "...S......G\n", "max_episode_steps": 40}}


def test_eigenoptions_go_to_opposite_ends_without_any_reward():
    algo = {"gradient_steps": 6, "batch_size": 64, "tau": 0.1, "learning_rate": 0.01}
    intrinsic = {"name": "eigen", "anchors": 32, "refit_every": 256}
    config = make_sac_config(**CORRIDOR, steps=4000, num_envs=8, intrinsic=intrinsic, algo=algo)
    policy = NeuralPolicy(train_in_memory(config).agent)
    outputs = policy.inspect(np.array([[x, 0.5, 0, 0] for x in (2.5, 3.5, 4.5)]))
    slopes = np.sign(outputs["eigenfunctions"][-1] - outputs["eigenfunctions"][0])
    assert slopes.tolist() in ([1, -1, 0, 0], [-1, 1, 0, 0])
    assert (outputs["action_mode"][:, :2, 0] * slopes[:2] > 0.3).all()


def test_task_value_ignores_the_eigen_reward():
    algo = {"gamma": 0.5, "learning_rate": 0.02, "ent_coef": 0, "tau": 0.5, "gradient_steps": 8}
    agent = {"name": "dac", "deliberation_cost": 0, "high": {"ent_coef": 0}}
    settings = {"env": "tests.toy_envs:Counter-v0", "normalize": {"rewards": False}, "steps": 1200}
    trainer = train_in_memory(make_sac_config(**settings, agent=agent, algo=algo, intrinsic="eigen"))
    outputs = NeuralPolicy(trainer.agent).inspect(np.arange(7.0)[:, None])
    assert np.ptp(outputs["eigenfunctions"][:, 0]) > 1
    np.testing.assert_allclose(outputs["q_values"], 1 / (1 - 0.5), atol=0.15)


class Switch(Constant):
    reward = 0.0

    def step(self, action):
        return np.ones(1, np.float32), Switch.reward, True, False, {}


def test_exploration_stops_with_reward_and_restarts_without(monkeypatch):
    collector = make_trainer(
        make_sac_config(env=Switch, num_envs=64, intrinsic={"name": "eigen", "share": 0.5})
    ).collector
    collector._agent.high.master.bias.data[:2] = -100
    shares = []
    for reward in 0.0, 1.0, -1.0:
        monkeypatch.setattr(Switch, "reward", reward)
        rollout = [collector.collect()[0] for _ in range(3)][-1]
        shares.append((rollout.steps.option < 2).float().mean().item())
    assert shares == pytest.approx([0.5, 0, 0.5], abs=0.08)


def test_random_actions_start_late_and_then_replace_the_eigenoption():
    config = make_sac_config(env="point_maze-giant", num_envs=400, intrinsic={"name": "eigen", "share": 1})
    explorer, rows = make_trainer(config).collector._explorer, []
    for step in range(1000):
        rows.append(explorer.replace_actions(torch.zeros(400, 2))[1].mean())
        explorer.observe_step(np.zeros(400), np.full(400, step == 499))
    master_rates, exploring_rates = np.split(np.array(rows), 2)
    assert not master_rates.any() and exploring_rates[:20].max() < 0.05 and exploring_rates[-20:].min() > 0.95


def test_task_switch_starts_no_exploration_with_dense_rewards():
    trainer = make_trainer(make_sac_config(env=[Constant] * 2, env_kwargs={"ends": True}, steps=32, intrinsic="eigen"))
    trainer.agent.high.master.bias.data[:2] = -100
    trainer.advance()
    trainer.start_task()
    assert (trainer.collector.collect()[0].steps.option >= 2).all()


class CoinFlip(Constant):
    def step(self, action):
        return np.ones(1, np.float32), self.np_random.choice([-1.0, 1.0]), False, False, {}


def test_balanced_rows_do_not_bias_a_stochastic_reward():
    trainer = train_in_memory(
        make_sac_config(env=CoinFlip, intrinsic="eigen", steps=2048, algo={"learning_starts": 5000})
    )
    learner = trainer.learner
    indices = torch.cat([learner._sample_inputs(learner._generators)[0] for _ in range(50)])
    assert learner.replay.slots.reward[indices].mean().abs() < 0.1


def test_init_from_keeps_frozen_temperatures_and_the_reward_scale():
    source = dac.train(make_sac_config(intrinsic="eigen"))
    config = make_sac_config(intrinsic="eigen", init_from=source.directory, freeze=["options", "terminations"])
    assert make_trainer(config).collector.reward_normalizer.max_return > 0
    weights, source_weights = train_in_memory(config).agent.state_dict(), read_weights(source)
    for name in "low", "high", "intrinsic":
        assert weights[f"{name}_temperature.log_value"] == source_weights[f"{name}_temperature.log_value"]


@given(st.integers(0, 2**32 - 1))
def test_forced_noise_selects_the_option_and_changes_no_other_row(seed):
    generator = torch.Generator().manual_seed(seed)
    logits, noise = 20 * torch.randn(2, 50, 3, generator=generator), torch.randn(50, 5, generator=generator)
    kernel, (previous, forced) = (
        OptionKernel(logits[0].log_softmax(-1), logits[1]),
        torch.randint(-1, 3, (2, 50), generator=generator),
    )
    option, _ = kernel.sample(previous, torch.from_numpy(force_option(noise.numpy(), previous.numpy(), forced.numpy())))
    assert torch.equal(option, torch.where(forced >= 0, forced, kernel.sample(previous, noise)[0]))


def test_balanced_sample_is_bounded_and_equalizes_nodes():
    sample, generator = BalancedSample(node_capacity=50), torch.Generator().manual_seed(0)
    nodes = torch.tensor([0, 3, 1]).repeat_interleave(torch.tensor([5000, 10, 200]))
    sample.replace_transitions(torch.arange(len(nodes)), nodes, generator)
    assert len(sample.indices.unique()) == 110
    frequencies = nodes[sample.sample_indices(9000, generator)].bincount() / 9000
    assert frequencies.tolist() == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        CORRIDOR | {"intrinsic": {"name": "eigen", "refit_every": 64}, "algo": {"buffer_size": 200}},
        CORRIDOR | {"intrinsic": {"name": "eigen", "graph": "neighbours", "alpha": 0.5}, "num_options": 3},
        {"env": "four_rooms", "env_kwargs": {"max_episode_steps": 20}, "intrinsic": "eigen"},
        {"env": "cartpole-swingup_sparse", "intrinsic": "eigen", "num_options": 1, "algo": {"n_critics": 2}},
    ],
)
def test_resumes_exactly_and_loads(settings):
    whole = dac.train(make_sac_config(**settings, out="whole"))
    dac.train(make_sac_config(**settings, out="resumed"), stop_at(200))
    assert_identical_runs(dac.train(make_sac_config(**settings, out="resumed")), whole)
    assert dac.load(whole).agent.eigenfunctions.layer.eigenvalues.min() < 1


def test_finished_run_extends_without_its_replay_buffer():
    dac.train(make_sac_config(**CORRIDOR, intrinsic="eigen", out="run"))
    assert dac.train(make_sac_config(**CORRIDOR, intrinsic="eigen", out="run", steps=1024)).summary["steps"] >= 1024


def test_on_policy_alpha_for_each_option():
    def train_weights(alpha):
        return train_in_memory(make_config(intrinsic={"name": "eigen", "alpha": alpha})).agent.options.state_dict()

    assert are_equal(train_weights(0.5), train_weights([0.5] * 4))
    assert not are_equal(train_weights(0.5), train_weights([0.5, 0.5, 0.5, 0.4]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"intrinsic": {"name": "eigen", "alpha": [1, 0]}}, "2 entries, but num_options=4"),
        ({"intrinsic": {"name": "eigen", "graph": "transitions"}}, "requires algo=sac"),
        ({"algo": "sac", "intrinsic": {"name": "eigen", "alpha": 0}}, "must be positive"),
        ({"algo": "sac", "intrinsic": "eigen", "exploration": "repeat"}, "exploration=repeat"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        dac.Config(**settings)
