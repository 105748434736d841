import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import dac
from dac.api import session
from dac.cli.main import main
from dac.envs.spaces import Spaces
from dac.inference.policy import NeuralPolicy
from dac.networks.soft import SquashedGaussian
from dac.training.exploration import RepeatedActions
from tests.support import (
    ECHO,
    are_equal,
    assert_identical_runs,
    make_config,
    make_sac_config,
    make_trainer,
    read_curve,
    read_weights,
    stop_at,
    train_in_memory,
)
from tests.toy_envs import Echo

FAST = {"learning_rate": 0.01, "gamma": 0.5, "gradient_steps": 16, "tau": 0.2}


@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.parametrize("agent", ["dac", "flat"])
def test_learns_a_trivial_task(agent, actions):
    env_kwargs = {"actions": actions}
    trainer = train_in_memory(make_sac_config(agent=agent, env_kwargs=env_kwargs, steps=1280, algo=FAST))
    assert dac.evaluate(NeuralPolicy(trainer.agent), ECHO, 20, env_kwargs=env_kwargs).mean() > 9


@pytest.mark.parametrize("actions", ["box", "discrete"])
def test_dac_with_one_option_equals_flat_sac(actions):
    settings = {"num_options": 1, "env_kwargs": {"actions": actions}, "algo": {"n_critics": 2}}
    flat, single = (train_in_memory(make_sac_config(agent=agent, **settings)).agent for agent in ("flat", "dac"))
    for part in "options", "critic", "target_critic", "low_temperature":
        torch.testing.assert_close(getattr(single, part).state_dict(), getattr(flat, part).state_dict())


@pytest.mark.parametrize(("ends", "value"), [(False, 1 / (1 - 0.8)), (True, 1)])
def test_time_limits_bootstrap_and_terminations_do_not(ends, value):
    settings = {"env": "tests.toy_envs:Constant-v0", "env_kwargs": {"ends": ends}, "agent": "flat", "steps": 2500}
    algo = {"gamma": 0.8, "learning_rate": 0.05, "ent_coef": 0, "tau": 0.5}
    normalize = {"rewards": False, "observations": False}
    critic = train_in_memory(make_sac_config(**settings, algo=algo, normalize=normalize)).agent.critic
    assert critic(torch.ones(1, 1), torch.zeros(1), None).max().item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(("expectile", "expected"), [(0.5, 0.5), (0.2, 0.2)])
def test_critic_loss_is_minimal_at_the_expectile_of_a_coin_flip(expectile, expected):
    q, rewards = torch.linspace(0, 1, 11), torch.tensor([0.0, 1.0])
    losses = [dac.SAC(expectile=expectile).compute_critic_loss(value, rewards, 0, 0) for value in q]
    assert q[torch.stack(losses).argmin()].item() == pytest.approx(expected)


class InvertedEcho(Echo):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 1 - reward, *rest


@pytest.mark.parametrize(("half_life", "adapts"), [(200, True), (None, False)])
def test_recency_weighting_forgets_the_previous_tasks_rewards(half_life, adapts):
    config = make_sac_config(
        env=[Echo, Echo, InvertedEcho], agent="flat", steps=1000, algo=FAST | {"replay_half_life": half_life}
    )
    assert (dac.evaluate(NeuralPolicy(train_in_memory(config).agent), InvertedEcho).mean() > 8) == adapts


@pytest.mark.parametrize(
    ("second_task", "is_enabled", "reset_count"), [(InvertedEcho, True, 1), (InvertedEcho, False, 0), (Echo, True, 0)]
)
def test_reward_change_resets_the_critic_once(second_task, is_enabled, reset_count):
    algo = {"gradient_steps": 1, "train_freq": 32, "buffer_size": 40_000, "detect_reward_change": is_enabled}
    run = dac.train(make_sac_config(env=[Echo, second_task], agent="flat", steps=9000, algo=algo))
    assert (run.directory / "run.log").read_text().count("The rewards changed") == reset_count


def test_reward_change_resets_the_reward_scale(monkeypatch):
    trainer = make_trainer(make_sac_config(num_envs=256, steps=10**6))
    trainer.advance()
    assert trainer.collector.reward_normalizer.max_return > 0
    monkeypatch.setattr("dac.training.off_policy.detect_reward_change", lambda *_: True)
    trainer.advance()
    assert trainer.collector.reward_normalizer.max_return == 0


@pytest.mark.parametrize("is_frozen", [False, True])
def test_reset_values_spares_policies_and_a_frozen_critic(is_frozen):
    agent = train_in_memory(make_sac_config()).agent
    agent.critic.requires_grad_(not is_frozen)
    policies, inputs = deepcopy(agent.options.state_dict()), (torch.ones(1, 2), torch.zeros(1), None)
    agent.reset_values()
    assert agent.critic(*inputs).any() == agent.target_critic(*inputs).any() == is_frozen
    assert agent.low_temperature() == agent.high_temperature() and are_equal(agent.options.state_dict(), policies)


@pytest.mark.parametrize("target_entropy", [-2.0, 0.6])
def test_temperature_moves_toward_the_target_entropy(target_entropy):
    run = dac.train(make_sac_config(algo={"target_entropy": target_entropy, "learning_rate": 0}, log={"every": 64}))
    entropy, temperatures = read_curve(run, "train/low/entropy")[-1][1], read_curve(run, "train/low/temperature")
    assert entropy == pytest.approx(np.log(2), abs=0.1) and read_curve(run, "train/critic/q")
    assert (temperatures[-1][1] < temperatures[0][1]) == (target_entropy < entropy)


