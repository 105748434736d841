"""Conversion between an environment's spaces and the flat vectors that networks use."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim
from numpy.typing import NDArray

from dac.envs.leaves import Choices, get_leaves, get_subspaces
from dac.errors import UsageError, make_unknown_name_error

UNBOUNDED_MAGNITUDE = 1e9  # some environments declare "unbounded" with a large finite number


class Spaces:
    """Observations become float32 vectors. A Box action is `action_center + action_radius * output`, clipped.

    With `image_features`, an observation that has images is packed instead: uint8 holds the bytes of its other entries'
    vector, and then the images. The agent's encoder replaces each image with that many features.

    Attributes:
        observation: The Gymnasium observation space.
        action: The Gymnasium action space.
        observation_size: The length of a flattened observation, in which each discrete entry is one-hot.
        vector_size: The same without the features of its images.
        packed_size: The length of a result of `flatten`, whose type is `packed_dtype`.
        action_size: The number of entries of a Box action, or of choices of any other, over all its entries.
        action_choices: For a MultiDiscrete or MultiBinary action, which a policy returns as one-hot entries.
        continuous_entries: [observation_size], true for the entries of a Box.
        bounded_actions: [action_size], true for the entries of a Box that have two bounds.
    """

    def __init__(self, observation: Space[Any], action: Space[Any], image_features: int | None = None) -> None:
        self.observation, self.action = observation, action
        self.leaves = get_leaves(observation)
        self.image_leaves = [leaf for leaf in self.leaves if image_features and leaf.get_image_shape()]
        self.vector_leaves = [leaf for leaf in self.leaves if not (image_features and leaf.get_image_shape())]
        self.image_features = image_features if self.image_leaves else None
        self.vector_size = sum(leaf.size for leaf in self.vector_leaves)
        self.observation_size = self.vector_size + len(self.image_leaves) * (image_features or 0)
        masks = [np.full(leaf.size, isinstance(leaf.space, Box)) for leaf in self.vector_leaves]
        self.continuous_entries = np.concatenate([*masks, np.zeros(self.observation_size - self.vector_size, bool)])
        self.packed_bytes = 4 * self.vector_size + sum(leaf.size for leaf in self.image_leaves)
        self.packed_dtype = np.dtype(np.uint8 if self.image_leaves else np.float32)
        self.packed_size = self.packed_bytes // self.packed_dtype.itemsize
        self.has_discrete_actions, self.action_choices = isinstance(action, Discrete), None
        self.has_box_actions = isinstance(action, Box) and np.issubdtype(action.dtype, np.floating)
        if isinstance(action, Box) and self.has_box_actions:
            self.bounded_actions, self.action_center, self.action_radius = _get_action_scaling(action)
        elif isinstance(action, MultiDiscrete | MultiBinary):
            self.action_choices = Choices.from_space(action)
        elif not self.has_discrete_actions:
            supported = "a Box of floats, a Discrete, a MultiDiscrete or a MultiBinary"
            raise UsageError(f"unsupported action space {action}: use {supported}")
        self.action_size = len(self.action_choices.values) if self.action_choices else int(flatdim(action))

    @property
    def image_bytes(self) -> int:
        """The size of a packed observation that has images, and otherwise 0."""
        return self.packed_bytes if self.image_leaves else 0

    @property
    def max_action_entropy(self) -> float | None:
        """The entropy of a uniformly random action, or None for a Box."""
        counts = np.bincount(self.action_choices.entries) if self.action_choices else [self.action_size]
        return None if self.has_box_actions else sum(map(math.log, counts))

    def flatten(self, observations: Any) -> NDArray[Any]:
        """Return one observation, or a batch, as [batch, packed_size]."""
        parts: list[NDArray[Any]] = [leaf.flatten(leaf.select(observations)) for leaf in self.vector_leaves]
        if self.image_leaves:
            parts = [np.ascontiguousarray(part).view(np.uint8) for part in parts]
            parts += [leaf.flatten_image(leaf.select(observations)) for leaf in self.image_leaves]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def select_vectors(self, packed: NDArray[Any]) -> NDArray[np.float32]:
        """Return the entries of `packed` [..., packed_size] that are not images, [..., vector_size]."""
        return packed[..., : 4 * self.vector_size].view(np.float32) if self.image_leaves else packed

    def get_entry_names(self) -> list[str]:
        """Return a name for each entry of a flattened observation: its index, or in a Dict or Tuple, `key.index`."""
        parts = [(leaf.path, leaf.size) for leaf in self.vector_leaves]
        parts += [(leaf.path, self.image_features or 0) for leaf in self.image_leaves]
        return [".".join(map(str, (*path, index))) for path, size in parts for index in range(size)]

    def find_entries(self, selectors: Sequence[int | str], setting: str) -> list[int]:
        """Return indices of the flattened observation, given indices, `key` or `key.index`. Errors name `setting`."""
        names, indices = self.get_entry_names(), []
        for selector in selectors:
            if isinstance(selector, int) or selector.isdecimal():
                if not 0 <= int(selector) < len(names):
                    raise UsageError(f"{setting} has {selector}, but valid indices are 0 to {len(names) - 1}")
                indices.append(int(selector))
            elif matches := [index for index, name in enumerate(names) if f"{name}.".startswith(f"{selector}.")]:
                indices += matches
            elif isinstance(self.observation, Dict):
                raise make_unknown_name_error(f"{setting} key", selector, self.observation.keys())
            else:
                raise UsageError(f"{setting} has {selector!r}, but the observation is not a Dict: use indices")
        return indices

    def is_batch(self, observation: Any) -> bool:
        space, shape = self.leaves[0].space, np.shape(self.leaves[0].select(observation))
        if space.shape not in (shape, shape[1:]):
            raise UsageError(f"expected an observation of shape {space.shape} or a batch, got shape {shape}")
        return shape != space.shape

    def to_env_actions(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Convert a policy's samples, [batch, action_size] or indices [batch], to a batch of the action space."""
        space: Any = self.action
        if self.has_discrete_actions:
            return (outputs + space.start).astype(space.dtype, copy=False)
        if choices := self.action_choices:
            values = np.broadcast_to(choices.values, outputs.shape)[outputs > 0.5]
            return values.reshape(len(outputs), *space.shape).astype(space.dtype)
        actions = self.action_center + self.action_radius * outputs.reshape(len(outputs), *space.shape)
        return np.minimum(np.maximum(actions, space.low), space.high).astype(space.dtype, copy=False)

    def describe_mismatch(self, other: Spaces) -> str | None:
        """Return why one agent cannot act in both spaces, or None if it can."""
        if (layout := _describe_layout(self.observation)) != (other_layout := _describe_layout(other.observation)):
            return f"observations are {layout} and {other_layout}"
        same_layout = _describe_layout(self.action) == _describe_layout(other.action)
        if not same_layout or (self.has_box_actions and self.action != other.action):
            return f"actions are {self.action} and {other.action}"
        return None

    def copy_action_scaling(self, stored: Mapping[str, Any]) -> None:
        """Use the scaling in `stored`, a result of `to_dict`, with which saved weights were trained."""
        if self.has_box_actions:
            self.action_center, self.action_radius = (np.asarray(array) for array in stored["action_scaling"])

    def to_dict(self) -> dict[str, Any]:
        scaling = [self.action_center, self.action_radius] if self.has_box_actions else None
        spaces = {"observation": _to_dict(self.observation), "action": _to_dict(self.action)}
        return spaces | {"action_scaling": scaling, "image_features": self.image_features}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Spaces:
        spaces = cls(_from_dict(stored["observation"]), _from_dict(stored["action"]), stored["image_features"])
        spaces.copy_action_scaling(stored)
        return spaces


