"""Parameters packed into a few flat vectors, so that gradient clipping and Adam are a few operations."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

FROZEN_GROUP = "fixed"


class _FunctionCaller(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


class FlatParameters:
    """Makes each parameter of `module` a view into its group's vector.

    Args:
        module: The root module.
        groups: The submodules of each group. Other parameters, and frozen ones, form FROZEN_GROUP.

    Attributes:
        members: Each group's parameters by name.
        vectors: Each group's vector.
        buffers: The module's buffers by name.
    """

    def __init__(self, module: nn.Module, groups: Mapping[str, Iterable[nn.Module]]) -> None:
        self.module, self.buffers = module, dict(module.named_buffers())
        self._substitutes: dict[str, list[Tensor]] = {}
        group_by_id = {
            id(parameter): group
            for group, networks in groups.items()
            for network in networks
            for parameter in network.parameters()
        }
        self.members: dict[str, dict[str, nn.Parameter]] = {}
        for name, parameter in module.named_parameters():
            group = group_by_id.get(id(parameter), FROZEN_GROUP) if parameter.requires_grad else FROZEN_GROUP
            self.members.setdefault(group, {})[name] = parameter
        self.vectors = {group: self.pack(group, members) for group, members in self.members.items()}
        for group, vector in self.vectors.items():
            for name, view in self.unpack(group, vector).items():
                self.members[group][name].data = view

    def pack(self, group: str, tensors: Mapping[str, Tensor]) -> Tensor:
        """Concatenate one tensor for each of the group's parameters into a vector."""
        return torch.cat([tensors[name].detach().flatten() for name in self.members[group]])

    def unpack(self, group: str, vector: Tensor) -> dict[str, Tensor]:
        """Return views of `vector` with the names and shapes of the group's parameters."""
        members = self.members[group]
        chunks = vector.split([parameter.numel() for parameter in members.values()])
        return {name: chunk.view(members[name].shape) for name, chunk in zip(members, chunks, strict=True)}

    def get_active_tensors(self, group: str) -> list[Tensor]:
        """Return the tensors that the module reads for `group`: its parameters, except inside `call_with`."""
        return self._substitutes.get(group) or list(self.members[group].values())

    def call_with(
        self, vectors: Mapping[str, Tensor], buffers: Mapping[str, Tensor], function: Callable[[], Any]
    ) -> Any:
        """Call `function` while the module reads `vectors` and `buffers` instead of its own tensors."""
        tensors = dict(buffers)
        for group, vector in vectors.items():
            views = self.unpack(group, vector.detach())
            tensors |= {name: view.requires_grad_(group != FROZEN_GROUP) for name, view in views.items()}
            self._substitutes[group] = list(views.values())
        prefixed = {f"module.{name}": tensor for name, tensor in tensors.items()}
        try:
            return functional_call(_FunctionCaller(self.module), prefixed, (function,))
        finally:
            self._substitutes.clear()
