"""Learning curves and option usage, with one panel for each problem."""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dac.report.groups import Group, get_natural_key
from dac.report.results import BIN_COUNT
from dac.report.statistics import Array, estimate_mean
from dac.report.tables import Row, format_range
from dac.style import get_color, get_line_style

PANEL_SIZE = 3.3, 2.4  # inches
CURVE_LABELS = {
    "return": "Return",
    "success": "Success rate",
    "eval_return": "Evaluation return",
    "eval_success": "Evaluation success rate",
}


def plot_learning_curves(groups: Sequence[Group], name: str = "return") -> Figure:
    """Plot the mean of curve `name` over runs, with a 95% confidence band. A dashed line marks a change of task."""
    problems = {
        problem: list(problem_groups) for problem, problem_groups in groupby(groups, lambda group: group.problem)
    }
    methods = sorted({group.method for group in groups}, key=get_natural_key)
    counts: dict[str, set[int]] = {method: set() for method in methods}
    for group in groups:
        counts[group.method].add(sum(len(run.curves[name]) for run in group.runs))
    column_count = 2 if len(problems) == 4 else min(3, len(problems))
    width, row_count = max(5.0, PANEL_SIZE[0] * column_count), math.ceil(len(problems) / column_count)
    labels = [textwrap.fill(f"{method}, n = {format_range(counts[method])}", int(12 * width)) for method in methods]
    legend_column_count = max(1, min(len(labels), int(width / (0.6 + 0.075 * max(map(len, labels))))))
    legend_height = 0.2 * math.ceil(sum(label.count("\n") + 1 for label in labels) / legend_column_count)
    figure = Figure((width, PANEL_SIZE[1] * row_count + 0.2 + legend_height), layout="constrained")

    for number, (problem, problem_groups) in enumerate(problems.items(), start=1):
        axes, first = figure.add_subplot(row_count, column_count, number), problem_groups[0].first
        for group in problem_groups:
            _draw_curve(axes, group, name, methods.index(group.method))
        _limit_to_runs(axes, problem_groups, name)
        for boundary in first.budgets.cumsum()[:-1]:
            axes.axvline(boundary, color="#777777", linewidth=0.8, linestyle="--")
        axes.set_title(textwrap.fill(problem, int(14 * width / column_count), break_on_hyphens=False))
        axes.set_xlabel("Episodes" if first.is_linear else "Environment steps")
        axes.set_ylabel("Steps to the goal" if first.plots_length and name == "return" else CURVE_LABELS[name])
        axes.set_xlim(0, int(first.budgets.sum()))
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    handles = [Line2D([], [], color=get_color(i), linestyle=get_line_style(i)) for i in range(len(methods))]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_column_count)
    return figure


def _draw_curve(axes: Any, group: Group, name: str, style: int) -> None:
    curves, budgets = np.concatenate([run.curves[name] for run in group.runs]), group.first.budgets
    for task in range(curves.shape[1]):
        is_measured = ~np.isnan(curves[:, task]).all(axis=0)
        filled = np.array([interpolate_gaps(curve) for curve in curves[:, task] if not np.isnan(curve).all()])
        if is_measured.any():
            x = budgets[:task].sum() + (np.flatnonzero(is_measured) + 0.5) / BIN_COUNT * budgets[task]
            value, low, high = estimate_mean(filled[:, is_measured])
            axes.plot(
                x, value, color=get_color(style), linestyle=get_line_style(style), marker="." if len(x) == 1 else None
            )
            axes.fill_between(x, low, high, color=get_color(style), alpha=0.18, linewidth=0)


def _limit_to_runs(axes: Any, groups: Sequence[Group], name: str) -> None:
    """With two or three runs, a band can be many times wider than the data, which would flatten the curves."""
    values = np.concatenate([run.curves[name].ravel() for group in groups for run in group.runs])
    if len(values := values[~np.isnan(values)]) and (margin := 0.05 * np.ptp(values)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))


def interpolate_gaps(curve: Array) -> Array:
    """Interpolate linearly across the bins in which no episode of this run ended."""
    measured_indices = np.flatnonzero(~np.isnan(curve))
    return np.interp(np.arange(len(curve)), measured_indices, curve[measured_indices])


def plot_option_usage(rows: Sequence[Row]) -> Figure:
    """Plot each row's ranked shares of steps, and its mean option duration."""
    labels = [textwrap.fill(f"{row['env']}: {row['method']}, n = {row['n']}", 60) for row in rows]
    figure = Figure((8, 0.8 + 0.2 * sum(label.count("\n") + 1 for label in labels)), layout="constrained")
    shares, durations = figure.subplots(1, 2, sharey=True)
    y, max_option_count = np.arange(len(rows)), max(len(row["ranked_shares"]) for row in rows)
    ranked = np.array([np.pad(row["ranked_shares"], (0, max_option_count - len(row["ranked_shares"]))) for row in rows])
    for rank, widths in enumerate(ranked.T):
        shares.barh(y, widths, left=ranked[:, :rank].sum(axis=1), color=get_color(rank), height=0.7)
    shares.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="Share of steps, most used option first")
    shares.set_yticks(y, labels)
    shares.grid(False)
    value, low, high = np.array([row["duration"] for row in rows]).T
    durations.hlines(y, low.clip(min=1), high, color="black", linewidth=1)
    durations.plot(value, y, "o", color="black", markersize=3)
    durations.set(xscale="log", xlim=(1, max(10, 1.5 * np.nanmax([value, high]))), xlabel="Duration, in steps")
    durations.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    return figure
