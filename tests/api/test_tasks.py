"""Wrappers, and tasks with their own arguments and lengths."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import dac
from dac.api.pretrained import read_checkpoint
from dac.api.stored_tasks import restore_task
from dac.cli.main import main
from dac.errors import UsageError
from tests.support import TINY_OVERRIDES, assert_identical_runs, make_config, read_episodes, stop_at


class AddReward(gymnasium.RewardWrapper):
    def __init__(self, env, amounts=(1,)):
        super().__init__(env)
        assert isinstance(amounts, tuple), "amounts must be a tuple"
        self.amount = sum(amounts)

    def reward(self, reward):
        return reward + self.amount


MAZE = {"env": "point_maze-large", "env_kwargs": {"max_episode_steps": 10, "episodes_per_goal": 8}}


def test_wrappers_apply_in_order_in_training_evaluation_and_commands(capsys):
    stack = {"name": "gymnasium.wrappers:FrameStackObservation", "stack_size": 3}
    clip = {"name": "gymnasium.wrappers:ClipReward", "max_reward": 2.5}
    wrappers = [{"name": AddReward, "amounts": (1, 2)}, clip, stack]
    config = make_config(**MAZE, wrappers=wrappers, eval={"episodes": 2}, out="run")
    stopped_goal = read_checkpoint(dac.train(config, stop_at(256)))["trainer"]["goal_kwargs"]["first_goal"]
    run = dac.train(config)
    assert {row["return"] for row in read_episodes(run)} == {"25.0"} and dac.load(run).observation_space.shape == (3, 4)
    assert run.evaluations_file.read_text().count(",25.0,10") == 2
    assert read_checkpoint(run)["trainer"]["goal_kwargs"]["first_goal"] >= 2 * stopped_goal > 0
    with pytest.raises(SystemExit):
        main(["eval", "run"])
    assert "--trust" in capsys.readouterr().err
    main(["eval", "run", "--trust"])
    main(["video", "run", "--trust", "--out", "clip.gif"])
    assert capsys.readouterr().out.count("return 25.00") == 2


def test_tasks_have_their_own_arguments_and_lengths(capsys):
    Path("map.txt").write_text("S" + "." * 10 + "G\n" + "############\n" * 8)
    first = {"name": "point_maze-large", "kwargs": {"max_episode_steps": 4}, "steps": 128}
    last = {"name": "point_maze-large", "kwargs": {"layout": "map.txt"}}
    settings = MAZE | {"env": [first, last], "steps": 320}
    run = dac.train(make_config(**settings, out="runs/whole"))
    assert run.summary["steps"] == 448
    assert {(row["task"], row["length"], int(row["step"]) > 128) for row in read_episodes(run)} == {
        ("0", "4", False),
        ("1", "10", True),
    }
    stopped = dac.train(make_config(**settings, out="stopped"), stop_at(64))
    assert restore_task(read_checkpoint(stopped), None, {}, False).env_kwargs["max_episode_steps"] == 4
    assert_identical_runs(dac.train(make_config(**settings, out="stopped")), run)
    assert restore_task(read_checkpoint(run), None, {}, False).env_kwargs["layout"] == Path("map.txt").read_text()
    main(["report", "runs"])
    assert len(list(csv.DictReader(Path("report/returns.csv").read_text().splitlines()))) == 2
    Path("map.txt").write_text("SG\n")
    with pytest.raises(UsageError, match=r"content of .*map.txt differs"):
        dac.train(make_config(**settings, out="stopped"))


def test_command_line_sweeps_tasks_and_wrappers(monkeypatch):
    monkeypatch.setattr("dac.cli.sweep.Launcher.run_jobs", lambda _, configs: [dac.train(c).status for c in configs])
    tasks = "env=[{name:CartPole-v1,steps:64,kwargs:{max_episode_steps:3}},CartPole-v1]"
    wrappers = "wrappers=[],[{name:gymnasium.wrappers:ClipReward,max_reward:0.5}]"
    main(["train", "-m", tasks, wrappers, "steps=64", *TINY_OVERRIDES, "out=sweep"])
    returns = [dac.Run(path).summary["tasks"][0]["mean_return"] for path in Path("sweep").glob("*seed0*")]
    assert sorted(returns) == [1.5, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": [{"steps": 5}]}, "requires a name"),
        ({"env": [{"name": "CartPole-v1", "step": 5}]}, "env.step"),
        ({"wrappers": [{"size": 3}]}, "write module:Class"),
        ({"wrappers": "gymnasium.wrappers:Absent"}, "cannot import"),
        ({"wrappers": {"name": AddReward, "amounts": 3}}, "AddReward: amounts must be a tuple"),
        ({"wrappers": [np.shape]}, "must return a gymnasium.Env"),
    ],
)
def test_invalid_entry_names_the_cause(settings, message):
    with pytest.raises(UsageError, match=message):
        dac.train(make_config(**settings, out="run"))
    assert not Path("run").exists()
