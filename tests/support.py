"""Builds small runs, and compares their results."""

import csv
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import DEFAULT, patch

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dac
from dac.api.components import build_components
from dac.api.pretrained import read_checkpoint

ROOT = Path(__file__).parents[1]
ECHO = "tests.toy_envs:Echo-v0"
NEURAL_AGENTS = ["dac", "flat", "oc", "ppoc", "ahp", "iopg"]
COMMAND = [sys.executable, "-m", "dac"]
TINY_OVERRIDES = ["num_envs=4", "algo.n_steps=16", "eval.episodes=0", "threads=1"]


def make_config(**overrides):
    settings = {
        "env": ECHO,
        "steps": 512,
        "num_envs": 4,
        "threads": 1,
        "compile": False,
        "algo": {"n_steps": 16},
        "network": {"hidden": [16]},
        "eval": {"episodes": 0},
        "log": {"progress": False},
    }
    merged = {k: settings[k] | v for k, v in overrides.items() if isinstance(v, dict) and k in settings}
    return dac.Config(**settings | overrides | merged)


def make_sac_config(algo=None, **overrides):
    sizes = {"n_steps": 3, "batch_size": 32, "gradient_steps": 4, "learning_starts": 64, "buffer_size": 10_000}
    return make_config(algo={"name": "sac"} | sizes | (algo or {}), **overrides)


def make_trainer(config):
    trainer = build_components(config.resolve()).trainer
    trainer.config = config
    return trainer


def stop_at(steps):
    return lambda progress: progress.steps < steps


def read_episodes(run):
    with Path(run, "episodes.csv").open() as file:
        return list(csv.DictReader(file))


def train_in_memory(config):
    """Return a trainer that has finished, without a run directory."""
    trainer = make_trainer(config)
    while trainer.steps < trainer.total:
        trainer.advance()
    return trainer


def read_weights(run):
    return read_checkpoint(run)["trainer"]["agent"]


def are_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def read_curve(run, tag):
    events = EventAccumulator(os.fspath(run), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def assert_identical_runs(a, b):
    assert are_equal(read_weights(a), read_weights(b))
    assert Path(a, "episodes.csv").read_bytes() == Path(b, "episodes.csv").read_bytes()
    assert read_curve(a, "train/critic/loss") == read_curve(b, "train/critic/loss")


def start_command(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], env=environment, **streams, **options)


def run_command(*arguments, **options):
    process = start_command(*arguments, **options)
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def use_fixed_basis():
    """Where eigenvalues are equal, rounding selects the eigenvectors. In this context, all runs get the same ones."""

    def get_fixed_eigenpairs(moment):
        return None, torch.linalg.qr(torch.randn(moment.shape, generator=torch.Generator().manual_seed(0))).Q

    return patch("dac.optim.adam.eigh", get_fixed_eigenpairs)


def interpret_functions():
    """In this context, a function is traced as for compiling, but its graph is interpreted instead of built."""

    def interpret_program(program):
        return lambda tensors: program.graph_module(*program.select_inputs(tensors))

    replacements = {"Library": interpret_program, "build_libraries": DEFAULT, "prune_cache": DEFAULT}
    return patch.multiple("dac.compilation.function", **replacements)


def assert_same_update(config, run, reference):
    """Each parameter tensor's change from its initial value must match the reference's to 1% of its norm."""
    weights, reference_weights = read_weights(run), read_weights(reference)
    for name, initial in make_trainer(config).agent.named_parameters():
        update_norm = (reference_weights[name] - initial).norm()
        assert update_norm > 0 and (weights[name] - reference_weights[name]).norm() < 0.01 * update_norm, name


def reverse_columns(text):
    return "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines())


RESAVERS = {  # the ways in which spreadsheets save a CSV file
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "reordered": lambda text: reverse_columns(text).encode(),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).rstrip().encode(),
    "empty-rows": lambda text: text.replace("\n", "\n,,,,\n").encode(),
}
