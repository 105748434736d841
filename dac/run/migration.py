"""The migration of a checkpoint's state to the current format. Its settings have their own schema version."""

from typing import Any

import torch

from dac.data.progress import NEURAL_COLUMNS

CHECKPOINT_FORMAT = 4


def migrate_checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    """Convert `state` in place from format `version`, and return it."""
    if version < 2:
        _migrate_format_1(state)
    if version < 3:
        state |= {"task_kwargs": {}, "wrappers": []}
    if version < 3 and "agent" in state["trainer"]:
        _migrate_format_2_trainer(state["trainer"])
    if version < 4:
        state["spaces"]["image_features"], state["trainer"]["inherited_options"] = None, []
    return state


def _migrate_format_2_trainer(trainer: dict[str, Any]) -> None:
    trainer |= {"columns": NEURAL_COLUMNS, "evaluations": torch.empty(0)}
    trainer["unlogged_episodes"] = [(*episode, {}) for episode in trainer["unlogged_episodes"]]
    trainer["collector"]["max_return"] = 0.0
    trainer["collector"]["episodes"]["successes"] = torch.tensor(torch.nan)


def _migrate_format_1(state: dict[str, Any]) -> None:
    config, trainer, spaces = state["config"], state["trainer"], state["spaces"]
    state["episode_count"], state["env_kwargs"] = None, config["env_kwargs"]
    trainer["goal_kwargs"] = {k: v for k, v in trainer["env_kwargs"].items() if v != config["env_kwargs"].get(k)}
    state["replay_chunks"] = []
    for space in spaces.values():
        _add_discrete_dtypes(space)
    spaces["action_scaling"] = _get_format_1_action_scaling(spaces["action"])
    if "agent" not in trainer:
        return

    task_count = len(config["env"]) if isinstance(config["env"], list) else 1
    rollout_size = config["num_envs"] * config["algo"]["n_steps"]
    trainer["total"] = max(task_count, -(-config["steps"] * task_count // rollout_size)) * rollout_size
    trainer["unlogged_episodes"] = [(trainer["steps"], *episode) for episode in trainer["returns"]]
    episodes = trainer["collector"]["episodes"]
    episodes["counted"], episodes["variable"] = episodes["cut_at"] == torch.iinfo(torch.int64).max, False
    if isinstance(trainer["envs"], list) and "counters" in trainer["envs"][0]:
        # Each copy of a classic domain counted the episodes that it had started. All now follow the first copy's goal.
        started_count, elapsed_steps, _ = trainer["envs"][0]["counters"]
        for env_state in trainer["envs"]:
            env_state["counters"] = [started_count - (elapsed_steps > 0), env_state["counters"][1]]


def _add_discrete_dtypes(space: dict[str, Any]) -> None:
    for _, subspace in space.get("parts", ()):
        _add_discrete_dtypes(subspace)
    if "n" in space:
        space["dtype"] = "int64"


def _get_format_1_action_scaling(space: dict[str, Any]) -> list[torch.Tensor] | None:
    """An entry with fewer than two bounds was not shifted or scaled."""
    if "n" in space:
        return None
    low, high = space["low"].double(), space["high"].double()
    is_bounded = (low.abs() < 1e9) & (high.abs() < 1e9)
    low, high = low.where(is_bounded, -1), high.where(is_bounded, 1)
    return [((high + low) / 2).to(space["low"].dtype), ((high - low) / 2).to(space["low"].dtype)]
