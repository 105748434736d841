"""AdamW, optionally preconditioned, as a function of tensors that compiles together with the gradient."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import eigh

from dac.algorithms import BaseAlgorithm
from dac.networks.parameters import FlatParameters

BETAS, PRECONDITIONED_BETAS, EPSILON = (0.9, 0.999), (0.9, 0.99), 1e-5
MAX_PRECONDITIONED_INPUTS = 256  # the eigendecomposition's cost is cubic in a layer's input size


class Basis(NamedTuple):
    """The moving average of G^T G, for a layer's gradients G [outputs, inputs], and its last computed eigenvectors."""

    moment: Tensor
    vectors: Tensor


class AdamState(NamedTuple):
    first_moment: Tensor
    second_moment: Tensor
    step_count: Tensor
    learning_rate: Tensor
    weight_decay: Tensor  # of each parameter
    bases: dict[str, Basis]  # by the weight's name


def make_decay_vector(parameters: FlatParameters, group: str, weight_decay: float) -> Tensor:
    """Return each parameter's weight decay. It is 0 for the action deviation, which the entropy bonus regularises."""
    members = parameters.members[group].items()
    spread_names = "options.spread", "options.added."
    decays = {name: torch.full_like(x, weight_decay * (not name.startswith(spread_names))) for name, x in members}
    return parameters.pack(group, decays)


class Adam:
    """AdamW on one group of `parameters`. With `algo.precondition_every`, it is one-sided SOAP (Vyas et al. 2024).

    A layer's inputs are strongly correlated, so Adam's step is dominated by a few directions. In the eigenbasis of
    G^T G, each direction has its own step size.

    `couplings` maps a parameter W, viewed as [slices, size], to a symmetric matrix M [slices, slices]. W then takes
    the steps that it would if it were stored as M^-1 W.
    """

    def __init__(
        self,
        parameters: FlatParameters,
        group: str,
        algo: BaseAlgorithm,
        couplings: Mapping[Tensor, Tensor] | None = None,
    ) -> None:
        couplings = couplings or {}
        self._couplings = {name: couplings[x] for name, x in parameters.members[group].items() if x in couplings}
        self._parameters, self._group, self._basis_interval = parameters, group, algo.precondition_every
        self._betas, self._last_basis_step = PRECONDITIONED_BETAS if self._basis_interval else BETAS, 0
        linear_ids = {id(layer.weight) for layer in parameters.module.modules() if isinstance(layer, nn.Linear)}
        bases = {
            name: Basis(weight.new_zeros(size, size), torch.eye(size).to(weight.data))
            for name, weight in parameters.members[group].items()
            if self._basis_interval and id(weight) in linear_ids
            if (size := weight.shape[1]) <= MAX_PRECONDITIONED_INPUTS
        }
        decay = make_decay_vector(parameters, group, algo.weight_decay)
        zero = decay.new_zeros(())
        self.state = AdamState(torch.zeros_like(decay), torch.zeros_like(decay), zero.long(), zero, decay, bases)

    def prepare_steps(self, learning_rate: float) -> None:
        """Call before a rollout's steps. Early bases are estimated from few gradients, and are updated more often."""
        self.state.learning_rate.fill_(learning_rate)
        step_count = int(self.state.step_count) if self.state.bases else 0
        if step_count and step_count - self._last_basis_step >= min(self._basis_interval, step_count / 2):
            self._update_bases()
            self._last_basis_step = step_count

    def step(self, state: AdamState, vector: Tensor, gradient: Tensor) -> None:
        """Update `state` and the parameter `vector` in place, given the flat `gradient`."""
        beta_1, beta_2 = self._betas
        gradient = self._couple_slices(gradient)
        gradients = self._parameters.unpack(self._group, gradient)
        for name, basis in state.bases.items():
            basis.moment.lerp_(gradients[name].T @ gradients[name], 1 - beta_2)
        gradient = self._multiply_weights(gradient, {name: basis.vectors for name, basis in state.bases.items()})
        state.step_count.add_(1)
        state.first_moment.lerp_(gradient, 1 - beta_1)
        state.second_moment.lerp_(gradient.square(), 1 - beta_2)
        direction = state.first_moment / (state.second_moment.sqrt() / (1 - beta_2**state.step_count).sqrt() + EPSILON)
        direction = self._multiply_weights(direction, {name: basis.vectors.T for name, basis in state.bases.items()})
        vector.mul_(1 - state.learning_rate * state.weight_decay)
        vector.sub_(state.learning_rate / (1 - beta_1**state.step_count) * self._couple_slices(direction))

    def _couple_slices(self, vector: Tensor) -> Tensor:
        return self._multiply_weights(vector, self._couplings, lambda x, matrix: matrix @ x.view(len(matrix), -1))

    def _multiply_weights(
        self, vector: Tensor, matrices: dict[str, Tensor], multiply: Callable[[Tensor, Tensor], Tensor] = torch.matmul
    ) -> Tensor:
        if not matrices:
            return vector
        tensors = self._parameters.unpack(self._group, vector)
        products = {name: multiply(tensors[name], matrix) for name, matrix in matrices.items()}
        return self._parameters.pack(self._group, tensors | products)

    def _update_bases(self) -> None:
        """Recompute the bases, and transform both moments: the second as if its entries were uncorrelated."""
        state, rotations = self.state, {}
        for name, (moment, vectors) in state.bases.items():
            new_vectors = eigh(moment.double())[1].to(vectors)
            rotations[name] = vectors.T @ new_vectors
            vectors.copy_(new_vectors)
        squared_rotations = {name: rotation.square() for name, rotation in rotations.items()}
        state.first_moment.copy_(self._multiply_weights(state.first_moment, rotations))
        state.second_moment.copy_(self._multiply_weights(state.second_moment, squared_rotations))

    def state_dict(self) -> dict[str, Any]:
        return {
            "first": self._parameters.unpack(self._group, self.state.first_moment),
            "second": self._parameters.unpack(self._group, self.state.second_moment),
            "count": self.state.step_count,
            "bases": self.state.bases,
            "rotated_at": self._last_basis_step,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state.first_moment.copy_(self._parameters.pack(self._group, saved["first"]))
        self.state.second_moment.copy_(self._parameters.pack(self._group, saved["second"]))
        self.state.step_count.copy_(saved["count"])
        for name, basis in self.state.bases.items():
            for tensor, saved_tensor in zip(basis, saved["bases"][name], strict=True):
                tensor.copy_(saved_tensor)
        self._last_basis_step = saved["rotated_at"]
