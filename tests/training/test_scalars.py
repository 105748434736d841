import pytest
import torch

import dac
from dac.agents.terms import PolicyTarget, compute_policy_loss, compute_value_loss
from tests.support import make_config, read_curve


def test_clip_fraction_and_explained_variance_of_worked_examples():
    log_prob, zeros = torch.tensor([0.7, 0.9, 1.1, 1.3]).log(), torch.zeros(4)
    assert compute_policy_loss(dac.PPO(), log_prob, zeros, PolicyTarget(zeros, zeros))[1]["clip_fraction"] == 0.5
    target = torch.tensor([0.0, 2, 4, 6])
    for value, expected in (target + 5, 1), (zeros, 0), (target / 2, 0.75):
        assert compute_value_loss(dac.PPO(), value, target)[1]["explained_variance"].item() == pytest.approx(expected)


def test_stable_baselines3_tags_are_logged():
    run = dac.train(make_config(steps=64, algo={"learning_rate": 0}, network={"initial_std": 0.5}))
    assert read_curve(run, "train/std")[0][1] == pytest.approx(0.5)
    assert read_curve(run, "train/clip_fraction") == [(64, 0)] and read_curve(run, "train/explained_variance")[0][1] < 1
