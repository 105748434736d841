"""Policy optimisation algorithms. Each is a loss on an ordinary MDP, and is independent of options."""

from dac.algorithms.a2c import A2C
from dac.algorithms.base import Algorithm, BaseAlgorithm, PolicyBatch
from dac.algorithms.ppo import PPO
from dac.algorithms.sac import SAC

__all__ = ["A2C", "PPO", "SAC", "Algorithm", "BaseAlgorithm", "PolicyBatch"]
