"""Linear features that change slowly along trajectories (Wiskott & Sejnowski 2002)."""

import numpy as np

from dac.intrinsic.spectrum import Matrix, compute_inverse_deviation

AUTOCORRELATION_POWER = 10
MIN_CORRELATION_EIGENVALUE = 1e-6  # a direction with less variance is a linear combination of the others
MIN_SQUARED_CHANGE = 1e-6  # of a whitened direction; below it, the direction is constant within each episode


def compute_slow_projection(states: Matrix, successors: Matrix, weights: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """Return the mean [size] and the matrix [size, count] that map a state to its `count` slowest features.

    Each whitened feature is scaled by a power of its autocorrelation, so velocities nearly vanish. A feature that is
    constant within episodes, such as a goal's position, is omitted: no option can change it.

    Args:
        states: [pairs, size].
        successors: [pairs, size], each some steps after its state.
        weights: [pairs], with sum 1.
        count: The number of columns, of which those beyond the data's rank are zero.
    """
    mean = weights @ (states + successors) / 2

    def compute_moment(rows: Matrix) -> Matrix:
        return rows.T * weights @ rows

    covariance = (compute_moment(states - mean) + compute_moment(successors - mean)) / 2
    scale = compute_inverse_deviation(mean, np.sqrt(covariance.diagonal()))
    variances, directions = np.linalg.eigh(scale[:, None] * covariance * scale)
    is_independent = variances > MIN_CORRELATION_EIGENVALUE
    whitening = scale[:, None] * directions[:, is_independent] / np.sqrt(variances[is_independent])
    squared_changes, rotation = np.linalg.eigh(compute_moment((successors - states) @ whitening))
    indices = np.flatnonzero(squared_changes > MIN_SQUARED_CHANGE)[:count]
    autocorrelations = np.maximum(1 - squared_changes[indices] / 2, 1e-3)
    projection = np.zeros((len(mean), count))
    gains = (autocorrelations / autocorrelations[:1]) ** AUTOCORRELATION_POWER
    projection[:, : len(indices)] = whitening @ rotation[:, indices] * gains
    return mean, projection
