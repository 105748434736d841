import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dac
from dac.cli.main import main
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.inference.policy import NeuralPolicy
from dac.inspection.plane import Plane
from tests.support import are_equal, make_config, make_sac_config, read_weights, train_in_memory
from tests.toy_envs import Echo

KERNEL = {"master", "termination", "action_mode"}
FAST_LEARNING = {"learning_rate": 0.05}


def assert_matches_predict(policy, observations):
    """The arrays must describe what `predict` does."""
    outputs, count = policy.inspect(observations), len(observations)
    for option in range(policy.num_options):
        policy.force(option)
        actions, _ = policy.predict(observations, deterministic=True)
        np.testing.assert_allclose(outputs["action_mode"][:, option], actions, rtol=1e-5)
    policy.force(None)
    if "master" in outputs:
        copies, identity = observations.repeat(2000, axis=0), np.eye(policy.num_options)
        first, following = (
            identity[policy.predict(copies, state)[1][0]].reshape(count, 2000, -1).mean(1)
            for state in (None, (np.zeros(len(copies), int),))
        )
        np.testing.assert_allclose(first, outputs["master"], atol=0.05)
        np.testing.assert_allclose(following[:, 1:], (outputs["termination"][:, :1] * first)[:, 1:], atol=0.05)
    return outputs


@pytest.mark.parametrize(
    ("config", "names"),
    [
        (make_config(intrinsic="eigen", algo=FAST_LEARNING), {*KERNEL, "q_values", "eigenfunctions"}),
        (make_config(agent="oc", env_kwargs={"actions": "discrete"}), {*KERNEL, "q_values"}),
        (make_config(agent="ppoc", algo=FAST_LEARNING), {*KERNEL, "q_values"}),
        (make_config(agent="ahp", algo=FAST_LEARNING), {*KERNEL, "state_values"}),
        (make_config(agent="iopg"), {*KERNEL, "state_values"}),
        (make_config(agent="flat"), {"action_mode", "state_values"}),
        (make_sac_config(intrinsic="eigen", algo=FAST_LEARNING), {*KERNEL, "q_values", "eigenfunctions"}),
        (make_sac_config(agent="flat", env_kwargs={"actions": "discrete"}), {"action_mode", "q_values"}),
    ],
)
def test_neural_arrays_match_predict(config, names):
    policy, observations = NeuralPolicy(train_in_memory(config).agent), np.array([[[0]], [[1]]], np.float32)
    outputs = assert_matches_predict(policy, observations)
    assert outputs.keys() == names and {array.shape[:2] for array in outputs.values()} == {(2, policy.num_options)}
    assert all(np.allclose(outputs[name][1], array, atol=1e-5) for name, array in policy.inspect([[1.0]]).items())


@pytest.mark.parametrize("env", ["four_rooms", "pinball"])
def test_linear_arrays_match_predict_and_are_drawn(env):
    settings = {"env": env, "agent": "linear_oc", "intrinsic": "eigen", "goals": 1, "log": {"progress": False}}
    run = dac.train(dac.Config(**settings, env_kwargs={"episodes_per_goal": 12, "max_episode_steps": 300}))
    observations = np.array([0, 60]) if env == "four_rooms" else np.array([[0.2, 0.9, 0, 0], [0.5, 0.5, 0.1, 0]])
    functions = assert_matches_predict(dac.load(run), observations)["eigenfunctions"]
    assert functions.any() and np.allclose(functions[:, 0], -functions[:, 1])
    main(["inspect", str(run.directory), "--steps", "5"])
    assert (run.directory / "inspection.pdf").read_bytes().startswith(b"%PDF")


def test_command_writes_figure_and_table_and_keeps_users_files():
    run = dac.train(make_config(env_kwargs={"observations": "dict"}, out="run"))
    Path("out").mkdir()
    Path("out/inspection.csv").write_text("mine")
    main(["inspect", "run", "--trust", "--out", "out", "--axes", "more.noise"])
    rows = list(csv.DictReader(Path("out/inspection.csv").read_text().splitlines()))
    assert [row["option"] for row in rows] == list("0123") and run.status == "finished"
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1, abs=0.01)
    assert all(0 < float(row["forced_return"]) < 10 for row in rows)
    assert np.array(Image.open("out/inspection.png")).std() > 20
    assert any(path.read_bytes() == b"mine" for path in Path("out").iterdir())


def test_axes_and_features_accept_dict_keys():
    env = Echo(observations="dict")
    spaces = Spaces(env.observation_space, env.action_space)
    assert Plane(spaces, ["more.noise.1", "0"]).project_states(np.arange(4)).tolist() == [3, 0]
    assert dac.Eigen(features=["more", 1]).get_feature_indices(spaces) == [2, 3, 1]
    for axes, message in (["mor"], "more"), (["cue", "more"], "4 observation entries"), ([0, 4], "0 to 3"):
        with pytest.raises(UsageError, match=message):
            Plane(spaces, axes)


def test_figure_goes_to_tensorboard_and_does_not_change_training():
    settings = {"env": "point_maze-umaze", "env_kwargs": {"max_episode_steps": 20}, "eval": {"episodes": 1}}
    run = dac.train(make_sac_config(**settings, intrinsic="eigen", log={"figure_every": 256}))
    images = EventAccumulator(str(run.directory)).Reload().Images("options/figure")
    assert [image.step for image in images] == [256, 512]
    assert Image.open(io.BytesIO(images[0].encoded_image_string)).width == images[0].width
    plain = dac.train(make_sac_config(**settings, intrinsic="eigen", log={"figure_every": None}))
    assert are_equal(read_weights(run), read_weights(plain))
