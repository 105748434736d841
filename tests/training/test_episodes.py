"""Reported returns, on environments whose true mean return is known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import dac
from tests.support import assert_identical_runs, make_config, read_curve, read_episodes, stop_at
from tests.toy_envs import Constant, Counter

LIMIT, SUCCESS_PROBABILITY = 100, 0.25


class EarlySuccess(Constant):
    """A success, with return 1, ends within 10 steps. A failure, with return 0, lasts LIMIT steps."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.succeeds = self.np_random.random() < SUCCESS_PROBABILITY
        self.remaining_steps = self.np_random.integers(1, 11) if self.succeeds else LIMIT
        return observation, info

    def step(self, action):
        self.remaining_steps -= 1
        done = self.remaining_steps == 0
        return np.ones(1, np.float32), float(done and self.succeeds), done, False, {}


@pytest.mark.parametrize(
    "factory", [EarlySuccess, lambda: TimeLimit(EarlySuccess(), LIMIT)], ids=["unstated", "stated"]
)
def test_returns_are_unbiased_when_successes_are_short(factory):
    """Counting the episodes that end within the task gives about 0.4, and a first point of 1."""
    algo = {"name": "a2c", "n_steps": 21}
    run = dac.train(make_config(env=[factory] * 2, num_envs=512, steps=512 * 105, algo=algo, log={"every": 512 * 60}))
    for task in run.summary["tasks"]:
        assert task["mean_return"] == pytest.approx(SUCCESS_PROBABILITY, abs=0.04)
        assert task["final_return"] == pytest.approx(SUCCESS_PROBABILITY, abs=0.11)
    assert read_curve(run, "rollout/ep_rew_mean")[0][1] == pytest.approx(SUCCESS_PROBABILITY, abs=0.07)


def test_fixed_length_episodes_are_not_simulated_beyond_the_task():
    run = dac.train(make_config(env="tests.toy_envs:Counter-v0"))
    assert max(int(row["step"]) for row in read_episodes(run)) == 512


def test_extension_is_unaffected_by_finishing_episodes_and_counts_none_twice():
    settings = {"env": "Hopper-v5", "algo": {"lr_schedule": "constant", "ent_coef": 0.01}, "log": {"every": 64}}
    dac.train(make_config(**settings, steps=256, out="extended"))
    dac.train(make_config(**settings, steps=512, out="extended"), stop_at(320))
    extended, fresh = (dac.train(make_config(**settings, steps=512, out=out)) for out in ("extended", "fresh"))
    assert read_curve(extended, "train/critic/loss") == read_curve(fresh, "train/critic/loss")
    starts = [sorted(int(r["step"]) - 4 * int(r["length"]) for r in read_episodes(run)) for run in (extended, fresh)]
    assert starts[0] == starts[1]


@pytest.mark.parametrize("env", ["tests.toy_envs:Counter-v0", lambda: TimeLimit(Counter(), 8)])
def test_action_repeat_counts_simulator_steps(env):
    """Each episode of 8 steps takes three actions, of 3, 3 and 2 steps."""
    simulated_steps = []

    def count_steps(progress):
        simulated_steps.append(progress.steps)

    config = make_config(env=env, action_repeat=3, num_envs=1, steps=96, algo={"n_steps": 6}, eval={"episodes": 1})
    run = dac.train(config, count_steps)
    assert simulated_steps == list(range(16, 113, 16)) and dac.load(run).action_repeat == 3
    rows = [(int(row["step"]), float(row["return"]), int(row["length"])) for row in read_episodes(run)]
    assert rows == [(step, 8, 8) for step in range(8, 113, 8)] and read_curve(run, "eval/mean_reward") == [(112, 8)]


def test_action_repeat_resumes_exactly():
    settings = {"env": "Hopper-v5", "action_repeat": 3, "steps": 1500, "log": {"every": 64}}
    dac.train(make_config(**settings, out="stopped"), stop_at(500))
    assert_identical_runs(dac.train(make_config(**settings, out="stopped")), dac.train(make_config(**settings)))


def test_evaluation_uses_a_time_limit_above_the_default_cap():
    policy = dac.load(dac.train(make_config(env=Constant, agent="flat", steps=64)))
    assert dac.evaluate(policy, lambda: TimeLimit(Constant(), 10_500), episodes=1).tolist() == [10_500]


@pytest.mark.parametrize("reward", [1e12, 1e30, 1e200])
def test_outlier_reward_fails_the_run_and_leaves_a_resumable_checkpoint(reward):
    rewards = iter([1.0] * 200 + [reward] + [1.0] * 1000)

    class Env(gymnasium.RewardWrapper):
        def __init__(self):
            super().__init__(Constant(ends=True))

        def reward(self, _, source=rewards.__next__):
            return source()

    Env.__qualname__ = "Env"  # so that its identity is its name, and excludes the iterator's state
    config = make_config(env=Env, out="run", checkpoint={"every_seconds": 0})
    with pytest.raises(dac.DacError, match=r"returned a reward of 1e\+\d+, which would corrupt"):
        dac.train(config)
    assert dac.train(config).summary["tasks"][0]["mean_return"] == 1


def test_uniformly_large_rewards_are_accepted():
    run = dac.train(make_config(env=lambda: gymnasium.wrappers.TransformReward(Constant(True), lambda _: 1e13)))
    assert run.summary["tasks"][0]["mean_return"] == 1e13
