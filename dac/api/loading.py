"""Loads saved agents. A module that a checkpoint names is imported only if the caller trusts it."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

from dac.agents.base import Agent
from dac.api.components import build_agent
from dac.api.pretrained import read_checkpoint
from dac.api.resources import select_device
from dac.api.stored_tasks import require_trust
from dac.config.agents import Linear
from dac.config.intrinsic import IntrinsicChoice, OmittedIntrinsic
from dac.config.run import Config
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.files import prepare_output_file
from dac.inference.policy import NeuralPolicy, Policy
from dac.run.checkpoint import save_checkpoint
from dac.run.directory import Run
from dac.serialization import Plugin, import_plugin
lazy from dac.linear.policy import LinearPolicy

# Acting requires neither the algorithm nor the optimiser, so a user's own are never imported.
_ACTING_KEYS = ("env", "action_repeat", "frame_stack", "seed", "num_options", "num_envs", "network", "intrinsic")


def load(
    run: str | os.PathLike[str], device: str = "cpu", *, torso: Plugin | None = None, trust: bool = False
) -> Policy:
    """Return the policy that a run has saved.

    Args:
        run: A run directory, a result of `dac.train`, or a checkpoint file.
        device: "cpu", "cuda" or "cuda:N".
        torso: The `network.torso` that the run used, if any.
        trust: Whether to import the modules that the checkpoint names, which runs their code.
    """
    return restore_policy(read_checkpoint(run), device, torso, trust)


def restore_policy(
    checkpoint: dict[str, Any], device: str = "cpu", torso: Plugin | None = None, trust: bool = False
) -> Policy:
    policy = _build_policy(checkpoint, device, torso, trust)
    policy.write_file = partial(_write_policy, checkpoint, policy.agent if isinstance(policy, NeuralPolicy) else None)
    return policy


def _write_policy(checkpoint: dict[str, Any], agent: Agent[Any] | None, path: Path) -> None:
    state: dict[str, Any] = {key: value for key, value in checkpoint.items() if key != "record"}
    state["replay_chunks"] = []
    if agent is not None:
        state["trainer"] = state["trainer"] | {"agent": state["trainer"]["agent"] | agent.state_dict()}
    prepare_output_file(path)
    if path == (run := Run(path.parent)).checkpoint_file and run.config_file.exists():
        raise UsageError(f"{path} is a run's checkpoint, which continuing it requires: choose another path")
    save_checkpoint(path, state)


def _can_import(name: str) -> bool:
    try:
        return bool(import_plugin(name))
    except UsageError as error:
        logging.getLogger("dac").warning("The intrinsic reward is omitted: %s", error)
        return False


def _build_policy(checkpoint: dict[str, Any], device: str, torso: Plugin | None, trust: bool) -> Policy:
    settings, state = checkpoint["record"].settings, checkpoint["trainer"]
    acting_settings = {key: settings[key] for key in _ACTING_KEYS}
    acting_settings["agent"] = {key: value for key, value in settings["agent"].items() if key not in ("high", "low")}
    if "n_critics" in settings["algo"]:  # SAC, or a subclass of it
        acting_settings["algo"] = {"name": "sac", "n_critics": settings["algo"]["n_critics"]}
    if torso is not None:
        acting_settings["network"] = settings["network"] | {"torso": torso}
    elif settings["network"]["torso"] is not None:
        require_trust(settings["network"]["torso"], trust, "torso")
    if ":" in settings["agent"]["name"]:
        require_trust(settings["agent"]["name"], trust, "agent")
    reward_name = settings["intrinsic"]["name"]
    omits_reward = reward_name not in IntrinsicChoice.registry and not (trust and _can_import(reward_name))
    if omits_reward:  # acting does not require it
        acting_settings["intrinsic"] = OmittedIntrinsic()
    spaces = Spaces.from_dict(checkpoint["spaces"])
    if "agent" not in state:  # its neural settings are the defaults of the version that wrote it
        acting_settings = {key: acting_settings[key] for key in ("env", "agent")}
    config = Config.from_dict(acting_settings | {"device": device})
    if isinstance(config.agent, Linear):
        return LinearPolicy(config.agent, spaces, state)
    agent = build_agent(config, spaces, state["inherited_options"])
    weights = {k: v for k, v in state["agent"].items() if not (omits_reward and k.startswith("intrinsic."))}
    try:
        agent.load_state_dict(weights)
    except RuntimeError:
        raise UsageError("the saved weights do not fit this network: pass the torso that was trained") from None
    return NeuralPolicy(agent.to(select_device(device)), config.action_repeat, config.frame_stack)
