"""The interface of a batched task, which computes observations and rewards from views of the simulator's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Entries of a flattened rotation matrix.
XX, XZ, ZX, ZZ = 0, 2, 6, 8


class AttributeCache:
    """Caches the attributes of `source`. They are views of the batch's memory, so their values stay current."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._source, name)
        if callable(value):
            accessor = value
            value = cache(lambda key: AttributeCache(accessor(key)))
        setattr(self, name, value)
        return value


class Simulation(AttributeCache):
    """A batch with MjData's interface: `sim.qpos`, `sim.body("torso").xpos`. Axis 0 is the simulation."""

    def __init__(self, batch: Any, model: Any, step_seconds: float) -> None:
        super().__init__(batch)
        self.model, self.step_seconds = model, step_seconds
        self.previous_qpos = batch.qpos.copy()  # before the last step


class BatchedTask(ABC):
    @abstractmethod
    def get_observation(self, sim: Simulation) -> Sequence[Array]:
        """Return the parts of the observation, in order, each [simulations, ...]."""

    @abstractmethod
    def compute_reward(self, sim: Simulation) -> Array:
        """Return the reward of the last step, [simulations]."""

    def is_terminal(self, sim: Simulation) -> Array:
        return np.zeros(sim.nsim, bool)

    def get_info(self, sim: Simulation) -> dict[str, Array]:
        """Return the entries of the original environment's `info` for the last step, each [simulations]."""
        return {}


def compute_tolerance(
    x: Array,
    low: Any = 0.0,
    high: Any = 0.0,
    *,
    margin: Any = None,
    sigmoid: Literal["gaussian", "linear", "quadratic", "long_tail"] = "gaussian",
    value_at_margin: float = 0.1,
) -> Array:
    """Return dm_control's `tolerance`, with array bounds: 1 within them, and `value_at_margin` one margin outside."""
    outside = np.maximum(np.maximum(low - x, x - high), 0.0)
    if margin is None:
        return (outside == 0).astype(np.float64)
    if sigmoid == "linear":
        return np.maximum(1 - outside * ((1 - value_at_margin) / margin), 0.0)
    squared = np.square(outside / margin)
    if sigmoid == "gaussian":
        return value_at_margin**squared
    if sigmoid == "quadratic":
        return np.maximum(1 - squared * (1 - value_at_margin), 0.0)
    return 1 / (1 + squared * (1 / value_at_margin - 1))


def compute_control_reward(sim: Simulation) -> Array:
    """Return 1 for zero controls, and 0.8 for controls of magnitude 1."""
    return (4 + compute_row_mean(compute_tolerance(sim.ctrl, margin=1, sigmoid="quadratic", value_at_margin=0))) / 5


def compute_row_mean(rows: Array) -> Array:
    return np.add.reduce(rows, axis=1) / rows.shape[1]  # a third of `ndarray.mean`'s time at this size


def compute_norm(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors))


def to_local_frame(vectors: Array, xmat: Array) -> Array:
    """Return world vectors [n, 3] in the frames `xmat` [n, 9]."""
    return (vectors[:, None] @ xmat.reshape(-1, 3, 3))[:, 0]


def get_forward_speed(sim: Simulation) -> Array:
    return sim.sensor("torso_subtreelinvel").data[:, 0]
