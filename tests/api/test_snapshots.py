from pathlib import Path

import numpy as np
import pytest
import torch

import dac
from dac.api.pretrained import read_checkpoint
from dac.errors import UsageError
from tests.support import ECHO, are_equal, make_config, make_sac_config, read_curve, read_weights, stop_at
from tests.toy_envs import Echo


class ShiftedEcho(Echo):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 5, *rest


@pytest.mark.parametrize("make", [make_config, make_sac_config])
def test_best_and_snapshots_hold_the_weights_of_their_steps(make):
    settings = {"env": [Echo, ShiftedEcho], "steps": 256, "eval": {"episodes": 3, "every": 64}}
    config = make(**settings, checkpoint={"keep_every": 64}, out="run")
    weights_at_320 = read_weights(dac.train(config, stop_at(320)))
    run = dac.train(config)
    assert {path.name for path in Path("run/snapshots").iterdir()} == {f"{step}.pt" for step in range(64, 513, 64)}
    assert are_equal(read_weights("run/snapshots/320.pt"), weights_at_320)
    best_return, best_step = max((value, step) for step, value in read_curve(run, "eval/mean_reward") if step > 256)
    assert read_checkpoint("run/best.pt")["trainer"]["steps"] == best_step
    assert dac.evaluate(dac.load("run/best.pt"), ShiftedEcho, 3).mean() == pytest.approx(best_return)


def test_save_writes_the_present_weights_and_protects_the_runs_checkpoint():
    run = dac.train(make_config(steps=64))
    policy = dac.load(run)
    with torch.no_grad():
        policy.agent.options.net.head.bias.fill_(3)
    policy.save("new/agent.pt")
    assert dac.load("new/agent.pt").predict(np.zeros((1, 1)), deterministic=True)[0] == 14
    assert dac.train(make_config(env=ECHO, steps=64, init_from="new/agent.pt")).status == "finished"
    for path, message in (run.checkpoint_file, "run's checkpoint"), ("new", "is a directory"):
        with pytest.raises(UsageError, match=message):
            policy.save(path)
