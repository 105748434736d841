"""Describes a requested run, with the files that it reads, and reconciles it with a stored run."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dac.config.record import Provenance, RunRecord
from dac.config.run import Config
from dac.envs.classic.layout_file import read_layout_text
from dac.envs.names import MAZE_NAMES, get_short_name
from dac.errors import UsageError
from dac.files import compute_file_digest
from dac.serialization import flatten_keys
lazy from dac.api.pretrained import read_checkpoint
lazy from dac.envs.classic.maze_layout import read_maze_layout
lazy from dac.envs.classic.pinball_layout import read_layout
lazy from dac.run.checkpoint import compute_checksum

LAYOUT_SUFFIX = "kwargs.layout"


def describe_run(config: Config) -> RunRecord:
    """Return the record of a new run. Each existing file that an argument or `init_from` names is identified."""
    arguments = {"env_kwargs": config.env_kwargs} | {f"env[{i}].kwargs": t.kwargs for i, t in enumerate(config.tasks)}
    files = {key: _describe_file(path) for key, path in _find_input_files(arguments)}
    if config.init_from is not None:
        with suppress(UsageError):  # a stored run continues without it, and a new run reports it
            files["init_from"] = _describe_pretrained(config.init_from)
    return RunRecord(config.to_dict(), Provenance(config.get_stated_keys(), files))


def reconcile_run(stored: RunRecord, config: Config, requested: RunRecord, source: Path) -> tuple[Config, RunRecord]:
    """Return the configuration and the record with which to continue the `stored` run, whose file is `source`.

    A setting whose default has changed keeps its stored value. A single task may be given more steps.

    Raises:
        UsageError: if another setting or a file's content differs.
    """
    conflicts, former_defaults = stored.find_differences(requested)
    if len(config.tasks) == 1 and config.tasks[0].steps > stored.tasks[0].steps:
        conflicts.pop("steps", None)
    if conflicts:
        differences = ", ".join(f"{key} ({description})" for key, description in conflicts.items())
        raise UsageError(f"{source} holds a run with other settings: {differences}. Choose another out")
    config = config.replace_defaults(former_defaults)
    files = stored.provenance.files if stored.provenance.has_fingerprints else requested.provenance.files
    stated_keys = sorted(
        {*stored.provenance.stated_keys, *requested.provenance.stated_keys} & set(flatten_keys(config.to_dict()))
    )
    provenance = replace(stored.provenance, stated_keys=stated_keys, files=files, has_fingerprints=True)
    return config, RunRecord(config.to_dict(), provenance)


def log_former_defaults(requested: RunRecord, reconciled: RunRecord) -> None:
    current, stored = requested.get_defining_settings(), reconciled.get_defining_settings()
    if changed := [f"{key}={value}" for key, value in stored.items() if repr(current.get(key, value)) != repr(value)]:
        logging.getLogger("dac").warning("This run keeps its stored defaults: %s", ", ".join(changed))


def remove_output_files(record: RunRecord) -> RunRecord:
    """Return `record` without the files that have changed during training, which the environment must be writing."""
    files = {
        key: file
        for key, file in record.provenance.files.items()
        if key == "init_from" or key.endswith(LAYOUT_SUFFIX) or not is_file_modified(file)
    }
    return replace(record, provenance=replace(record.provenance, files=files))


def is_file_modified(file: dict[str, str]) -> bool:
    """Return whether an entry of `Provenance.files` exists with other content."""
    return Path(file["path"]).is_file() and _describe_file(Path(file["path"]))["digest"] != file["digest"]


def embed_layouts(config: Config, checkpoint: dict[str, Any] | None = None) -> Config:
    """Return a copy of `config` with each layout's text in place of its path, so that the file is read once.

    If the file no longer exists, the text comes from `checkpoint`.
    """
    stored, embedded, tasks = checkpoint or {"env_kwargs": {}, "task_kwargs": {}}, copy(config), config.tasks
    entries = []
    for index, (task, name) in enumerate(zip(tasks, config.env_names, strict=True)):
        kwargs = _embed_layout(task.kwargs, [name], stored["task_kwargs"].get(index, {}))
        entries.append({"name": task.name, "kwargs": kwargs, "steps": task.steps})
    env_kwargs = _embed_layout(config.env_kwargs, config.env_names, stored["env_kwargs"])
    vars(embedded).update(env=entries if any(task.kwargs for task in tasks) else config.env, env_kwargs=env_kwargs)
    return embedded


def _embed_layout(kwargs: dict[str, Any], env_names: list[str], stored_kwargs: dict[str, Any]) -> dict[str, Any]:
    layout, names = kwargs.get("layout"), set(map(get_short_name, env_names))
    if layout is None or "\n" in str(layout) or not (names == {"pinball"} or names <= set(MAZE_NAMES)):
        return kwargs
    if "layout" in stored_kwargs and not Path(layout).expanduser().exists():
        return kwargs | {"layout": stored_kwargs["layout"]}
    (read_layout if "pinball" in names else read_maze_layout)(layout)  # so that an error names the file
    text, _ = read_layout_text(layout)
    return kwargs | {"layout": text if "\n" in text else f"{text}\n"}


def _find_input_files(arguments: dict[str, Any]) -> Iterator[tuple[str, Path]]:
    for key, value in flatten_keys(arguments).items():
        is_list = isinstance(value, list | tuple)
        for index, item in enumerate(value if is_list else [value]):
            if isinstance(item, str | os.PathLike) and (path := Path(os.path.expanduser(item))).is_file():  # noqa: PTH111
                yield f"{key}[{index}]" if is_list else key, path


def _describe_file(path: Path) -> dict[str, str]:
    status, path = path.stat(), path.absolute()
    return {"path": str(path), "digest": _compute_cached_digest(path, status.st_size, status.st_ctime_ns)}


@cache
def _compute_cached_digest(path: Path, *_version: int) -> str:
    return compute_file_digest(path)


def _describe_pretrained(path: Path) -> dict[str, str]:
    checkpoint = read_checkpoint(path)
    state = checkpoint["trainer"]
    step_suffix = f"@{state['steps']}" if state["steps"] < state.get("total", 0) else ""
    return {
        "path": str(path.expanduser().absolute()),
        "digest": compute_checksum(state.get("agent")),
        "method": checkpoint["record"].get_method_label() + step_suffix,
    }
