"""Kill a training run repeatedly with SIGKILL, and compare the result with an uninterrupted run's.

Every second kill occurs while a checkpoint is being written. The others occur at random times, start-up included.
Overrides after the options go to `dac train`.
"""

import argparse
import logging
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dac.api.pretrained import read_checkpoint
from dac.run.directory import Run

STEPS_PER_KILL = 2500  # enough that the run outlasts the kills
SETTINGS = (
    "env=[reacher-easy,reacher-hard] intrinsic=eigen intrinsic.refit_every=2000 num_envs=4 algo.n_steps=64 "
    "threads=1 compile=false eval.episodes=0 log.every=512 log.progress=false checkpoint.every_seconds=0.05"
)


def read_step_count(run: Run) -> int:
    return run.summary["steps"] if run.summary_file.exists() else 0


def kill_once(command: list[str], run: Run, min_step: int, while_saving: bool, generator: random.Random) -> bool:
    """Kill during start-up, or after `min_step`. Returns whether a checkpoint was partially written."""
    partial, min_step = run.directory / ".checkpoint.pt.partial", max(min_step, read_step_count(run))
    with subprocess.Popen(command) as process:
        if while_saving or generator.random() < 0.8:
            while read_step_count(run) <= min_step and process.poll() is None:
                time.sleep(0.005)
            time.sleep(generator.uniform(0, 0.1))
        else:
            time.sleep(generator.uniform(0, 1.5))
        while while_saving and not partial.exists() and process.poll() is None:
            pass
        if process.poll() is not None:
            sys.exit(f"the run ended by itself, with status {process.returncode}, before it could be killed")
        process.kill()
    return while_saving and partial.exists()


def read_curves(run: Run) -> dict[str, list[tuple[int, float]]]:
    events = EventAccumulator(str(run.directory), size_guidance={"scalars": 0}).Reload()
    tags = (tag for tag in events.Tags()["scalars"] if not tag.startswith("time/"))
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags}


def main() -> None:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it reports every restart
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    steps = f"steps={STEPS_PER_KILL * arguments.kills}"
    train = [sys.executable, "-m", "dac", "train", *SETTINGS.split(), steps, *arguments.overrides]
    generator = random.Random(arguments.seed)
    with TemporaryDirectory() as temporary_directory:
        uninterrupted, killed = (
            Run(Path(temporary_directory, "uninterrupted")),
            Run(Path(temporary_directory, "killed")),
        )
        command = [*train, f"out={killed.directory}"]
        spacing = int(1.6 * STEPS_PER_KILL)  # of the 2 * STEPS_PER_KILL that two tasks make
        partial_count = sum(
            kill_once(command, killed, k * spacing, k % 2 == 1, generator) for k in range(arguments.kills)
        )
        last_kill = read_step_count(killed)
        subprocess.run(command, check=True)
        subprocess.run([*train, f"out={uninterrupted.directory}"], check=True)
        torch.testing.assert_close(
            *(read_checkpoint(r)["trainer"]["agent"] for r in (killed, uninterrupted)), atol=0, rtol=0
        )
        assert killed.episodes_file.read_bytes() == uninterrupted.episodes_file.read_bytes()
        assert read_curves(killed) == read_curves(uninterrupted)
        print(
            f"{arguments.kills} kills, {partial_count} of them in mid-save, "
            f"up to step {last_kill:,} of {read_step_count(uninterrupted):,}: "
            "the weights, episodes.csv and every TensorBoard curve are identical"
        )


if __name__ == "__main__":
    main()
