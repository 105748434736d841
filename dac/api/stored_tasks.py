"""Stores each task's arguments in a checkpoint, and restores a task in which to run a saved agent."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from dac.api.identity import LAYOUT_SUFFIX, is_file_modified
from dac.config.run import Config
from dac.envs.names import get_short_name
from dac.envs.task import Task
from dac.envs.wrappers import parse_wrapper
from dac.errors import UsageError
from dac.serialization import decode_arguments, encode_arguments, to_builtin_types


def encode_task_arguments(config: Config) -> dict[str, Any]:
    """Return the checkpoint's entries for `restore_task`. `config` is a result of `embed_layouts`."""
    return {
        "env_kwargs": encode_arguments(config.env_kwargs),
        "task_kwargs": {index: encode_arguments(task.kwargs) for index, task in enumerate(config.tasks)},
        "wrappers": [
            [to_builtin_types(name), encode_arguments(kw)] for name, kw in map(parse_wrapper, config.wrappers)
        ],
    }


def restore_task(checkpoint: dict[str, Any], env: str | None, overrides: dict[str, Any], trust: bool) -> Task:
    """Return the task in which to run a saved agent.

    Args:
        checkpoint: A result of `read_checkpoint`.
        env: An environment's name, or None for the last that was trained on. One of the run's own tasks, or any that
            replaces a factory, gets the run's `env_kwargs`. All get its `wrappers`.
        overrides: Environment arguments that replace the stored ones.
        trust: Whether a module that the checkpoint names may be imported.
    """
    settings, state = checkpoint["record"].settings, checkpoint["trainer"]
    if env is None:
        env = state["env"]
        if state.get("env_is_function"):
            raise UsageError(f"this run's environment came from a function, {env}: name one with --env")
        if ":" in env:
            require_trust(env, trust, "environment")
    env_kwargs, current_index = {}, state.get("task", 0)
    indices = [
        i for i, name in enumerate(checkpoint["record"].env_names) if _get_base_name(name) == _get_base_name(env)
    ]
    if indices or state.get("env_is_function"):
        index = indices[-1] if indices and current_index not in indices else current_index
        own_kwargs = checkpoint["task_kwargs"].get(index, {})
        env_kwargs = _restore_arguments(checkpoint, "env_kwargs", checkpoint["env_kwargs"], own_kwargs | overrides)
        env_kwargs |= _restore_arguments(checkpoint, f"env[{index}].kwargs", own_kwargs, overrides)
    for name, _ in checkpoint["wrappers"]:
        require_trust(name, trust, "wrapper")
    wrappers = [{"name": name} | decode_arguments(arguments) for name, arguments in checkpoint["wrappers"]]
    if _get_base_name(env) == _get_base_name(state["env"]):
        env_kwargs |= state["goal_kwargs"]
    return Task(
        env, env_kwargs | overrides, settings["action_repeat"], settings["seed"], wrappers, settings["frame_stack"]
    )


def _get_base_name(env: str) -> str:
    return get_short_name(env.rpartition(":")[2])


def _restore_arguments(
    checkpoint: dict[str, Any], key: str, stored: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    env_kwargs = {}
    for name, encoded in stored.items():
        if name not in overrides:
            try:
                env_kwargs[name] = decode_arguments(deepcopy(encoded))
            except UsageError as error:
                advice = f"pass --env-kwarg {name}=VALUE, or use dac.evaluate"
                raise UsageError(f"cannot restore {key}.{name}: {error}; {advice}") from None
    return _relocate_files(env_kwargs, key, checkpoint["record"].provenance.files)


def _relocate_files(value: Any, key: str, files: dict[str, dict[str, str]]) -> Any:
    """Replace each relative path in `value` with the absolute path that training read, if they differ."""
    if isinstance(value, dict):
        keys = {name: f"{key}.{name}" if isinstance(name, str) else f"{key}.<{name}>" for name in value}
        return {name: _relocate_files(item, keys[name], files) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_relocate_files(item, f"{key}[{index}]", files) for index, item in enumerate(value))
    if key not in files or (key.endswith(LAYOUT_SUFFIX) and "\n" in to_builtin_types(value)):
        return value
    path = Path(files[key]["path"])
    if is_file_modified(files[key]):
        raise UsageError(f"{path} has changed since training: to use it anyway, pass it with --env-kwarg")
    return type(value)(path) if path.is_file() and path != Path(value).absolute() else value


def require_trust(name: str, trust: bool, description: str) -> None:
    if not trust:
        raise UsageError(
            f"this run's {description} is {name!r}, and importing that would run its code: "
            "if you trust it, pass --trust (trust=True in Python)"
        )
