import csv
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dac
from dac.report.write import write_report
from tests.support import RESAVERS, assert_identical_runs, make_config, read_curve, read_episodes, stop_at
from tests.toy_envs import Constant


class Reporter(Constant):
    """An episode has three steps, and returns 3 if it is `is_good`, and otherwise 0."""

    def __init__(self, style="last", first_step=0):
        self.style, self.first_step, self.total_steps = style, first_step, 0

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.steps, self.is_good = 0, bool(self.np_random.integers(2))
        return observation, {"success": False} if self.style == "any" else {}

    def step(self, action):
        self.steps, self.total_steps = self.steps + 1, self.total_steps + 1
        info = {
            "last": {"is_success": self.is_good or self.steps < 3},
            "any": {"success": np.float32(self.is_good and self.steps == 1)},
            "only_successes": {"is_success": True} if self.is_good and self.steps == 3 else {},
            "text": {"success": "perhaps"},
        }[self.style]
        info = info | {"height": self.steps + self.is_good} if self.total_steps > self.first_step else {}
        return np.ones(1, np.float32), float(self.is_good), self.steps == 3, False, info


def make_reporter_config(style="last", first_step=0, **overrides):
    return make_config(env=Reporter, env_kwargs={"style": style, "first_step": first_step}, agent="flat", **overrides)


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize("style", ["last", "any", "only_successes"])
def test_success_rate_reaches_every_output(style, action_repeat):
    run = dac.train(make_reporter_config(style, eval={"episodes": 16}, action_repeat=action_repeat, out="runs/a"))
    task = run.summary["tasks"][0]
    assert 0.3 < task["mean_success"] == pytest.approx(task["mean_return"] / 3)
    assert task["final_success"] == pytest.approx(task["final_return"] / 3)
    for rate, mean in ("rollout/success_rate", "rollout/ep_rew_mean"), ("eval/success_rate", "eval/mean_reward"):
        assert read_curve(run, rate)[-1][1] == pytest.approx(read_curve(run, mean)[-1][1] / 3)
    assert read_curve(run, "eval/mean_ep_length")[-1][1] == 3
    if (style, action_repeat) == ("only_successes", 1):
        write_report([Path("runs")], Path("report"))
        success, evaluation = (
            next(csv.DictReader(Path("report", name).read_text().splitlines()))
            for name in ("success.csv", "evaluation.csv")
        )
        assert float(success["mean_success"]) == pytest.approx(task["mean_success"])
        assert float(evaluation["eval_success"]) == pytest.approx(read_curve(run, "eval/success_rate")[-1][1])
        assert Path("report/curves_eval_success.png").exists()


def test_no_success_column_without_a_numeric_entry():
    run = dac.train(make_reporter_config("text", eval={"episodes": 2}))
    for path in run.episodes_file, run.evaluations_file:
        assert path.read_text().startswith("step,task,env,return,length\n")
    assert "mean_success" not in run.summary["tasks"][0]


def test_info_entries_that_appear_late_are_logged():
    whole = dac.train(make_reporter_config(first_step=50, log={"info_keys": ["height"]}))
    rows = read_episodes(whole)
    assert (rows[0]["success"], rows[0]["info/height"]) == ("nan", "nan")
    assert all(float(row["info/height"]) == 3 + float(row["success"]) for row in rows[-20:])
    assert 3 < read_curve(whole, "rollout/info/height")[-1][1] < 4


@pytest.mark.parametrize("stop_step", [64, 384])
@pytest.mark.parametrize("resave", [RESAVERS["semicolons"], lambda text: text.replace("nan", "").encode()])
def test_added_columns_and_evaluations_resume_exactly(stop_step, resave):
    settings = {"env": "point_maze-umaze", "env_kwargs": {"max_episode_steps": 40}, "agent": "flat"}
    settings |= {"log": {"info_keys": ["absent"]}, "eval": {"episodes": 2, "every": 128}}
    whole, stopped = dac.train(make_config(**settings)), dac.train(make_config(**settings, out="b"), stop_at(stop_step))
    stopped.episodes_file.write_bytes(resave(stopped.episodes_file.read_text()))
    assert_identical_runs(dac.train(make_config(**settings, out="b")), whole)
    assert stopped.evaluations_file.read_bytes() == whole.evaluations_file.read_bytes()


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Swimmer-v5", "Hopper-v5", "Walker2d-v5"])
def test_batched_task_keeps_its_originals_last_info(name):
    with closing(dac.make_vec(name, 1)) as envs, gymnasium.make(name) as original:
        envs.reset(seed=3)
        original.reset(seed=3)
        done, action = False, np.full(original.action_space.shape, 0.25, np.float32)
        while not done:
            *_, terminated, truncated, expected = original.step(action)
            done, info = terminated or truncated, envs.step(action[None])[-1]
    assert {key: info["final_info"][key][0] for key in expected} == pytest.approx(expected, abs=1e-5)