def _get_action_scaling(space: Box[Any]) -> tuple[NDArray[np.bool_], NDArray[Any], NDArray[Any]]:
    """Map [-1, 1] to two bounds. Otherwise, place it as near to 0 as the one bound, if any, allows."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    has_low, has_high = low > -UNBOUNDED_MAGNITUDE, high < UNBOUNDED_MAGNITUDE
    is_bounded = has_low & has_high
    radius = np.maximum(1, np.abs(np.clip(0, low, high)) / 100)  # a radius of 1 at a large bound would round to 0
    center = np.clip(0, low + radius, high - radius)
    low, high = np.where(is_bounded, low, center - radius), np.where(is_bounded, high, center + radius)
    dtype: Any = space.dtype
    return is_bounded.ravel(), np.asarray((high + low) / 2, dtype), np.asarray((high - low) / 2, dtype)


def _describe_layout(space: Any) -> str:
    if isinstance(space, Dict | Tuple):
        return str([(key, _describe_layout(subspace)) for key, subspace in get_subspaces(space)])
    if isinstance(space, MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()}, start={space.start.tolist()})"
    return (
        f"Discrete({space.n}, start={space.start})"
        if isinstance(space, Discrete)
        else f"{type(space).__name__}{space.shape}"
    )


def _to_dict(space: Any) -> dict[str, Any]:
    if isinstance(space, Box):
        return {"low": space.low, "high": space.high, "dtype": str(space.dtype)}
    if isinstance(space, Discrete):
        return {"n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, MultiDiscrete):
        return {"nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}
    if isinstance(space, MultiBinary):
        return {"binary_shape": space.n}
    parts = [[key, _to_dict(subspace)] for key, subspace in get_subspaces(space)]
    return {"parts": parts, "is_tuple": isinstance(space, Tuple)}


def _from_dict(stored: Mapping[str, Any]) -> Space[Any]:
    if "parts" in stored:
        parts = [(key, _from_dict(subspace)) for key, subspace in stored["parts"]]
        return Tuple(subspace for _, subspace in parts) if stored.get("is_tuple") else Dict(parts)
    if "binary_shape" in stored:
        return MultiBinary(stored["binary_shape"])
    dtype = np.dtype(stored["dtype"]).type
    if "n" in stored:
        return Discrete(stored["n"], start=stored["start"], dtype=dtype)
    if "nvec" in stored:
        return MultiDiscrete(stored["nvec"], start=stored["start"], dtype=dtype)
    return Box(np.asarray(stored["low"]), np.asarray(stored["high"]), dtype=dtype)
