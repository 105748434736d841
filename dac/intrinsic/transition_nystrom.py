"""Laplacian eigenfunctions of a graph whose edges are observed transitions between anchors' neighbourhoods."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn.functional import linear

from dac.intrinsic.slow_features import compute_slow_projection
from dac.intrinsic.spectrum import compute_alignment, compute_eigenpairs, sample_farthest_points

MAX_SLOW_FEATURES = 8
KERNEL_VARIANCE = 0.2  # relative to the mean squared distance between neighbouring anchors
CONNECTING_WEIGHT = 1e-7  # relative to the mean weight; with more, a rarely reached frontier is no longer an extreme
MAX_NEGATIVE_LOGIT = 30.0  # smaller weights would be subnormal numbers in a product, which are slow


class TransitionNystrom(nn.Module):
    """States [..., size] to eigenfunctions [..., count], which are zero until `fit` is called.

        e(s) = sum_i w(s, i) e(s_i)

    where w(s, .) is a softmax of the squared distances to the anchors s_i, in slow features.

    Attributes:
        eigenvalues: [count], in ascending order.
    """

    size: Tensor  # the number of anchors in use
    mean: Tensor
    projection: Tensor  # to slow features, in units of the kernel's deviation
    anchors: Tensor  # in those features
    anchor_values: Tensor
    eigenvalues: Tensor

    def __init__(self, state_size: int, count: int, anchors: int) -> None:
        super().__init__()
        feature_count = min(state_size, MAX_SLOW_FEATURES)
        self.register_buffer("size", torch.tensor(1))
        self.register_buffer("mean", torch.zeros(state_size))
        self.register_buffer("projection", torch.zeros(state_size, feature_count))
        self.register_buffer("anchors", torch.zeros(anchors, feature_count))
        self.register_buffer("anchor_values", torch.zeros(anchors, count))
        self.register_buffer("eigenvalues", torch.ones(count))

    def forward(self, states: Tensor) -> Tensor:
        return self._compute_weights(states) @ self.anchor_values[: int(self.size)]

    def find_nodes(self, states: Tensor) -> Tensor:
        """Return the index of the nearest anchor to each of `states` [batch, size]."""
        return torch.cat([self._compute_logits(chunk).max(-1).indices for chunk in states.split(1024)])

    @torch.no_grad()
    def fit(self, states: Tensor, successors: Tensor, weights: Tensor) -> None:
        """Solve the graph of the transitions from `states` to `successors` [pairs, size], with `weights` [pairs].

        The eigenfunctions are rotated to match the previous ones.
        """
        first, second, probabilities = (x.cpu().double().numpy() for x in (states, successors, weights / weights.sum()))
        mean, projection = compute_slow_projection(first, second, probabilities, self.projection.shape[1])
        features = (second - mean) @ projection
        indices = sample_farthest_points(features, len(self.anchors))
        if (size := len(indices)) < 2:
            return
        previous_values = self(successors[indices]).cpu().double().numpy()
        neighbour_distances = KDTree(features[indices]).query(features[indices], k=2)[0][:, 1]
        deviation = np.sqrt(KERNEL_VARIANCE * np.square(neighbour_distances).mean())
        self.size.fill_(size)
        self.mean.copy_(torch.from_numpy(mean))
        self.projection.copy_(torch.from_numpy(projection / deviation))
        self.anchors[:size] = torch.from_numpy(features[indices] / deviation)

        counts = (self._compute_weights(states).T * weights @ self._compute_weights(successors)).cpu().double().numpy()
        counts += counts.T
        degrees = np.sqrt(counts.sum(1))
        edges = counts / degrees / degrees[:, None]
        np.fill_diagonal(edges, 0)  # with self-loops, a function peaks where its option is stuck
        eigenvalues, functions = compute_eigenpairs(edges + CONNECTING_WEIGHT * edges.mean(), len(self.eigenvalues))
        self.anchor_values[:size] = torch.from_numpy(functions @ compute_alignment(functions, previous_values))
        self.eigenvalues.copy_(torch.from_numpy(eigenvalues))

    def _compute_weights(self, states: Tensor) -> Tensor:
        logits = self._compute_logits(states)
        return logits.sub_(logits.amax(-1, keepdim=True)).clamp_(min=-MAX_NEGATIVE_LOGIT).softmax(-1)

    def _compute_logits(self, states: Tensor) -> Tensor:
        """Return minus half the squared distances to the anchors, up to a constant in each row."""
        anchors = self.anchors[: int(self.size)]
        return linear((states - self.mean) @ self.projection, anchors, -0.5 * anchors.square().sum(-1))
