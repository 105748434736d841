"""The figure of `dac inspect`: a column for each option, and one for the whole agent."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dac.inference.policy import Policy
from dac.inspection.plane import Plane
from dac.inspection.trajectories import EPISODES_PER_OPTION, Recording, Trajectories
from dac.style import COLORS, PAPER_STYLE, get_color

PANEL_WIDTH, MARGIN = 2.2, 0.75  # inches
MAX_STATE_COUNT = 20_000
WALL_COLOR, FLOOR_COLOR = "#464646", "#f2f2f2"
PANEL_SPACING = {"right": 0.99, "wspace": 0.06, "hspace": 0.16}
ROWS = {  # of `Policy.inspect`: the title and the colour map
    "eigenfunctions": ("Eigenfunction", "RdBu_r"),
    "master": ("Master's probability", "Purples"),
    "termination": ("Termination", "Oranges"),
    "q_values": ("Value", "viridis"),
    "state_values": ("Value", "viridis"),
}


def render_options(
    policy: Policy, recording: Recording, plane: Plane, formats: list[str], visited: NDArray[Any] | None = None
) -> list[bytes]:
    """Return the figure in each of `formats`. `visited` [batch, size] adds a panel of state coverage."""
    with matplotlib.rc_context(PAPER_STYLE | {"axes.grid": False, "savefig.dpi": 110}):
        figure, images = _plot_options(policy, recording, plane, visited), []
        for image_format in formats:
            figure.savefig(buffer := io.BytesIO(), format=image_format)
            images.append(buffer.getvalue())
    return images


def _plot_options(policy: Policy, recording: Recording, plane: Plane, visited: NDArray[Any] | None) -> Figure:
    """A bin shows the mean over its states: those of the floor plan, or else all that were recorded or `visited`."""
    forced_states, free_states = (part.states[part.is_running] for part in (recording.forced, recording.free))
    states = np.concatenate([forced_states, free_states, *([] if visited is None else [visited])])
    canvas = Canvas(plane, plane.compute_bin_edges(states))
    states = plane.floor_plan.states if plane.floor_plan else states[:: 1 + len(states) // MAX_STATE_COUNT]
    outputs, options = policy.inspect_states(states), recording.options
    names = [name for name in ROWS if name in outputs]
    figure, panels = canvas.make_figure(len(names) + 1, len(options) + (1 if visited is None else 2))

    for row, name in zip(panels, names, strict=False):
        title, color_map = ROWS[name]
        images = canvas.average_bins(states, outputs[name][:, options])
        norm = Normalize(np.nanmin(images), np.nanmax(images))
        for axes, image in zip(row, images, strict=False):
            mappable = canvas.draw_image(axes, image, color_map, norm)
        for axes in row[len(options) :]:
            axes.set_axis_off()
        figure.colorbar(mappable, row[len(options)].inset_axes((0, 0.05, 0.06, 0.9)), label=title)

    for index, option in enumerate(options):
        panels[0, index].set_title(f"Option {option}", color=get_color(option))
        envs = slice(EPISODES_PER_OPTION * index, EPISODES_PER_OPTION * (index + 1))
        canvas.draw_paths(panels[-1, index], Trajectories._make(array[:, envs] for array in recording.forced))
    canvas.draw_paths(panels[-1, len(options)], recording.free)
    panels[-1, len(options)].set_title("The agent's own choices")
    if visited is not None:
        counts = canvas.sum_bins(visited)
        canvas.draw_image(panels[-1, -1], np.where(counts > 0, counts, np.nan), "YlGnBu", LogNorm(0.3, counts.max()))
        panels[-1, -1].set_title("States visited in training")
    return figure


class Canvas:
    """Draws on `plane`, whose axes are divided into bins at `edges`."""

    def __init__(self, plane: Plane, edges: list[NDArray[Any]]) -> None:
        self._plane, self._edges = plane, edges
        (left, right), (bottom, top) = (axis_edges[[0, -1]] for axis_edges in edges)
        self._extent = left, right, bottom, top

    def make_figure(self, row_count: int, column_count: int) -> tuple[Figure, Any]:
        """The layout is fixed, since a computed one would take most of the time."""
        plan = self._plane.floor_plan
        panel_height = PANEL_WIDTH * (np.clip(plan.size[1] / plan.size[0], 0.5, 1.5) if plan else 0.85)
        width, height = PANEL_WIDTH * column_count + MARGIN, (panel_height + 0.2) * row_count + MARGIN
        margins = {"left": 0.9 * MARGIN / width, "bottom": 0.6 * MARGIN / height, "top": 1 - 0.4 * MARGIN / height}
        figure = Figure((width, height))
        panels = figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=margins | PANEL_SPACING)
        for axes in panels.flat:
            if plan or axes is not panels[-1, 0]:
                axes.set(xticks=[], yticks=[])
        if not plan:
            x_name, y_name = self._plane.labels
            panels[-1, 0].set(xlabel=x_name, ylabel=y_name)
        return figure, panels

    def sum_bins(self, states: NDArray[Any], weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return [rows, columns]: the number of `states` in each bin, or the sum of their `weights`."""
        return np.histogramdd(self._plane.project_states(states), self._edges, weights=weights)[0].T

    def average_bins(self, states: NDArray[Any], columns: NDArray[Any]) -> list[NDArray[Any]]:
        """Return an image for each of `columns` [states, count]: its mean in each bin, or NaN in an empty one."""
        counts = self.sum_bins(states)
        with np.errstate(invalid="ignore"):
            return [self.sum_bins(states, column) / counts for column in columns.T]

    def draw_image(self, axes: Any, image: NDArray[Any], color_map: str, norm: Normalize) -> Any:
        self._draw_background(axes)
        return self._show_bins(axes, image, cmap=color_map, norm=norm)

    def draw_paths(self, axes: Any, trajectories: Trajectories) -> None:
        """Each step has its option's colour. A circle marks each episode's first state, and a dot its last."""
        self._draw_background(axes)
        points, is_drawn = self._plane.project_states(trajectories.states), trajectories.is_running[1:]
        segments: Any = np.stack([points[:-1], points[1:]], axis=2)[is_drawn]
        colors = to_rgba_array(COLORS)[trajectories.options[:-1][is_drawn] % len(COLORS)]
        axes.add_collection(LineCollection(segments, colors=colors, linewidths=0.8, rasterized=True), autolim=False)
        last_points = points[trajectories.is_running.sum(0) - 1, np.arange(points.shape[1])]
        axes.plot(*points[0].T, "ko", markersize=4, markerfacecolor="white")
        axes.plot(*last_points.T, "ko", markersize=3)

    def _draw_background(self, axes: Any) -> None:
        plan = self._plane.floor_plan
        is_free = self.sum_bins(plan.states) > 0 if plan else np.ones((1, 1))
        self._show_bins(axes, is_free, cmap=ListedColormap([WALL_COLOR, FLOOR_COLOR]), norm=Normalize(0, 1))

    def _show_bins(self, axes: Any, image: NDArray[Any], **style: Any) -> Any:
        has_plan = self._plane.floor_plan is not None
        style |= {"origin": "lower", "aspect": "equal" if has_plan else "auto", "interpolation": "nearest"}
        mappable = axes.imshow(image, extent=self._extent, **style)
        axes.set(xlim=self._extent[:2], ylim=self._extent[2:][:: -1 if has_plan else 1])
        return mappable
