"""The two coordinates over which states are drawn."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from dac.envs.classic.floor_plan import FloorPlan
from dac.envs.spaces import Spaces
from dac.errors import UsageError

BIN_COUNT = 48  # on each axis, without a floor plan


class Plane:
    """Two entries of the observation. A Discrete observation is drawn row by row on a square grid.

    Args:
        spaces: The agent's spaces.
        axes: Indices or a Dict's keys that select two entries, or None for the first two.
        floor_plan: That of a built-in domain, which is used if the axes are its positions.
        state_size: The number of entries that follow the observation's. Without `axes`, their first two are used.
    """

    def __init__(
        self, spaces: Spaces, axes: Sequence[int | str] | None, floor_plan: FloorPlan | None = None, state_size: int = 0
    ) -> None:
        size, self._cells = spaces.observation_size, None
        self._entries = [0, min(1, size - 1)] if axes is None else spaces.find_entries(axes, "axes")
        if isinstance(spaces.observation, Discrete):
            if axes is not None:
                raise UsageError("axes cannot be chosen for a Discrete observation")
            side = math.ceil(math.sqrt(size))
            self._cells = np.column_stack(np.divmod(np.arange(size), side)[::-1]) + 0.5
            floor_plan = floor_plan or FloorPlan(np.eye(size, dtype=np.float32), self._cells, (side, side), 1.0)
            self._cells = floor_plan.positions
        elif len(self._entries) != 2:
            raise UsageError(f"axes={list(axes or ())} select {len(self._entries)} observation entries, and not two")
        self.floor_plan = floor_plan if self._entries == [0, 1] else None
        self.labels = [f"Observation {spaces.get_entry_names()[entry]}" for entry in self._entries]
        if state_size and axes is None:
            self._entries, self.labels = [size, size + min(1, state_size - 1)], ["State 0", "State 1"]

    def project_states(self, states: NDArray[Any]) -> NDArray[Any]:
        """Return the coordinates [..., 2] of flattened observations [..., size]."""
        return states[..., self._entries] if self._cells is None else self._cells[states.argmax(-1)]

    def compute_bin_edges(self, states: NDArray[Any]) -> list[NDArray[Any]]:
        """Return each axis's edges, which cover the floor plan, or else `states` [batch, size]."""
        if plan := self.floor_plan:
            return [np.linspace(0, side, 1 + round(side / plan.spacing)) for side in plan.size]
        return [np.histogram_bin_edges(column, BIN_COUNT) for column in self.project_states(states).astype(float).T]
