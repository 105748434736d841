"""The run directory, and continuing a run."""

import csv
import errno
import os
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from tensorboard.backend.event_processing import plugin_event_accumulator

import dac
from dac.run.directory import Run
from tests.support import (
    ECHO,
    NEURAL_AGENTS,
    are_equal,
    assert_identical_runs,
    make_config,
    read_curve,
    read_weights,
    stop_at,
)

FREQUENT_LOGS = {"log": {"every": 64}}


class Killed(BaseException):
    pass


def raise_at(steps):
    """Return a callback that raises, so that the logs are newer than the last checkpoint."""

    def callback(progress):
        if progress.steps >= steps:
            raise Killed

    return callback


def read_files(directory):
    return {
        path.name: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(directory).iterdir()
        if path.name != ".lock"
    }


def test_run_directory_matches_manual():
    run = dac.train(make_config(env=[ECHO, ECHO, ECHO], steps=1000, eval={"episodes": 2}, **FREQUENT_LOGS))
    rows, summary = list(csv.DictReader(run.episodes_file.open())), run.summary
    assert list(rows[0]) == ["step", "task", "env", "return", "length"] and {row["length"] for row in rows} == {"10"}
    assert summary["status"] == "finished" and summary["steps"] == 3008 and summary["steps_per_second"] > 0
    for task, (start, end) in enumerate([(0, 1024), (1024, 2048), (2048, 3008)]):
        steps, returns = np.array([(r["step"], r["return"]) for r in rows if r["task"] == str(task)], float).T
        assert start < steps.min() and (steps - 10 * 4).max() < end  # every episode that started is finished
        final = returns[steps > end - (end - start) / 10]
        expected = {
            "env": ECHO,
            "final_return": pytest.approx(final.mean()),
            "mean_return": pytest.approx(returns.mean()),
            "episodes": len(returns),
        }
        assert summary["tasks"][task] == expected
    assert [step for step, _ in read_curve(run, "eval/mean_reward")] == [1024, 2048, 3008]
    for tag in [
        "rollout/ep_rew_mean",
        "time/fps",
        "train/high/loss",
        "train/low/entropy",
        "options/duration_0",
        "options/termination_0",
    ]:
        assert read_curve(run, tag)
    assert sum(read_curve(run, f"options/share_{option}")[-1][1] for option in range(4)) == pytest.approx(1)
    rates = [rate for _, rate in read_curve(run, "train/low/learning_rate")]
    assert rates == sorted(rates, reverse=True), "a task switch must not reset the schedule"
    assert dac.Config.from_dict(run.settings).to_dict() == run.settings


def test_returns_are_null_without_episodes():
    assert dac.train(make_config(env="cartpole-balance", steps=64)).summary["tasks"][0]["final_return"] is None


def test_seed_reproduces_run_with_or_without_evaluation():
    first, other = dac.train(make_config(**FREQUENT_LOGS)), dac.train(make_config(seed=1))
    assert_identical_runs(first, dac.train(make_config(**FREQUENT_LOGS, eval={"episodes": 3, "every": 100})))
    assert not are_equal(read_weights(first), read_weights(other))


RESUMED = [
    *({"agent": agent} for agent in NEURAL_AGENTS),
    *({"agent": agent, "intrinsic": {"name": "eigen", "refit_every": 100}} for agent in ("dac", "oc", "ppoc")),
    {"agent": {"name": "dac", "updates": "alternate"}, "optimizer": "torch.optim:RMSprop"},
    {"env": "four_rooms", "env_kwargs": {"episodes_per_goal": 1}, "intrinsic": "eigen", "steps": 4500},
    {"env": "pinball", "intrinsic": "eigen", "steps": 768},
    {"env": "Hopper-v5", "steps": 768},
    {"env": "quadruped-escape", "steps": 448},
    {"env": "cheetah-run", "steps": 4500},
]


