"""Builds agents and trainers, passing each component the groups of `Config` that it reads."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dac.agents.base import Agent, AgentSpec
from dac.agents.on_policy import OnPolicyAgent
from dac.agents.soft_intrinsic import SoftCustomRewardCritic, SoftEigenoptionCritic
from dac.algorithms import SAC
from dac.api import resources
from dac.api.device_check import check_device_update
from dac.api.pretrained import get_option_groups, load_pretrained, read_pretrained
from dac.compilation.function import Compiler
from dac.config.agents import Linear
from dac.config.exploration import Repeat
from dac.config.intrinsic import Eigen, Intrinsic
from dac.config.run import Config
from dac.data.progress import Trainer
from dac.data.replay import ReplayBuffer
from dac.envs.spaces import Spaces
from dac.envs.task import Task
from dac.errors import UsageError
from dac.seeding import derive_seed
from dac.serialization import flatten_keys, import_plugin
from dac.system import get_core_count
from dac.training.eigenoption_explorer import EigenoptionExplorer
from dac.training.eigenoption_learner import EigenoptionLearner
from dac.training.exploration import Explorer, RepeatedActions
from dac.training.intrinsic_learner import CustomRewardLearner
from dac.training.off_policy import OffPolicyLearner
from dac.training.on_policy import OnPolicyLearner
from dac.training.trainer import NeuralTrainer
lazy from dac.linear.experiment import Experiment
lazy from dac.linear.trainer import LinearTrainer


class Components(NamedTuple):
    trainer: Trainer
    spaces: Spaces
    execution: dict[str, Any]  # what must be equal for two runs to be bit-identical
    replay: ReplayBuffer | None = None


def build_agent(config: Config, spaces: Spaces, inherited_options: Sequence[int] = ()) -> Agent[Any]:
    keys = "algo", "network", "normalize", "intrinsic", "freeze", "num_options", "num_envs", "seed"
    spec = AgentSpec(spaces=spaces, inherited_options=inherited_options, **{key: getattr(config, key) for key in keys})
    agent_class = type(config.agent)
    implementation: Any = (
        agent_class.off_policy_implementation if isinstance(config.algo, SAC) else agent_class.implementation
    )
    if isinstance(config.algo, SAC) and isinstance(config.intrinsic, Intrinsic):
        implementation = SoftEigenoptionCritic if isinstance(config.intrinsic, Eigen) else SoftCustomRewardCritic
    agent = import_plugin(implementation)(config.agent, spec)
    agent.register_coefficients()
    return agent.eval()  # dropout in a user's torso would invalidate the probability ratios


def build_tasks(config: Config) -> list[Task]:
    return [
        Task(
            task.name,
            config.env_kwargs | task.kwargs,
            config.action_repeat,
            config.seed,
            config.wrappers,
            config.frame_stack,
        )
        for task in config.tasks
    ]


def get_agent_spaces(config: Config, spaces: Spaces, source: dict[str, Any] | None) -> Spaces:
    """Return a task's `spaces` as the agent reads them: as in `source`, the checkpoint that it starts from, if any."""
    image_features = config.network.image_features if source is None else source["spaces"]["image_features"]
    return Spaces(spaces.observation, spaces.action, image_features)


def get_common_spaces(tasks: list[Task], num_envs: int = 1) -> Spaces:
    """Create each distinct task, and return the spaces that all must share."""
    first, *others = {repr(task): task for task in tasks}.values()
    spaces = first.get_spaces(num_envs)
    for task in others:
        if reason := spaces.describe_mismatch(task.get_spaces(num_envs)):
            raise UsageError(f"one agent cannot act in both {first.name} and {task.name}: {reason}")
    return spaces


def build_components(config: Config, checkpoint: dict[str, Any] | None = None) -> Components:
    """Return a trainer at step 0, or in the state of `checkpoint`.

    Args:
        config: A result of `Config.resolve`.
        checkpoint: A result of `load_checkpoint`.
    """
    tasks, core_count = build_tasks(config), config.threads or get_core_count()
    _log_ignored_keys(config)
    if isinstance(config.agent, Linear):
        return _build_linear(config, tasks[0], core_count, checkpoint)
    if config.device.startswith("cuda") and checkpoint is None:
        resources.select_device(config.device)
        check_device_update(config, lambda variant: _build_neural(variant.resolve(), tasks, core_count, None).trainer)
    return _build_neural(config, tasks, core_count, checkpoint)


