"""One job of a sweep. It trains in its own process, so that a crash affects no other job."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra.core.hydra_config import HydraConfig

from dac.cli.process import command_context, print_result
from dac.errors import get_first_line
from dac.run.signals import TIMEOUT_SIGNAL, record_signals
lazy from dac.api.training import train

POLL_SECONDS = 0.1


@dataclass
class JobRunner:
    """The function that a Hydra launcher calls for each job. It returns the cause of a failure, or "".

    Attributes:
        pickled_configs: Each job's `Config`. Only the job's process can import the user's classes in it.
        stop_file: Exists once the sweep has received a stop signal.
        uses_submitit: Whether submitit calls it, which records any return as the job's completion.
    """

    pickled_configs: list[bytes]
    stop_file: Path
    uses_submitit: bool
    sweep_pid: int = field(default_factory=os.getpid)

    def __call__(self, _: object) -> str:
        if self.stop_file.exists():
            return "not started"
        if os.getpid() != self.sweep_pid:  # SIGINT would kill an idle joblib worker, and joblib then kills the rest
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        requeue_handler = signal.getsignal(TIMEOUT_SIGNAL)  # submitit's
        with record_signals() as signals:
            status, cause = self._run_process(self.pickled_configs[HydraConfig.get().job.num], signals)
        if signals and os.getpid() == self.sweep_pid:  # they were sent to the whole sweep
            self.stop_file.touch()
        elif status and TIMEOUT_SIGNAL in signals and callable(requeue_handler):
            requeue_handler(TIMEOUT_SIGNAL, None)
        elif status and self.uses_submitit and (signal.SIGTERM in signals or status == 128 + signal.SIGTERM):
            sys.exit(128 + signal.SIGTERM)  # without a result file, since SLURM may requeue a pre-empted job
        return cause if status else ""

    def _run_process(self, pickled_config: bytes, signals: list[int]) -> tuple[int, str]:
        with TemporaryDirectory() as directory:
            config_file, cause_file = Path(directory, "config.pickle"), Path(directory, "cause")
            config_file.write_bytes(pickled_config)
            command = [sys.executable, "-P", "-m", __name__, str(config_file), str(cause_file), str(os.getpid())]
            with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
                while process.poll() is None:
                    if signals or self.stop_file.exists():
                        process.terminate()
                        process.wait()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_SECONDS)
            cause = cause_file.read_text() if cause_file.exists() else f"died with status {process.returncode}"
        return process.returncode, cause


def _run_job(config_file: str, cause_file: str, parent_pid: str) -> None:
    with command_context():
        try:
            config = pickle.loads(Path(config_file).read_bytes())
            run = train(config, callback=lambda _: os.getppid() == int(parent_pid))  # an orphaned job saves and stops
            print_result(f"{run.directory}: {run.status}")
        except Exception as error:
            Path(cause_file).write_text(get_first_line(error))
            raise


if __name__ == "__main__":
    _run_job(*sys.argv[1:])
