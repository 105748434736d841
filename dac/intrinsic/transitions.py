"""Laplacian eigenvectors of a discrete state space, from the transitions seen so far."""

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from dac.intrinsic.spectrum import compute_alignment, compute_eigenpairs


class TransitionGraph(nn.Module):
    """One-hot states [..., states] to eigenfunctions [..., count]. States outside the graph get zero."""

    adjacent: Tensor
    eigenvalues: Tensor
    values: Tensor
    known: Tensor

    def __init__(self, state_count: int, count: int, laplacian: str) -> None:
        super().__init__()
        self.laplacian = laplacian
        self.register_buffer("adjacent", torch.zeros(state_count, state_count, dtype=torch.bool))
        self.register_buffer("eigenvalues", torch.ones(count))
        self.register_buffer("values", torch.zeros(state_count, count))
        self.register_buffer("known", torch.zeros(state_count))

    def forward(self, states: Tensor) -> Tensor:
        return states @ self.values

    def find_nodes(self, states: Tensor) -> Tensor:
        return states.argmax(-1)

    def compute_coverage(self, states: Tensor) -> Tensor:
        return self.contains_states(states).mean()

    def contains_states(self, states: Tensor) -> Tensor:
        return states @ self.known

    def add_transitions(self, states: Tensor, successors: Tensor) -> None:
        self.adjacent[states.argmax(-1), successors.argmax(-1)] = True

    def fit(self) -> None:
        """Solve the largest connected component, and align the result with the previous eigenfunctions."""
        adjacent = (self.adjacent | self.adjacent.T).cpu().numpy()
        np.fill_diagonal(adjacent, False)
        labels = connected_components(adjacent)[1]
        in_component = labels == np.bincount(labels).argmax()
        eigenvalues, functions = compute_eigenpairs(
            adjacent[in_component][:, in_component].astype(float), len(self.eigenvalues), self.laplacian
        )
        values = np.zeros(self.values.shape)
        values[in_component] = functions @ compute_alignment(
            functions, self.values.cpu().double().numpy()[in_component]
        )
        for buffer, fitted in (self.values, values), (self.eigenvalues, eigenvalues), (self.known, in_component):
            buffer.copy_(torch.from_numpy(fitted))