def build_experiment(config: Config, task: Task) -> Experiment:
    assert isinstance(config.agent, Linear) and config.goals
    return Experiment(config.agent, config.intrinsic, task, config.num_options, config.goals, config.seed)


def _build_linear(config: Config, task: Task, core_count: int, checkpoint: dict[str, Any] | None) -> Components:
    if config.device.startswith("cuda"):
        raise UsageError(f"agent={config.agent.get_name()} runs on the CPU only")
    torch.set_num_threads(1)
    experiment = build_experiment(config, task)
    trainer = LinearTrainer(experiment, config.runs, core_count)
    if checkpoint is not None:
        trainer.load_state_dict(checkpoint["trainer"])
    return Components(trainer, experiment.spaces, {"device": "cpu"})


def _build_neural(config: Config, tasks: list[Task], core_count: int, checkpoint: dict[str, Any] | None) -> Components:
    device = resources.select_device(config.device)
    spaces = get_common_spaces(tasks, num_envs=min(2, config.num_envs + config.eval.episodes))
    source = checkpoint or (None if config.init_from is None else read_pretrained(config.init_from))
    spaces = get_agent_spaces(config, spaces, source)
    resources.check_training_memory(config, spaces)
    torch.set_num_threads(core_count if spaces.image_leaves else resources.get_torch_thread_count(config, core_count))
    compiled = resources.should_compile(config, device, checkpoint["execution"]["compiled"] if checkpoint else None)

    inherited_options = checkpoint["trainer"]["inherited_options"] if checkpoint else get_option_groups(source)
    agent: Any = build_agent(config, spaces, inherited_options).to(device)
    compiler = Compiler(compiled, core_count)
    learner: OnPolicyLearner | OffPolicyLearner
    thread_count = core_count if compiled and device.type == "cpu" and torch.get_num_threads() == 1 else 1
    if isinstance(agent, OnPolicyAgent):
        learner = OnPolicyLearner(agent, config.optimizer, compiler, thread_count)
    elif isinstance(agent, SoftEigenoptionCritic):
        learner = EigenoptionLearner(agent, compiler, thread_count)
    elif isinstance(agent, SoftCustomRewardCritic):
        learner = CustomRewardLearner(agent, compiler, thread_count)
    else:
        learner = OffPolicyLearner(agent, compiler, thread_count)
    trainer = NeuralTrainer(
        agent,
        learner,
        compiler,
        tasks,
        [task.steps for task in config.tasks],
        _build_explorer(config, agent),
        config.log,
        config.eval,
        core_count,
    )
    if checkpoint is not None:
        if reason := spaces.describe_mismatch(Spaces.from_dict(checkpoint["spaces"])):
            raise UsageError(f"the spaces of {tasks[0].name} have changed since the checkpoint: their {reason}")
        spaces.copy_action_scaling(checkpoint["spaces"])
        trainer.load_state_dict(checkpoint["trainer"])
    else:
        if source is not None and config.init_from is not None:
            load_pretrained(agent, source, config.init_from)
            trainer.collector.load_reward_statistics(source["trainer"]["collector"])
        trainer.start_task()
    execution = {"device": str(device), "threads": torch.get_num_threads(), "compiled": compiled}
    return Components(trainer, spaces, execution, learner.replay if isinstance(learner, OffPolicyLearner) else None)


def _build_explorer(config: Config, agent: Agent[Any]) -> Explorer | None:
    if isinstance(config.exploration, Repeat):
        generator = np.random.default_rng(derive_seed(config.seed, "repeated actions"))
        return RepeatedActions(config.exploration, agent.spaces, config.num_envs, generator)
    return EigenoptionExplorer(agent) if isinstance(agent, SoftEigenoptionCritic) else None


def _log_ignored_keys(config: Config) -> None:
    if keys := sorted(set(config.agent.ignored_keys) & set(config.get_stated_keys())):
        values = flatten_keys(config.to_dict())
        settings = ", ".join(f"{key}={values[key]}" for key in keys)
        logging.getLogger("dac").info("agent=%s does not read %s", config.agent.get_name(), settings)
