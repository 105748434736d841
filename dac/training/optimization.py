"""Gradient descent on one loss term."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dac.agents.terms import Term
from dac.compilation.function import CompiledFunction, Compiler
from dac.data.rollout import Steps
from dac.data.tree import map_leaves
from dac.errors import NonFiniteError
from dac.networks.parameters import FlatParameters
from dac.optim.adam import Adam
from dac.optim.torch_optimizer import TorchOptimizer
from dac.serialization import Plugin, import_plugin


def compute_clipped_gradient(loss: Tensor, tensors: list[Tensor], max_norm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat gradient of `loss` with respect to `tensors`, clipped to `max_norm`, and its unclipped norm."""
    gradients = torch.autograd.grad(loss, tensors, retain_graph=True, materialize_grads=True)
    gradient = torch.cat([tensor.flatten() for tensor in gradients])
    norm = gradient.norm()
    return gradient * (max_norm / norm).clamp(max=1), norm


def average_metrics(tags: list[str], scalar_rows: list[Tensor]) -> dict[str, float]:
    """Return the mean of each column by its tag. Raises NonFiniteError for a loss or gradient that is not finite."""
    metrics = dict(zip(tags, torch.stack(scalar_rows).mean(0).tolist(), strict=True))
    for tag, value in metrics.items():
        if tag.endswith(("/loss", "/grad_norm")) and not math.isfinite(value):
            raise NonFiniteError(f"{tag} is not finite")
    return metrics


class OptimizationStep:
    """The minibatch update of `term`. `optimizer` is a `torch.optim` class, or None for `Adam`.

    Attributes:
        metrics: The means of the scalars of the last `run_minibatches`, by TensorBoard tag.
    """

    def __init__(self, term: Term, parameters: FlatParameters, optimizer: Plugin | None, compiler: Compiler) -> None:
        self.term, self._parameters = term, parameters
        self._agent: Any = parameters.module
        self.optimizer = (
            Adam(parameters, term.name, term.algo, term.couplings)
            if optimizer is None
            else TorchOptimizer(parameters, term.name, import_plugin(optimizer), term.algo)
        )
        self._max_norm = torch.tensor(term.algo.max_grad_norm, device=parameters.vectors[term.name].device)
        self.function = CompiledFunction(f"the {term.name} update", self._update_parameters, parameters, compiler)
        self._metric_names: list[str] = []
        self.metrics: dict[str, float] = {}

    def bind_data(self, steps: Steps, target: Any) -> Callable[[Tensor], Sequence[Tensor]]:
        return self.function.bind(((steps, target), self.optimizer.state, self._max_norm))

    def run_minibatches(
        self, steps: Steps, target: Any, minibatches: Sequence[Tensor], progress: float
    ) -> Iterator[None]:
        """Take one step for each tensor of indices in `minibatches`, and yield after each.

        Args:
            steps: [time, envs, ...].
            target: The term's targets, a tree of [time, envs, ...].
            minibatches: Indices of flattened steps, or of environments if the term is time-ordered.
            progress: The completed fraction of the run, for the learning-rate schedule.
        """
        learning_rate = self.term.algo.get_learning_rate(progress)
        self.optimizer.prepare_steps(learning_rate)
        update = self.bind_data(steps, target)
        scalar_rows = []
        for indices in minibatches:
            scalars, *gradient = update(indices)
            if isinstance(self.optimizer, TorchOptimizer):
                self.optimizer.step(*gradient)
            scalar_rows.append(scalars)
            yield
        self.metrics = average_metrics(self._metric_names, scalar_rows)
        self.metrics[f"train/{self.term.name}/learning_rate"] = learning_rate

    def _update_parameters(self, vectors: Mapping[str, Tensor], state: Any, indices: Tensor) -> list[Tensor]:
        """One minibatch's loss, gradient, clipping and Adam step, with static shapes and no host synchronisation."""
        term, (data, adam_state, max_norm) = self.term, state
        steps, target = map_leaves(
            lambda x: x.index_select(1, indices) if term.time_ordered else x.flatten(0, 1).index_select(0, indices),
            data,
        )
        with torch.enable_grad(), self._agent.coefficients.substitute_tensors():
            loss, metrics = term.loss(steps, target)
        tensors = self._parameters.get_active_tensors(term.name)
        gradient, norm = compute_clipped_gradient(loss, tensors, max_norm)
        metrics |= {"loss": loss, "grad_norm": norm}
        self._metric_names = [f"train/{term.name}/{name}" for name in metrics]
        scalars = torch.stack(list(metrics.values())).detach()
        if isinstance(self.optimizer, TorchOptimizer):
            return [scalars, gradient]
        self.optimizer.step(adam_state, vectors[term.name], gradient)
        return [scalars]
