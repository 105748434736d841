"""Resuming after the files of a run directory were edited, removed or left behind."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import dac
from dac import files, system
from tests.support import RESAVERS, ROOT, assert_identical_runs, make_config, stop_at

HOPPER = {"env": "Hopper-v5", "steps": 1024, "log": {"every": 64}}


@pytest.mark.parametrize("resave", RESAVERS.values(), ids=RESAVERS)
def test_resumes_with_a_resaved_episode_file(resave):
    run = dac.train(make_config(**HOPPER, out="stopped"), stop_at(512))
    run.episodes_file.write_bytes(resave(run.episodes_file.read_text() + "600,0,Hopper-v5,1.5,9\n"))
    assert_identical_runs(dac.train(make_config(**HOPPER, out="stopped")), dac.train(make_config(**HOPPER)))


def test_resume_drops_a_partial_row_and_backs_up_an_added_column():
    run = dac.train(make_config(**HOPPER, out="stopped"), stop_at(512))
    edited = run.episodes_file.read_text().replace("\n", ",note\n") + "60"
    run.episodes_file.write_text(edited)
    assert_identical_runs(dac.train(make_config(**HOPPER, out="stopped")), dac.train(make_config(**HOPPER)))
    assert Path("stopped/episodes.csv.bak").read_text() == edited


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda run: run.checkpoint_file.unlink(), "checkpoint.pt is missing"),
        (lambda run: [run.checkpoint_file.unlink(), run.summary_file.unlink()], "checkpoint.pt is missing"),
        (lambda run: run.episodes_file.write_text("step,task,env,return,length\n"), "has 0 episodes, but"),
        (lambda run: run.episodes_file.write_text("step,task,env,return,length\n1,0,a,x,1\n"), "line 2: could not"),
    ],
)
def test_incomplete_directory_is_rejected_and_unmodified(corrupt, message):
    corrupt(run := dac.train(make_config(out="run")))
    contents = {path: path.read_bytes() for path in run.directory.iterdir()}
    with pytest.raises(dac.DacError, match=message):
        dac.train(make_config(out="run", steps=1024))
    assert contents == {path: path.read_bytes() for path in run.directory.iterdir()}


def raise_no_flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def test_without_flock_a_live_lease_blocks_and_an_expired_one_does_not(monkeypatch):
    code = (
        "from tests.run.test_files import *; fcntl.flock = raise_no_flock; files.LEASE_SECONDS = 1.0\n"
        "import socket; socket.gethostname = lambda: 'another-host'\n"
        "with dac.Run('run').lock(): print(flush=True); input()"
    )
    monkeypatch.setattr(fcntl, "flock", raise_no_flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", 1.0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(dac.DacError, match="another process is writing"):
            dac.train(make_config(out="run"))
        holder.kill()
    assert Path("run/.lock.lease").exists() and dac.train(make_config(out="run")).status == "finished"


def read_hparams(run):
    accumulator = EventAccumulator(os.fspath(run))
    contents = accumulator.Reload().PluginTagToContent("hparams")
    assert metadata.EXPERIMENT_TAG not in contents, "it would restrict the columns to this run's keys"
    return metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG]).hparams


def test_hparams_show_the_last_attempt():
    with pytest.raises(dac.DacError):
        dac.train(make_config(out="run", algo={"learning_rate": 1e30}))
    assert read_hparams(dac.train(make_config(out="run")))["algo.learning_rate"].number_value == 1.5e-3
    assert read_hparams(dac.train(make_config(out="run", steps=1024)))["steps"].number_value == 1024


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/job/step", {"job/memory.max": "2000", "job/step/memory.max": "max", "job/cpu.max": "50000 100000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "2000",
                **{f"cpu,cpuacct/job/cpu.cfs_{name}_us": "100000" for name in ("quota", "period")},
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_memory_and_cores(membership, limits, monkeypatch):
    for name, text in (limits | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(system, "CGROUP_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(system, "CGROUP_MOUNT", Path())
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert (system.get_memory_limit(), system.get_core_count()) == (2000, 1)
    with pytest.raises(dac.DacError, match=r"num_envs=4 with .* the memory limit is"):
        dac.train(make_config())


def test_summary_is_strict_json():
    text = dac.train(make_config(env="cartpole-balance", steps=64)).summary_file.read_text()
    assert json.loads(text, parse_constant=pytest.fail)["tasks"][0]["episodes"] == 0
