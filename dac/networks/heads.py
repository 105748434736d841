"""An agent's three networks. Each takes normalised observations [batch, size]."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dac.config.groups import Network
from dac.envs.spaces import Spaces
from dac.networks.distributions import Categorical, Distribution, Gaussian, OneHotProduct, to_one_hot
from dac.networks.kernel import OptionKernel
from dac.networks.layers import PerOptionNetwork, make_linear, make_torso

POLICY_GAIN = 0.01  # every policy starts close to uniform


def make_choice_masks(spaces: Spaces) -> Tensor | None:
    """Return the `masks` of a `OneHotProduct`, or None if the actions are not of that kind."""
    if spaces.action_choices is None:
        return None
    entries = torch.tensor(spaces.action_choices.entries)
    return entries == entries.unique()[:, None]


class IntraOptionPolicies(nn.Module):
    """pi_o(a | s)."""

    clipped: Tensor | None
    choice_masks: Tensor | None

    def __init__(self, spaces: Spaces, option_groups: Sequence[int], settings: Network) -> None:
        super().__init__()
        self.is_discrete, self.has_deviation = spaces.has_discrete_actions, spaces.has_box_actions
        self.settings = settings
        self.net = PerOptionNetwork(spaces.observation_size, option_groups, spaces.action_size, settings, POLICY_GAIN)
        self.register_buffer("choice_masks", make_choice_masks(spaces), persistent=False)
        if spaces.has_box_actions:
            initial_spread = math.log(math.expm1(settings.initial_std - settings.min_std))
            spreads = [nn.Parameter(torch.full((n, spaces.action_size), initial_spread)) for n in option_groups]
            self.spread, self.added = spreads[0], nn.ParameterList(spreads[1:])
            clipped = torch.tensor(spaces.bounded_actions)
            self.register_buffer("clipped", clipped if settings.clipped_actions else None, persistent=False)

    def get_deviation(self) -> Tensor:
        """Return the Gaussians' standard deviations, [options, action_size]."""
        return self.settings.min_std + softplus(torch.cat([self.spread, *self.added]))

    def make_couplings(self, is_shared: Tensor, sharing: float) -> dict[Tensor, Tensor]:
        """Return for each output parameter the matrix that moves its options' slices toward their mean by `sharing`.

        It couples the options that have the same hidden layers, and for which `is_shared` [options] is true.
        """
        if self.settings.separate or not sharing:
            return {}
        networks: list[Any] = [self.net, *self.net.added]
        spreads = [self.spread, *self.added] if self.has_deviation else []
        couplings: dict[Tensor, Tensor] = {}
        for index, mask in enumerate(is_shared.float().split([network.shape[0] for network in networks])):
            matrix = (1 - sharing * mask).diag() + sharing * mask.outer(mask) / mask.sum().clamp(min=1)
            couplings |= dict.fromkeys([*networks[index].head.parameters(), *spreads[index : index + 1]], matrix)
        return couplings

    def forward(self, observation: Tensor, option: Tensor | None = None) -> Distribution:
        """Return the policy of each row's `option` [batch], or without it, of all options along axis 1."""
        outputs = self.net(observation)
        if option is not None:
            selection = to_one_hot(option, outputs.shape[1]).to(outputs.dtype)
            outputs = (selection[..., None] * outputs).sum(1)
        if self.is_discrete:
            return Categorical(outputs.log_softmax(-1))
        if self.choice_masks is not None:
            return OneHotProduct.from_logits(outputs, self.choice_masks)
        mean = outputs.tanh() if self.settings.tanh_mean else outputs
        log_std = self.get_deviation().log()
        return Gaussian(mean, log_std if option is None else selection @ log_std, self.settings.prior_std, self.clipped)


class HighNetwork(nn.Module):
    """The master policy pi(o | s) and the terminations beta_o(s). Without a master, `forward` takes `log_master`."""

    def __init__(
        self, input_size: int, option_groups: Sequence[int], settings: Network, has_master: bool = True
    ) -> None:
        super().__init__()
        num_options, *added_counts = option_groups
        self.separate = settings.separate
        self.termination_offset = math.log(settings.initial_termination / (1 - settings.initial_termination))
        self.terminations: nn.Module
        if has_master or not self.separate:
            self.torso, width = make_torso(input_size, settings)
        if has_master:
            self.master = make_linear(width, sum(option_groups), POLICY_GAIN)
        if self.separate:
            self.terminations = PerOptionNetwork(input_size, [num_options], 1, settings, POLICY_GAIN)
        else:
            self.terminations = make_linear(width, num_options, POLICY_GAIN)
        self.added = nn.ModuleList(PerOptionNetwork(input_size, [n], 1, settings, POLICY_GAIN) for n in added_counts)

    def forward(self, observation: Tensor, log_master: Tensor | None = None) -> OptionKernel:
        if log_master is None or not self.separate:
            features = self.torso(observation)
        if log_master is None:
            log_master = self.master(features).log_softmax(-1)
        logits = self.terminations(observation)[..., 0] if self.separate else self.terminations(features)
        if self.added:
            logits = torch.cat([logits, *(network(observation)[..., 0] for network in self.added)], 1)
        return OptionKernel(log_master, logits + self.termination_offset)

    def freeze(self, part: str) -> None:
        """Freeze "master" or "terminations", with the hidden layers that it reads."""
        self.get_submodule(part).requires_grad_(False)
        if part == "terminations":
            self.added.requires_grad_(False)
        if part == "master" or not self.separate:
            self.torso.requires_grad_(False)


class Critic(nn.Module):
    """Values [batch, outputs]: one for each option, or for each state of some other augmented MDP."""

    def __init__(self, input_size: int, output_size: int, settings: Network) -> None:
        super().__init__()
        self.torso, width = make_torso(input_size, settings)
        self.head, self.scale = make_linear(width, output_size, gain=1.0), settings.option_value_scale

    def forward(self, observation: Tensor) -> Tensor:
        """Each output is shrunk toward their mean, so that one option's update also changes the others' values."""
        values = self.head(self.torso(observation))
        return values.mean(-1, keepdim=True).lerp(values, self.scale)
