"""Compares one update on a GPU with the same update on the CPU, before a run trains there."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from dac.algorithms import SAC
from dac.config.run import Config
from dac.data.tree import map_leaves
from dac.errors import DacError

MAX_RELATIVE_ERROR = 0.25  # of an update's norm: Adam's first steps amplify the rounding of small gradients


def check_device_update(config: Config, build_trainer: Callable[[Config], Any]) -> None:
    """Raise DacError if new agents on `config.device` and on the CPU learn differently from the same rollout."""
    if isinstance(algo := config.algo, SAC):
        buffer_size = algo.get_min_capacity(config.num_envs)
        config = replace(config, algo=replace(algo, learning_starts=0, buffer_size=buffer_size))
    with (
        closing(build_trainer(replace(config, device="cpu", compile=False))) as reference,
        closing(build_trainer(config)) as trainer,
    ):
        initial_vectors = {name: vector.clone() for name, vector in reference.learner.parameters.vectors.items()}
        rollout = reference.collector.collect()[0]
        trainer.learner.learn(map_leaves(lambda x: x.to(trainer.agent.device, copy=True), rollout), progress=0.0)
        reference.learner.learn(rollout, progress=0.0)
    for name, expected in reference.learner.parameters.vectors.items():
        error = (trainer.learner.parameters.vectors[name].cpu() - expected).norm()
        update_norm = (expected - initial_vectors[name]).norm()
        if update_norm > 0 and not error <= MAX_RELATIVE_ERROR * update_norm:
            raise DacError(
                f"on device={config.device}, the first update of '{name}' differs from the CPU's by "
                f"{error / update_norm:.0%} of its norm: try compile=false, or device=cpu"
            )
