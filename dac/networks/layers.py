"""Hidden layers, shared by all options or separate for each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dac.config.groups import Network
from dac.errors import UsageError
from dac.serialization import import_plugin

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU, "elu": nn.ELU}


def make_linear(input_size: int, output_size: int, gain: float) -> nn.Linear:
    layer = nn.Linear(input_size, output_size)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class StackedLinear(nn.Module):
    """Independent linear layers in one product, from [copies or 1, batch, inputs] to [copies, batch, outputs]."""

    def __init__(self, input_size: int, output_size: int, gain: float, copy_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.stack([make_linear(input_size, output_size, gain).weight.data.T for _ in range(copy_count)])
        )
        self.bias = nn.Parameter(torch.zeros(copy_count, 1, output_size))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class StackedModules(nn.ModuleList):
    """Copies of a user's torso, stacked as `StackedLinear` would be."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([copy(x) for copy in self])


def make_torso(input_size: int, settings: Network, copy_count: int | None = None) -> tuple[nn.Module, int]:
    """Return a network from [batch, input_size] to features, and the feature size. Copies add a leading axis."""
    if settings.torso is not None:
        factory = import_plugin(settings.torso)
        module = (
            factory(input_size)
            if copy_count is None
            else StackedModules(factory(input_size) for _ in range(copy_count))
        )
        if not isinstance(module, nn.Module):
            raise UsageError("network.torso must return a torch.nn.Module when given the observation's size")
        return module, module.eval()(torch.zeros(2, input_size)).shape[-1]
    layers: list[nn.Module] = []
    gain = math.sqrt(2)
    for size in settings.hidden:
        layers.append(
            make_linear(input_size, size, gain)
            if copy_count is None
            else StackedLinear(input_size, size, gain, copy_count)
        )
        if settings.layer_norm:
            layers.append(nn.LayerNorm(size, elementwise_affine=False))
        layers.append(ACTIVATIONS[settings.activation]())
        input_size = size
    return nn.Sequential(*layers), input_size


class PerOptionNetwork(nn.Module):
    """Observations [batch, input_size] to [batch, options, output_size], in one evaluation for each group."""

    def __init__(
        self, input_size: int, option_groups: Sequence[int], output_size: int, settings: Network, gain: float
    ) -> None:
        super().__init__()
        num_options, *added_counts = option_groups
        self.separate, self.shape = settings.separate, (num_options, output_size)
        self.torso, width = make_torso(input_size, settings, num_options if self.separate else None)
        self.head = (
            StackedLinear(width, output_size, gain, num_options)
            if self.separate
            else make_linear(width, num_options * output_size, gain)
        )
        self.added = nn.ModuleList(PerOptionNetwork(input_size, [n], output_size, settings, gain) for n in added_counts)

    def forward(self, observation: Tensor) -> Tensor:
        outputs = self.head(self.torso(observation))
        outputs = outputs.transpose(0, 1) if self.separate else outputs.unflatten(-1, self.shape)
        return torch.cat([outputs, *(network(observation) for network in self.added)], 1) if self.added else outputs
