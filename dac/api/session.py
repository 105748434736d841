"""One attempt at a run: it advances a trainer, and stores the results in the run directory."""

import logging
import platform
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from dac.api.components import Components
from dac.api.identity import remove_output_files
from dac.config.groups import Checkpoint, Log
from dac.config.record import RunRecord
from dac.errors import DacError, Interrupted
from dac.run.checkpoint import save_checkpoint
from dac.run.directory import Run
from dac.run.episode_log import EpisodeLog, is_last_evaluation_best, write_evaluations
from dac.run.replay_store import ReplayStore
from dac.run.signals import record_signals
from dac.run.tensorboard import TensorBoardWriter

log = logging.getLogger("dac")
RESUME_ADVICE = "the same command, with this directory as out, continues from the last checkpoint"


class Progress(NamedTuple):
    """The argument of a callback.

    Attributes:
        steps: The environment steps so far.
        scalars: The TensorBoard scalars that were logged at this update, by tag. It is empty between logs.
        trainer: For a neural agent, `trainer.agent` is the `torch.nn.Module` that is being trained.
    """

    steps: int
    scalars: dict[str, float]
    trainer: Any


type Callback = Callable[[Progress], bool | None]


class Session:
    """The caller holds the run's lock. `checkpoint` is the one that `components` were restored from, if any."""

    def __init__(
        self,
        run: Run,
        record: RunRecord,
        components: Components,
        task_arguments: dict[str, Any],
        checkpoint: dict[str, Any] | None,
        start_time: float,
        is_lock_lost: Callable[[], bool],
    ) -> None:
        self._run, self._record, self._trainer, self._spaces = run, record, components.trainer, components.spaces
        self._task_arguments = task_arguments
        self._execution, self._is_lock_lost = components.execution | {"versions": _get_versions()}, is_lock_lost
        saved = checkpoint or {"seconds": 0, "timed": (0, 0.0), "logged_step": -1, "episode_count": 0, "execution": {}}
        self._start_time, self._saved_execution = start_time - saved["seconds"], saved["execution"]
        (self._timed_steps, self._timed_seconds), self._logged_step = saved["timed"], saved["logged_step"]
        self._replay_store, self._keeps_replay = None, record.settings["checkpoint"]["keep_replay"]
        if components.replay is not None:
            self._replay_store = ReplayStore(run.replay_directory, components.replay, saved.get("replay_chunks", []))
            if self._trainer.position and not saved["replay_chunks"]:
                log.warning(
                    "The finished run did not keep its replay buffer, so it refills: see checkpoint.keep_replay"
                )
        if not run.config_file.exists():  # first, since a directory with the other files alone is refused
            run.write_record(record)
        self._episodes = EpisodeLog(
            run.episodes_file, self._trainer, saved["episode_count"], saved.get("episodes_size", 0)
        )
        self._resources = ExitStack()
        self._resources.callback(_close_quietly, self._episodes)
        self._signals = self._resources.enter_context(record_signals())

    def train(self, log_settings: Log, checkpoint_settings: Checkpoint, callback: Callback | None) -> None:
        try:
            self._open_logs()
            self._save("running")
            self._run_updates(log_settings.progress, checkpoint_settings, callback)
            self._save("finished" if self._trainer.position >= self._trainer.total else "interrupted")
        except BaseException:
            if not self._is_lock_lost():
                with suppress(OSError), self._run.log_file.open("a") as file:
                    self._run.write_summary(self._get_summary("interrupted" if self._signals else "failed"))
                    traceback.print_exc(file=file)
            if not self._signals:  # a signal also terminates the compiler, and that is not a failure
                raise
        if self._signals and self._run.status != "finished":
            name = signal.Signals(self._signals[0]).name
            raise Interrupted(f"{self._run.directory} was stopped by {name}; {RESUME_ADVICE}", self._signals[0])

    def close(self) -> None:
        self._resources.close()

    def _open_logs(self) -> None:
        run, trainer = self._run, self._trainer
        run.write_summary(self._get_summary("running"))  # before a raised `steps` is written, or it would seem finished
        run.write_record(self._record)
        handler = logging.FileHandler(run.log_file, encoding="utf-8")
        log.addHandler(handler)
        self._resources.callback(_close_quietly, handler)
        self._resources.callback(log.removeHandler, handler)
        self._tensorboard = TensorBoardWriter(run.directory, self._record.settings, first_step=self._logged_step + 1)
        self._resources.callback(_close_quietly, self._tensorboard)
        if not trainer.position:
            log.info("Training in %s", run.directory)
            return
        log.info("Continuing %s from %s %s", run.directory, trainer.unit, f"{trainer.position:,}")
        if changed := [key for key, value in self._execution.items() if self._saved_execution.get(key) != value]:
            log.warning("The run is no longer bit-identical to an uninterrupted one: %s changed", ", ".join(changed))

    def _run_updates(self, show_progress: bool, checkpoint_settings: Checkpoint, callback: Callback | None) -> None:
        trainer = self._trainer
        progress_bar = tqdm(
            total=trainer.total,
            initial=trainer.position,
            unit=trainer.unit,
            unit_scale=True,
            disable=not show_progress,
            mininterval=0.5 if sys.stderr.isatty() else 15,
        )
        previous_time = None  # the first update compiles, and is not timed
        with progress_bar:
            while trainer.position < trainer.total and not self._signals:
                previous_steps = trainer.steps
                episodes, logs, images = trainer.advance()
                self._check_lock()
                self._episodes.add_rows(episodes)
                current_time = time.perf_counter()
                if previous_time is not None:
                    self._timed_steps += trainer.steps - previous_steps
                    self._timed_seconds += current_time - previous_time
                previous_time = current_time
                scalars: dict[str, float] = {}
                for self._logged_step, scalars in logs:
                    if self._timed_steps:
                        scalars["time/fps"] = self._timed_steps / self._timed_seconds
                    self._tensorboard.add_scalars(self._logged_step, scalars)
                for tag, image_file in images:
                    self._tensorboard.add_image(self._logged_step, tag, image_file)
                if "rollout/ep_rew_mean" in scalars:
                    progress_bar.set_postfix({"return": f"{scalars['rollout/ep_rew_mean']:.4g}"}, refresh=False)
                progress_bar.update(min(trainer.position, trainer.total) - progress_bar.n)
                self._save_snapshots(previous_steps, checkpoint_settings.keep_every)
                should_continue = None if callback is None else callback(Progress(trainer.steps, scalars, trainer))
                if should_continue is not None and not should_continue:
                    return
                if current_time - self._save_time >= checkpoint_settings.every_seconds:
                    self._save("running")

    def _check_lock(self) -> None:
        if self._is_lock_lost():
            raise DacError(f"another process has taken over the lock of {self._run.directory}")

    def _save(self, status: str) -> None:
        self._check_lock()
        if (record := remove_output_files(self._record)).provenance != self._record.provenance:
            self._record = record
            self._run.write_record(record)
        saves_replay = self._replay_store is not None and (status != "finished" or self._keeps_replay)
        replay_chunks = self._replay_store.save_chunk() if self._replay_store and saves_replay else []
        self._write_checkpoint(self._run.checkpoint_file, replay_chunks)
        if self._replay_store is not None:
            self._replay_store.delete_other_chunks(replay_chunks)
        if self._trainer.evaluations:
            write_evaluations(self._run.evaluations_file, self._trainer.evaluations)
        self._run.write_summary(self._get_summary(status))
        self._save_time = time.perf_counter()

    def _save_snapshots(self, previous_steps: int, interval: int | None) -> None:
        steps, evaluations = self._trainer.steps, self._trainer.evaluations
        if evaluations and evaluations[-1][0] == steps and is_last_evaluation_best(evaluations):
            self._write_checkpoint(self._run.best_file, [])
        if interval and steps // interval > previous_steps // interval:
            self._run.snapshot_directory.mkdir(exist_ok=True)
            self._write_checkpoint(self._run.snapshot_directory / f"{steps}.pt", [])

    def _write_checkpoint(self, path: Path, replay_chunks: list[Any]) -> None:
        state = {
            "replay_chunks": replay_chunks,
            "config": self._record.to_dict(),
            **self._task_arguments,
            "spaces": self._spaces.to_dict(),
            "trainer": self._trainer.state_dict(),
            "execution": self._execution,
            "episode_count": self._episodes.sync(),
            "logged_step": self._logged_step,
            "seconds": time.time() - self._start_time,
            "timed": (self._timed_steps, self._timed_seconds),
        }
        save_checkpoint(path, state)

    def _get_summary(self, status: str) -> dict[str, Any]:
        summary = {
            "status": status,
            "steps": self._trainer.steps,
            "seconds": time.time() - self._start_time,
            "steps_per_second": self._timed_steps / self._timed_seconds if self._timed_steps else None,
            "tasks": self._episodes.summarize_tasks(),
        }
        return summary | self._trainer.get_summary() | self._execution


def _close_quietly(resource: Any) -> None:
    """Closing flushes, which on a full disk would replace the exception that is already propagating."""
    with suppress(OSError):
        resource.close()


@cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("dac", "torch", "numpy", "gymnasium", "mujoco", "dm_control"):
        with suppress(PackageNotFoundError):  # dm_control is optional
            versions[name] = version(name)
    return versions
