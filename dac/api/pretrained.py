"""`init_from`: initialises an agent with another run's networks."""

import logging
from pathlib import Path
from typing import Any

from dac.agents.base import Agent, group_options
from dac.algorithms import SAC
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.run.checkpoint import load_checkpoint
from dac.run.directory import Run
from dac.serialization import flatten_keys, remove_fingerprints

log = logging.getLogger("dac")


def read_checkpoint(path: Any) -> dict[str, Any]:
    """Load a checkpoint, given its file or its run directory."""
    path = Path(path).expanduser()
    return load_checkpoint(path if path.is_file() else Run(path).checkpoint_file)


def read_pretrained(path: Path) -> dict[str, Any]:
    """Load the checkpoint of a finished neural run. An unfinished one must be named by its file."""
    checkpoint = read_checkpoint(path)
    state = checkpoint["trainer"]
    if "agent" not in state:
        raise UsageError(f"init_from requires a neural agent, and {path} holds a linear one")
    if state["steps"] < state["total"]:
        description = f"init_from={path} is unfinished, at step {state['steps']:,} of {state['total']:,}"
        if not path.expanduser().is_file():
            raise UsageError(f"{description}: finish it, or set init_from={path / 'checkpoint.pt'} to use it as it is")
        log.warning("%s", description)
    return checkpoint


def get_option_groups(checkpoint: dict[str, Any] | None) -> list[int]:
    """Return the `option_groups` of the agent in `checkpoint`, or an empty list without one."""
    if checkpoint is None:
        return []
    state = checkpoint["trainer"]
    return group_options(state["inherited_options"], num_options=state["recent_options"].shape[1])


def load_pretrained(agent: Agent[Any], checkpoint: dict[str, Any], path: Path) -> None:
    """Copy the networks and the observation normaliser of `checkpoint`, which was read from `path`, to `agent`."""
    spec, source_settings = agent.spec, checkpoint["record"].settings
    if reason := agent.spaces.describe_mismatch(Spaces.from_dict(checkpoint["spaces"])):
        raise UsageError(f"the agent in {path} does not fit this task: their {reason}")
    if ("n_critics" in source_settings["algo"]) != isinstance(spec.algo, SAC):
        raise UsageError(
            f"to start from {path}, set algo={source_settings['algo']['name']}: the policies differ in form"
        )
    if agent.num_options < (source_count := sum(spec.inherited_options)):
        raise UsageError(f"to start from {path}, set num_options={source_count} or more, in an agent with options")
    required = {
        "network": spec.network.to_dict(),
        "normalize": {"observations": spec.normalize.observations},  # the networks' inputs depend on it
    }
    source_values = flatten_keys(source_settings)
    differences = [
        f"{key}={source_values[key]}"
        for key, value in flatten_keys(required).items()
        if remove_fingerprints(str(value)) != remove_fingerprints(str(source_values[key]))
    ]
    if differences:
        raise UsageError(f"to start from {path}, set {' '.join(differences)}")

    target_state = agent.state_dict()
    is_same_agent = source_settings["agent"]["name"] == agent.settings.get_name()
    prefixes: tuple[str, ...] = ("normalizer.", "encoder.", "options.", "high.")
    prefixes += ("critic.", "target_critic.") if is_same_agent else ()
    prefixes += tuple(f"{name}." for name, child in agent.named_children() if getattr(child, "is_auto", False))
    if source_settings["intrinsic"] == spec.intrinsic.to_dict():  # SAC's next fit is aligned with the source's
        prefixes += ("eigenfunctions.",)
    copied = {
        key: tensor
        for key, tensor in checkpoint["trainer"]["agent"].items()
        if key.startswith(prefixes) and key in target_state and tensor.shape == target_state[key].shape
    }
    frozen = (name for name, x in agent.named_parameters() if not x.requires_grad and name.startswith("high."))
    if uncopied := [name for name in frozen if name not in copied]:
        raise UsageError(f"freeze would fix random weights: the agent in {path} has no {uncopied[0]}")
    agent.load_state_dict(copied, strict=False)
    agent.spaces.copy_action_scaling(checkpoint["spaces"])
    if missing := sorted({name.rsplit(".", 1)[0] for name, _ in agent.named_parameters() if name not in copied}):
        log.info("%s has no weights for %s, which are initialised randomly", path, ", ".join(missing))
