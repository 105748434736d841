"""The base classes of the agents with options."""

from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dac.agents.base import Agent, AgentSpec
from dac.agents.mdp import HighState, LowMDP
from dac.agents.on_policy import OnPolicyAgent
from dac.algorithms import Algorithm
from dac.config.agents import AgentSettings
from dac.config.intrinsic import Intrinsic
from dac.data.rollout import Rollout
from dac.intrinsic.eigenfunctions import Eigenfunctions
from dac.intrinsic.mixing import IntrinsicAdvantage
from dac.networks.distributions import gather_last_dim
from dac.networks.heads import HighNetwork
from dac.networks.kernel import OptionKernel


def build_high_network(agent: Agent[Any], has_master: bool = True) -> HighNetwork:
    """Return the master and the terminations, and apply `freeze` to them and to `agent.options`."""
    spec = agent.spec
    high = agent.build_seeded(
        "high", lambda: HighNetwork(spec.spaces.observation_size, spec.option_groups, spec.network, has_master)
    )
    for part in spec.freeze:
        if part == "options":
            agent.options.requires_grad_(False)
        else:
            high.freeze(part)
    if 0 < sum(spec.inherited_options) < spec.num_options:  # the options that this run adds are not frozen
        for name, parameter in chain(agent.options.named_parameters(), high.named_parameters()):
            if f"added.{len(spec.inherited_options) - 1}." in f"{name}.":
                parameter.requires_grad_(True)
    return high


def build_intrinsic_advantage(agent: Agent[Any]) -> IntrinsicAdvantage:
    spec: Any = agent.spec
    return agent.build_seeded(
        "intrinsic", partial(IntrinsicAdvantage, spec.intrinsic, spec.spaces, spec.num_options, spec.seed)
    )


class OptionAgent[S: AgentSettings](OnPolicyAgent[S]):
    """A master policy, terminations and intra-option policies, executed call-and-return."""

    def __init__(self, settings: S, spec: AgentSpec, critic_outputs: int, has_master: bool = True) -> None:
        super().__init__(settings, spec, spec.num_options, critic_outputs)
        self.high: Any = build_high_network(self, has_master)

    def compute_kernel(self, observation: Tensor) -> OptionKernel:
        return self.high(observation)

    def select_option(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self.compute_kernel(observation).sample(previous_option, noise)

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        kernel = self.compute_kernel(self.normalizer(raw_observation))
        return super().inspect(raw_observation) | kernel.get_probabilities()


class NetworkOutputs(NamedTuple):
    """The option kernel and Q(s, o) at some states, each [..., options]."""

    kernel: OptionKernel
    q: Tensor


class OptionValueAgent[S: AgentSettings](OptionAgent[S]):
    """An agent whose critic is Q(s, o), and whose intra-option policies can also maximise an intrinsic reward."""

    value_name = "q_values"

    def __init__(self, settings: S, spec: AgentSpec, has_master: bool = True) -> None:
        super().__init__(settings, spec, spec.num_options, has_master)
        self.intrinsic = build_intrinsic_advantage(self) if isinstance(spec.intrinsic, Intrinsic) else None

    @property
    def low_mdp(self) -> LowMDP:
        return LowMDP(self.options)

    def evaluate_networks(self, rollout: Rollout) -> tuple[NetworkOutputs, NetworkOutputs]:
        """Return the outputs at each step's state, and at its successor."""

        def concatenate_outputs(states: Tensor) -> Tensor:
            return torch.cat([*self.compute_kernel(states), self.critic(states)], -1)

        def split_outputs(outputs: Tensor) -> NetworkOutputs:
            log_master, termination_logits, q = outputs.chunk(3, dim=-1)
            return NetworkOutputs(OptionKernel(log_master, termination_logits), q)

        outputs, next_outputs = rollout.evaluate(concatenate_outputs)
        return split_outputs(outputs), split_outputs(next_outputs)

    def compute_high_states(
        self, rollout: Rollout, outputs: NetworkOutputs, next_outputs: NetworkOutputs, eta: float = 0.0
    ) -> tuple[HighState, HighState]:
        """Return (p, s) and its successor (o, s') for each step, with the deliberation cost `eta`."""
        state = HighState.from_outputs(*outputs, rollout.steps.previous_option, eta)
        return state, HighState.from_outputs(*next_outputs, rollout.steps.option, eta)

    def add_intrinsic_reward(self, rollout: Rollout) -> Rollout:
        if self.intrinsic is None:
            return rollout
        return rollout._replace(intrinsic_reward=self.intrinsic.compute_reward(rollout))

    def compute_low_targets(self, algo: Algorithm, rollout: Rollout, q: Tensor, advantage: Tensor) -> dict[str, Any]:
        """Return the targets of the intra-option policies and the critic, given Q(s, .) and the task's advantage."""
        low = self.make_policy_target(self.low_mdp, algo, rollout, advantage)
        if self.intrinsic is not None and rollout.intrinsic_reward is not None:
            mixed = self.intrinsic.mix_advantages(
                low.advantage, rollout.intrinsic_reward, rollout.steps.option, algo.normalize_advantage
            )
            low = low._replace(advantage=mixed)
        return {"low": low, "critic": gather_last_dim(q, rollout.steps.option) + advantage}

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        outputs = super().inspect(raw_observation)
        if self.intrinsic is not None and isinstance(self.intrinsic.reward, Eigenfunctions):
            outputs["eigenfunctions"] = self.intrinsic.reward.compute_potentials(raw_observation)
        return outputs

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        return super().observe(rollout) | ({} if self.intrinsic is None else self.intrinsic.observe(rollout))
