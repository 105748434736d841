"""Runs that earlier versions stored. tests/fixtures/record_release.py describes the archives."""

import csv
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import dac
from dac.api.pretrained import read_checkpoint
from dac.api.stored_tasks import restore_task
from dac.cli.compose import Composer
from dac.cli.main import main
from dac.config.migration import SCHEMA_VERSION
from dac.envs.spaces import Spaces
from dac.run.migration import migrate_checkpoint
from tests.support import ROOT, read_episodes, read_weights

ARCHIVES = sorted((ROOT / "tests/fixtures").glob("format_*.tar.xz"))


def read_expected(path):
    with tarfile.open(path) as archive:
        return json.load(archive.extractfile("expected.json"))


EXPECTED = read_expected(ARCHIVES[0])
VARIABLE_LENGTH_RUNS = ("dac_hopper", "dac_four_rooms")  # their last episodes are now finished and counted


@pytest.fixture(autouse=True)
def extract_archive(use_temporary_directory):
    shutil.unpack_archive(ARCHIVES[0])


@pytest.mark.parametrize(("path", "name"), [(path, name) for path in ARCHIVES for name in read_expected(path)["runs"]])
def test_run_loads_acts_identically_continues_and_is_reported(path, name):
    shutil.rmtree("interrupted")
    shutil.unpack_archive(path)
    expected, directory = read_expected(path)["runs"][name], f"interrupted/{name}"
    policy, state = dac.load(directory), None
    for deterministic, actions, options in zip(
        (False, True, False), expected["actions"], expected["options"], strict=True
    ):
        action, state = policy.predict(np.array(expected["observations"]), state, deterministic=deterministic)
        np.testing.assert_allclose(action, actions, atol=1e-5)
        assert state[0].tolist() == options
    restore_task(read_checkpoint(directory), None, {}, trust=False).get_spaces()

    stored_rows = read_episodes(directory)
    run = dac.train(dac.Config(**expected["settings"], out=directory))
    assert run.status == "finished"
    assert read_episodes(run)[: len(stored_rows)] == stored_rows
    assert f"schema_version: {SCHEMA_VERSION}" in run.config_file.read_text()
    if expected["settings"]["env"] != "pinball":  # where another processor's rounding changes the trajectories
        assert run.summary["steps"] == expected["summary"]["steps"]
    if expected["settings"]["env"] != "pinball" and name not in VARIABLE_LENGTH_RUNS:
        for task, expected_task in zip(run.summary["tasks"], expected["summary"]["tasks"], strict=True):
            assert task["mean_return"] == pytest.approx(expected_task["mean_return"], rel=0.05)
    if name != "dac_four_rooms":  # whose copies now share their goal
        weights = read_weights(run) if expected["weights"] else {}
        for key, values in expected["weights"].items():
            torch.testing.assert_close(weights[key], torch.tensor(values), atol=2e-3, rtol=0)
    main(["report", directory])
    assert len(list(csv.DictReader(Path("report/returns.csv").read_text().splitlines()))) == len(run.summary["tasks"])


def test_sweep_command_finds_its_jobs_finished_and_reports_the_same_means(capsys):
    def read_means():
        rows = csv.DictReader(Path("report/returns.csv").read_text().splitlines())
        return {(row["method"], column): float(row[column]) for row in rows for column in ("n", "mean_return")}

    files, stored_means = {path: path.read_bytes() for path in Path("sweep").glob("*/*.*")}, read_means()
    main(EXPECTED["sweep"].split())
    assert "0 of 4 jobs are left" in capsys.readouterr().err
    assert files == {path: path.read_bytes() for path in Path("sweep").glob("*/*.*")}
    main(["report", "sweep"])
    assert read_means() == pytest.approx(stored_means)


def test_new_setting_has_its_former_value_and_conflicts_only_if_stated():
    settings = EXPECTED["runs"]["dac"]["settings"] | {"out": "interrupted/dac"}
    assert dac.Run("interrupted/dac").settings["action_repeat"] == 1
    with pytest.raises(dac.DacError, match=r"action_repeat \(stored 1, requested 2\)"):
        dac.train(dac.Config(**settings, action_repeat=2))


def test_level_with_its_own_algorithm_keeps_its_stored_defaults():
    run = dac.train(dac.Config(**EXPECTED["runs"]["dac_levels"]["settings"], out="interrupted/dac_levels"))
    config = dac.Config.from_dict(run.settings)
    high = config.agent.resolve_levels(config.algo)["high"]
    assert (high.name, high.weight_decay, high.learning_rate) == ("a2c", 0.08, 1e-3)


def test_changed_default_keeps_its_stored_value(monkeypatch, caplog):
    monkeypatch.setitem(dac.PPO.__init__.__kwdefaults__, "clip_range", 0.3)
    monkeypatch.setattr(dac.PPO.__dataclass_fields__["clip_range"], "default", 0.3)
    run = dac.train(dac.Config(**EXPECTED["runs"]["dac"]["settings"], out="interrupted/dac"))
    assert run.settings["algo"]["clip_range"] == 0.2 and re.search(
        "stored defaults: .*algo.clip_range=0.2", caplog.text
    )


def test_truncated_episode_file_is_rejected():
    path = Path("interrupted/dac_hopper/episodes.csv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(dac.DacError, match="shorter than when the checkpoint was saved"):
        dac.train(dac.Config(**EXPECTED["runs"]["dac_hopper"]["settings"], out=path.parent))


def test_half_bounded_action_keeps_its_scaling():
    state = torch.load("interrupted/dac/checkpoint.pt")
    state["spaces"]["action"] |= {"low": torch.zeros(2), "high": torch.full((2,), torch.inf)}
    spaces = Spaces.from_dict(migrate_checkpoint(state, 1)["spaces"])
    assert spaces.to_env_actions(np.float32([[-1, 0.5]])).tolist() == [[0, 0.5]]


def test_override_of_a_new_key_applies_to_an_older_config_file():
    Path("conf").mkdir()
    shutil.copy("interrupted/dac/config.yaml", "conf/again.yaml")
    config = Composer("conf", "again").build_config(["++agent.policy_sharing=0.5", "++action_repeat=2"])
    assert (config.agent.policy_sharing, config.action_repeat, config.algo.weight_decay) == (0.5, 2, 0.08)


def test_stored_config_file_repeats_the_run(capsys):
    Path("conf").mkdir()
    dac.train(dac.Config(**EXPECTED["runs"]["dac_levels"]["settings"], out="interrupted/dac_levels"))
    for name in "dac", "dac_levels":  # in schema 1, and in the current one
        shutil.copy(f"interrupted/{name}/config.yaml", "conf/again.yaml")
        main(["train", "--config-dir", "conf", "--config-name", "again", f"out=again/{name}"])
        assert dac.Run(f"again/{name}").settings == dac.Run(f"interrupted/{name}").settings | {"out": f"again/{name}"}
