"""Checkpoints, `predict`, and reusing another run's agent."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import dac
from dac.api.pretrained import read_checkpoint
from dac.api.stored_tasks import restore_task
from dac.run.migration import CHECKPOINT_FORMAT
from tests.support import ECHO, NEURAL_AGENTS, make_config, make_trainer, read_curve, read_weights
from tests.toy_envs import SPACE_PAIRS, Echo


@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_checkpoint_alone_reproduces_evaluation(agent):
    run = dac.train(make_config(agent=agent, eval={"episodes": 5}))
    shutil.move(run.checkpoint_file, "alone.pt")
    assert dac.evaluate(dac.load("alone.pt"), ECHO, 5).mean() == pytest.approx(
        read_curve(run, "eval/mean_reward")[-1][1]
    )
    assert torch.load("alone.pt", weights_only=True)["format"] == CHECKPOINT_FORMAT


@pytest.mark.parametrize(("observations", "actions"), SPACE_PAIRS)
def test_predict_accepts_single_and_batched_observations(observations, actions):
    kwargs = {"observations": observations, "actions": actions}
    policy, env = dac.load(dac.train(make_config(env=lambda: Echo(**kwargs), steps=64))), Echo(**kwargs)
    action, state = policy.predict(env.reset(seed=0)[0])
    assert env.action_space.contains(action) and state[0].shape == (1,)
    envs = dac.make_vec(ECHO, 3, env_kwargs=kwargs)
    action, state = policy.predict(envs.reset(seed=0)[0])
    assert envs.action_space.contains(action) and state[0].shape == (3,)


def test_deterministic_predict_returns_mode_and_samples_options():
    policy, observations = dac.load(dac.train(make_config(steps=64))), np.ones((2000, 1, 1))
    running = (np.zeros(2000, int),)
    actions, (options,) = policy.predict(observations, running, np.zeros(2000, bool), deterministic=True)
    assert 0.8 < (options == 0).mean() < 1 and np.ptp(actions[options == 0]) < 1e-5
    assert (policy.predict(observations, running, np.ones(2000, bool))[1][0] == 0).mean() < 0.5
    policy.force(2)
    assert (policy.predict(observations, running)[1][0] == 2).all()
    with pytest.raises(dac.DacError, match=r"shape \(1, 1\)"):
        policy.predict(np.ones(5))


def test_corrupted_and_foreign_checkpoints_are_rejected():
    path = dac.train(make_config(steps=64)).checkpoint_file
    content, saved = path.read_bytes(), torch.load(path)
    offset = content.index(saved["trainer"]["agent"]["critic.head.weight"].numpy().tobytes())

    class Payload:
        def __reduce__(self):
            return Path("ran").touch, ()

    corruptions = [
        (lambda: path.write_bytes(content[:-200]), "truncated"),
        (lambda: path.write_bytes(b""), "truncated"),
        (lambda: path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]), "checksum"),
        (lambda: torch.save({"weight": torch.ones(1)}, path), "not a dac checkpoint"),
        (lambda: torch.save({"format": 1, "payload": Payload()}, path), "not a dac checkpoint"),
        (lambda: torch.save(saved | {"format": CHECKPOINT_FORMAT + 1}, path), "upgrade dac"),
        (path.unlink, "no checkpoint"),
    ]
    for corrupt, message in corruptions:
        corrupt()
        with pytest.raises(dac.DacError, match=message):
            dac.load(path.parent)
    assert not Path("ran").exists()


def test_load_imports_named_modules_only_with_trust(monkeypatch):
    Path("mine.py").write_text(
        "import dac, torch, tests.toy_envs\n"
        "class Algo(dac.PPO): pass\n"
        "Optimizer = torch.optim.SGD\n"
        "def torso(size): return torch.nn.Linear(size, 3)\n"
    )
    monkeypatch.syspath_prepend(".")
    custom = {"env": "mine:Echo-v0", "algo": {"name": "mine:Algo"}, "optimizer": "mine:Optimizer", "steps": 64}
    plain, with_torso = (
        dac.train(make_config(**custom)),
        dac.train(make_config(**custom, network={"torso": "mine:torso"})),
    )
    del sys.modules["mine"]
    dac.load(plain)
    dac.load(with_torso, torso=lambda size: torch.nn.Linear(size, 3))
    for untrusted in lambda: dac.load(with_torso), lambda: restore_task(read_checkpoint(plain), None, {}, trust=False):
        with pytest.raises(dac.DacError, match="--trust"):
            untrusted()
    assert "mine" not in sys.modules
    dac.load(with_torso, trust=True)
    assert sys.modules.pop("mine")


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("frozen", ["options", "terminations", "master"])
def test_frozen_part_is_unchanged_while_others_train(frozen, separate):
    settings = {"env": "cartpole-swingup", "steps": 256, "network": {"separate": separate}}
    source = dac.train(make_config(**settings))
    reused = dac.train(make_config(**settings, seed=1, init_from=source.directory, freeze=[frozen]))

    def get_outputs(run):
        agent = dac.load(run).agent
        observations = agent.normalizer(torch.linspace(-1, 1, 15).view(3, 5))
        outputs = *agent.options(observations)[:2], *agent.compute_kernel(observations), agent.critic(observations)
        return dict(zip(("options", "noise", "master", "terminations", "critic"), outputs, strict=True))

    before, after = get_outputs(source), get_outputs(reused)
    assert {part for part in before if before[part].equal(after[part])} - {"noise"} == {frozen}


@pytest.mark.parametrize("agent", ["oc", "ppoc", "ahp", "iopg"])
def test_option_agents_initialize_from_dac(agent):
    source = dac.train(make_config(steps=64))
    started = make_trainer(make_config(agent=agent, init_from=source.directory)).agent.state_dict()
    assert all(started[k].equal(v) for k, v in read_weights(source).items() if k.startswith(("options", "high.term")))
    with pytest.raises(dac.DacError, match="set num_options=4"):
        dac.train(make_config(agent=agent, init_from=source.directory, num_options=2))