@given(st.floats(-3, 3), st.floats(-3, 0.5), st.floats(-3, 3))
def test_squashed_gaussian_matches_torch(mean, log_std, noise):
    mean, log_std, noise = torch.tensor([[[mean] * 2], [[log_std] * 2], [[noise] * 2]], dtype=torch.float64)
    policy, normal = (
        SquashedGaussian(mean, log_std, torch.tensor([True, False])),
        Normal(mean[0, 0], log_std[0, 0].exp()),
    )
    bounded, unbounded = policy.sample(noise)[0]
    expected = TransformedDistribution(normal, TanhTransform()).log_prob(bounded) + normal.log_prob(unbounded)
    assert policy.log_prob_of_noise(noise).item() == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.parametrize("space", [Box(-1, 1, (2,)), Discrete(10**6)])
def test_repeated_actions_have_zeta_durations_and_end_with_the_episode(space):
    explorer = RepeatedActions(
        dac.Repeat(epsilon=1, max_duration=3), Spaces(Discrete(2), space), 20_000, np.random.default_rng(0)
    )
    zeros = torch.zeros(20_000, *space.shape, dtype=torch.float32 if space.shape else torch.int64)
    first, second, third, fourth = (explorer.replace_actions(zeros)[0] for _ in range(4))
    repeat_rates = [(first == later).float().mean().item() for later in (second, third, fourth)]
    assert repeat_rates == pytest.approx([13 / 49, 4 / 49, 0], abs=0.01)  # 1 : 1/4 : 1/9 is 36 : 9 : 4
    explorer.observe_step(np.zeros(20_000), done=np.ones(20_000, bool))
    assert (explorer.replace_actions(zeros)[0] == fourth).float().mean() < 0.001


@pytest.mark.parametrize(
    "settings",
    [
        {"env": ["reacher-easy", "reacher-hard"], "steps": 320, "exploration": "repeat"},
        {"env": "Hopper-v5", "agent": "flat", "steps": 640, "algo": {"buffer_size": 200, "n_critics": 2}},
        {"env": "four_rooms", "steps": 640},
    ],
)
def test_resumed_run_equals_uninterrupted_run_even_after_a_failure_in_mid_save(settings, monkeypatch):
    config = make_sac_config(**settings, log={"every": 64}, checkpoint={"every_seconds": 0}, out="stopped")
    for stop in 32, 320:
        dac.train(config, stop_at(stop))
    assert len(list(Path("stopped/replay").iterdir())) <= 10

    def fail_after_chunk(progress):
        if progress.steps >= 448:
            monkeypatch.setattr(session, "save_checkpoint", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        dac.train(config, fail_after_chunk)
    monkeypatch.setattr(session, "save_checkpoint", dac.run.checkpoint.save_checkpoint)
    assert_identical_runs(dac.train(config), dac.train(replace(config, out="uninterrupted")))
    assert not Path("stopped/replay").exists()


def test_replay_is_kept_only_on_request_and_loading_does_not_read_it(caplog):
    settings = {"env": "cartpole-swingup", "algo": {"lr_schedule": "constant"}}
    for out, keep_replay in ("kept", True), ("dropped", False):
        dac.train(make_sac_config(**settings, steps=256, out=out, checkpoint={"keep_replay": keep_replay}))
    kept, dropped, fresh = (dac.train(make_sac_config(**settings, out=out)) for out in ("kept", "dropped", "fresh"))
    assert are_equal(read_weights(kept), read_weights(fresh)) and dropped.status == "finished"
    assert caplog.text.count("did not keep its replay buffer") == 1

    dac.train(make_sac_config(out="stopped"), stop_at(128))
    shutil.rmtree("stopped/replay")
    assert dac.load("stopped").num_options == 4
    with pytest.raises(dac.DacError, match=r"chunk-\d+\.pt is missing"):
        dac.train(make_sac_config(out="stopped"))


def test_commands_and_init_from_accept_a_sac_run(capsys):
    overrides = "algo=sac env=pinball env_kwargs.max_episode_steps=20 steps=256 algo.learning_starts=0 eval.episodes=0"
    main(["train", "-m", *overrides.split(), "algo.gradient_steps=1", "agent=dac,flat", "out=sweep"])
    (source,) = Path("sweep").glob("*_dac_sac_*")
    main(["report", "sweep"])
    main(["eval", str(source), "--option", "1", "--episodes", "1"])
    main(["video", str(source), "--out", "clip.gif"])
    assert "pinball: mean return" in capsys.readouterr().out and Path("clip.gif").exists()
    assert "DAC+SAC" in Path("report/returns.md").read_text()

    settings = {"env": "pinball", "network": {"hidden": [128, 128]}, "init_from": source}
    before, after = read_weights(source), read_weights(dac.train(make_sac_config(**settings, freeze=["options"])))
    changed_parts = {key.partition(".")[0] for key in before if not before[key].equal(after[key])}
    assert {"high", "critic"} <= changed_parts and not {"options", "normalizer"} & changed_parts
    with pytest.raises(dac.DacError, match="set algo=sac"):
        dac.train(make_config(**settings))
