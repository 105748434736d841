"""Hierarchical reinforcement learning: DAC, the Eigenoption-Critic and their baselines.

Importing this package registers the `dac/...-v0` environments. The other exports are imported on first use.
"""

from dac.envs.names import register_envs
lazy from dac.agents.base import AgentSpec
lazy from dac.agents.dac import DoubleActorCritic
lazy from dac.agents.on_policy import OnPolicyAgent
lazy from dac.agents.soft import SoftDoubleActorCritic
lazy from dac.agents.terms import Term
lazy from dac.algorithms import A2C, PPO, SAC, Algorithm, PolicyBatch
lazy from dac.api.loading import load
lazy from dac.api.training import Progress, train
lazy from dac.config.agents import ACPG, AHP, DAC, IOPG, OC, PPOC, AgentSettings, Flat, LinearOC, Sarsa
lazy from dac.config.exploration import Repeat
lazy from dac.config.groups import Checkpoint, Eval, Log, Network, Normalize
lazy from dac.config.intrinsic import Eigen, Intrinsic
lazy from dac.config.presets import paper_config
lazy from dac.config.run import Config
lazy from dac.envs.make import make_vec
lazy from dac.errors import DacError, Interrupted
lazy from dac.inference.evaluation import Evaluation, evaluate, evaluate_episodes
lazy from dac.inference.policy import Policy
lazy from dac.intrinsic.nystrom import Nystrom
lazy from dac.intrinsic.reward import IntrinsicReward
lazy from dac.networks.kernel import OptionKernel
lazy from dac.run.directory import Run

__all__ = [
    "A2C",
    "ACPG",
    "AHP",
    "DAC",
    "IOPG",
    "OC",
    "PPO",
    "PPOC",
    "SAC",
    "AgentSettings",
    "AgentSpec",
    "Algorithm",
    "Checkpoint",
    "Config",
    "DacError",
    "DoubleActorCritic",
    "Eigen",
    "Eval",
    "Evaluation",
    "Flat",
    "Interrupted",
    "Intrinsic",
    "IntrinsicReward",
    "LinearOC",
    "Log",
    "Network",
    "Normalize",
    "Nystrom",
    "OnPolicyAgent",
    "OptionKernel",
    "Policy",
    "PolicyBatch",
    "Progress",
    "Repeat",
    "Run",
    "Sarsa",
    "SoftDoubleActorCritic",
    "Term",
    "evaluate",
    "evaluate_episodes",
    "load",
    "make_vec",
    "paper_config",
    "train",
]

register_envs()
