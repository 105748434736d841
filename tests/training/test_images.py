from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml
from gymnasium.wrappers import FrameStackObservation
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dac
from dac.cli.main import main
from dac.envs.mujoco.rendering import select_gl_backend
from dac.errors import UsageError
from dac.run.checkpoint import save_checkpoint
from tests.support import (
    ECHO,
    are_equal,
    assert_identical_runs,
    assert_same_update,
    interpret_functions,
    make_config,
    make_sac_config,
    make_trainer,
    read_weights,
    stop_at,
    train_in_memory,
    use_fixed_basis,
)

CONFIG_MAKERS = [make_config, make_sac_config]
NETWORK = {"image_features": 8, "image_channels": [4]}
PIXEL_MAZE = {
    "env": "point_maze-umaze",
    "env_kwargs": {"from_pixels": True, "max_episode_steps": 20},
    "frame_stack": 2,
    "action_repeat": 2,
    "network": NETWORK,
    "steps": 256,
}


@pytest.mark.parametrize(("make_config", "observations"), [(make_config, "image"), (make_sac_config, "images")])
def test_agent_learns_from_images(make_config, observations):
    env_kwargs = {"observations": observations, "actions": "discrete"}
    run = dac.train(make_config(env_kwargs=env_kwargs, network=NETWORK, steps=1024, algo={"learning_rate": 0.01}))
    assert dac.evaluate(dac.load(run), ECHO, env_kwargs=env_kwargs).mean() > 9


@pytest.mark.parametrize("agent", ["flat", "oc", "ppoc", "ahp", "iopg"])
def test_each_agent_trains_the_encoder(agent):
    config = make_config(agent=agent, env_kwargs={"observations": "images"}, steps=64, algo={"weight_decay": 0})
    initial, trained = (
        trainer.agent.encoder.state_dict() for trainer in (make_trainer(config), train_in_memory(config))
    )
    assert not any(initial[name].equal(trained[name]) for name in initial)


def test_rollout_and_replay_hold_bytes_and_true_successors():
    settings = {"env_kwargs": {"observations": "images"}, "network": NETWORK}
    trainer = make_trainer(make_sac_config({"image_buffer_gb": 0.001, "train_freq": 16}, **settings))
    rollout, slots = trainer.collector.collect()[0], trainer.learner.replay.slots
    assert rollout.packed_observation.dtype == slots.observation.dtype == torch.uint8
    assert 0.99e6 < slots.observation.nbytes <= 1e6 and rollout.done.any()
    torch.testing.assert_close(rollout.raw_next_observation, trainer.agent.encode(rollout.packed_next_observation))


def test_random_shift_changes_the_update():
    configs = (make_sac_config({"random_shift": n}, env_kwargs={"observations": "image"}, steps=96) for n in (0, 4))
    assert not are_equal(*(train_in_memory(config).agent.encoder.state_dict() for config in configs))


@pytest.mark.parametrize("make_config", CONFIG_MAKERS)
def test_pixel_run_with_eigenoptions_resumes_exactly(make_config):
    settings = PIXEL_MAZE | {"intrinsic": {"name": "eigen", "anchors": 16}, "log": {"figure_every": None}}
    if make_config is make_sac_config:
        settings["algo"] = {"buffer_size": 200, "batch_size": 8, "gradient_steps": 1}
    dac.train(make_config(**settings, out="run"), stop_at(128))
    assert_identical_runs(dac.train(make_config(**settings, out="run")), dac.train(make_config(**settings)))
    policy = dac.load("run")
    assert policy.inspect(policy.observation_space.sample())["eigenfunctions"].any()
    assert policy.observation_space.shape == (2, 84, 84, 3)


