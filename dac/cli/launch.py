"""Runs jobs through the configured Hydra launcher, and waits for all of them."""

import logging
import pickle
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import submitit
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import read_write

from dac.cli.compose import Composer, quote_literal
from dac.cli.job import JobRunner
from dac.config.run import Config
from dac.errors import Interrupted, UsageError, get_first_line
from dac.run.signals import record_signals
from dac.system import get_core_count
lazy from dac.api.resources import distribute_gpus

log = logging.getLogger("dac")
SQUEUE_INTERVAL_SECONDS = 15


class Launcher:
    """`job_overrides` are each job's Hydra overrides, and `root` is the sweep's directory."""

    def __init__(self, composer: Composer, job_overrides: list[list[str]], root: Path) -> None:
        # SLURM and submitit expand % in the paths of their logs, and differ in how it is escaped.
        log_root = next(path for path in (root.absolute(), *root.absolute().parents) if "%" not in str(path))
        directories = [f"hydra.sweep.dir={quote_literal(str(log_root))}", "hydra.sweep.subdir=."]
        self._composer, self._overrides = composer, [[*overrides, *directories] for overrides in job_overrides]
        self._hydra_config = composer.compose(self._overrides[0])
        HydraConfig.instance().set_config(self._hydra_config)
        self._settings = self._hydra_config.hydra.launcher
        self._class_name = self._settings._target_.rpartition(".")[2]
        self.is_slurm = self._class_name == "SlurmLauncher"
        if self.is_slurm and not shutil.which("sbatch"):
            raise UsageError("this machine has no sbatch: submit from a SLURM login node, or use launcher=local")
        if self.is_slurm and log_root != root.absolute():
            log.info("SLURM's output is in %s, since out contains %%", log_root / ".submitit")

    def run_jobs(self, configs: list[Config]) -> list[str]:
        """Return, for each job, the cause of its failure or "". The list is empty if the launcher itself failed."""
        parallel_count = self._get_parallel_count(len(configs))
        if "n_jobs" in self._settings:
            with read_write(self._settings):
                self._settings.n_jobs = parallel_count  # joblib would start a worker for every core
        threads = self._settings.cpus_per_task if self.is_slurm else max(1, get_core_count() // parallel_count)
        if not self.is_slurm:
            distribute_gpus(configs)
        for config in configs:
            config.threads = config.threads or threads
            config.log.progress &= parallel_count == 1  # several progress bars cannot share a terminal
        with TemporaryDirectory() as directory, self._forward_signals(stop_file := Path(directory, "stop")):
            runner = JobRunner(list(map(pickle.dumps, configs)), stop_file, "submitit" in self._settings._target_)
            context = HydraContext(self._composer.hydra.config_loader, Callbacks(self._hydra_config))
            try:
                launcher = Plugins.instance().instantiate_launcher(context, runner, self._hydra_config)
                with patch.object(submitit.Job, "results", _wait_for_results):
                    return [result.return_value for result in launcher.launch(self._overrides, 0)]
            except Interrupted:
                raise
            except Exception as error:
                log.error("The launcher failed, and some jobs may still be running: %s", get_first_line(error))
                return []

    def _get_parallel_count(self, job_count: int) -> int:
        if self._class_name == "JoblibLauncher":
            n_jobs = self._settings.n_jobs
            return max(1, min(job_count, n_jobs if n_jobs > 0 else get_core_count() + 1 + n_jobs))
        return job_count if self._class_name == "LocalLauncher" else 1

    @contextmanager
    def _forward_signals(self, stop_file: Path) -> Iterator[None]:
        """On a signal, local jobs save and no more start. SLURM's jobs continue."""

        def handle_signal(number: int) -> None:
            if self.is_slurm:
                raise Interrupted("no longer waiting; the jobs continue, and scancel stops them", number)
            stop_file.touch()

        with record_signals(handle_signal):
            yield


def _wait_for_results(job: Any, get_results: Any = submitit.Job.results) -> list[Any]:
    """Replaces `Job.results`, whose exception for one failed job would end Hydra's wait for the others."""
    for second in count():
        if job.paths.result_pickle.exists() or not _is_job_active(job, second):
            break
        time.sleep(1)
    if not job.paths.result_pickle.exists():
        return [SimpleNamespace(return_value="")]  # its run directory has the status
    try:
        return get_results(job)
    except Exception as error:
        return [SimpleNamespace(return_value=get_first_line(error))]


def _is_job_active(job: Any, elapsed_seconds: int) -> bool:
    """submitit's own test requires SLURM's accounting, and waits indefinitely for a job that pre-emption cancelled."""
    if not isinstance(job, submitit.SlurmJob):
        return not job.done()
    if elapsed_seconds % SQUEUE_INTERVAL_SECONDS:
        return True
    queue = subprocess.run(
        ["squeue", "--noheader", "--format=%T", "--jobs", job.job_id], capture_output=True, text=True
    )
    return "Invalid job id" not in queue.stderr if queue.returncode else bool(queue.stdout.strip())
