"""The arrays of a nested observation space, and the one-hot encoding of discrete entries."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.typing import NDArray

from dac.errors import UsageError

MIN_IMAGE_SIDE = 20  # a smaller array, such as a symbolic grid, is flattened


class Choices(NamedTuple):
    """For each column of a one-hot encoding, the index of its entry in the flattened space, and its value."""

    entries: NDArray[np.int64]
    values: NDArray[np.int64]

    @classmethod
    def from_space(cls, space: Any) -> Choices:
        if isinstance(space, MultiBinary):
            space = MultiDiscrete(np.full(space.shape, 2))
        counts, starts = (
            np.ravel(x).astype(int) for x in (space.n if isinstance(space, Discrete) else space.nvec, space.start)
        )
        entries = np.arange(len(counts)).repeat(counts)
        return cls(entries, np.arange(len(entries)) + (starts + counts - counts.cumsum())[entries])


class Leaf(NamedTuple):
    """One array of an observation.

    Attributes:
        path: The keys and indices that lead to it.
        space: Its space.
        entry_count: The number of its entries.
        choices: Its encoding, if it is one-hot.
    """

    path: tuple[Any, ...]
    space: Any
    entry_count: int
    choices: Choices | None

    @property
    def size(self) -> int:
        return len(self.choices.values) if self.choices else self.entry_count

    def get_image_shape(self) -> Any:
        """Return (leading channels, height, width, trailing channels) for an image, and otherwise None.

        The height and the width are the two adjacent axes whose shorter side is longest.
        """
        shape = self.space.shape
        if not isinstance(self.space, Box) or self.space.dtype != np.uint8 or len(shape) < 2:
            return None
        axis = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
        sides = shape[axis : axis + 2]
        return (math.prod(shape[:axis]), *sides, math.prod(shape[axis + 2 :])) if min(sides) >= MIN_IMAGE_SIDE else None

    def select(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def flatten(self, values: Any) -> NDArray[np.float32]:
        """Return one value, or a batch, as [batch, size]."""
        if self.choices is None:
            return np.asarray(values, np.float32).reshape(-1, self.entry_count)
        rows = np.reshape(values, (-1, self.entry_count))
        return (rows[:, self.choices.entries] == self.choices.values).astype(np.float32, order="C")

    def flatten_image(self, values: Any) -> NDArray[np.uint8]:
        pixels = np.asarray(values).reshape(-1, self.entry_count)
        if pixels.dtype != np.uint8 and (pixels != pixels.astype(np.uint8)).any():
            raise UsageError(
                f"an image must hold integers from 0 to 255, and this one holds other {pixels.dtype} values"
            )
        return pixels.astype(np.uint8, copy=False)


def get_subspaces(space: Dict | Tuple) -> list[tuple[Any, Any]]:
    return list(space.items() if isinstance(space, Dict) else enumerate(space))


def get_leaves(space: Any, path: tuple[Any, ...] = ()) -> list[Leaf]:
    if isinstance(space, Dict | Tuple) and len(space):
        return [leaf for key, subspace in get_subspaces(space) for leaf in get_leaves(subspace, (*path, key))]
    if isinstance(space, Box | MultiBinary | Discrete | MultiDiscrete):
        choices = Choices.from_space(space) if isinstance(space, Discrete | MultiDiscrete) else None
        return [Leaf(path, space, math.prod(space.shape or ()), choices)]
    location = f" at {'.'.join(map(str, path))}" if path else ""
    raise UsageError(
        f"unsupported observation space {type(space).__name__}{location}: use a Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Dict or Tuple of them. `wrappers` can convert it"
    )
