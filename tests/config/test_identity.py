"""Which runs are the same run, and whether a stored run is rebuilt exactly."""

import enum
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dac
from dac.agents.flat import FlatAgent
from dac.api.pretrained import read_checkpoint
from dac.api.stored_tasks import restore_task
from dac.cli.main import main
from dac.serialization import compute_fingerprint, decode_arguments, encode_arguments
from tests.support import ECHO, TINY_OVERRIDES, make_config, stop_at
from tests.toy_envs import Constant

LAYOUT = "ball 0.02\nstart 0.1 0.1\ntarget 0.1 0.1 0.09\n"


class Recorder(Constant):
    received = []  # noqa: RUF012

    def __init__(self, max_episode_steps=None, id=None, **kwargs):
        super().__init__(ends=True)
        self.received.append(kwargs | {"max_episode_steps": max_episode_steps, "id": id})
        if "log_path" in kwargs:
            with Path(kwargs["log_path"]).open("a") as file:
                file.write("created\n")


gymnasium.register("Recorder-v0", Recorder)
gymnasium.register("Recorder-v1", Recorder)


@dataclass
class Reward:
    scale: float

    def make_env(self):
        return Recorder()


Mode = enum.Enum("Mode", "EASY HARD")


def make_closure(captured):
    return lambda: Recorder(value=captured)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(
            ({"env_kwargs": {"value": a}}, {"env_kwargs": {"value": b}})
            for a, b in [
                (Reward(3), Reward(7)),
                (Mode.EASY, Mode.HARD),
                ({1, 2}, {1, 3}),
                ({0: 1}, {"0": 1}),
                (1, True),
                (lambda x: x + 1, lambda x: x - 1),
                (Reward(np.zeros(2000)), Reward(np.eye(2000)[1000])),
            ]
        ),
        ({"env": make_closure({"a": [1]})}, {"env": make_closure({"a": [2]})}),
        ({"env": Reward(1).make_env}, {"env": Reward(2).make_env}),
    ],
)
def test_runs_that_differ_in_an_object_are_different_runs(first, second):
    base = {"env": "Recorder-v0", "steps": 64, "out": "run"}
    for _ in range(2):
        assert dac.train(make_config(**base | first)).status == "finished"
    with pytest.raises(dac.DacError, match="other settings: env"):
        dac.train(make_config(**base | second))


def test_fingerprint_is_equal_in_every_process():
    code = "from dac.serialization import *; import argparse as a; d = {'s': {'x', 'y', 'z'}, 'o': a.Namespace(b=1)}; "
    code += "print(compute_fingerprint(lambda: d))"
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(3)}) == 1
    cycle = []
    cycle.append(cycle)
    assert compute_fingerprint(cycle) != compute_fingerprint([])


hashable = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
arguments = st.recursive(
    hashable | st.builds(Path, st.just("a/b")) | st.builds(np.float32, st.integers(0, 9)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashable | st.tuples(hashable), inner),
)


@given(arguments)
def test_arguments_round_trip_with_their_types(value):
    assert repr(decode_arguments(encode_arguments(value))) == repr(value)


def test_env_kwargs_reach_training_and_evaluation_unchanged():
    env_kwargs = {"table": {0: (1, 2)}, "array": np.ones(2, np.int8), "max_episode_steps": 9, "id": "a"}
    env_kwargs |= dict.fromkeys(["seed", "episodes", "threads", "deterministic", "env", "num_envs", "name"], 3)
    Recorder.received.clear()
    dac.train(make_config(env=["Recorder-v0", "Recorder-v1"], env_kwargs=env_kwargs, eval={"episodes": 1}, out="run"))
    main(["eval", "run"])
    main(["eval", "run", "--env", "Recorder-v0"])
    assert {repr(sorted(kwargs.items())) for kwargs in Recorder.received} == {repr(sorted(env_kwargs.items()))}
    main(["eval", "run", "--env-kwarg", "table={1: 1e3}"])
    assert Recorder.received[-1]["table"] == {1: 1000.0} and Recorder.received[-1]["seed"] == 3


def test_eval_requires_a_replacement_for_an_object_argument(capsys):
    dac.train(make_config(env="Recorder-v0", env_kwargs={"value": Reward(3)}, steps=64, out="run"))
    with pytest.raises(SystemExit):
        main(["eval", "run"])
    assert "pass --env-kwarg value=VALUE" in capsys.readouterr().err
    main(["eval", "run", "--env-kwarg", "value=2"])
    assert Recorder.received[-1]["value"] == 2


def test_layout_is_identified_by_content_and_stored_in_the_checkpoint(capsys):
    Path("a.cfg").write_text(LAYOUT)
    config = make_config(env="pinball", env_kwargs={"layout": "a.cfg"}, out="run")
    dac.train(config, stop_at(64))
    Path("a.cfg").write_text(LAYOUT.replace("0.09", "0.08"))
    with pytest.raises(dac.DacError, match=r"content of .*a.cfg differs"):
        dac.train(config)
    Path("b.cfg").write_text(LAYOUT)
    dac.train(replace(config, env_kwargs={"layout": "b.cfg"}), stop_at(128))
    Path("b.cfg").unlink()
    assert dac.train(replace(config, env_kwargs={"layout": "b.cfg"})).status == "finished"
    main(["eval", "run", "--episodes", "1"])
    assert "mean return 10000.00" in capsys.readouterr().out


