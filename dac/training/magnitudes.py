"""Rejects observations and rewards that would corrupt the running statistics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.errors import NonFiniteError

MAX_MAGNITUDE = 1e19  # a larger value's square overflows float32
MAX_OUTLIER_RATIO = 1e9  # to the median magnitude of the same entry in the same rollout, or to 1 if that is smaller


def check_magnitudes(values: NDArray[Any], description: str) -> None:
    """Raise NonFiniteError if `values` [rows, ...] has a NaN, an infinity or an extreme outlier.

    `description` starts the message, as in "CartPole-v1 returned a reward".
    """
    magnitudes = np.abs(values)
    if (largest := magnitudes.max(initial=0)) <= MAX_OUTLIER_RATIO:
        return
    if not np.isfinite(largest):
        raise NonFiniteError(f"{description} that is not finite")
    limits = np.minimum(MAX_MAGNITUDE, MAX_OUTLIER_RATIO * np.median(magnitudes, axis=0).astype(float).clip(1, 1e30))
    if (is_outlier := magnitudes > limits).any():
        raise NonFiniteError(
            f"{description} of {values[is_outlier][0]:g}, which would corrupt normalisation: the limit is "
            f"{MAX_OUTLIER_RATIO:g} times the median magnitude, and {MAX_MAGNITUDE:g}"
        )
