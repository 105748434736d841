"""Compares the environments with dm_control's and Gymnasium's implementations."""

import itertools
from contextlib import closing

import gymnasium
import mujoco
import numpy as np
import psutil
import pytest
from dm_control import suite
from dm_control.utils import rewards
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from mujoco.batch import Batch

import dac
from dac.envs import names
from dac.envs.mujoco import batched
from dac.envs.mujoco.batched import BatchedEnv
from dac.envs.mujoco.contact_pairs import build_walker_model
from dac.envs.mujoco.reference import SuiteReferenceEnv
from dac.envs.mujoco.tasks import BATCHED_TASKS, locomotion
from dac.envs.mujoco.tasks.base import compute_tolerance


class Suite:
    """dm_control itself. An added task's reward is its base task's own, on physics that misreports one quantity."""

    def __init__(self, name, seed):
        self.env = suite.load(
            *names.BASE_TASK_BY_ADDED_TASK.get(name, name).split("-"), {"random": seed}, {"flat_observation": True}
        )
        self.misreported = {
            "cheetah-backward": ("speed", -1),
            "fish-downleft": ("upright", -1),
            "walker-squat": ("torso_height", 2),
            "walker-backward": ("horizontal_velocity", -1),
        }.get(name)

    def reset(self):
        return self.env.reset().observation["observations"]

    def step(self, action):
        step, physics = self.env.step(action), self.env.physics
        reward = step.reward
        if self.misreported:
            method, factor = self.misreported
            value = factor * getattr(physics, method)()
            setattr(physics, method, lambda: value)
            reward = self.env.task.get_reward(physics)
            delattr(physics, method)
        return step.observation["observations"], reward, False, step.last()


class Gymnasium:
    def __init__(self, name, seed):
        self.env, self.seeds = gymnasium.make(name), iter([seed])

    def reset(self):
        return self.env.reset(seed=next(self.seeds, None))[0]

    def step(self, action):
        return self.env.step(action)[:4]


@pytest.mark.parametrize("name", BATCHED_TASKS)
def test_batched_task_matches_reference_over_an_episode_and_a_reset(name):
    envs = dac.make_vec(name, 2, threads=1)
    assert isinstance(envs, BatchedEnv)
    reference = (Gymnasium if name in locomotion.TASKS else Suite)(name, seed=8)
    actions = np.random.default_rng(0).uniform(-1, 1, (103, *envs.action_space.shape)).astype(np.float32)
    actual, expected, ends = [envs.reset(seed=7)[0][1]], [reference.reset()], 0
    for action in actions.repeat(10, axis=0):
        observations, rewards, terminated, truncated, info = envs.step(action)
        observation, reward, *endings = reference.step(action[1])
        assert [terminated[1], truncated[1]] == endings
        assert abs(rewards[1] - reward) < 1e-6
        if any(endings):
            actual.append(info["final_obs"][1])
            expected.append(observation)
            observation, ends = reference.reset(), ends + 1
        actual.append(observations[1])
        expected.append(observation)
    assert ends
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in BATCHED_TASKS if name not in locomotion.TASKS])
def test_rewards_match_reference_from_many_initial_states(name):
    """One random episode may never reach a sparse reward."""
    envs, reference = dac.make_vec(name, 1, threads=1), Suite(name, seed=0)
    envs.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (150, *envs.action_space.shape)):
        reference.reset()
        assert envs.step(action)[1][0] == pytest.approx(reference.step(action[0])[1], abs=1e-9)
        envs.reset()


@settings(max_examples=12)
@given(st.lists(st.tuples(st.lists(st.booleans(), min_size=3, max_size=3), st.none() | st.integers(0, 1)), max_size=4))
def test_cheetah_states_that_settled_in_advance_equal_dm_control(resets):
    envs, reference = dac.make_vec("cheetah-run", 3, threads=2), SuiteReferenceEnv("cheetah-run")
    generators = {}
    for mask, seed in [([True] * 3, 0), *resets]:
        observations = envs.reset(seed=seed, options={"reset_mask": np.array(mask)})[0]
        for index in np.flatnonzero(mask):
            if seed is not None:
                generators[index] = np.random.RandomState(seed + index)
            assert np.array_equal(observations[index], reference.reset(generators[index]))
        envs.set_state(envs.get_state())


def test_walker_with_contact_pairs_steps_to_identical_states():
    reference = SuiteReferenceEnv("walker-backward")
    batches = [Batch(model, 16, 1) for model in (reference.model, build_walker_model())]
    generator = np.random.default_rng(0)
    batches[0].qpos = batches[1].qpos = generator.uniform(-1, 1, batches[0].qpos.shape)
    for controls in generator.uniform(-1, 1, (100, *batches[0].ctrl.shape)):
        for batch in batches:
            batch.ctrl = controls
            batch.step(nstep=reference.substeps)
    assert np.array_equal(batches[0].state, batches[1].state)


@given(st.floats(-5, 5), st.floats(0.1, 3), st.sampled_from(["gaussian", "linear", "quadratic", "long_tail"]))
def test_tolerance_matches_dm_control(x, margin, sigmoid):
    actual = compute_tolerance(np.array([x]), -1, 0.5, margin=margin, sigmoid=sigmoid, value_at_margin=0.3)
    assert actual[0] == pytest.approx(rewards.tolerance(x, (-1, 0.5), margin, sigmoid, 0.3))


