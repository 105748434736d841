"""Times the tools on a finished run of cheetah, and prints medians. Run it on an idle machine.

python scripts/benchmark_tools.py RUN
"""

import re
import shutil
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from tabulate import tabulate

import dac
from dac.run.checkpoint import save_checkpoint
from dac.run.directory import Run

REPEATS = 3


def measure_milliseconds(call: Callable[[], object], number: int = 1) -> float:
    return 1000 * median(timeit.repeat(call, number=number, repeat=REPEATS)) / number


def time_command(*arguments: object, status: int = 0) -> float:
    def call() -> None:
        process = subprocess.run([sys.executable, "-m", "dac", *map(str, arguments)], capture_output=True, text=True)
        assert process.returncode == status, process.stderr

    return measure_milliseconds(call)


def copy_run(run: Run, directory: Path, count: int) -> Path:
    """Copy the files that a report reads, with `count` different seeds."""
    for seed in range(count):
        copy = Run(directory / str(seed))
        shutil.copytree(run.directory, copy.directory, ignore=shutil.ignore_patterns("*.pt", "events.*", "*.mp4"))
        copy.config_file.write_text(re.sub(r"(?m)^seed: \d+", f"seed: {seed}", run.config_file.read_text()))
    return directory


def measure_tools(run: Run, temporary_directory: Path) -> dict[str, float]:
    policy, saved = dac.load(run.directory), torch.load(run.checkpoint_file)
    observations = np.zeros((4096, policy.spaces.observation_size), np.float32)
    return {
        "predict, one observation": measure_milliseconds(partial(policy.predict, observations[0]), 1000),
        "predict, 4,096": measure_milliseconds(partial(policy.predict, observations), 20),
        "dac.load": measure_milliseconds(partial(dac.load, run.directory), 5),
        "Saving a checkpoint": measure_milliseconds(
            partial(save_checkpoint, temporary_directory / "copy.pt", saved), 5
        ),
        "dac --help": time_command("--help"),
        "A misspelled key": time_command("train", "sed=1", status=2),
        "dac eval, 10 episodes": time_command("eval", run.directory),
        "dac eval, 256": time_command("eval", run.directory, "--episodes", 256),
        "dac report, 5 runs": time_command(
            "report", copy_run(run, temporary_directory / "few", 5), "--out", temporary_directory / "report"
        ),
        "dac report, 1,000": time_command(
            "report", copy_run(run, temporary_directory / "many", 1000), "--out", temporary_directory / "report"
        ),
        "dac inspect": time_command("inspect", run.directory, "--out", temporary_directory / "inspection"),
        "dac export, ONNX": time_command("export", run.directory, "--out", temporary_directory / "policy.onnx"),
        "dac video, one episode": time_command("video", run.directory, "--out", temporary_directory / "video.mp4"),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with TemporaryDirectory() as directory:
        measured = measure_tools(Run(Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))), Path(directory))
    print(tabulate(measured.items(), ["", "Milliseconds"], "github", ",.2f"))