@pytest.mark.parametrize("settings", RESUMED, ids=str)
def test_resumed_run_equals_uninterrupted_run(settings):
    config = make_config(**{"env": ["reacher-easy", "reacher-hard"], "steps": 256} | settings, **FREQUENT_LOGS)
    uninterrupted, config = dac.train(config), replace(config, out="broken")
    for stop in 64, 256:  # the second is the task switch
        assert dac.train(config, stop_at(stop)).status == "interrupted"
    with pytest.raises(Killed):
        dac.train(config, raise_at(config.steps * len(config.envs) - 100))
    resumed = dac.train(config)
    assert_identical_runs(resumed, uninterrupted)
    assert all(resumed.summary[key] == uninterrupted.summary[key] for key in ("status", "steps", "tasks", "options"))
    events = plugin_event_accumulator.EventAccumulator("broken", {"tensors": 0}).Reload().Tensors("train/critic/loss")
    assert [event.step for event in events] == list(range(64, resumed.summary["steps"] + 1, 64))


def test_external_environment_restarts_episodes_with_warning(caplog):
    dac.train(make_config(out="run"), stop_at(128))
    assert dac.train(make_config(out="run")).summary["steps"] == 512 and "episodes restart" in caplog.text


def test_finished_run_is_unmodified_and_other_settings_are_rejected():
    dac.train(make_config(out="run"))
    before = read_files("run")
    dac.train(make_config(out="run", threads=2, log={"every": 1}))
    with pytest.raises(
        dac.DacError, match=r"seed \(stored 0, requested 1\), algo.gamma \(stored 0.99, requested 0.5\)"
    ):
        dac.train(make_config(out="run", seed=1, algo={"gamma": 0.5}))
    with pytest.raises(dac.DacError, match="steps"):
        dac.train(make_config(out="run", steps=100))
    assert read_files("run") == before


def test_raising_steps_extends_single_task_and_recomputes_schedule():
    dac.train(make_config(out="run", **FREQUENT_LOGS))
    run = dac.train(make_config(out="run", steps=1024, **FREQUENT_LOGS))
    assert run.summary["steps"] == run.settings["steps"] == 1024
    assert dict(read_curve(run, "train/low/learning_rate"))[576] == pytest.approx(dac.PPO().learning_rate / 2)
    dac.train(make_config(env=[ECHO, ECHO], out="pair"))
    with pytest.raises(dac.DacError, match="steps"):
        dac.train(make_config(env=[ECHO, ECHO], out="pair", steps=1024))


def test_changed_thread_count_logs_warning(caplog, monkeypatch):
    dac.train(make_config(out="run"), stop_at(128))
    monkeypatch.setattr("dac.api.resources.MULTIPLICATIONS_PER_THREAD", 1)
    dac.train(make_config(out="run", threads=2))
    assert "no longer bit-identical to an uninterrupted one: threads" in caplog.text


def test_second_writer_is_rejected():
    def start_second_writer(_):
        before = read_files("run")
        with pytest.raises(dac.DacError, match="another process is writing"):
            dac.train(make_config(out="run", steps=64))
        assert read_files("run") == before

    assert dac.train(make_config(out="run", steps=64), start_second_writer).status == "finished"


def test_directory_with_foreign_results_is_rejected():
    Path("episodes.csv").write_text("mine")
    with pytest.raises(dac.DacError, match="choose another out"):
        dac.train(make_config(out="."))
    assert Path("episodes.csv").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_signal_saves_after_current_update(number):
    handler = signal.getsignal(number)
    with pytest.raises(dac.Interrupted, match=number.name):
        dac.train(make_config(out="run"), lambda _: signal.raise_signal(number))
    assert (Run("run").status, Run("run").summary["steps"]) == ("interrupted", 64)
    assert signal.getsignal(number) == handler


