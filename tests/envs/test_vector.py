import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import dac
from dac.envs import make
from dac.envs.vector import batch_infos
from tests.support import ROOT, make_config, wait_until
from tests.toy_envs import Constant, Counter, Echo

ZEROS = np.zeros(4, int)


@pytest.fixture(autouse=True)
def always_use_workers(monkeypatch):
    monkeypatch.setattr(make, "MIN_SHARD_SECONDS", 1e-12)


@pytest.mark.parametrize(
    "factory",
    [partial(Echo, observations="dict"), *(partial(gymnasium.make, name) for name in ("Blackjack-v1", "Hopper-v5"))],
)
def test_sharded_env_matches_gymnasium_sync_vector_env(factory):
    generator, reference = (
        np.random.default_rng(0),
        SyncVectorEnv([factory] * 5, autoreset_mode=AutoresetMode.SAME_STEP),
    )
    with closing(dac.make_vec(factory, 5, threads=3)) as envs:
        assert len(envs.workers) == 2
        assert data_equivalence(envs.reset(seed=3), reference.reset(seed=3), exact=True)
        reference.action_space.seed(0)
        for step in range(60):
            actions, mask = reference.action_space.sample(), generator.random(5) < 0.3
            np.testing.assert_equal(*(str(vector.step(actions)[:4]) for vector in (envs, reference)))
            if step % 13 == 0 and mask.any():
                assert data_equivalence(*(vector.reset(options={"reset_mask": mask}) for vector in (envs, reference)))
        envs.set_attr("label", list("abcde"))
        assert envs.get_attr("label") == tuple("abcde")


def test_infos_of_different_types_and_shapes_are_batched():
    infos = [{"a": np.zeros(2), "b": 1, "c": {"d": 1.5}, 7: 1}, {"a": np.ones(3), "b": None, "c": {}}, {"b": 0.5}]
    batched = batch_infos(infos)
    assert [None if item is None else len(item) for item in batched["a"]] == [2, 3, None]
    assert batched["b"].tolist() == [1, None, 0.5] and batched["c"]["d"].tolist() == [1.5, 0, 0]
    assert batched["_c"].tolist() == [True, True, False] and batched[7].tolist() == [1, 0, 0]


class GlobalSampler(Constant):
    def __init__(self):
        super().__init__()
        self.offset = np.random.random()

    def reset(self, *, seed=None, options=None):  # without super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        samples = [self.offset, np.random.normal(), random.random(), torch.rand(()).item(), self.np_random.random()]
        return np.ones(1, np.float32), 0.0, False, False, {"samples": np.array(samples), "lock": threading.Lock()}


def test_global_generators_are_seeded_per_copy_and_restored():
    def sample(threads, seed):
        with closing(dac.make_vec(GlobalSampler, 4, threads, seed=seed)) as envs:
            envs.reset(seed=seed)
            return np.array([envs.step(ZEROS)[4]["samples"] for _ in range(2)])

    states = str(np.random.get_state()), random.getstate(), torch.get_rng_state().tolist()
    samples = sample(threads=1, seed=0)
    assert np.array_equal(samples, sample(threads=2, seed=0)) and not np.isin(sample(1, seed=100), samples).any()
    assert len(np.unique(samples)) == 4 + 2 * 4 * 4
    assert states == (str(np.random.get_state()), random.getstate(), torch.get_rng_state().tolist())


class BufferReuser(Constant):
    observation_space, action_space = Box(0, 100, (1,)), Box(-1, 1, (1,))

    def __init__(self, rewards):
        self.observation, self.info, self.reward = np.zeros(1, np.float32), {}, rewards.pop()

    def reset(self, *, seed=None, options=None):
        self.observation[:], self.info["phase"] = 0, "reset"
        return self.observation, self.info

    def step(self, action):
        self.observation[:], self.info["phase"], action[:] = 5, "step", 9
        return self.observation, np.array([self.reward]), np.True_, False, self.info


def test_environment_may_reuse_buffers_and_modify_its_inputs():
    env_kwargs, actions = {"rewards": [1, 2]}, np.zeros((2, 1), np.float32)
    envs = dac.make_vec(BufferReuser, 2, threads=1, env_kwargs=env_kwargs)
    envs.reset(seed=0)
    observations, rewards, _, _, info = envs.step(actions)
    assert (observations.tolist(), np.stack(info["final_obs"]).tolist()) == ([[0], [0]], [[5], [5]])
    assert rewards.tolist() == [2, 2] and info["final_info"]["phase"].tolist() == ["step"] * 2
    assert env_kwargs == {"rewards": [1, 2]} and not actions.any()


class ScriptedEnv(Constant):
    def __init__(self, result, space=Constant.observation_space):
        self.result, self.observation_space = result, space

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, self.observation_space.dtype), {}

    def step(self, action):
        return self.result() if callable(self.result) else self.result


