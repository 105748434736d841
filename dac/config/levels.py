"""The algorithms of DAC's high and low MDP, from `algo` and from `agent.high` or `agent.low`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, cast

from dac.algorithms import SAC, Algorithm, BaseAlgorithm
from dac.errors import UsageError

type Level = dict[str, Any] | BaseAlgorithm

ON_POLICY_SHARED_FIELDS = ("gamma", "n_steps", "vf_coef", "critic_lr_scale", "precondition_critic")
ON_POLICY_INHERITED_FIELDS = tuple(
    field.name for field in fields(Algorithm) if field.name not in (*ON_POLICY_SHARED_FIELDS, "batch_size", "n_epochs")
)
SAC_LEVEL_FIELDS = (
    "learning_rate",
    "lr_schedule",
    "max_grad_norm",
    "weight_decay",
    "precondition_every",
    "ent_coef",
    "target_entropy",
)


def resolve_level[A: BaseAlgorithm](key: str, level: Level, algo: A) -> A:
    """Return the algorithm of one level.

    Args:
        key: "agent.high" or "agent.low", for error messages.
        level: An algorithm, or overrides of `algo`, with "name" to select another class.
        algo: The run's algorithm, some of whose fields apply to both levels.
    """
    level_class = type(level) if not isinstance(level, dict) else _get_level_class(key, level, algo)
    if issubclass(level_class, SAC) != isinstance(algo, SAC):
        raise UsageError(f"{key}.name={level_class.get_name()} cannot be combined with algo={algo.get_name()}")
    shared = {name: getattr(algo, name) for name in _get_shared_fields(algo)}
    stated = level if isinstance(level, dict) else {name: getattr(level, name) for name in level.get_stated_fields()}
    for name, value in shared.items():
        if stated.get(name, value) != value:
            raise UsageError(f"{key}.{name}={stated[name]} differs from algo.{name}={value}: both levels share it")
    if not isinstance(level, dict):
        return cast(A, replace(level, **shared))
    if level_class is type(algo):
        inherited_names = [field.name for field in fields(algo)]
    else:
        inherited_names = [name for name in _get_inherited_fields(algo) if name in algo.get_stated_fields()]
    values = {name: getattr(algo, name) for name in inherited_names} | level | shared
    try:
        return cast(A, level_class.from_dict({name: value for name, value in values.items() if name != "name"}))
    except UsageError as error:
        raise UsageError(str(error).replace("algo.", f"{key}.")) from None


def serialize_level(level: Level, resolved: BaseAlgorithm, algo: BaseAlgorithm) -> dict[str, Any]:
    """Return overrides that resolve to `resolved` even if every field of `algo` is stated, as in config.yaml."""
    values = resolved.to_dict()
    differing = [name for name in _get_inherited_fields(algo) if getattr(resolved, name) != getattr(algo, name)]
    names = (*level, *differing) if isinstance(level, dict) else values
    return {name: values[name] for name in names if name not in _get_shared_fields(algo)}


def complete_levels(settings: dict[str, Any]) -> dict[str, Any]:
    """Return dotted `settings` with the values of `algo` that `serialize_level` omits from a level with a name."""
    names = [name for name in ON_POLICY_INHERITED_FIELDS if f"algo.{name}" in settings]
    levels = [key for key in ("agent.high", "agent.low") if f"{key}.name" in settings]
    return {f"{level}.{name}": settings[f"algo.{name}"] for level in levels for name in names} | settings


def _get_level_class(key: str, level: dict[str, Any], algo: BaseAlgorithm) -> type[BaseAlgorithm]:
    name = level.get("name", algo.get_name())
    return type(algo) if name == algo.get_name() else BaseAlgorithm.find_subclass(name, f"{key}.name")


def _get_shared_fields(algo: BaseAlgorithm) -> Sequence[str]:
    if isinstance(algo, SAC):
        return [field.name for field in fields(SAC) if field.name not in SAC_LEVEL_FIELDS]
    return ON_POLICY_SHARED_FIELDS


def _get_inherited_fields(algo: BaseAlgorithm) -> Sequence[str]:
    """A level with another class than `algo` inherits those of these fields that the user stated in `algo`."""
    return SAC_LEVEL_FIELDS if isinstance(algo, SAC) else ON_POLICY_INHERITED_FIELDS