def test_full_disk_preserves_last_checkpoint(monkeypatch):
    config = make_config(env="cartpole-balance", out="run", checkpoint={"every_seconds": 0}, **FREQUENT_LOGS)
    sync = os.fsync

    def fill_disk(progress):
        def fsync_on_full_disk(descriptor):
            if os.fstat(descriptor).st_size > 10_000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        if progress.steps == 192:
            monkeypatch.setattr(os, "fsync", fsync_on_full_disk)

    with pytest.raises(dac.DacError, match="No space left"):
        dac.train(config, fill_disk)
    monkeypatch.setattr(os, "fsync", sync)
    assert Run("run").status == "failed" and not list(Path("run").glob(".*partial"))
    assert_identical_runs(dac.train(config), dac.train(replace(config, out="uninterrupted")))


@pytest.mark.parametrize(
    ("settings", "source"),
    [
        ({"env_kwargs": {"nan_after": 40, "nan_in": "reward"}}, "Echo-v0 returned a reward"),
        ({"env_kwargs": {"nan_after": 40, "nan_in": "observation"}}, "Echo-v0 returned an observation"),
        ({"algo": {"learning_rate": 1e30}}, r"train/\w+/(loss|grad_norm)"),
    ],
)
def test_non_finite_value_fails_run_and_preserves_checkpoint(settings, source):
    with pytest.raises(dac.DacError, match=f"{source}.* not finite"):
        dac.train(make_config(out="run", checkpoint={"every_seconds": 0}, **settings))
    assert Run("run").status == "failed" and "Traceback" in Run("run").log_file.read_text()
    assert all(value.isfinite().all() for key, value in read_weights("run").items() if key != "normalizer.limit")


def test_divergence_is_counted_and_training_continues():
    def force_divergence(progress):
        if progress.steps == 64:
            progress.trainer.collector.envs.batch.qvel[:2] = 1e30

    summary = dac.train(make_config(env="walker-walk", steps=256), force_divergence).summary
    assert (summary["status"], summary["diverged"]) == ("finished", 2)


@pytest.mark.parametrize("env", [ECHO, "stacker-stack_2"])
def test_worker_processes_change_no_result_and_exit_after_signal(env, monkeypatch):
    monkeypatch.setattr("dac.envs.make.MIN_SHARD_SECONDS", 1e-12)
    config, before = make_config(env=env, steps=192, threads=2, **FREQUENT_LOGS), set(psutil.Process().children())
    assert_identical_runs(dac.train(config), dac.train(replace(config, threads=1)))

    def terminate_all_processes(_):
        workers = set(psutil.Process().children()) - before
        assert len(workers) == 1
        for process in *workers, psutil.Process():
            process.terminate()

    with pytest.raises(dac.Interrupted):
        dac.train(replace(config, out="stopped"), terminate_all_processes)
    assert Run("stopped").summary["steps"] == 64 and set(psutil.Process().children()) <= before
    assert dac.train(replace(config, out="stopped")).status == "finished"


def test_lambdas_with_different_captures_are_different_runs():
    def make_lambda_config(name):
        return make_config(env=lambda: gymnasium.make(name), steps=64, out="run")

    dac.train(make_lambda_config("CartPole-v1"))
    assert dac.train(make_lambda_config("CartPole-v1")).status == "finished"
    with pytest.raises(dac.DacError, match="other settings: env"):
        dac.train(make_lambda_config("Acrobot-v1"))


@pytest.mark.parametrize("false_value", [False, np.False_, torch.tensor(False)])
def test_callback_stops_run_with_any_false_value(false_value):
    assert dac.train(make_config(), lambda _: false_value).summary["steps"] == 64


def test_run_that_failed_at_start_accepts_corrected_settings():
    with pytest.raises(TypeError):
        dac.train(make_config(out="run", optimizer="torch.optim:LBFGS", **FREQUENT_LOGS))
    assert_identical_runs(dac.train(make_config(out="run", **FREQUENT_LOGS)), dac.train(make_config(**FREQUENT_LOGS)))


def test_ignored_settings_are_not_part_of_identity():
    dac.train(make_config(agent="flat", out="run", steps=64))
    assert dac.train(make_config(agent="flat", out="run", steps=64, num_options=8)).status == "finished"
