from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.cli.main import main
from dac.envs.classic.maze_layout import BUILT_IN_MAPS, read_maze_layout
from dac.envs.classic.point_maze import PointMaze
from dac.errors import UsageError
from tests.support import assert_identical_runs, make_config, read_episodes, stop_at

CORRIDOR = "#####\n#S.G#\n#####\n"


@pytest.mark.parametrize(("name", "length"), [("point_maze-large", 15), ("point_maze-giant", 39)])
def test_shortest_path_length(name, length):
    layout = read_maze_layout(BUILT_IN_MAPS[name])
    assert layout.compute_distances(layout.start)[layout.goal] == length


def test_worked_steps_and_wall_contact():
    env = PointMaze(CORRIDOR)
    start, _ = env.reset(seed=0)
    observations = [env.step([2, 0])[0] for _ in range(2)]
    np.testing.assert_allclose(observations - start, [[0.03, 0, 1, 0], [0.084, 0, 1.8, 0]], atol=1e-6)
    steps = [env.step([1, -1]) for _ in range(498)]
    x, y, vx, vy = steps[-1][0]
    assert 3.97 < x < 4 and 1 <= y < 1.03 and vx == vy == 0
    assert [step[3] for step in steps] == [False] * 497 + [True] and not any(step[2] for step in steps)


def test_reward_is_one_only_near_the_goal():
    env = PointMaze(CORRIDOR)
    env.reset(seed=1)
    steps = [env.step([0.1, 0]) for _ in range(200)]
    rewards = np.array([step[1] for step in steps])
    distances = np.array([np.hypot(*(step[0][:2] - (3.5, 1.5))) for step in steps])
    assert set(rewards) == {0, 1} and distances[rewards == 1].max() == pytest.approx(0.45, abs=0.02)
    assert distances[rewards == 0].min() > 0.45 and [step[4]["success"] for step in steps] == list(rewards == 1)


@given(st.integers(0, 2**32 - 1), st.sampled_from([*BUILT_IN_MAPS.values(), "S.\n#G"]))
def test_batch_equals_single_copies_and_never_enters_a_wall(seed, layout):
    envs, single = dac.make_vec("point_maze-umaze", 2, env_kwargs={"layout": layout}), PointMaze(layout)
    assert np.array_equal(envs.reset(seed=seed)[0][1], single.reset(seed=seed + 1)[0])
    for actions in np.random.default_rng(seed).uniform(-1, 1, (5, 2, 2)).repeat(20, axis=0):
        observations, rewards, *_ = envs.step(actions)
        observation, reward, *_ = single.step(actions[1])
        assert np.array_equal(observations[1], observation) and rewards[1] == reward
        assert observation in single.observation_space and single.layout.is_free[*observation[:2].astype(int)]


def test_goal_moves_for_all_copies_to_a_distant_reachable_cell():
    envs = dac.make_vec("point_maze-large", 4, env_kwargs={"episodes_per_goal": 8, "max_episode_steps": 3})
    envs.reset(seed=0)
    goals, layout = [], envs.maze.layout
    for _ in range(60):
        goals.append(tuple(envs.maze.get_current_goal().astype(int)))
        envs.step(np.zeros((4, 2)))
    assert goals[0] == layout.goal and goals == [goal for goal in goals[::6] for _ in range(6)]
    for previous, goal in zip(goals[::6], goals[6::6], strict=False):
        assert min(layout.compute_distances(origin)[goal] for origin in (previous, layout.start)) >= 3


@pytest.mark.parametrize("action_repeat", [1, 2])
def test_resumes_exactly_and_evaluates_without_the_map_file(action_repeat, capsys):
    Path("map.txt").write_text(CORRIDOR)
    env_kwargs = {"layout": "map.txt", "episodes_per_goal": 4, "max_episode_steps": 30}
    settings = {"env": "point_maze-umaze", "env_kwargs": env_kwargs, "action_repeat": action_repeat}
    whole = dac.train(make_config(**settings, out="whole"))
    dac.train(make_config(**settings, out="resumed"), stop_at(200))
    Path("map.txt").unlink()
    assert_identical_runs(dac.train(make_config(**settings, out="resumed")), whole)
    assert all(float(row["success"]) == (float(row["return"]) > 0) for row in read_episodes(whole))
    main(["eval", "whole", "--episodes", "2"])
    assert "success rate" in capsys.readouterr().out


@pytest.mark.parametrize(
    "content",
    [
        CORRIDOR.replace("\n", "\r\n").encode("utf-8-sig"),
        CORRIDOR.replace("\n", "\r").encode(),
        b"\n\n    #####  \n    #S G#\t\n    #####\n\n",
        CORRIDOR.rstrip().encode(),
    ],
)
def test_map_reads_as_editors_save_it(content):
    Path("map.txt").write_bytes(content)
    layout, expected = read_maze_layout("map.txt"), read_maze_layout(CORRIDOR)
    assert np.array_equal(layout.is_free, expected.is_free) and layout.goal == expected.goal == (3, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S#G\n", "no path from S to G"),
        ("S.\n..", "exactly one G, and has 0"),
        ("\n", "exactly one S"),
        ("S.G\n.x.", "line 2: 'x'"),
        ("S" + "." * 300 + "G\n", "limit is 200"),
    ],
)
def test_invalid_map_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        dac.make_vec("point_maze-umaze", env_kwargs={"layout": text})


def test_frame_shows_the_agent_and_the_goal():
    env = gymnasium.make("dac/point_maze-umaze-v0", layout=CORRIDOR, render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    frame = env.render()
    x, y = (observation[:2] * frame.shape[1] / 5).astype(int)
    assert frame[y, x].argmax() == 2 and frame[frame.shape[0] // 2, frame.shape[1] * 7 // 10].argmax() == 0
