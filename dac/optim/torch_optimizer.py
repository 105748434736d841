"""An adapter for the `optimizer` setting."""

from collections.abc import Callable

import torch
from torch import Tensor

from dac.algorithms import Algorithm
from dac.networks.parameters import FlatParameters
from dac.optim.adam import make_decay_vector


class TorchOptimizer:
    """Any `torch.optim` optimiser, with decoupled weight decay. It steps outside the compiled function."""

    state = ()

    def __init__(
        self, parameters: FlatParameters, group: str, factory: Callable[..., torch.optim.Optimizer], algo: Algorithm
    ) -> None:
        self._parameters, self._group = parameters, group
        self._weight_decay = make_decay_vector(parameters, group, algo.weight_decay)
        self._optimizer = factory(list(parameters.members[group].items()), lr=algo.learning_rate)
        self.state_dict, self.load_state_dict = self._optimizer.state_dict, self._optimizer.load_state_dict

    def prepare_steps(self, learning_rate: float) -> None:
        self._decay_factor = 1 - learning_rate * self._weight_decay
        for parameter_group in self._optimizer.param_groups:
            parameter_group["lr"] = learning_rate

    def step(self, gradient: Tensor) -> None:
        for name, view in self._parameters.unpack(self._group, gradient).items():
            self._parameters.members[self._group][name].grad = view
        self._parameters.vectors[self._group].mul_(self._decay_factor)
        self._optimizer.step()
