"""Pinball layout files: `ball R`, `target X Y R`, `start X Y [X Y ...]` and `polygon X Y X Y ...`."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
lazy from matplotlib.path import Path as PolygonPath

from dac.envs.classic.layout_file import LayoutSource, read_layout_text
from dac.errors import UsageError, make_unknown_name_error

DEFAULT_LAYOUT = Path(__file__).parents[1] / "pinball_islands.cfg"
MAX_EDGES = 5000
GRID_SIZE = 100
Array = NDArray[np.float64]

_ARGUMENT_RULES = {
    "ball": ("one radius", lambda count: count == 1),
    "target": ("X Y and a radius", lambda count: count == 3),
    "start": ("one or more X Y pairs", lambda count: count >= 2 and count % 2 == 0),
    "polygon": ("three or more X Y pairs", lambda count: count >= 6 and count % 2 == 0),
}


@dataclass(frozen=True)
class Layout:
    radius: float
    targets: Array  # [targets, 3]: the first goals, in order
    starts: Array  # [starts, 2]
    polygons: list[Array]  # each [corners, 2]

    @cached_property
    def edges(self) -> Array:
        """[edges, 4]: one end, and the vector to the other."""
        edges = np.concatenate([np.empty((0, 4)), *(np.hstack([p, np.roll(p, -1, 0) - p]) for p in self.polygons)])
        return edges[edges[:, 2:].any(axis=1)]

    def is_in_obstacle(self, points: Array) -> NDArray[np.bool_]:
        """Return whether each point [points, 2] is inside an obstacle."""
        return np.any(
            [np.zeros(len(points), bool), *(PolygonPath(p).contains_points(points) for p in self.polygons)], 0
        )

    def compute_clearance(self, points: Array) -> Array:
        """Return each point's distance to the nearest edge."""
        nearest = np.full(len(points), np.inf)
        for corner, direction in zip(self.edges[:, :2], self.edges[:, 2:], strict=True):
            fraction = ((points - corner) @ direction / (direction @ direction)).clip(0, 1)
            nearest = np.minimum(nearest, np.hypot(*(points - corner - fraction[:, None] * direction).T))
        return nearest

    @cached_property
    def reachable_points(self) -> Array:
        """The grid points [points, 2] that are connected to the first start."""
        grid = (np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T + 0.5) / GRID_SIZE
        free = ~self.is_in_obstacle(grid) & (self.compute_clearance(grid) > self.radius)
        regions = ndimage.label(free.reshape(GRID_SIZE, GRID_SIZE))[0].ravel()
        return grid[regions == regions[np.where(free, np.hypot(*(grid - self.starts[0]).T), np.inf).argmin()]]


def read_layout(source: LayoutSource = DEFAULT_LAYOUT) -> Layout:
    """Parse `source`, which is a file's path, or its text if it contains a newline."""
    text, path = read_layout_text(source)
    entries: dict[str, dict[int, list[float]]] = {keyword: {} for keyword in _ARGUMENT_RULES}
    for number, line in enumerate(text.split("\n"), start=1):
        if tokens := line.partition("#")[0].split():
            try:
                keyword, values = _parse_line(tokens)
                if keyword == "ball" and entries["ball"]:
                    raise UsageError("the ball was already given")
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
            entries[keyword][number] = values
    for keyword in "ball", "target", "start":
        if not entries[keyword]:
            raise UsageError(f"{path} has no '{keyword}' line")

    points = {k: {line: np.reshape(v, (-1, 2)) for line, v in entries[k].items()} for k in ("start", "polygon")}
    ((radius,),) = entries["ball"].values()
    starts = np.concatenate(list(points["start"].values()))
    layout = Layout(radius, np.array(list(entries["target"].values())), starts, list(points["polygon"].values()))
    if max(len(layout.edges), len(starts)) > MAX_EDGES:
        raise UsageError(f"{path} has more than {MAX_EDGES:,} edges or starts")
    lines = [line for line, pairs in points["start"].items() for _ in pairs]
    if (blocked := layout.is_in_obstacle(starts) | (layout.compute_clearance(starts) == 0)).any():
        raise UsageError(f"{path}, line {lines[blocked.argmax()]}: the start is inside an obstacle")
    return layout


def _parse_line(tokens: list[str]) -> tuple[str, list[float]]:
    keyword = tokens[0].lower()
    if not keyword.isprintable():
        raise UsageError("this is not UTF-8 text; save the file as UTF-8")
    if keyword not in _ARGUMENT_RULES:
        raise make_unknown_name_error("keyword", tokens[0][:30], _ARGUMENT_RULES)
    values = [_parse_number(token) for token in tokens[1:]]
    expected, is_valid_count = _ARGUMENT_RULES[keyword]
    if not is_valid_count(len(values)):
        raise UsageError(f"'{keyword}' takes {expected}, and has {len(values)} numbers")
    if keyword in ("ball", "target") and not 0 < values[-1] < 1:
        raise UsageError(f"the radius {values[-1]:g} is not between 0 and 1")
    if keyword != "polygon" and not all(0 <= value <= 1 for value in values):
        raise UsageError(f"the {keyword} is outside the unit square")
    return keyword, values


def _parse_number(token: str) -> float:
    try:
        if math.isfinite(value := float(token)):
            return value
    except ValueError:
        pass
    raise UsageError(f"{token[:30]!r} is not a number such as 0.25")
