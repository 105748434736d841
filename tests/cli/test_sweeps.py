"""Sweeps with real processes, launchers and signals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dac.cli.compose import Composer
from dac.cli.listing import get_choices
from dac.cli.main import main
from dac.run.directory import Run
from tests.support import ROOT, TINY_OVERRIDES, assert_identical_runs, run_command, start_command, wait_until

LONG_OVERRIDES = [
    "env=cartpole-swingup",
    "steps=12000",
    "checkpoint.every_seconds=0.05",
    "log.every=500",
    *TINY_OVERRIDES,
]


def get_runs(root="sweep"):
    return [Run(path.parent) for path in sorted(Path(root).glob("*/config.yaml"))]


def wait_until_running(process, count=1):
    def count_running():
        assert process.poll() is None, process.stdout.read()
        return sum(run.status == "running" and run.summary["steps"] > 0 for run in get_runs())

    wait_until(lambda: count_running() >= count)


def find_children(process, marker):
    return [child for child in psutil.Process(process.pid).children(recursive=True) if marker in child.cmdline()]


def test_failed_job_does_not_stop_others_and_rerun_skips_finished_jobs():
    sweep = ["train", "launcher=local", "out=sweep", "steps=64", *TINY_OVERRIDES[:-1]]
    status, output = run_command(
        *sweep, "env=tests.toy_envs:Crash-v0,CartPole-v1", "-m", "algo.learning_rate=1e30,0.01"
    )
    assert status == 1 and "3 of 4 jobs did not finish" in output, output
    assert output.count("died with status -9") == 2 and "is not finite" in output.splitlines()[-1]
    (finished,) = (run for run in get_runs() if run.status == "finished")
    assert finished.settings["threads"] == max(1, len(psutil.Process().cpu_affinity()) // 4)

    before = finished.checkpoint_file.stat().st_mtime_ns
    status, output = run_command(*sweep, "env=CartPole-v1", "algo.learning_rate=0.01", "seed=1,0")
    assert status == 0 and "1 of 2 jobs are left" in output
    assert finished.checkpoint_file.stat().st_mtime_ns == before
    assert [path.name for path in Path().iterdir()] == ["sweep"]


@pytest.mark.parametrize(
    ("launcher", "running", "stop"),
    [
        ("launcher=local hydra.launcher.n_jobs=2", 2, lambda process: process.terminate()),
        ("launcher=local hydra.launcher.n_jobs=2", 2, lambda process: os.killpg(process.pid, signal.SIGINT)),
        ("-m", 1, lambda process: os.killpg(process.pid, signal.SIGINT)),
    ],
)
def test_signal_saves_running_jobs_and_terminates_all_processes(launcher, running, stop):
    sweep = [*launcher.split(), "out=sweep", "seed=0,1,2", *LONG_OVERRIDES, "steps=1e6", "compile=false"]
    process = start_command("train", *sweep, start_new_session=True)
    wait_until_running(process, running)
    children = psutil.Process(process.pid).children(recursive=True)
    stop(process)
    output = process.communicate(timeout=60)[0]
    assert process.returncode and "3 of 3 jobs did not finish" in output
    assert [run.status for run in get_runs()] == ["interrupted"] * running
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children), 10)


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGTERM])
def test_submitit_requeues_on_timeout_signal_but_not_on_sigterm(number):
    process = start_command("train", "hydra/launcher=submitit_local", "out=sweep", *LONG_OVERRIDES)
    wait_until_running(process)
    (job,) = find_children(process, "submitit.core._submit")
    job.send_signal(number)
    output = process.communicate(timeout=200)[0]
    (run,) = get_runs()
    if number == signal.SIGTERM:
        assert process.returncode and run.status == "interrupted" and "1 of 1 jobs did not finish" in output
        assert not list(Path("sweep").rglob("*_result.pkl")), "submitit would treat a requeued job as complete"
    else:
        assert process.returncode == 0 and "Continuing" in run.log_file.read_text()
        assert run_command("train", "out=uninterrupted", *LONG_OVERRIDES)[0] == 0
        assert_identical_runs(run, "uninterrupted")


def test_run_is_identical_after_random_sigkills():
    script = subprocess.run(
        [sys.executable, ROOT / "scripts/fault_test.py", "--kills", "2"], capture_output=True, text=True
    )
    assert script.returncode == 0 and "identical" in script.stdout, script.stdout + script.stderr


@pytest.mark.parametrize("launcher", ["slurm", "slurm_gpu"])
def test_slurm_presets_are_multirun_and_requeue_timeouts(launcher):
    composed = Composer().compose([f"launcher={launcher}"])
    assert composed.hydra.mode.name == "MULTIRUN" and composed.hydra.launcher.max_num_timeout > 0
    assert (composed.get("device"), composed.hydra.launcher.gpus_per_node) == (
        ("cuda", 1) if "gpu" in launcher else (None, None)
    )


@pytest.mark.parametrize(("name", "jobs"), [("single_tasks", 72), ("transfer", 108), ("num_options", 9)])
def test_sweep_presets_expand_to_valid_jobs(name, jobs, monkeypatch):
    launched = []
    monkeypatch.setattr(
        "dac.cli.train.run_sweep", lambda composer, overrides: launched.extend(map(composer.build_config, overrides))
    )
    main(["train", f"sweep={name}"])
    assert len({repr(config) for config in launched}) == jobs and name in get_choices("sweep")


def test_exploration_sweep_gives_each_baseline_the_experiments_algorithm(monkeypatch):
    launched = []
    monkeypatch.setattr(
        "dac.cli.train.run_sweep", lambda composer, overrides: launched.extend(map(composer.build_config, overrides))
    )
    main(["train", "sweep=exploration", "seed=0"])
    methods = [(c.agent.name, c.intrinsic.name, c.exploration.name) for c in launched]
    assert methods == [("dac", "eigen", "none"), ("flat", "none", "none"), ("flat", "none", "repeat")] * 6
    assert len({repr((config.env, config.env_kwargs, config.resolve().algo)) for config in launched}) == 6


def test_submitit_waits_for_remaining_jobs_after_one_is_killed():
    process = start_command("train", "hydra/launcher=submitit_local", "out=sweep/", "seed=0,1", *LONG_OVERRIDES)
    wait_until_running(process, 2)
    first = min(find_children(process, "submitit.core._submit"), key=lambda child: child.pid)
    for child in first, *first.children():
        child.kill()
    output = process.communicate(timeout=200)[0]
    assert sorted(run.status for run in get_runs()) == ["finished", "running"] and "1 of 2 jobs did not" in output


def test_sweep_directory_is_literal():
    root = "50%j ${x}"
    status, output = run_command("train", "hydra/launcher=submitit_local", f"out={root}", "steps=64", *TINY_OVERRIDES)
    assert status == 0 and [run.status for run in get_runs(root)] == ["finished"], output


def test_sweep_finds_renamed_job_but_not_extended_one():
    overrides = ["env=CartPole-v1", *TINY_OVERRIDES]
    main(["train", *overrides, "steps=64", "out=sweep/renamed"])
    main(["train", "-m", *overrides, "steps=64", "out=sweep"])
    assert len(get_runs()) == 1
    main(["train", *overrides, "steps=128", "out=sweep/renamed"])
    main(["train", "-m", *overrides, "steps=128", "out=sweep"])
    assert [run.summary["steps"] for run in get_runs()] == [128, 128]
