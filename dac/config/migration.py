"""The migration of stored settings to the current schema.

To add a setting, increment SCHEMA_VERSION, and add a step to `migrate_settings` that fills the new key with the value
that reproduces the earlier behaviour. Changing a default requires no step: a run stores which keys were stated.
"""

import re
from copy import deepcopy
from typing import Any

from dac.config.levels import ON_POLICY_SHARED_FIELDS
from dac.errors import UsageError
from dac.serialization import flatten_keys

SCHEMA_VERSION = 5

# Schema 1 did not store the stated keys. They are taken to be those that differ from its defaults.
_SCHEMA_1_DEFAULTS = {
    "steps": 1_000_000,
    "num_options": 4,
    "num_envs": 64,
    "agent": {
        "deliberation_cost": 0.01,
        "usage_coef": 0.05,
        "max_share": 0.55,
        "updates": "summed",
        "epsilon": 0.1,
        "termination_margin": 0.01,
        "target_every": 1000,
        "master_ent_coef": 0.01,
        "high": {"ent_coef": 0.0, "precondition_every": 0},
    },
    "intrinsic": {"alpha": 0.5, "features": None, "anchors": 128, "neighbours": 15, "refit_every": 50_000},
    "network": {
        "hidden": [64, 64],
        "activation": "relu",
        "layer_norm": True,
        "separate": False,
        "tanh_mean": False,
        "clipped_actions": True,
        "initial_std": 1.0,
        "min_std": 0.1,
        "prior_std": 1.15,
        "initial_termination": 0.05,
        "option_value_scale": 0.4,
    },
    "normalize": {"observations": True, "rewards": True},
}
_SCHEMA_1_PPO = {
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 5,
    "learning_rate": 1.5e-3,
    "precondition_every": 80,
    "critic_lr_scale": 2.0,
    "lr_schedule": "linear",
    "gamma": 0.99,
    "gae_lambda": 0.9,
    "clip_range": 0.2,
    "normalize_advantage": True,
    "advantage_memory": 1_000_000,
    "ent_coef": 0.01,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
    "weight_decay": 0.08,
}
_SCHEMA_1_A2C = {"n_steps": 4, "batch_size": None, "n_epochs": 1, "learning_rate": 1e-3, "precondition_every": 0}
_SCHEMA_1_ALGORITHMS: dict[str, dict[str, Any]] = {"ppo": _SCHEMA_1_PPO, "a2c": _SCHEMA_1_PPO | _SCHEMA_1_A2C}


def migrate_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a config.yaml of any schema version in the current schema."""
    version = stored.get("schema_version", 1)
    if not isinstance(version, int) or version > SCHEMA_VERSION:
        raise UsageError(f"schema_version={version} is newer than this dac supports ({SCHEMA_VERSION}): upgrade dac")
    stored = deepcopy(stored)
    if version < 2:
        stored["provenance"] = {"stated_keys": _get_schema_1_stated_keys(stored), "has_fingerprints": False}
        is_neural_classic = stored["goals"] is None and re.search("four_rooms|pinball", str(stored["env"]))
        stored["provenance"]["per_copy_goals"] = bool(is_neural_classic) and stored["num_envs"] > 1
        stored |= {"action_repeat": 1, "exploration": {"name": "none"}}
        stored["checkpoint"]["keep_replay"] = False
        _resolve_schema_1_levels(stored)
    if version < 3:
        stored["wrappers"], stored["checkpoint"]["keep_every"] = [], None
        stored["log"] |= {"info_keys": [], "figure_every": None, "figure_axes": None}
        if "n_critics" in stored["algo"]:  # SAC, or a subclass of it
            stored["algo"]["expectile"] = 0.5
        if "refit_every" in stored["intrinsic"] and "laplacian" in stored["intrinsic"]:
            stored["intrinsic"] |= {"graph": "neighbours", "share": 0.75}
    if version < 4:  # the checkpoint's spaces record that any image is flattened
        stored["frame_stack"], stored["log"]["video_every"] = 1, None
        stored["network"] |= {"image_features": None if stored["network"]["torso"] else 64, "image_channels": [16, 32]}
        if "n_critics" in stored["algo"]:
            stored["algo"] |= {"random_shift": 4, "image_buffer_gb": 4.0}
    if version < 5:
        if "vf_coef" in stored["algo"]:
            stored["algo"]["precondition_critic"] = True
        if "usage_coef" in stored["agent"]:  # DAC, or a subclass of it; SAC accepts only the default
            stored["agent"]["policy_sharing"] = 0.7 if "n_critics" in stored["algo"] else 0.0
        if provenance := stored.get("provenance"):  # a schedule's entries were stated separately
            keys, stated_keys = flatten_keys(stored), provenance["stated_keys"]
            provenance["stated_keys"] = sorted({key if key in keys else key.rpartition(".")[0] for key in stated_keys})
    return stored | {"schema_version": SCHEMA_VERSION}


def is_stored_config(settings: dict[str, Any]) -> bool:
    """Return whether `settings` are from a run's config.yaml. Schema 1 has no version, but has each of its keys."""
    keys = flatten_keys(settings).keys()
    required = {"env", "goals", "num_envs", "checkpoint.every_seconds", "log.every", "network.torso", "intrinsic.name"}
    required |= {"agent.name", "algo.name", *(f"algo.{name}" for name in _SCHEMA_1_A2C)}
    return "schema_version" in keys or (keys >= required and "checkpoint.keep_replay" not in keys)


def _get_schema_1_stated_keys(stored: dict[str, Any]) -> list[str]:
    algo_defaults = _SCHEMA_1_ALGORITHMS.get(stored["algo"]["name"], _SCHEMA_1_PPO)
    if stored["agent"]["name"] == "oc":
        algo_defaults = algo_defaults | {"precondition_every": 80}
    defaults = flatten_keys(_SCHEMA_1_DEFAULTS | {"algo": algo_defaults})
    return [key for key, value in flatten_keys(stored).items() if key not in defaults or value != defaults[key]]


def _resolve_schema_1_levels(stored: dict[str, Any]) -> None:
    """In schema 1, a level with another algorithm inherited only the non-default values of `algo`."""
    algo = stored["algo"]
    for level in (stored["agent"][name] for name in ("high", "low") if name in stored["agent"]):
        for name in ON_POLICY_SHARED_FIELDS:
            level.pop(name, None)
        algo_defaults, level_defaults = (_SCHEMA_1_ALGORITHMS.get(group.get("name"), {}) for group in (algo, level))
        for name in "learning_rate", "precondition_every":
            if algo[name] == algo_defaults.get(name) != level_defaults.get(name, algo[name]):
                level.setdefault(name, level_defaults[name])
