import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.envs.classic import four_rooms, pinball
from dac.envs.classic.pinball_layout import DEFAULT_LAYOUT, read_layout

DISTANT_GOAL = np.array([9.0, 9, 0.01])
BOX = "ball 0.02\ntarget 0.9 0.2 0.04\nstart 0.2 0.9\n\npolygon 0.5 0 0.6 0 0.6 1 0.5 1 \n"


def parse_layout(text, encoding="utf-8"):
    Path("layout.cfg").write_bytes(text.encode(encoding))
    return read_layout("layout.cfg")


def step_pinball(state, action, layout, goal=DISTANT_GOAL):
    state = np.array(state, float)
    return state, *pinball.apply_action(state, action, goal, layout.edges, layout.radius)


def test_four_rooms_optimal_policy_takes_about_fifteen_steps():
    cells, goal = len(four_rooms.CELLS), four_rooms.FourRooms().get_current_goal()
    dynamics = np.zeros((cells, 4, cells))
    for cell, action, ninth in np.ndindex(cells, 4, 9):
        state = np.array([float(cell)])
        four_rooms.apply_action(state, action, goal, (ninth + 0.5) / 9)
        dynamics[cell, action, int(state[0])] += 1 / 9
    steps = np.zeros(cells)
    for _ in range(300):
        steps = np.where(np.arange(cells) == goal, 0, 1 + (dynamics @ steps).min(1))
    assert cells == 104 and four_rooms.CELLS[int(goal[0])].tolist() == [7, 9]
    assert sorted(dynamics[11, 0][dynamics[11, 0] > 0]) == pytest.approx([1 / 9, 1 / 9, 1 / 9, 2 / 3])
    assert steps.sum() / (cells - 1) == pytest.approx(15, abs=1)
    assert {int(four_rooms.sample_start(goal, draw)[0]) for draw in np.arange(0, 1, 1e-3)} == set(range(cells)) - {
        goal[0]
    }


@pytest.mark.parametrize("env_class", [four_rooms.FourRooms, pinball.Pinball])
def test_goal_sequence_is_independent_of_reset_seed(env_class):
    def get_goals(seed):
        env, seen = env_class(episodes_per_goal=2, render_mode="rgb_array"), []
        for episode in range(10):
            env.reset(seed=None if episode else seed)
            seen.append((env.goal_index, *env.get_current_goal()))
            env.step(0)
        assert env.render().dtype == np.uint8
        return seen

    seen = get_goals(0)
    assert seen == get_goals(1) and seen[::2] == seen[1::2] and [goal[0] for goal in seen[::2]] == [0, 1, 2, 3, 4]
    assert all(a[1:] != b[1:] for a, b in zip(seen[::2], seen[2::2], strict=False))


def test_pinball_step_matches_worked_example():
    layout = parse_layout(BOX)
    state, reward, _ = step_pinball([0.2, 0.5, 0.9, 0.5], 0, layout)
    assert state == pytest.approx([0.22, 0.51, 0.995, 0.4975]) and reward == -5
    state, reward, _ = step_pinball(
        [0.4755, 0.5, 1, 0.5], pinball.IDLE_ACTION, layout
    )  # five substeps in, and fifteen back
    assert state == pytest.approx([0.4655, 0.51, -0.995, 0.4975]) and reward == -1
    assert step_pinball([0.85, 0.2, 1, 0], pinball.IDLE_ACTION, layout, layout.targets[0])[1:] == (10_000, True)


LAYOUT = read_layout()


@given(
    st.integers(0, len(LAYOUT.reachable_points) - 1),
    st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=3), max_size=8),
)
def test_the_ball_never_enters_an_obstacle(point_index, patterns):
    state, path = np.array([*LAYOUT.reachable_points[point_index], 0, 0]), []
    for action in [pinball.IDLE_ACTION, *(action for pattern in patterns for action in pattern * 300)]:
        state = step_pinball(state, action, LAYOUT)[0]
        path.append(state)
    path = np.array(path)
    assert (
        not LAYOUT.is_in_obstacle(path[:, :2]).any()
        and LAYOUT.compute_clearance(path[:, :2]).min() >= LAYOUT.radius / 2
    )
    assert np.abs(path[:, 2:]).max() <= pinball.MAX_SPEED


def test_default_layout_targets_are_reachable():
    for x, y, radius in LAYOUT.targets:
        assert np.hypot(*(LAYOUT.reachable_points - (x, y)).T).min() < radius


@pytest.mark.parametrize(
    ("change", "encoding"), [(("\n", "\r\n"), "utf-8-sig"), ((" ", "\t"), "utf-8"), (("Six", "Séx"), "cp1252")]
)
def test_layout_is_independent_of_encoding_and_whitespace(change, encoding):
    layout = parse_layout(DEFAULT_LAYOUT.read_text().replace(*change), encoding)
    np.testing.assert_equal(
        (layout.edges, layout.targets, layout.starts), (LAYOUT.edges, LAYOUT.targets, LAYOUT.starts)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("polygon", "polygn"), "line 5: unknown keyword 'polygn'; the closest is 'polygon'"),
        (("0.9 0.2", "0,9 0.2"), "line 2: '0,9' is not a number"),
        (("0.02", "nan"), "line 1: 'nan' is not a number"),
        (("0.02", "0"), "line 1: the radius 0 is not between"),
        (("0.5 1 ", "0.5"), "line 5: 'polygon' takes three or more X Y pairs, and has 7"),
        (("start 0.2", "start 0.55"), "line 3: the start is inside an obstacle"),
        (("start 0.2", "start 2"), "line 3: the start is outside"),
        (("\n\n", "\nball 0.1\n"), "line 4: the ball was already given"),
        (("target", "#"), "has no 'target' line"),
    ],
)
def test_invalid_layout_error_names_line_and_cause(change, message):
    with pytest.raises(dac.DacError, match=message):
        parse_layout(BOX.replace(*change))


def test_parallel_copies_share_one_goal_that_follows_their_total_episode_count():
    envs = dac.make_vec("four_rooms", 64, env_kwargs={"episodes_per_goal": 1e1})
    envs.reset(seed=0)
    envs.action_space.seed(0)
    episode_count = 0
    for _ in range(300):
        episode_count += envs.step(envs.action_space.sample())[2].sum()
        assert set(envs.get_attr("goal_index")) == {episode_count // 10}
    assert episode_count > 30


def test_editing_a_compiled_source_changes_the_numba_cache_directory():
    package = shutil.copytree(Path(dac.__file__).parent, "dac")
    code = "from dac.linear.domain import *; "
    code += "print(sample_start(Domain.from_env(four_rooms.FourRooms(), 1), np.ones(1), 0.))"
    source = Path(package, "envs/classic/four_rooms.py")
    before = subprocess.check_output([sys.executable, "-c", code], text=True)
    source.write_text(source.read_text().replace("float(cell + (cell >= goal[0]))", "float(cell + 7)"))
    assert (before, subprocess.check_output([sys.executable, "-c", code], text=True)) == ("[0.]\n", "[7.]\n")
