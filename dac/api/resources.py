"""How a run executes: its device, threads, compilation and memory."""

import logging
from itertools import pairwise

import torch

from dac.algorithms import SAC
from dac.compilation.cache import find_compiler
from dac.config.run import Config
from dac.data.replay import ReplayBuffer
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.system import check_memory

# Measured on two cores: the duration of compiling, and the time that it saves in each call.
COMPILE_SECONDS = 30.0
SECONDS_SAVED_PER_MINIBATCH, SECONDS_SAVED_PER_ROLLOUT, SECONDS_SAVED_PER_ACTION = 3e-3, 2e-3, 1.5e-4
MULTIPLICATIONS_PER_THREAD = 2**24  # in one layer; with fewer, an additional thread gains nothing
BYTES_PER_ENV = 100_000


def select_device(name: str) -> torch.device:
    """`auto` is the CPU, on which the simulator runs: no size has been measured at which a GPU is faster."""
    device = torch.device("cpu" if name == "auto" else name)
    device_count = torch.cuda.device_count() if device.type == "cuda" else 1
    if (device.index or 0) >= device_count:
        raise UsageError(
            f"device={name} is not available: this machine has {device_count} CUDA devices; try device=cpu"
        )
    return device


def distribute_gpus(configs: list[Config]) -> None:
    """Assign the visible GPUs in turn to the jobs whose device is `cuda` without an index."""
    for index, config in enumerate([config for config in configs if config.device == "cuda"]):
        config.device = f"cuda:{index % max(1, torch.cuda.device_count())}"


def get_torch_thread_count(config: Config, core_count: int) -> int:
    multiplications = config.algo.get_minibatch_shape(config.num_envs)[1] * max(config.network.hidden, default=1) ** 2
    return max(1, min(core_count, multiplications // MULTIPLICATIONS_PER_THREAD))


def should_compile(config: Config, device: torch.device, was_compiled: bool | None) -> bool:
    """Decide from the settings, or from whether a continued run `was_compiled`, and never from the cache."""
    if config.compile != "auto":
        return config.compile
    length, minibatch_count = config.algo.rollout_length, config.algo.get_minibatch_shape(config.num_envs)[0]
    rollout_seconds = minibatch_count * SECONDS_SAVED_PER_MINIBATCH + length * SECONDS_SAVED_PER_ACTION
    rollout_count = sum(task.steps for task in config.tasks) / (config.num_envs * length * config.action_repeat)
    saved_seconds = (rollout_seconds + SECONDS_SAVED_PER_ROLLOUT) * rollout_count
    is_faster = saved_seconds > COMPILE_SECONDS and length <= config.agent.max_compiled_n_steps
    is_preferred = device.type == "cpu" and (is_faster if was_compiled is None else was_compiled)
    if is_preferred and find_compiler() is None:
        logging.getLogger("dac").warning("No C++ compiler was found (install g++), so training is slower")
        return False
    return is_preferred


def check_training_memory(config: Config, spaces: Spaces) -> None:
    """Compare a lower bound with the limit: environments, a rollout, activations, Adam's state and any replay."""
    network, algo, num_options = config.network, config.algo, config.num_options
    minibatch_count, batch_size = algo.get_minibatch_shape(config.num_envs)
    torso_count = 2 * num_options + 2 if network.separate else 3
    output_size = num_options * (spaces.action_size + 3)
    sizes = [spaces.observation_size, *network.hidden]
    weight_count = torso_count * sum(a * b for a, b in pairwise(sizes)) + sizes[-1] * output_size
    floats_per_step = 6 * spaces.observation_size + 2 * output_size + 2 * max(sizes)
    floats_per_row = 2 * minibatch_count + 2 * torso_count * sum(sizes)
    float_count = (
        config.num_envs * algo.rollout_length * floats_per_step + batch_size * floats_per_row + 5 * weight_count
    )
    required_bytes, settings = config.num_envs * BYTES_PER_ENV + 4 * float_count, f"algo.n_steps={algo.rollout_length}"
    required_bytes += spaces.image_bytes * (2 * config.num_envs * algo.rollout_length + 5 * batch_size)
    if isinstance(algo, SAC):
        action_size = None if spaces.has_discrete_actions else spaces.action_size
        capacity = algo.get_capacity(config.num_envs, spaces.image_bytes)
        required_bytes += capacity * ReplayBuffer.get_slot_bytes(spaces.packed_bytes, action_size)
        settings = f"algo.buffer_size={algo.buffer_size}"
    settings += f", minibatches of {batch_size} and network.hidden={network.hidden[:8]}"
    check_memory(required_bytes, f"num_envs={config.num_envs} with {settings}")
