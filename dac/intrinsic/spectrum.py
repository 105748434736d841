"""Eigenvectors of graph Laplacians, for the deep and the linear agents alike."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

Matrix = NDArray[np.float64]
_THREAD_POOLS = ThreadpoolController()


def compute_eigenpairs(weights: Matrix, count: int, laplacian: str = "normalized") -> tuple[Matrix, Matrix]:
    """Return the `count` smallest nontrivial eigenvalues, and their eigenfunctions [nodes, count].

    `weights` is the symmetric matrix W, [nodes, nodes].

    "combinatorial" solves (D - W) e = lambda e. "normalized" solves (D - W) e = lambda D e: it has the
    eigenvalues of I - D^-1/2 W D^-1/2, whose eigenvectors are D^1/2 e. Each column has unit mean square
    and its largest entry positive. A graph with too few nodes gives zero columns, with eigenvalue 1.
    """
    values, functions = np.ones(count), np.zeros((len(weights), count))
    available_count = min(count, len(weights) - 1)
    if available_count > 0:
        degrees = np.diag(weights.sum(1))
        metric = degrees if laplacian == "normalized" else None
        with _THREAD_POOLS.limit(limits=1, user_api="blas"):  # idle BLAS threads would busy-wait during training
            values[:available_count], vectors = linalg.eigh(
                degrees - weights, metric, subset_by_index=(1, available_count)
            )
        signs = np.sign(vectors[np.abs(vectors).argmax(0), np.arange(available_count)])
        functions[:, :available_count] = signs * vectors / np.sqrt(np.square(vectors).mean(0))
    return values, functions


def compute_alignment(new: Matrix, old: Matrix) -> Matrix:
    """Return the rotation of `new`'s columns that minimises their distance to `old`'s (orthogonal Procrustes)."""
    if not old.any():
        return np.eye(new.shape[1])
    return linalg.orthogonal_procrustes(new - new.mean(0), old - old.mean(0))[0]


def compute_spanning_tree(distances: Matrix) -> NDArray[np.bool_]:
    """Return the minimum spanning tree of `distances` [points, points], as a symmetric matrix."""
    tree = minimum_spanning_tree(np.triu(1 + distances, 1)).toarray() > 0  # SciPy reads 0 as no edge
    return tree | tree.T


def sample_farthest_points(points: Matrix, count: int) -> NDArray[np.intp]:
    """Return the indices of up to `count` distinct `points` [points, size], by farthest-point sampling."""
    indices: list[np.intp] = []
    min_distances = np.full(len(points), np.inf)
    while len(indices) < count and min_distances[index := min_distances.argmax()] > 1e-8:
        indices.append(index)
        np.minimum(min_distances, cdist(points[index, None], points, "sqeuclidean")[0], out=min_distances)
    return np.array(indices)


def compute_inverse_deviation(mean: Matrix, deviation: Matrix) -> Matrix:
    """Return 1 / `deviation`, or 0 for an entry that varies by no more than float32's rounding."""
    varies = deviation > 1e-6 * np.abs(mean) + 1e-12
    return np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)


def get_option_signs(num_options: int) -> Matrix:
    """Return [eigenfunctions, options]: option 2k ascends eigenfunction k, and option 2k + 1 descends it."""
    return np.kron(np.eye((num_options + 1) // 2), [1, -1])[:, :num_options].astype(np.float64)
