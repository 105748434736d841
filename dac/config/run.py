"""The configuration of a whole run. Only `dac.api` passes its groups to components."""

import os
import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from dac.algorithms import SAC, BaseAlgorithm
from dac.config.agents import DAC, AgentSettings, Linear
from dac.config.compatibility import check_compatibility
from dac.config.exploration import Exploration, NoExploration
from dac.config.groups import Checkpoint, Eval, Log, Network, Normalize
from dac.config.intrinsic import Eigen, IntrinsicChoice, NoIntrinsic
from dac.config.levels import serialize_level
from dac.config.tasks import TaskEntry, TaskSettings, parse_tasks
from dac.envs.wrappers import WrapperEntry, parse_wrapper
from dac.errors import UsageError, make_unknown_name_error
from dac.serialization import Plugin, flatten_keys, to_builtin_types
from dac.settings import NOT_BOOL, Choice, NonNegativeInt, PositiveInt, Settings, to_group

DEFAULT_GOAL_COUNTS = {"four_rooms": 4, "pinball": 3}  # as in the Eigenoption-Critic paper
DEFAULT_FIGURE_INTERVAL = 500_000  # steps; it would slow plain PPO down noticeably
GROUP_CLASSES: dict[str, Any] = {
    group.key: group
    for group in (AgentSettings, BaseAlgorithm, IntrinsicChoice, Exploration, Network, Normalize, Log, Eval, Checkpoint)
}


def _make_group_field(factory: Any) -> Any:
    return field(default_factory=factory, metadata={"group": True})