def test_input_file_is_found_from_any_directory_and_output_file_is_ignored(monkeypatch, tmp_path):
    Path("data.txt").write_text("1")
    Path("log.txt").touch()
    config = make_config(env="Recorder-v0", env_kwargs={"data": "data.txt", "log_path": "log.txt"}, out="run")
    dac.train(config, stop_at(64))
    assert dac.train(config).status == "finished"
    monkeypatch.chdir("run")
    assert restore_task(read_checkpoint("."), None, {}, False).env_kwargs["data"] == str(tmp_path / "data.txt")
    monkeypatch.chdir(tmp_path)
    Path("data.txt").write_text("22")
    for command in lambda: dac.train(config), lambda: restore_task(read_checkpoint("run"), None, {}, False):
        with pytest.raises(dac.DacError, match=r"data\.txt"):
            command()


def test_init_from_requires_a_finished_run_and_is_identified_by_content(caplog):
    dac.train(make_config(out="source"), stop_at(64))
    with pytest.raises(dac.DacError, match="unfinished, at step 64 of 512"):
        dac.train(make_config(init_from="source"))
    config = make_config(init_from="source/checkpoint.pt", out="target")
    assert dac.train(config).status == "finished" and "unfinished" in caplog.text
    dac.train(make_config(out="source"))
    with pytest.raises(dac.DacError, match="init_from"):
        dac.train(config)
    with pytest.raises(dac.DacError, match=r"set normalize\.observations=True"):
        dac.train(make_config(init_from="source", normalize={"observations": False}))


def set_default(monkeypatch, settings_class, name, value):
    monkeypatch.setitem(settings_class.__init__.__kwdefaults__, name, value)
    monkeypatch.setattr(settings_class.__dataclass_fields__[name], "default", value)


def test_changed_default_conflicts_only_with_a_stated_value(monkeypatch, capsys):
    command = ["train", f"env={ECHO}", "agent.high.name=a2c", *TINY_OVERRIDES, "steps=64", "out=sweep/job"]
    main(command)
    stored = dac.Run("sweep/job").settings
    set_default(monkeypatch, dac.PPO, "learning_rate", 0.5)
    set_default(monkeypatch, dac.Config, "num_options", 2)
    monkeypatch.setitem(dac.DAC.high_defaults, "ent_coef", 0.3)
    main([*command[:-1], "-m", "out=sweep"])
    assert "0 of 1 jobs are left" in capsys.readouterr().err
    for steps in 128, 192:
        main([*command, f"steps={steps}"])
        assert dac.Run("sweep/job").settings == stored | {"steps": steps}
        assert "stored defaults: num_options=4, agent.high.ent_coef=0.0" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([*command, "steps=192", "algo.learning_rate=0.5"])


def test_omitting_a_stated_value_conflicts():
    dac.train(make_config(out="run", algo={"gamma": 0.5}))
    with pytest.raises(dac.DacError, match=r"algo\.gamma"):
        dac.train(make_config(out="run"))


@pytest.mark.parametrize(
    "high", [dac.A2C(), replace(dac.A2C(), ent_coef=0.5), {"name": "a2c"}, dac.PPO(clip_range=0.1)]
)
@pytest.mark.parametrize("algo", [{}, {"gamma": 0.9, "learning_rate": 1.5e-3}, {"name": "a2c"}])
def test_levels_round_trip_through_stored_settings(high, algo):
    config = dac.Config(agent=dac.DAC(high=high), algo=algo).resolve()
    restored = dac.Config.from_dict(config.to_dict())
    assert restored.agent.resolve_levels(restored.algo) == config.agent.resolve_levels(config.algo)


def test_stated_value_that_equals_a_default_is_not_lost():
    def get_high_rate(algo):
        config = dac.Config(agent={"high": {"name": "a2c"}}, algo=algo)
        return config.agent.resolve_levels(config.algo)["high"].learning_rate

    assert (get_high_rate({}), get_high_rate({"learning_rate": dac.PPO.learning_rate})) == (2e-3, 1.5e-3)
    with pytest.raises(dac.DacError, match="both levels share it"):
        dac.Config(agent=dac.DAC(high=dac.A2C(gamma=0.99)), algo={"gamma": 0.9})


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"agent": "dac"}, {"agent": "oc"}),
        ({"agent": "oc", "algo": {"gamma": 0.5}}, {"agent": "flat"}),
        ({"agent": "oc", "algo": "a2c"}, {"agent": "dac"}),
        ({"agent": "oc", "algo": dac.A2C()}, {"agent": "dac"}),
        ({"agent": "linear_oc", "env": "pinball", "intrinsic": "eigen"}, {"env": "four_rooms"}),
        ({"agent": "sarsa", "env": "four_rooms", "goals": 4}, {"env": "pinball"}),
    ],
)
def test_replace_derives_defaults_again(settings, changes):
    assert replace(dac.Config(**settings), **changes).to_dict() == dac.Config(**settings | changes).to_dict()


class ScaledFlatAgent(FlatAgent):
    def compute_targets(self, rollout):
        return super().compute_targets(rollout._replace(reward=self.settings.reward_scale * rollout.reward))


@dataclass(kw_only=True)
class ScaledFlat(dac.Flat):
    implementation = ScaledFlatAgent
    reward_scale: float = 1.0


def test_custom_agent_needs_only_its_settings_class():
    returns = [
        dac.train(make_config(agent=ScaledFlat(reward_scale=scale), steps=2048, algo={"learning_rate": 0.02})).summary
        for scale in (1, -1)
    ]
    assert returns[0]["tasks"][0]["final_return"] > 7 > 3 > returns[1]["tasks"][0]["final_return"]
