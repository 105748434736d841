"""Laplacian eigenfunctions of a continuous state space, by the Nyström extension."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dac.errors import UsageError
from dac.intrinsic.spectrum import (
    Matrix,
    compute_alignment,
    compute_eigenpairs,
    compute_inverse_deviation,
    compute_spanning_tree,
    sample_farthest_points,
)

MAX_NEGATIVE_LOG_WEIGHT = 3.0  # bounds the edge weights from below, so that no outlier is nearly disconnected
MAX_EIGENVALUE = 0.9  # the extension divides by 1 - lambda
MAX_QUERY_DISTANCE = 1e6  # in standard deviations; larger distances would overflow
TIE_TOLERANCE = 1 + 1e-5  # squared distances within this ratio are equal up to rounding
CHUNK_SIZE = 2**18  # query-anchor pairs at a time


class Nystrom(nn.Module):
    """States [..., size] to eigenfunctions [..., count], which are zero until `fit` is called.

        e(s) = 1 / (1 - lambda) sum_i w(s, i) e(s_i) / sum_i w(s, i)

    The graph and the queries use the same weights w. At an anchor, the formula is therefore that anchor's row of
    the eigenvalue equation, and returns the anchor's value.

    Args:
        state_size: The number of entries of a state.
        count: The number of eigenfunctions, after the constant one.
        anchors: The maximum number of graph nodes.
        neighbours: The number of nearest anchors that each node is connected to.

    Attributes:
        eigenvalues: [count], in ascending order.
    """

    size: Tensor  # the number of anchors in use
    anchors: Tensor  # in the states' own units
    anchor_values: Tensor
    eigenvalues: Tensor
    mean: Tensor
    scale: Tensor
    squared_radii: Tensor  # r_k(i)^2, in scaled units
    squared_bandwidth: Tensor
    bridges: Tensor  # 1 for each edge of a spanning tree, which keeps the graph connected
    coefficients: Tensor  # e(s_i) / (1 - lambda)

    def __init__(self, state_size: int, count: int, anchors: int = 128, neighbours: int = 15) -> None:
        super().__init__()
        if min(state_size, count, anchors, neighbours) < 1:
            raise UsageError("Nystrom's sizes must all be at least 1")
        self.neighbours = neighbours
        self.register_buffer("size", torch.tensor(0))
        self.register_buffer("eigenvalues", torch.ones(count))
        shapes = {
            "anchors": (anchors, state_size),
            "anchor_values": (anchors, count),
            "mean": (state_size,),
            "scale": (state_size,),
            "squared_radii": (anchors,),
            "squared_bandwidth": (),
            "bridges": (anchors, anchors),
            "coefficients": (anchors, count),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, states: Tensor) -> Tensor:
        """Return the eigenfunctions [..., count] at `states` [..., state_size]."""
        size, shape = int(self.size), (*states.shape[:-1], len(self.eigenvalues))
        if not size:
            return self.mean.new_zeros(shape)
        chunks = states.reshape(-1, states.shape[-1]).split(max(1, CHUNK_SIZE // size))
        weights = (self._compute_weights(self._compute_squared_distances(chunk)) for chunk in chunks)
        return torch.cat([w @ self.coefficients[:size] / w.sum(-1, keepdim=True) for w in weights]).view(shape)

    def find_nodes(self, states: Tensor) -> Tensor:
        """Return the index of the nearest anchor to each of `states` [batch, size]."""
        return torch.cat([self._compute_squared_distances(chunk).min(-1).indices for chunk in states.split(1024)])

    def compute_coverage(self, states: Tensor) -> Tensor:
        """Return the fraction of `states` [batch, size] that lie within some anchor's neighbourhood."""
        inside = self._compute_squared_distances(states) <= TIE_TOLERANCE * self.squared_radii[: int(self.size)]
        return inside.any(-1).float().mean()

    @torch.no_grad()
    def fit(self, states: Tensor) -> None:
        """Select anchors among `states` [batch, state_size] and the current anchors, and solve their graph.

        The new eigenfunctions are rotated to match the previous ones.
        """
        states = torch.as_tensor(states)
        if states.ndim != 2 or states.shape[1] != self.mean.numel() or not len(states):
            raise UsageError(f"expected states of shape [batch, {self.mean.numel()}], got {list(states.shape)}")
        if not states.isfinite().all():
            raise UsageError("states must be finite")
        candidates = torch.cat([self.anchors[: int(self.size)], states.to(self.anchors)])
        points = _to_numpy(candidates)
        mean = points.mean(0)
        scale = compute_inverse_deviation(mean, points.std(0))
        anchors = candidates[
            torch.from_numpy(sample_farthest_points((points - mean) * scale, len(self.anchors))).to(candidates.device)
        ]
        previous_values = _to_numpy(self(anchors))
        self._set_buffers(size=len(anchors), anchors=anchors, mean=mean, scale=scale)

        squared = self._compute_squared_distances(anchors)
        radii = self._compute_squared_radii(squared)
        # The median anchor's last neighbour gets the minimum weight, so the discontinuity at the cutoff is small.
        bandwidth = float(radii.median()) / (2 * MAX_NEGATIVE_LOG_WEIGHT) or 1.0
        self._set_buffers(
            squared_radii=radii, squared_bandwidth=bandwidth, bridges=compute_spanning_tree(_to_numpy(squared))
        )

        weights = _to_numpy(self._compute_weights(squared))
        eigenvalues, functions = compute_eigenpairs(np.maximum(weights, weights.T), len(self.eigenvalues))
        usable = eigenvalues < MAX_EIGENVALUE
        functions *= usable
        rotation = compute_alignment(functions, previous_values)
        coefficients = functions / np.where(usable, 1 - eigenvalues, 1) @ rotation
        self._set_buffers(eigenvalues=eigenvalues, anchor_values=functions @ rotation, coefficients=coefficients)

    def _compute_weights(self, squared: Tensor) -> Tensor:
        """Return w(s, i): Gaussian within max(r_k(s), r_k(i)) and on the nearest anchor's tree edges, else 0."""
        size = squared.shape[1]
        cutoff = torch.maximum(
            TIE_TOLERANCE * self._compute_squared_radii(squared)[:, None], TIE_TOLERANCE * self.squared_radii[:size]
        )
        is_connected = cutoff.ge_(squared).maximum(self.bridges[:, :size].index_select(0, squared.min(-1).indices))
        return (squared * (-0.5 / self.squared_bandwidth)).clamp(min=-MAX_NEGATIVE_LOG_WEIGHT).exp() * is_connected

    def _compute_squared_radii(self, squared: Tensor) -> Tensor:
        """Return r_k^2, excluding the nearest anchor. A small graph gets a smaller k, or it would be complete."""
        rank = min(self.neighbours, max(2, squared.shape[1] // 4), squared.shape[1] - 1)
        if squared.is_cpu:  # NumPy's vectorised selection is several times faster
            return torch.from_numpy(np.partition(squared.detach().numpy(), rank)[:, rank])
        return squared.detach().kthvalue(rank + 1).values

    def _compute_squared_distances(self, states: Tensor) -> Tensor:
        """Return [batch, anchors in use]. Distant clusters require double precision."""
        states, anchors = (
            ((points.to(self.mean.dtype) - self.mean).double() * self.scale).clamp(
                -MAX_QUERY_DISTANCE, MAX_QUERY_DISTANCE
            )
            for points in (states, self.anchors[: int(self.size)])
        )
        squared = torch.addmm(anchors.square().sum(-1), states, anchors.T, alpha=-2)
        return squared.add_(states.square().sum(-1, keepdim=True)).to(self.mean.dtype).clamp_(min=0)

    def _set_buffers(self, **fitted: Any) -> None:
        for name, value in fitted.items():
            values = torch.as_tensor(value)
            self.get_buffer(name).zero_()[tuple(map(slice, values.shape))] = values


def _to_numpy(tensor: Tensor) -> Matrix:
    return tensor.cpu().double().numpy()
