"""Text maps of point mazes: `#` is a wall, `.` or a space is free, `S` is the start and `G` is the goal."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.envs.classic.layout_file import LayoutSource, read_layout_text
from dac.errors import UsageError

MAX_SIDE = 200  # cells
BUILT_IN_MAPS = {
    "point_maze-umaze": """
        #####
        #S..#
        ###.#
        #G..#
        #####
    """,
    "point_maze-medium": """
        ########
        #S..#..#
        ###.#.##
        #......#
        #.##.#.#
        #.#..#.#
        #...##G#
        ########
    """,
    "point_maze-large": """
        ############
        #S...#.....#
        #.##.#.#.#.#
        #......#...#
        #.####.###.#
        #..#.#.....#
        ##.#.#.#.###
        #..#...#..G#
        ############
    """,
    "point_maze-giant": """
        ################
        #S.....#.......#
        #.####.#.#####.#
        #.#....#.#...#.#
        #.#.####.#.#.#.#
        #.#......#.#...#
        #.########.###.#
        #....#.....#...#
        ####.#.#####.###
        #....#.....#..G#
        ################
    """,
}


@dataclass(frozen=True)
class MazeLayout:
    """A cell is a unit square, with index (x, y): its column and its row. Everything outside the map is a wall."""

    is_free: NDArray[np.bool_]  # [columns, rows]
    start: tuple[int, int]
    goal: tuple[int, int]

    def compute_distances(self, origin: Any) -> NDArray[np.int64]:
        """Return the length of the shortest path from the cell `origin` to each cell, or -1 where there is none."""
        distances, unvisited = np.full(self.is_free.shape, -1), set(map(tuple, np.argwhere(self.is_free).tolist()))
        frontier, distance = {(int(origin[0]), int(origin[1]))}, 0
        while frontier:
            distances[*zip(*frontier, strict=True)] = distance
            unvisited -= frontier
            neighbours = {cell for x, y in frontier for cell in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1))}
            frontier, distance = neighbours & unvisited, distance + 1
        return distances


def read_maze_layout(source: LayoutSource) -> MazeLayout:
    """Parse `source`, which is a file's path, or its text if it contains a newline."""
    text, name = read_layout_text(source)
    lines = [line.rstrip() for line in textwrap.dedent("\n".join(text.removeprefix("\ufeff").splitlines())).split("\n")]
    for number, line in enumerate(lines, start=1):
        if unknown := [character for character in line if character not in "#. SG"]:
            raise UsageError(f"{name}, line {number}: {unknown[0]!r} is not one of '#', '.', ' ', 'S' and 'G'")
    rows = "\n".join(lines).strip("\n").split("\n")
    width = max(map(len, rows))
    if max(width, len(rows)) > MAX_SIDE:
        raise UsageError(f"{name} has {width} x {len(rows)} cells, and the limit is {MAX_SIDE} a side")
    cells = np.array([list(row.ljust(width, "#")) for row in rows], str).T
    for mark in "SG":
        if (count := np.count_nonzero(cells == mark)) != 1:
            raise UsageError(f"{name} must have exactly one {mark}, and has {count}")
    start, goal = (tuple(np.argwhere(cells == mark)[0].tolist()) for mark in "SG")
    layout = MazeLayout(cells != "#", start, goal)
    if layout.compute_distances(start)[goal] < 0:
        raise UsageError(f"{name} has no path from S to G")
    return layout
