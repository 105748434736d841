"""The choices of `preset`: settings that depend on the agent and the algorithm, under those that the user states."""

import math
from typing import Any

from dac.algorithms import PPO, SAC
from dac.config.agents import DAC
from dac.config.run import Config
from dac.envs.names import BUILT_IN_NAMES, get_short_name
from dac.errors import UsageError
from dac.serialization import flatten_keys, merge_settings
from dac.settings import Settings, to_group


def paper_config(**settings: Any) -> Config:
    """Return a `Config` with the DAC paper's settings (Zhang & Whiteson 2019), which is `preset=paper`.

    Args:
        **settings: `Config`'s keys, which override the paper's. Groups must be names or dictionaries.
    """
    for key, value in flatten_keys(settings).items():
        if isinstance(value, Settings):
            raise UsageError(f"give {key} as a name or a dictionary: a dataclass would replace all the paper's values")
    settings |= {key: to_group(settings.get(key, {})) for key in ("agent", "algo")}
    base = (config := Config.from_dict(settings)).to_dict()
    agent_class, is_ppo = type(config.agent), base["algo"]["name"] == "ppo"
    is_dac = issubclass(agent_class, DAC)
    if "buffer_size" in base["algo"]:
        raise UsageError("preset=paper has no settings for algo=sac")
    first_env = config.env_names[0]
    dac_settings: dict[str, Any] = {"deliberation_cost": 0.0, "usage_coef": 0.0, "policy_sharing": 0.0}
    paper: dict[str, Any] = {
        "num_options": 4,
        "num_envs": 1 if is_ppo else 4,
        "agent": dac_settings | {"updates": "in_turn", "high": {"ent_coef": 0.01}} if is_dac else {},
        "algo": {
            "n_steps": 2048 if is_ppo else 5,
            "learning_rate": 3e-4,
            "lr_schedule": "constant",
            "gae_lambda": 0.95,
            "normalize_advantage": is_ppo,
            "advantage_memory": 0,
            "weight_decay": 0.0,
            "critic_lr_scale": 1.0,
            "precondition_every": 0,
            "ent_coef": agent_class.algo_defaults.get("ent_coef", 0.0),
        }
        | ({"batch_size": 64, "n_epochs": 5 if is_dac else 10} if is_ppo else {}),
        "network": {
            "activation": "relu" if get_short_name(first_env) in BUILT_IN_NAMES else "tanh",
            "layer_norm": False,
            "separate": True,
            "tanh_mean": True,
            "clipped_actions": False,
            "initial_std": math.log(2),  # softplus(0)
            "min_std": 0.0,
            "prior_std": None,
            "initial_termination": 0.5,
            "option_value_scale": 1.0,
        },
        "normalize": {"rewards": False},
    }
    return Config.from_dict(merge_settings(paper, settings))


def make_gpu_config(**settings: Any) -> Config:
    """Return a `Config` with many environments, wide networks and large minibatches, which is `preset=gpu`."""
    settings |= {"algo": to_group(settings.get("algo", {}))}
    algo = Config.from_dict(settings).algo
    gpu: dict[str, Any] = {"device": "cuda", "compile": True, "network": {"hidden": [256, 256]}}
    if isinstance(algo, SAC):  # MuJoCo Playground's shape
        gpu |= {"num_envs": 128, "algo": {"train_freq": 1, "gradient_steps": 8, "batch_size": 512}}
    else:
        gpu |= {"num_envs": 1024, "steps": 10_000_000, "algo": {"batch_size": 4096} if isinstance(algo, PPO) else {}}
    return Config.from_dict(merge_settings(gpu, settings))


PRESETS = {"default": lambda **settings: Config.from_dict(settings), "paper": paper_config, "gpu": make_gpu_config}