def test_commands_and_tensorboard_video_work_from_pixels():
    run = dac.train(make_config(**PIXEL_MAZE, out="run", log={"video_every": 1000}))
    assert EventAccumulator("run").Reload().Images("eval/video")[0].encoded_image_string.startswith(b"GIF")
    for command in "eval run --episodes 1", "inspect run --steps 5", "video run --steps 9 --out clip.gif":
        main(command.split())
    assert Image.open("clip.gif").width == 240
    frozen = dac.train(make_config(**PIXEL_MAZE, init_from=run, freeze=["options"], seed=1))
    assert are_equal(*({k: v for k, v in read_weights(x).items() if "encoder" in k} for x in (run, frozen)))


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_video_of_a_task_that_cannot_render_is_refused_before_training():
    with pytest.raises(UsageError, match="cannot"):
        dac.train(make_config(log={"video_every": 1000}))


@pytest.mark.parametrize("make_config", CONFIG_MAKERS)
def test_traced_update_matches_eager(make_config):
    settings = {"env_kwargs": {"observations": "images"}, "network": NETWORK, "steps": 128, "agent": "flat"}
    with use_fixed_basis(), interpret_functions():
        runs = [dac.train(make_config(**settings, compile=compiled)) for compiled in (True, False)]
    assert_same_update(make_config(**settings), *runs)


def test_custom_torso_and_earlier_formats_keep_flattening_images():
    settings = {"env_kwargs": {"observations": "image"}, "out": "run"}
    assert make_trainer(make_config(**settings, network={"torso": torch.nn.Identity})).agent.encoder is None
    run = dac.train(make_config(**settings, network={"image_features": None}, steps=128), stop_at(64))
    state = torch.load(run.checkpoint_file)
    del state["spaces"]["image_features"], state["checksum"], state["format"]
    state["config"]["schema_version"] = 3
    with patch("dac.run.checkpoint.CHECKPOINT_FORMAT", 3):
        save_checkpoint(run.checkpoint_file, state)
    run.config_file.write_text(yaml.safe_dump(state["config"]))
    assert dac.train(make_config(**settings, steps=128)).status == "finished"
    assert dac.load(run).agent.encoder is None


def test_frames_are_stacked_after_repeating_and_equal_an_unrepeated_run():
    def collect_frames(action_repeat, frame_stack, step_count):
        envs = dac.make_vec(
            "pinball", env_kwargs={"from_pixels": True}, action_repeat=action_repeat, frame_stack=frame_stack
        )
        envs.reset(seed=0)
        return np.array([envs.step(np.array([0]))[0][0] for _ in range(step_count)])

    frames = collect_frames(1, 1, 6)
    assert (frames[2] != frames[5]).any()
    np.testing.assert_array_equal(collect_frames(3, 2, 2)[-1], frames[2::3])


@pytest.mark.parametrize("observations", ["discrete", "tuple", "images"])
def test_frame_stack_equals_gymnasiums_wrapper_across_resets(observations):
    make_vec = partial(dac.make_vec, ECHO, 3, env_kwargs={"observations": observations, "actions": "binary"})
    results = []
    for envs in make_vec(frame_stack=3), make_vec(wrappers=[{"name": FrameStackObservation, "stack_size": 3}]):
        rows = [envs.single_observation_space, envs.reset(seed=0)[0]]
        for step in range(15):
            observation, *_, info = envs.step(np.zeros((3, 2), np.int8))
            rows += [observation, list(info.get("final_obs", ()))]
            if step == 2:
                rows.append(envs.reset(options={"reset_mask": np.array([False, True, False])})[0])
        results.append(rows)
    np.testing.assert_equal(*results)


def test_dm_control_pixels_match_each_copys_own_state():
    try:
        select_gl_backend()
    except UsageError as error:
        pytest.skip(str(error))
    pair, single = (dac.make_vec("reacher-easy", count, env_kwargs={"from_pixels": True}) for count in (2, 1))
    frames = pair.reset(seed=[0, 1])[0]
    assert frames.shape == (2, 84, 84, 3) and (frames[0] != frames[1]).any()
    np.testing.assert_array_equal(single.reset(seed=1)[0][0], frames[1])
