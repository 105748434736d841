"""A classic domain's free space, for drawing functions of the state."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class FloorPlan(NamedTuple):
    """The centres of a square grid's free cells. The second coordinate points down.

    Attributes:
        states: [cells, observation_size], the flattened observations at rest.
        positions: [cells, 2].
        size: The width and the height.
        spacing: The side of a cell.
    """

    states: NDArray[Any]
    positions: NDArray[Any]
    size: tuple[float, float]
    spacing: float

    @classmethod
    def from_positions(cls, positions: NDArray[Any], size: Any, spacing: float) -> FloorPlan:
        """Return the plan of a domain whose observation is (x, y, vx, vy)."""
        return cls(np.pad(positions, ((0, 0), (0, 2))).astype(np.float32), positions, size, spacing)
