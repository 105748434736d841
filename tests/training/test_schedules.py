import pytest
import torch

import dac
from dac.errors import UsageError
from dac.schedules import evaluate_schedule
from tests.support import (
    assert_identical_runs,
    assert_same_update,
    interpret_functions,
    make_config,
    make_sac_config,
    read_weights,
    stop_at,
)

FALLING = {"start": 1.0, "end": 0.0}


@pytest.mark.parametrize(("shape", "expected"), [("linear", [4, 3, 2, 1]), ("cosine", [4, 3.25, 1.75, 1])])
def test_worked_values(shape, expected):
    values = [evaluate_schedule({"start": 4, "end": 1, "shape": shape}, step / 3) for step in range(4)]
    assert values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "group", "name"),
    [
        (make_config, "algo", "ent_coef"),
        (make_config, "algo", "clip_range"),
        (make_config, "intrinsic", "alpha"),
        (make_sac_config, "agent", "usage_coef"),
        (make_sac_config, "algo", "ent_coef"),
    ],
)
def test_schedule_starts_at_its_first_value_then_departs_and_resumes(make, group, name):
    def train(value, out, callback=None):
        values = {name: value} | ({"name": "eigen"} if group == "intrinsic" else {})
        return dac.train(make(**{group: values}, env="cartpole-swingup", steps=256, out=out), callback)

    schedule = {"start": 1e-4, "end": 1.0}
    constant, scheduled = train(1e-4, "constant", stop_at(1)), train(schedule, "scheduled", stop_at(1))
    torch.testing.assert_close(read_weights(scheduled), read_weights(constant))
    assert_identical_runs(train(schedule, "scheduled"), train(schedule, "whole"))
    with pytest.raises(AssertionError):
        torch.testing.assert_close(read_weights("whole"), read_weights(train(1e-4, "constant")))
    assert dac.load("whole").num_options == 4


@pytest.mark.parametrize(("stored", "requested"), [(0.01, None), (None, 0.01), (FALLING, None), (FALLING, 0.01)])
def test_continuing_with_a_number_for_a_schedule_or_the_reverse_is_refused(stored, requested):
    first, second = (make_config(algo={"ent_coef": x} if x else {}, out="run") for x in (stored, requested))
    dac.train(first, stop_at(1))
    with pytest.raises(UsageError, match=r"other settings: algo.ent_coef \(stored"):
        dac.train(second)


def test_traced_schedule_follows_the_run():
    settings = {"algo": {"ent_coef": FALLING, "precondition_every": 0}, "agent": {"deliberation_cost": FALLING}}
    settings["steps"] = 192
    with interpret_functions():
        traced = dac.train(make_config(**settings, compile=True))
    assert_same_update(make_config(**settings), traced, dac.train(make_config(**settings)))


@pytest.mark.parametrize("schedule", [{"start": 1}, FALLING | {"shape": "step"}, FALLING | {"stop": 1}])
def test_invalid_schedule_is_refused(schedule):
    with pytest.raises(UsageError, match=r"algo.ent_coef=.* is not valid: .*start"):
        dac.Config(algo={"ent_coef": schedule})