@pytest.mark.parametrize(
    ("env_kwargs", "message"),
    [
        ({"result": (np.ones(3), 0, False, False, {})}, r"has shape \(3,\), but its space is a Box .* shape \(1,\)"),
        ({"result": (np.ones(1), 0, False, {})}, "must return .observation, reward, terminated, truncated, info."),
        ({"result": (np.ones(1), [1, 2], False, False, {})}, "with scalars"),
        ({"result": (np.ones(1), None, False, False, {})}, "with scalars"),
        ({"result": ("text", 0, False, False, {})}, "is 'text'"),
        ({"result": (3, 0, False, False, {}), "space": Discrete(3)}, "is 3, but its space is Discrete"),
        ({"result": ([0.5], 0, False, False, {}), "space": Box(0, 255, (1,), np.uint8)}, r"is \[0.5\]"),
        ({"result": partial(sys.exit, 0)}, r"called sys.exit\(0\)"),
    ],
)
def test_api_violation_fails_the_run_with_its_cause(env_kwargs, message):
    with pytest.raises(dac.DacError, match=message):
        dac.train(make_config(env=ScriptedEnv, env_kwargs=env_kwargs))


def test_factory_that_returns_one_instance_is_rejected():
    env = Constant()
    with pytest.raises(dac.DacError, match="same environment twice"):
        dac.train(make_config(env=lambda: env))


class TwoArgumentError(Exception):
    def __init__(self, code, detail):
        super().__init__(f"code {code}: {detail}")


class FailsInWorker(Constant):
    def __init__(self, parent_pid, behavior):
        super().__init__()
        self.behavior = behavior if os.getpid() != parent_pid else None
        if self.behavior == "constructor":
            raise KeyError("missing asset")

    def step(self, action):
        if self.behavior == "raise":
            raise TwoArgumentError(7, "joint limit")
        if self.behavior == "hang":
            print(os.getpid(), flush=True)
            time.sleep(1000)
        if self.behavior == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


@pytest.mark.parametrize(
    ("behavior", "error", "message"),
    [
        ("raise", dac.DacError, "TwoArgumentError: code 7: joint limit"),
        ("constructor", KeyError, "missing asset"),
        ("crash", dac.DacError, "died with status -9"),
    ],
)
def test_worker_failure_reaches_the_caller(behavior, error, message):
    env_kwargs = {"parent_pid": os.getpid(), "behavior": behavior}
    with pytest.raises(error, match=message), closing(dac.make_vec(FailsInWorker, 4, 2, env_kwargs=env_kwargs)) as envs:
        envs.reset(seed=0)
        envs.step(ZEROS)


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGINT, signal.SIGINT]])
def test_hung_worker_exits_with_its_parent(signals):
    code = (
        "import os, dac; from tests.envs.test_vector import *; make.MIN_SHARD_SECONDS = 1e-12\n"
        "env_kwargs = {'parent_pid': os.getpid(), 'behavior': 'hang'}\n"
        "dac.train(make_config(env=FailsInWorker, threads=2, env_kwargs=env_kwargs))"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) as process:
        worker = psutil.Process(int(process.stdout.readline()))
        for number in signals:
            process.send_signal(number)
            time.sleep(0.3)
        assert process.wait(30)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 10)


def test_program_exits_without_closing_its_environments():
    code = "import dac.envs.make as m; m.MIN_SHARD_SECONDS = 1e-12; e = m.make_vec('CartPole-v1', 4, 2); e.reset()"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_episode_limit_is_the_smallest_of_all_wrappers():
    assert dac.make_vec(lambda: TimeLimit(TimeLimit(Counter(), 20_000), 30_000)).episode_limit == 20_000
    assert dac.make_vec("pinball", env_kwargs={"max_episode_steps": 7}).episode_limit == 7
    assert dac.make_vec(Counter).episode_limit is None


@pytest.mark.parametrize("name", ["Hopper-v5", "cartpole-swingup"])
def test_batched_action_repeat_matches_stepping_one_environment(name):
    envs, env = dac.make_vec(name, 2, threads=1, action_repeat=7), make.make_env(name, {})
    np.testing.assert_allclose(envs.reset(seed=0)[0][1], env.reset(seed=1)[0])
    episode_count = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (150, *envs.action_space.shape)):
        observations, rewards, terminated, truncated, info = envs.step(actions)
        steps = [env.step(actions[1])]
        while len(steps) < 7 and not any(steps[-1][2:4]):
            steps.append(env.step(actions[1]))
        observation, _, *endings, _ = steps[-1]
        assert [terminated[1], truncated[1]] == endings and rewards[1] == pytest.approx(sum(s[1] for s in steps))
        if any(endings):
            np.testing.assert_allclose(info["final_obs"][1], observation, atol=1e-6)
            assert info["final_info"]["repeat_count"][1] == len(steps)
            observation, episode_count = env.reset()[0], episode_count + 1
        np.testing.assert_allclose(observations[1], observation, atol=1e-6)
    assert episode_count
