"""Refuses combinations of settings that the agent or the algorithm does not support."""

from typing import TYPE_CHECKING

from dac.algorithms import SAC
from dac.config.agents import DAC, Linear
from dac.config.exploration import NoExploration
from dac.config.intrinsic import Eigen, Intrinsic, NoIntrinsic
from dac.envs.names import CLASSIC_ENTRY_POINTS
from dac.envs.pixels import PIXEL_KEY
from dac.errors import UsageError
from dac.serialization import to_builtin_types

if TYPE_CHECKING:
    from dac.config.run import Config


def check_compatibility(config: Config) -> None:
    _check_algorithm(config)
    _check_agent(config)
    if isinstance(config.intrinsic, Intrinsic):
        _check_intrinsic(config, config.intrinsic)


def _check_algorithm(config: Config) -> None:
    """Raise UsageError for a setting that the algorithm does not support."""
    algo = f"algo={config.algo.get_name()}"
    if isinstance(config.algo, SAC) and config.agent.off_policy_implementation is None:
        raise UsageError(f"agent={config.agent.get_name()} does not support {algo}: use agent=dac or agent=flat")
    for key in config.algo.rejected_keys:
        group, name = config.locate_key(key)
        if name == "name" and group.get_name() != "none":
            raise UsageError(f"{algo} does not support {group.key}={group.get_name()}")
        if name in (defaults := group.get_defaults()) and getattr(group, name) != defaults[name]:
            raise UsageError(f"{algo} does not use '{key}'")


def _check_intrinsic(config: Config, intrinsic: Intrinsic) -> None:
    if "alpha" in intrinsic.get_stated_fields():
        alphas = intrinsic.get_alphas(config.num_options)
        if isinstance(config.agent, Linear) and isinstance(intrinsic.alpha, list | dict):
            raise UsageError(f"agent={config.agent.get_name()} takes one intrinsic.alpha for all options and steps")
        if isinstance(config.algo, SAC) and not any(alphas):
            raise UsageError("with algo=sac, intrinsic.alpha must be positive for some option: or intrinsic=none")
    if isinstance(config.algo, SAC):
        if isinstance(intrinsic, Eigen) and type(intrinsic) is not Eigen:
            raise UsageError("algo=sac does not support a subclass of Eigen: subclass Intrinsic")
        if config.agent.off_policy_implementation != DAC.off_policy_implementation:
            raise UsageError(f"intrinsic={intrinsic.get_name()} with algo=sac requires agent=dac")
        if isinstance(intrinsic, Eigen) and not isinstance(config.exploration, NoExploration):
            raise UsageError(
                f"intrinsic=eigen has its own random actions: omit exploration={config.exploration.get_name()}"
            )
    elif isinstance(intrinsic, Eigen):
        for name in "graph", "share":
            if name in intrinsic.get_stated_fields() and getattr(intrinsic, name) != getattr(Eigen, name):
                raise UsageError(f"intrinsic.{name}={getattr(intrinsic, name)} requires algo=sac")


def _check_agent(config: Config) -> None:
    """Raise UsageError for a setting that the agent does not support."""
    agent = f"agent={config.agent.get_name()}"
    if isinstance(config.intrinsic, Intrinsic) and not config.agent.supports_intrinsic:
        raise UsageError(f"{agent} does not support intrinsic={config.intrinsic.get_name()}")
    for part in config.freeze:
        if part not in config.agent.freezable_parts:
            raise UsageError(f"{agent} has no {part} to freeze")
    if isinstance(config.agent, DAC):
        config.agent.resolve_levels(config.algo)
    for key in config.agent.rejected_keys:
        if not config.has_default(key):
            raise UsageError(f"{agent} does not use '{key}'; `dac train {agent} --help` lists its keys")
    if isinstance(config.agent, Linear):
        if config.env_names[0] not in CLASSIC_ENTRY_POINTS or config.env not in (config.envs[0], config.envs[:1]):
            domains = " or ".join(CLASSIC_ENTRY_POINTS)
            raise UsageError(f"{agent} requires env={domains}, not {to_builtin_types(config.env)}")
        if config.env_kwargs.get(PIXEL_KEY):
            raise UsageError(f"{agent} does not support env_kwargs.from_pixels")
        if not isinstance(config.intrinsic, NoIntrinsic | Eigen):
            raise UsageError(f"{agent} supports no intrinsic reward but eigen")