def test_suite_names_match_dm_control():
    assert sorted(names.SUITE_NAMES) == sorted(f"{domain}-{task}" for domain, task in suite.ALL_TASKS)


@pytest.mark.parametrize("name", [name for name in names.SUITE_NAMES if name not in BATCHED_TASKS])
def test_unbatched_suite_task_runs_without_gl_and_restores_state(name):
    env, other = (gymnasium.make(f"dac/{name}-v0").unwrapped for _ in range(2))
    first, action = env.reset(seed=3)[0], np.full(env.action_space.shape, 0.1, np.float32)
    if name != "quadruped-escape":  # dm_control's own reset needs GL there
        reference = Suite(name, seed=3)
        np.testing.assert_array_equal(first, reference.reset().astype(np.float32))
        np.testing.assert_array_equal(env.step(action)[0], reference.step(action)[0].astype(np.float32))
    env.reset()
    for _ in range(3):
        env.step(action)
    other.set_state(env.get_state())
    for _ in range(3):
        np.testing.assert_array_equal(env.step(action)[0], other.step(action)[0])
    np.testing.assert_array_equal(env.reset()[0], other.reset()[0])


@pytest.mark.parametrize("name", ["cheetah-run", "cheetah-backward", "walker-walk", "walker-backward"])
def test_floor_is_rendered_in_the_direction_of_travel(name):
    with closing(dac.make_vec(name, 1)) as envs:
        model, data = envs.reference.model, envs.reference.data
        above = np.array([-100.0 if "backward" in name else 100.0, 0, 1])
        assert mujoco.mj_ray(model, data, above, np.array([0.0, 0, -1]), None, 1, -1, None) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", names.BUILT_IN_NAMES)
def test_gymnasium_env_checker_passes(name):
    check_env(gymnasium.make(f"dac/{name}-v0").unwrapped, skip_render_check=name in names.DM_CONTROL_NAMES)


@pytest.mark.parametrize("name", BATCHED_TASKS)
def test_batched_state_restores_exactly(name):
    envs, other = dac.make_vec(name, 2, threads=1), dac.make_vec(name, 2, threads=2)
    actions = np.random.default_rng(0).uniform(-1, 1, (60, *envs.action_space.shape))
    envs.reset(seed=0)
    for action in actions:
        envs.step(action)
    other.set_state(envs.get_state())
    for action in actions[:20]:
        np.testing.assert_equal(envs.step(action)[:4], other.step(action)[:4])
    np.testing.assert_equal(envs.reset(), other.reset())


@pytest.mark.parametrize("name", BATCHED_TASKS)
def test_non_persistent_batch_matches_persistent_batch(name, monkeypatch):
    narrow = dac.make_vec(name, 3, threads=1)
    monkeypatch.setattr(batched, "MAX_PERSISTENT_ENVS", 2)
    wide = dac.make_vec(name, 3, threads=1)
    assert narrow.batch.persistent and not wide.batch.persistent
    np.testing.assert_equal(narrow.reset(seed=0), wide.reset(seed=0))
    for action in np.random.default_rng(0).uniform(-1, 1, (100, *wide.action_space.shape)):
        np.testing.assert_equal(narrow.step(action)[:4], wide.step(action)[:4])


def test_large_batch_uses_bounded_address_space():
    before = psutil.Process().memory_info().vms
    with closing(dac.make_vec("cartpole-balance", 4096, threads=1)):
        assert psutil.Process().memory_info().vms - before < 1e9


@pytest.mark.parametrize("max_persistent", [1, 2])
@pytest.mark.parametrize("name", ["walker-walk", "Hopper-v5", "humanoid-run_pure_state", "Ant-v5"])
def test_divergence_truncates_only_its_own_episode(name, max_persistent, tmp_path, monkeypatch):
    monkeypatch.setattr(batched, "MAX_PERSISTENT_ENVS", max_persistent)
    envs = dac.make_vec(name, 2, threads=1)
    before, _ = envs.reset(seed=0)
    if isinstance(envs, BatchedEnv):
        envs.batch.qvel[1] = 1e30
    else:
        env = envs.local_shard.envs[1].unwrapped
        getattr(env, "reference", env).data.qvel[:] = 1e30
    zero_actions = np.zeros(envs.action_space.shape, np.float32)
    observations, rewards, terminated, truncated, info = envs.step(zero_actions)
    assert truncated.tolist() == info["final_info"]["diverged"].tolist() == [False, True] and not terminated.any()
    assert np.isfinite(observations).all() and rewards[1] == 0
    np.testing.assert_array_equal(info["final_obs"][1], before[1])
    assert not envs.step(zero_actions)[3].any()
    assert not list(tmp_path.glob("MUJOCO_LOG*"))


@pytest.mark.parametrize("name", ["cartpole-balance", "Hopper-v5", "InvertedPendulum-v5"])
def test_user_profiling_timer_is_preserved(name):
    model = mujoco.MjModel.from_xml_string("<mujoco/>")

    def measure_step_timer():
        dac.make_vec(name).close()
        data = mujoco.MjData(model)
        mujoco.mj_step(model, data)
        return data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration

    mujoco.set_mjcb_time(itertools.count(0.0).__next__)
    try:
        assert measure_step_timer() > 0
    finally:
        mujoco.set_mjcb_time(None)
    assert measure_step_timer() == 0
