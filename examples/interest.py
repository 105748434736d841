"""DAC with interest functions (Khetarpal et al. 2020): the master's choice is weighted by each option's interest.

cd examples && dac train env=point_maze-umaze agent.name=interest:Interest steps=2e5
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.functional import logsigmoid

import dac


class InterestNetwork(nn.Module):
    """pi_I(o | s) is proportional to I(s, o) pi(o | s)."""

    def __init__(self, high: nn.Module, observation_size: int, num_options: int, width: int) -> None:
        super().__init__()
        self.high = high
        self.interest = nn.Sequential(nn.Linear(observation_size, width), nn.Tanh(), nn.Linear(width, num_options))

    def forward(self, observation: Tensor) -> dac.OptionKernel:
        kernel = self.high(observation)
        log_master = (kernel.log_master + logsigmoid(self.interest(observation))).log_softmax(-1)
        return dac.OptionKernel(log_master, kernel.termination_logits)


def add_interest(agent: Any) -> None:
    """The high MDP's loss trains whichever module is `agent.high`."""
    sizes = agent.spaces.observation_size, agent.num_options, agent.settings.interest_width
    agent.high = agent.build_seeded("interest", lambda: InterestNetwork(agent.high, *sizes))


class InterestAgent(dac.DoubleActorCritic):
    def __init__(self, settings: Interest, spec: dac.AgentSpec) -> None:
        super().__init__(settings, spec)
        add_interest(self)


class SoftInterestAgent(dac.SoftDoubleActorCritic):
    def __init__(self, settings: Interest, spec: dac.AgentSpec) -> None:
        super().__init__(settings, spec)
        add_interest(self)


@dataclass(kw_only=True)
class Interest(dac.DAC):
    implementation: ClassVar[Any] = InterestAgent
    off_policy_implementation: ClassVar[Any] = SoftInterestAgent
    title = "Interest+{algo}"

    interest_width: int = 32
