import csv

import numpy as np
import pytest

import dac
from dac.api.components import build_experiment, build_tasks
from dac.linear.domain import compute_fourier_features, compute_potential
from dac.linear.learners import Hyperparameters, LinearWeights, compute_bootstrap, train_option_critic
from tests.support import read_curve


def make_experiment(config):
    return build_experiment(config.resolve(), *build_tasks(config))


def make_config(**overrides):
    defaults = {"env": "four_rooms", "agent": "linear_oc", "log": {"progress": False}, "goals": 2}
    return dac.Config(**defaults | {"env_kwargs": {"episodes_per_goal": 30}} | overrides)


@pytest.mark.parametrize(
    ("agent", "intrinsic"), [("linear_oc", "none"), ("linear_oc", "eigen"), ("sarsa", "none"), ("acpg", "none")]
)
def test_learns_four_rooms(agent, intrinsic):
    experiment = make_experiment(make_config(agent=agent, intrinsic=intrinsic, goals=1, env_kwargs={}))
    lengths = np.mean([experiment.train_run(run).episodes[0, :, 1] for run in range(8)], axis=0)
    assert lengths[-100:].mean() < min(70, lengths[:5].mean() / 3)


@pytest.mark.parametrize("intrinsic", ["none", "eigen"])
def test_learns_pinball(intrinsic):
    experiment = make_experiment(
        make_config(env="pinball", intrinsic=intrinsic, goals=1, env_kwargs={"episodes_per_goal": 120})
    )
    lengths = np.array([experiment.train_run(run).episodes[0, :, 1] for run in range(5)])
    assert np.median(lengths[:, -20:]) < np.median(lengths[:, :3]) / 4


@pytest.mark.parametrize("env", ["four_rooms", "pinball"])
def test_alpha_zero_equals_option_critic(env):
    settings = {"env": env, "env_kwargs": {"episodes_per_goal": 12}}
    plain, zero, half = (
        make_experiment(make_config(**settings, intrinsic=i)).train_run(0)
        for i in ("none", dac.Eigen(alpha=0), "eigen")
    )
    np.testing.assert_equal(plain[:2], zero[:2])
    assert not np.array_equal(plain.episodes, half.episodes)


def test_algorithm_1_step_matches_worked_example():
    """Option 0 is worth 1 everywhere and option 1 is worth 0.5. Epsilon 1 lets either be the one that runs."""
    domain = make_experiment(make_config()).domain._replace(episode_limit=1)
    hyperparameters = Hyperparameters(
        0.5, 1.0, critic_rate=0.5, actor_rate=1.0, termination_rate=1.0, epsilon=1.0, alpha=0.5
    )
    seen = set()
    for seed in range(12):
        weights, table = LinearWeights.zeros(domain, 2), np.zeros((2, 104, 1, 1, 1))
        weights.option_value[:] = [[1], [0.5]]
        generator, results = np.random.default_rng(seed), np.empty((1, 2))
        train_option_critic(
            domain, np.array([-1.0]) + 105, weights, hyperparameters, generator, results, table, np.empty((0, 1))
        )
        ((row, state),) = np.argwhere(weights.action_value)
        option = row // 4
        bootstrap = (0.5, 0.375)[option]  # gamma (Q(s', o) / 2 + max Q / 2)
        assert weights.action_value[row, state] == bootstrap / 4
        assert weights.option_value[option, state] == (0.75, 0.4375)[option]
        assert sorted(weights.policy[4 * option :][:4, state] / (bootstrap / 4)) == [-0.25, -0.25, -0.25, 0.75]
        assert weights.termination.sum() == (0, 0.125)[option]
        seen.add(option)
    assert seen == {0, 1}


def test_intrinsic_reward_updates_action_values_but_not_option_values():
    experiment = make_experiment(make_config(intrinsic="eigen"))
    table, weights = experiment.train_run(0).potentials, LinearWeights.zeros(experiment.domain, 4)
    hyperparameters, unreachable_goal = experiment.hyperparameters._replace(alpha=0.5), np.array([104.0])
    train_option_critic(
        experiment.domain,
        unreachable_goal,
        weights,
        hyperparameters,
        np.random.default_rng(0),
        np.empty((3, 2)),
        table,
        np.empty((0, 1)),
    )
    assert weights.action_value.any() and not weights.option_value.any() and not weights.termination.any()


def test_fourier_features_and_interpolation():
    state = np.array([0.3, 0.8, -0.5, 1.2])
    scaled = np.concatenate([state[:2], (state[2:] / np.sqrt(2) + 1) / 2])
    np.testing.assert_allclose(
        compute_fourier_features(state, 3), np.cos(np.pi * scaled @ np.indices((4,) * 4).reshape(4, -1)), atol=1e-12
    )
    x, _, _, vy = np.meshgrid(np.linspace(0, 1, 5), [0], [0], np.linspace(0, 1, 3), indexing="ij")
    domain = make_experiment(make_config(env="pinball")).domain
    assert compute_potential(domain, (2 * x - vy)[None], state, 0) == pytest.approx(2 * scaled[0] - scaled[3])


@pytest.mark.parametrize("env", ["four_rooms", "pinball"])
def test_resumed_job_keeps_completed_runs(env):
    settings = {"env": env, "runs": 3, "intrinsic": "eigen", "env_kwargs": {"episodes_per_goal": 12}}
    uninterrupted = dac.train(make_config(**settings, threads=2))
    assert dac.train(make_config(**settings, threads=1, out="stopped"), lambda _: False).summary["runs"] == 1
    resumed = dac.train(make_config(**settings, threads=1, out="stopped"))
    assert resumed.episodes_file.read_bytes() == uninterrupted.episodes_file.read_bytes()
    assert read_curve(resumed, "rollout/ep_len_mean") == read_curve(uninterrupted, "rollout/ep_len_mean")
    assert resumed.summary["tasks"] == uninterrupted.summary["tasks"]
    rows = list(csv.DictReader(uninterrupted.episodes_file.open()))
    assert [(row["run"], row["task"], row["episode"]) for row in rows] == [
        (str(run), str(episode // 12), str(episode)) for run in range(3) for episode in range(24)
    ]


def test_loaded_linear_policy_reaches_the_goal():
    run = dac.train(make_config(goals=1, env_kwargs={}, agent="sarsa"))
    assert dac.evaluate(dac.load(run), "four_rooms", 20, deterministic=False).mean() >= 0.9


def test_bootstrap_is_clipped_to_possible_returns():
    domain, hyperparameters = make_experiment(make_config(env="pinball")).domain, Hyperparameters(0.5, 1.0, 0.1)
    assert [compute_bootstrap(domain, hyperparameters, estimate) for estimate in (-1e9, 8.0, 1e9)] == [-5, 4, 5000]
