import math
from dataclasses import dataclass

import numpy as np

import dac
from examples.diayn import Diayn
from tests.support import assert_identical_runs, make_config, make_sac_config, read_curve, stop_at


def test_diayn_example_separates_options_resumes_exactly_and_loads():
    settings = {"env": "point_maze-umaze", "env_kwargs": {"max_episode_steps": 16}, "intrinsic": Diayn(alpha=1)}
    settings |= {
        "steps": 6144,
        "num_envs": 16,
        "num_options": 2,
        "algo": {"learning_rate": 0.02},
        "log": {"every": 512},
    }
    whole = dac.train(make_config(**settings, out="whole"))
    assert read_curve(whole, "intrinsic/classifier_loss")[-1][1] < 0.7 * math.log(2)
    dac.train(make_config(**settings, out="resumed"), stop_at(1024))
    assert_identical_runs(dac.train(make_config(**settings, out="resumed")), whole)
    assert dac.load(whole).agent.intrinsic.reward is None
    assert dac.load(whole, trust=True).agent.intrinsic.reward.classifier[2].out_features == 2


class OppositeActions(dac.IntrinsicReward):
    def forward(self, rollout):
        return (1 - 2 * rollout.steps.option) * rollout.steps.action[..., 0]


@dataclass(kw_only=True)
class Opposite(dac.Intrinsic):
    def build(self, spaces, num_options, seed):
        return OppositeActions()


def test_sac_trains_each_option_on_its_own_reward():
    run = dac.train(make_sac_config(intrinsic=Opposite(alpha=1), num_options=2, steps=1024))
    modes = dac.load(run).inspect(np.array([[[0]], [[1]]]))["action_mode"][..., 0]
    assert (modes[:, 0] > 13).all() and (modes[:, 1] < 11).all()


def test_diayn_example_resumes_exactly_with_sac():
    settings = {"env": "point_maze-umaze", "intrinsic": Diayn(), "steps": 256}
    dac.train(make_sac_config(**settings, out="resumed"), stop_at(128))
    assert_identical_runs(*(dac.train(make_sac_config(**settings, out=out)) for out in ("resumed", "whole")))
