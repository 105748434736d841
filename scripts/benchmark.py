"""Measures speed, alternating with the peers, and prints medians. Run it on an idle machine.

The matched shape is 64 environments x 64 steps, minibatches of 512, 5 epochs and 64x64 ReLU networks.
The peers require Python 3.14, so they have their own environment, --peer-python: see docs/performance.md.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any

import numpy as np
from tabulate import tabulate
lazy import torch

import dac
from dac.run.directory import Run
from dac.system import get_core_count
lazy from dac.api.components import build_components

TASKS = ["cartpole-balance", "reacher-easy", "cheetah-run", "fish-upright", "walker-walk"]
TRAIN = [sys.executable, "-m", "dac", "train"]
MATCHED, CHEETAH, NUM_ENVS = "algo.n_steps=64", "env=cheetah-run", 64
REFIT_INTERVAL = 4096
WARM_UP_STEPS = 2 * REFIT_INTERVAL  # past learning_starts, and the first, more frequent refits
SLICE_STEPS = 10 * 64 * NUM_ENVS
RUN_STEPS = 25 * SLICE_STEPS
IMAGE_ENV = "noise_images:Noise-v0"
QUIET: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
Measures = Mapping[str, Callable[[], float]]


def measure_simulation_rate(task: str, seconds: float, bare: bool) -> float:
    """Return steps per second through `dac.make_vec`, or if `bare`, of its `mujoco.batch.Batch` alone."""
    envs: Any = dac.make_vec(task, NUM_ENVS)
    envs.reset(seed=0)
    batch, controls, substeps = envs.batch, envs.batch.ctrl, envs.reference.substeps
    actions = np.random.default_rng(0).uniform(-1, 1, (100, *envs.action_space.shape))
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds or calls % 1000:
        if bare:
            controls[:] = actions[calls % len(actions)]
            batch.step(nstep=substeps, stage=envs.reference.stage)
        else:
            envs.step(actions[calls % len(actions)])
        calls += 1
    return calls * NUM_ENVS / (time.perf_counter() - start)


def measure_training_rate(seconds: float, *overrides: str, jobs: int = 1) -> float:
    """Return the summed `steps_per_second` of `jobs` parallel runs, which are stopped after `seconds`."""
    with TemporaryDirectory() as temporary_directory:
        runs = [Run(Path(temporary_directory, str(job))) for job in range(jobs)]
        processes = [
            subprocess.Popen([*TRAIN, "steps=1e8", *overrides, f"out={run.directory}"], **QUIET) for run in runs
        ]
        while not all(_has_logged(run) for run in runs):
            if any(process.poll() for process in processes):
                sys.exit(f"dac train {' '.join(overrides)} failed")
            time.sleep(0.1)
        time.sleep(seconds)
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
        return sum(run.summary["steps_per_second"] for run in runs)


def _has_logged(run: Run) -> bool:
    return any(b"time/fps" in events.read_bytes() for events in run.directory.glob("events.*"))


def measure_process(*overrides: str, cold: bool = False, memory: bool = False) -> float:
    """Return the seconds, or with `memory`, the peak megabytes of the process or of any that it started."""
    with TemporaryDirectory() as temporary_directory:
        environment = os.environ | ({"DAC_CACHE": f"{temporary_directory}/cache"} if cold else {})
        start = time.perf_counter()
        process = subprocess.Popen([*TRAIN, *overrides, f"out={temporary_directory}/run"], env=environment, **QUIET)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024 if memory else time.perf_counter() - start


def measure_sac_rates(env: str, steps: int) -> list[float]:
    """Return steps per second on one core, without and with eigenoptions. The two runs alternate at every rollout."""
    settings = {"env": env, "algo": "sac", "threads": 1, "compile": True}
    configs = [dac.Config.from_dict(settings | {"intrinsic": intrinsic}).resolve() for intrinsic in ("none", "eigen")]
    trainers = [build_components(config).trainer for config in configs]
    for last_step in WARM_UP_STEPS, WARM_UP_STEPS + steps:
        seconds = np.zeros(len(trainers))
        while trainers[0].steps < last_step:
            seconds += [timeit(trainer.advance, number=1) for trainer in trainers]
    return list(steps / seconds)


def fill_replay_graph(size: int) -> Any:
    """Return the graph of an agent that has stored `size` transitions of the large maze, and has not yet learned."""
    algo = {"name": "sac", "buffer_size": 4 * size, "learning_starts": 2 * size, "train_freq": 50}
    settings = {"env": "point_maze-large", "algo": algo, "intrinsic": "eigen", "num_envs": 200, "compile": False}
    trainer: Any = build_components(dac.Config.from_dict(settings | {"steps": 2 * size}).resolve()).trainer
    while trainer.steps < size:
        trainer.advance()
    return trainer.learner.graph


def measure_refit(graph: Any) -> float:
    return 1000 * timeit(partial(graph.refit, 20, torch.Generator()), number=5) / 5


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.repeats, self.seconds, self.peer_python = arguments.repeats, arguments.seconds, arguments.peer_python
        self.sac_steps, self.peers = arguments.sac_steps, ExitStack()

    def compute_medians(self, measures: Measures) -> dict[str, float]:
        with self.peers:
            rounds = [[measure() for measure in measures.values()] for _ in range(self.repeats)]
        return dict(zip(measures, map(median, zip(*rounds, strict=True)), strict=True))

    def get_peer_command(self, *arguments: str) -> list[str]:
        return [self.peer_python, str(Path(__file__).with_name("peers.py")), *arguments]

    def start_peer(self, name: str, task: str, steps: int) -> Callable[[], float]:
        """Return a function that measures the next `steps` of a warmed-up peer, which is idle between measurements."""
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process: Any = self.peers.enter_context(subprocess.Popen(self.get_peer_command(name, task), text=True, **pipes))

        def measure_rate(steps: int) -> float:
            print(steps, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        measure_rate(1)
        return partial(measure_rate, steps)

    def print_comparison(self, measures: Callable[[str], Measures]) -> None:
        """Print a column for each task. The first measure is divided by each of the others."""
        columns = [self.compute_medians(measures(task)) for task in TASKS]
        dac_measure, *others = columns[0]
        rows = [[name, *(f"{column[name] / 1000:.1f}k" for column in columns), ""] for name in columns[0]]
        for other in others:
            ratios = [column[dac_measure] / column[other] for column in columns]
            rows.append([f"Ratio to {other}", *(f"{ratio:.2f}" for ratio in (*ratios, geometric_mean(ratios)))])
        headers = ["Steps per second", *(task.split("-")[0] for task in TASKS), "geometric mean"]
        print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)

    def print_table(self, unit: str, measures: Measures) -> None:
        print(tabulate(self.compute_medians(measures).items(), ["", unit], "github", ",.1f"), end="\n\n", flush=True)

    def measure_simulation(self) -> None:
        self.print_comparison(
            lambda task: {
                "dac.make_vec": partial(measure_simulation_rate, task, 0.3, bare=False),
                "mujoco.batch, no timer": partial(measure_simulation_rate, task, 0.3, bare=True),
                "EnvPool": self.start_peer("envpool", task, 1),
            }
        )

    def measure_training(self) -> None:
        """Whole runs of DAC+PPO and SBX, which alternate every SLICE_STEPS, so that both meet the same conditions."""
        rows = []
        for task in TASKS:
            dac_rates, sbx_rates = zip(*(self.time_whole_runs(task, seed) for seed in range(self.repeats)), strict=True)
            rows.append([task, median(dac_rates), median(sbx_rates), np.median(np.divide(dac_rates, sbx_rates))])
        print(tabulate(rows, ["Steps per second", "DAC+PPO", "SBX", "Ratio"], "github", ("", ",.0f", ",.0f", ".2f")))

    def time_whole_runs(self, task: str, seed: int) -> tuple[float, float]:
        """Return both rates, from the end of the first update, which compiles, to step RUN_STEPS."""
        dac_seconds, sbx_seconds, start, next_step = 0.0, 0.0, 0.0, 0

        def alternate_runs(progress: dac.Progress) -> None:
            nonlocal dac_seconds, sbx_seconds, start, next_step
            if progress.steps >= next_step:
                if next_step:
                    dac_seconds += time.perf_counter() - start
                    sbx_seconds += SLICE_STEPS / train_sbx()
                start, next_step = time.perf_counter(), progress.steps + SLICE_STEPS

        with self.peers, TemporaryDirectory() as directory:
            train_sbx = self.start_peer("sbx", task, SLICE_STEPS)
            settings = {"env": task, "algo": {"n_steps": 64}, "eval": {"episodes": 0}, "log": {"progress": False}}
            config = settings | {"steps": RUN_STEPS + 64 * NUM_ENVS, "seed": seed, "compile": True, "out": directory}
            dac.train(dac.Config.from_dict(config), alternate_runs)
        return RUN_STEPS / dac_seconds, RUN_STEPS / sbx_seconds

    def measure_process(self) -> None:
        def time_sbx() -> float:
            start = time.perf_counter()
            subprocess.run(self.get_peer_command("sbx", "cheetah-run", "1000000"), check=True, **QUIET)
            return time.perf_counter() - start

        dac_measure = partial(measure_process, CHEETAH, MATCHED)
        measure_process(CHEETAH, MATCHED, "steps=1", "compile=true")
        self.print_table(
            "Seconds for 1M steps",
            {"Cold cache": partial(dac_measure, cold=True), "Warm cache": dac_measure, "SBX": time_sbx},
        )

    def measure_sac(self) -> None:
        """At the peers' default shape: one environment, 256x256 networks, two critics, and an update for each step."""
        shape = "num_envs=1 network.hidden=[256,256] algo.n_critics=2 algo.train_freq=1 algo.gradient_steps=1"
        settings = "algo.n_steps=1 algo.learning_starts=100 algo.precondition_every=0 network.layer_norm=false"
        overrides = f"{CHEETAH} algo=sac {shape} {settings} log.every=500".split()
        measures: dict[str, Callable[[], float]] = {
            title: partial(measure_training_rate, 3 * self.seconds, *overrides, f"agent={agent}")
            for title, agent in (("Flat SAC", "flat"), ("DAC+SAC", "dac"))
        }
        for title, name in ("SBX", "sbx-sac"), ("Stable-Baselines3", "sb3-sac"):
            measures[title] = self.start_peer(name, "cheetah-run", 200)
            measures[title]()  # past learning_starts, and JAX's compilation
        self.print_table("Steps per second", measures)

    def measure_sac_return(self) -> None:
        """DAC+SAC and SBX's SAC, each with its defaults and one seed. SBX takes about 20 minutes."""
        with TemporaryDirectory() as directory:
            command = [*TRAIN, CHEETAH, "algo=sac", f"steps={self.sac_steps}", f"out={directory}"]
            subprocess.run(command, check=True, **QUIET)
            summary = Run(directory).summary
        start = time.perf_counter()
        output = subprocess.check_output(self.get_peer_command("sbx-sac", "cheetah-run", str(self.sac_steps)))
        rows = [["DAC+SAC", summary["tasks"][0]["final_return"], summary["seconds"]]]
        rows.append(["SBX", float(output.split()[-1]), time.perf_counter() - start])
        print(tabulate(rows, ["", "Final return", "Seconds"], "github", ",.0f"), end="\n\n")

    def measure_eigenoptions(self) -> None:
        """A step's cost with and without eigenoptions, on one core, and a refit's at two sizes of the buffer."""
        for env in "cheetah-run", "point_maze-large":
            rate, eigen_rate = measure_sac_rates(env, 2 * self.repeats * REFIT_INTERVAL)
            print(f"{env}: {rate:,.0f} and {eigen_rate:,.0f} steps per second, a cost of {rate / eigen_rate:.2f}")
        graphs = {f"{size:,} transitions": fill_replay_graph(size) for size in (100_000, 1_000_000)}
        self.print_table("Milliseconds of a refit", {name: partial(measure_refit, g) for name, g in graphs.items()})

    def measure_images(self) -> None:
        """PPO with CnnPolicy's encoder, and then PPO and SAC with the default one. The environment takes no time."""
        rate = partial(measure_training_rate, 3 * self.seconds, f"env=scripts.{IMAGE_ENV}", "log.every=1")
        self.print_table(
            "Steps per second",
            {
                "DAC+PPO, CnnPolicy's encoder": partial(
                    rate, "network.image_channels=[32,64,64]", "network.image_features=512"
                ),
                "Stable-Baselines3": self.start_peer("sb3-cnn", IMAGE_ENV, 1),
                "DAC+PPO": rate,
                "DAC+SAC": partial(rate, "algo=sac", "algo.learning_starts=0"),
            },
        )

    def measure_gpu(self) -> None:
        """PPO and SAC with `preset=gpu`, and images, on the GPU and on the CPU. The CPU's runs are eager."""
        shapes = {
            "PPO": f"{CHEETAH} preset=gpu",
            "SAC": f"{CHEETAH} preset=gpu algo=sac",
            "Images": f"env=scripts.{IMAGE_ENV}",
        }
        measures = {
            f"{title}, {device}": partial(measure_training_rate, self.seconds, *f"{shape} {device} log.every=1".split())
            for title, shape in shapes.items()
            for device in ("device=cuda compile=true", "device=cpu compile=false")
        }
        self.print_table("Steps per second", measures)

    def measure_agents(self) -> None:
        variants = [f"agent={agent} algo=ppo" for agent in ("dac", "flat", "oc", "ppoc", "ahp", "iopg")]
        variants += ["intrinsic=eigen", *(f"agent={agent} algo=a2c" for agent in ("dac", "oc", "iopg"))]
        rate = partial(measure_training_rate, self.seconds, CHEETAH)
        self.print_table("Steps per second", {variant: partial(rate, *variant.split()) for variant in variants})

    def measure_sizes(self) -> None:
        variants = ["num_envs=64", "num_envs=1", "num_envs=4096", "num_options=1", "num_options=32"]
        variants += ["network.hidden=[512,512]", "preset=paper", "compile=false"]
        variants += ["frame_stack=4", "wrappers=gymnasium.wrappers:RecordEpisodeStatistics"]
        variants += ["env=HalfCheetah-v5", "env=Ant-v5", "env=CartPole-v1"]
        rate = partial(measure_training_rate, self.seconds, CHEETAH)
        self.print_table("Steps per second", {variant: partial(rate, variant) for variant in variants})

    def measure_jobs(self) -> None:
        rate, cores = partial(measure_training_rate, self.seconds, CHEETAH, MATCHED), get_core_count()
        self.print_table("Steps per second, summed", {"One job": rate, f"{cores} jobs": partial(rate, jobs=cores)})

    def measure_memory(self) -> None:
        peak = partial(measure_process, CHEETAH, "compile=true", memory=True)
        variants = [f"intrinsic={kind} steps={steps}" for kind in ("none", "eigen") for steps in ("3e5", "3e6")]
        measures = {variant: partial(peak, *variant.split()) for variant in variants}
        self.print_table("Peak MB", {"While compiling": partial(peak, "steps=1e4", cold=True)} | measures)


if __name__ == "__main__":
    os.environ["MUJOCO_GL"] = "disable"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts",
        nargs="+",
        choices=[name.removeprefix("measure_") for name in vars(Benchmark) if name.startswith("measure_")],
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of each training measurement")
    parser.add_argument("--sac-steps", type=int, default=100_000, help="of sac_return")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parsed = parser.parse_args()
    for part in parsed.parts:
        getattr(Benchmark(parsed), f"measure_{part}")()
