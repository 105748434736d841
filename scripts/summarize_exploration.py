"""Print the table of `sweep=exploration`, and draw the giant maze.

python scripts/summarize_exploration.py RUNS giant_maze.png
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tabulate import tabulate

import dac
from dac.data.progress import NEURAL_COLUMNS, SUCCESS_COLUMN
from dac.envs.task import Task
from dac.inspection.figure import Canvas
from dac.inspection.plane import Plane
from dac.inspection.trajectories import record_options
from dac.run.episode_table import read_episode_table
from dac.style import PAPER_STYLE, get_color

METHODS = "Eigenoptions", "Flat SAC, repeated actions", "Flat SAC"
MIN_SUCCESS_RATE, STEPS_PER_GOAL = 0.9, 200_000
GIANT_MAZE = "point_maze-giant"


def read_curve(run: dac.Run) -> Any:
    """Return [evaluations, (step, mean return, success rate)]."""
    table, _ = read_episode_table(run.evaluations_file, (*NEURAL_COLUMNS, SUCCESS_COLUMN))
    rows = np.column_stack([table[column] for column in ("step", "return", SUCCESS_COLUMN)])
    return np.array([rows[table["step"] == step].mean(0) for step in np.unique(table["step"])])


def count_steps_to_solve(curve: Any, start: float, end: float) -> float:
    """Return the steps from `start` to the first evaluation that succeeds, or infinity if none before `end` does."""
    steps = curve[(curve[:, 2] >= MIN_SUCCESS_RATE) & (curve[:, 0] > start + 1000) & (curve[:, 0] < end), 0]
    return steps.min(initial=np.inf) - start


def format_steps(steps: float) -> str:
    return "never" if np.isinf(steps) else f"{steps / 1000:.0f}k"


def summarize_runs(runs: list[dac.Run]) -> str:
    curves = list(map(read_curve, runs))
    if not curves:
        return "not run"
    if np.isnan(curves[0][0, 2]):
        return ", ".join(f"{curve[-1, 1]:.0f}" for curve in curves)
    solved = f"{sum(curve[-1, 2] >= MIN_SUCCESS_RATE for curve in curves)} of {len(curves)}"
    if "episodes_per_goal" in runs[0].settings["env_kwargs"]:
        starts = STEPS_PER_GOAL, 2 * STEPS_PER_GOAL
        steps = [count_steps_to_solve(curve, start, start + STEPS_PER_GOAL) for curve in curves for start in starts]
        mean_steps, recovery_count = np.minimum(steps, STEPS_PER_GOAL).mean(), np.isfinite(steps).sum()
        return f"{solved}; {format_steps(mean_steps)}, with {recovery_count} of {len(steps)} moves recovered"
    return f"{solved}; {format_steps(np.median([count_steps_to_solve(curve, 0, np.inf) for curve in curves]))}"


def draw_giant_maze(runs_by_method: dict[str, list[dac.Run]], path: str) -> None:
    """The first seed's eigenfunction and paths, and each method's mean evaluation success."""
    policy = dac.load(runs_by_method[METHODS[0]][0])
    recording = record_options(policy, Task(GIANT_MAZE), [0, 1, 2], 500, seed=0)
    plan: Any = recording.floor_plan
    plane = Plane(policy.spaces, None, plan)
    canvas, figure = Canvas(plane, plane.compute_bin_edges(plan.states)), Figure((10, 2.5), layout="constrained")
    function_axes, path_axes, curve_axes = figure.subplots(1, 3)
    values = policy.inspect(plan.states)["eigenfunctions"][:, :1]
    canvas.draw_image(function_axes, canvas.average_bins(plan.states, values)[0], "RdBu_r", Normalize(-2, 2))
    canvas.draw_paths(path_axes, recording.forced)
    function_axes.set(title="The learned eigenfunction", xticks=[], yticks=[])
    path_axes.set(title="Both eigenoptions, and a task option (green)", xticks=[], yticks=[])
    for method, color, style in zip(METHODS, map(get_color, (2, 3, 6)), ("-", "-", ":"), strict=True):
        if runs := runs_by_method[method]:
            steps, _, success = np.mean(list(map(read_curve, runs)), axis=0).T
            curve_axes.plot(steps, success, style, color=color, label=f"{method}, n = {len(runs)}")
    curve_axes.set(title="Evaluation success rate", xlabel="Environment steps")
    curve_axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    curve_axes.legend(loc="lower right", bbox_to_anchor=(1, 0.08), fontsize=7)
    figure.savefig(path)


if __name__ == "__main__":
    directory, image_path = sys.argv[1:] or sys.exit(__doc__)
    runs: dict[str, dict[str, list[dac.Run]]] = defaultdict(lambda: {method: [] for method in METHODS})
    found = (dac.Run(path.parent) for path in Path(directory).rglob("evaluations.csv"))
    for run in sorted((run for run in found if run.status == "finished"), key=lambda run: run.settings["seed"]):
        settings = run.settings
        method = 0 if settings["intrinsic"]["name"] == "eigen" else 1 + (settings["exploration"]["name"] == "none")
        task = settings["env"] + (", moving goal" if "episodes_per_goal" in settings["env_kwargs"] else "")
        runs[task][METHODS[method]].append(run)
    rows = [[task, *map(summarize_runs, by_method.values())] for task, by_method in sorted(runs.items())]
    print(tabulate(rows, ["", *METHODS], "github", disable_numparse=True))
    with matplotlib.rc_context(PAPER_STYLE | {"axes.grid": False}):
        draw_giant_maze(runs[GIANT_MAZE], image_path)