@dataclass(kw_only=True)
class Config(Settings):
    """Every setting of a run. A group may be given as its dataclass, a name or a dictionary."""

    env: Plugin | list[TaskEntry] = "cartpole-balance"
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[WrapperEntry] = field(default_factory=list)
    steps: PositiveInt = 1_000_000
    action_repeat: Annotated[int, Field(ge=1, le=10_000), NOT_BOOL] = 1
    frame_stack: Annotated[int, Field(ge=1, le=1000), NOT_BOOL] = 1
    seed: NonNegativeInt = 0
    num_options: Annotated[int, Field(ge=1, le=1024), NOT_BOOL] = 4
    num_envs: PositiveInt = 64
    agent: AgentSettings = _make_group_field(DAC)
    algo: BaseAlgorithm = _make_group_field(dict)  # the agent's `algo_defaults`
    intrinsic: IntrinsicChoice = _make_group_field(NoIntrinsic)
    exploration: Exploration = _make_group_field(NoExploration)
    network: Network = _make_group_field(Network)
    normalize: Normalize = _make_group_field(Normalize)
    optimizer: Plugin | None = None  # a torch.optim class; None: dac.optim.adam.Adam
    init_from: Path | None = None
    freeze: list[Literal["options", "terminations", "master"]] = field(default_factory=list)
    runs: PositiveInt = 1
    goals: PositiveInt | None = None  # None: DEFAULT_GOAL_COUNTS
    out: Path | None = None
    device: str = "auto"
    threads: Annotated[int, Field(ge=1, le=1024), NOT_BOOL] | None = None  # None: every available core
    compile: bool | Literal["auto"] = "auto"
    log: Log = _make_group_field(Log)
    eval: Eval = _make_group_field(Eval)
    checkpoint: Checkpoint = _make_group_field(Checkpoint)

    def __post_init__(self) -> None:
        for key, entry_type in ("freeze", str), ("env", dict), ("wrappers", str | dict):
            if isinstance(vars(self)[key], entry_type):
                vars(self)[key] = [vars(self)[key]]
        if isinstance(self.init_from, os.PathLike):  # such as a result of `dac.train`
            vars(self)["init_from"] = Path(self.init_from)
        super().__post_init__()
        for key in GROUP_CLASSES:
            vars(self)[key] = self._build_group(key, getattr(self, key))
        parse_tasks(self.env, self.steps)
        for wrapper in self.wrappers:
            parse_wrapper(wrapper)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise make_unknown_name_error("device", self.device, ["auto", "cpu", "cuda", "cuda:0"])
        check_compatibility(self)

    @property
    def envs(self) -> list[Plugin]:
        return [task.name for task in self.tasks]

    @property
    def tasks(self) -> list[TaskSettings]:
        return parse_tasks(self.env, self.steps)

    @property
    def env_names(self) -> list[str]:
        return to_builtin_types(self.envs)

    def resolve(self) -> Self:
        """Return a validated copy, with the defaults that depend on other settings filled in.

        They are absent from `self`, so that `dataclasses.replace` derives them again.
        """
        config = copy(self)
        vars(config)["_is_replacement"] = True
        config.__post_init__()
        defaults = {} if isinstance(config.agent, Linear) else dict(config.algo.config_defaults)
        if isinstance(config.agent, DAC) and isinstance(config.intrinsic, Eigen):
            is_off_policy = isinstance(config.algo, SAC)
            defaults |= flatten_keys(config.intrinsic.get_dac_defaults(config.num_options, is_off_policy))
        if isinstance(config.algo, SAC) or isinstance(config.intrinsic, Eigen):
            defaults["log.figure_every"] = DEFAULT_FIGURE_INTERVAL
        if config.network.torso is not None:  # it may have convolutions of its own
            defaults["network.image_features"] = None
        for key, value in defaults.items():
            group, name = config.locate_key(key)
            if name not in group.get_stated_fields() and not group.has_instance_default(name):
                group.set_defaults({name: value})
                vars(group)[name] = copy(value)
        if isinstance(config.algo, SAC):
            config.algo.get_capacity(config.num_envs)  # it raises UsageError for too small a buffer
        if isinstance(config.agent, Linear):
            domain = config.env_names[0]
            config.agent.fill_defaults(config.agent.domain_defaults[domain])
            config.fill_defaults({"goals": DEFAULT_GOAL_COUNTS[domain]})
            if isinstance(config.intrinsic, Eigen) and domain == "pinball":
                config.intrinsic.fill_defaults({"features": [0, 1]})  # (x, y): the goal test ignores velocity
        return config

    def to_dict(self) -> dict[str, Any]:
        """Return every resolved setting as built-in types."""
        config = self.resolve()
        values = Settings.to_dict(config)
        if isinstance(config.agent, DAC):
            resolved = config.agent.resolve_levels(config.algo)
            for name, level in config.agent.get_levels(config.algo).items():
                values["agent"][name] = serialize_level(level, resolved[name], config.algo)
        return values

    def replace_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Return a resolved copy in which the dotted keys of `defaults` have those values, and are still unstated."""
        config = self.resolve()
        for key, value in defaults.items():
            *path, name = key.split(".")
            group = getattr(config, path[0]) if path else config
            if len(path) < 2:
                group.set_defaults({name: value})
                vars(group)[name] = value
            elif isinstance(level := getattr(group, path[1]), dict):
                vars(group)[path[1]] = level | {name: value}
            else:
                vars(group)[path[1]] = replace(level, **{name: value})
        return config

    def get_stated_keys(self) -> list[str]:
        """Return the dotted keys whose values the user stated."""
        stated = {name: getattr(self, name) for name in self.get_stated_fields() - set(GROUP_CLASSES)}
        for key in GROUP_CLASSES:
            group = getattr(self, key)
            stated[key] = {name: getattr(group, name) for name in group.get_stated_fields()}
        if isinstance(self.agent, DAC):
            for name, level in ("high", self.agent.high), ("low", self.agent.low):
                is_object = isinstance(level, BaseAlgorithm)
                stated["agent"][name] = dict.fromkeys(level.get_stated_fields()) if is_object else level  # type: ignore[union-attr]
        return sorted(flatten_keys(to_builtin_types(stated)))

    def has_default(self, key: str) -> bool:
        """Return whether the top-level setting or group `key` has its default."""
        return getattr(self, key) == (self._build_group(key, {}) if key in GROUP_CLASSES else self.get_defaults()[key])

    def _build_group(self, key: str, value: Any) -> Settings:
        group_class = GROUP_CLASSES[key]
        if not isinstance(value, group_class | Mapping | str):
            raise UsageError(f"{key}={value!r} is not valid: it is a group of settings")
        if key == "algo" and not isinstance(value, Settings):
            return self._build_algorithm(to_group(value))
        if isinstance(value, BaseAlgorithm) and vars(self)["_is_replacement"]:
            agent_defaults, selection = vars(value).get("_origin", (self.agent.algo_defaults, {}))
            if agent_defaults != self.agent.algo_defaults:  # the algorithm was derived for another agent
                return self._build_algorithm(
                    selection | {name: getattr(value, name) for name in value.get_stated_fields()}
                )
        if isinstance(value, Settings):
            group = copy(value)
            if not vars(self)["_is_replacement"]:  # the user chose this object, whichever Config it came from
                vars(group).pop("_origin", None)
            group.__post_init__()
            return group
        return group_class.select(value) if issubclass(group_class, Choice) else group_class.from_dict(value)

    def _build_algorithm(self, values: dict[str, Any]) -> BaseAlgorithm:
        stated, defaults = dict(values), dict(self.agent.algo_defaults)
        algo_class = BaseAlgorithm.find_subclass(stated.pop("name", defaults.pop("name")), "algo")
        defaults = {name: value for name, value in defaults.items() if hasattr(algo_class, name)}
        algo = algo_class.from_dict(defaults | stated)
        algo.mark_stated(frozenset(stated))
        algo.set_defaults(defaults)
        vars(algo)["_origin"] = self.agent.algo_defaults, {"name": algo_class} if "name" in values else {}
        return algo

    def locate_key(self, key: str) -> tuple[Any, str]:
        group_key, _, name = key.rpartition(".")
        return getattr(self, group_key) if group_key else self, name
