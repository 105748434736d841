"""The entries of `env`: a name or a factory, or a dictionary that adds the task's own arguments and length."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dac.errors import UsageError
from dac.serialization import Plugin
from dac.settings import PositiveInt, Settings

type TaskEntry = Plugin | dict[str, Any]


@dataclass(kw_only=True)
class TaskSettings(Settings):
    key = "env"

    name: Plugin = ""
    kwargs: dict[str, Any] = field(default_factory=dict)  # these override `env_kwargs`
    steps: PositiveInt = 1


def parse_tasks(env: TaskEntry | list[TaskEntry], default_steps: int) -> list[TaskSettings]:
    entries = [e if isinstance(e, Mapping) else {"name": e} for e in (env if isinstance(env, list) else [env])]
    if not entries:
        raise UsageError("env must name at least one environment")
    if not all("name" in entry for entry in entries):
        raise UsageError("a task in env requires a name, as in {name: walker-walk, steps: 100000}")
    return [TaskSettings.from_dict({"steps": default_steps, **entry}) for entry in entries]
