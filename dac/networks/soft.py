"""The networks of the off-policy agents. Each takes normalised observations [batch, size]."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dac.config.groups import Network
from dac.envs.spaces import Spaces
from dac.networks.distributions import HALF_LOG_2_PI, Categorical, OneHotProduct, to_one_hot
from dac.networks.heads import POLICY_GAIN, make_choice_masks
from dac.networks.layers import PerOptionNetwork, make_linear, make_torso
from dac.schedules import evaluate_schedule
from dac.serialization import is_schedule

MIN_LOG_STD, MAX_LOG_STD = -5.0, 1.0
INITIAL_STD_LOGIT = 1.4  # a deviation of 0.8, for which tanh of a sample is nearly uniform
INITIAL_TEMPERATURE = 0.01  # in units of the normalised reward


def select_option_outputs(outputs: Tensor, option: Tensor) -> Tensor:
    """Return outputs[batch, option], given `outputs` [batch, options, size], as a sum that requires no scatter."""
    return torch.where(to_one_hot(option, outputs.shape[1])[..., None], outputs, 0).sum(1)


class SquashedGaussian(NamedTuple):
    """A Gaussian whose entries with two bounds pass through tanh."""

    mean: Tensor  # [batch, action_size]
    log_std: Tensor
    is_bounded: Tensor  # [action_size]

    def sample(self, noise: Tensor) -> Tensor:
        """Return a differentiable sample for standard normal `noise`, and the squashed mean for zeros."""
        unsquashed = self.mean + self.log_std.exp() * noise
        return torch.where(self.is_bounded, unsquashed.tanh(), unsquashed)

    def log_prob_of_noise(self, noise: Tensor) -> Tensor:
        """Return the log-density of `sample(noise)`, [batch]."""
        unsquashed = self.mean + self.log_std.exp() * noise
        log_derivative = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
        log_prob = -0.5 * noise.square() - self.log_std - HALF_LOG_2_PI
        return (log_prob - torch.where(self.is_bounded, log_derivative, 0)).sum(-1)


class SoftOptionPolicies(nn.Module):
    """pi_o(a | s), with a deviation that depends on the state."""

    is_bounded: Tensor
    choice_masks: Tensor | None

    def __init__(self, spaces: Spaces, option_groups: Sequence[int], settings: Network) -> None:
        super().__init__()
        self.is_discrete = spaces.has_discrete_actions
        output_size = spaces.action_size * (2 if spaces.has_box_actions else 1)
        self.net = PerOptionNetwork(spaces.observation_size, option_groups, output_size, settings, POLICY_GAIN)
        self.register_buffer("choice_masks", make_choice_masks(spaces), persistent=False)
        if spaces.has_box_actions:
            self.register_buffer("is_bounded", torch.tensor(spaces.bounded_actions), persistent=False)

    def forward(self, observation: Tensor, option: Tensor) -> Categorical | OneHotProduct | SquashedGaussian:
        outputs = select_option_outputs(self.net(observation), option)
        if self.is_discrete:
            return Categorical(outputs.log_softmax(-1))
        if self.choice_masks is not None:
            return OneHotProduct.from_logits(outputs, self.choice_masks)
        mean, std_logit = outputs.chunk(2, -1)
        log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (std_logit + INITIAL_STD_LOGIT).sigmoid()
        return SquashedGaussian(mean, log_std, self.is_bounded)


class ActionCritic(nn.Module):
    """An ensemble of `count` estimates of Q(s, o, a). As in `Critic`, the options' outputs are shrunk to their mean."""

    def __init__(self, spaces: Spaces, num_options: int, count: int, value_count: int, settings: Network) -> None:
        super().__init__()
        self.shape = value_count, num_options, spaces.action_size if spaces.has_discrete_actions else 1
        input_size = spaces.observation_size + (0 if spaces.has_discrete_actions else spaces.action_size)
        self.scale, self.members = settings.option_value_scale, nn.ModuleList()
        for _ in range(count):
            torso, width = make_torso(input_size, settings)
            self.members.append(nn.Sequential(torso, make_linear(width, math.prod(self.shape), POLICY_GAIN)))

    def forward(
        self, observation: Tensor, option: Tensor, action: Tensor | None, intrinsic_weight: Any = None
    ) -> Tensor:
        """Return [count, batch, 1] for a Box `action`, or [count, batch, actions] for None and discrete actions.

        With `intrinsic_weight`, a number or [batch, 1], the result is interpolated from Q to the second value, Q_in.
        """
        inputs = observation if action is None else torch.cat([observation, action], -1)
        values = []
        for member in self.members:
            q, *intrinsic_q = member(inputs).unflatten(-1, self.shape).unbind(1)
            value = q.mean(1).lerp(select_option_outputs(q, option), self.scale)
            if intrinsic_weight is not None:  # opposite options have opposite values, so these are not shrunk
                value = value.lerp(select_option_outputs(intrinsic_q[0], option), intrinsic_weight)
            values.append(value)
        return torch.stack(values)

    def zero_outputs(self) -> None:
        for _, output_layer in map(nn.Module.children, self.members):
            for parameter in output_layer.parameters():
                if parameter.requires_grad:
                    nn.init.zeros_(parameter)


class Temperature(nn.Module):
    """The weight of a policy's entropy: `ent_coef`, or for "auto" a learned one.

    A frozen policy's entropy cannot respond, so its temperature is frozen too, or it would grow without bound.
    """

    def __init__(self, ent_coef: Any, is_policy_trained: bool) -> None:
        super().__init__()
        self.is_auto, self._schedule = isinstance(ent_coef, str), ent_coef if is_schedule(ent_coef) else None
        initial = torch.tensor(
            [INITIAL_TEMPERATURE if self.is_auto else ent_coef["start"] if self._schedule else ent_coef]
        )
        self.log_value = nn.Parameter(initial.log(), requires_grad=self.is_auto and is_policy_trained)

    def apply_schedule(self, progress: float) -> None:
        if self._schedule:
            self.log_value.fill_(evaluate_schedule(self._schedule, progress)).log_()

    def reset_parameters(self) -> None:
        if self.log_value.requires_grad:
            nn.init.constant_(self.log_value, math.log(INITIAL_TEMPERATURE))

    def forward(self) -> Tensor:
        return self.log_value.detach().exp()[0]
