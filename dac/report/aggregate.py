"""Compares methods across problems by their normalised returns on each last task, as rliable does."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dac.report.figures import interpolate_gaps
from dac.report.groups import Group
from dac.report.normalization import get_return_scale
from dac.report.results import BIN_COUNT
from dac.report.statistics import (
    Array,
    compute_performance_profile,
    estimate_improvement_probability,
    estimate_interquartile_mean,
)
from dac.report.tables import Row
from dac.style import get_color, get_line_style

MAX_COMPARED_METHODS = 16  # in pairs, and in the figure


class Aggregate:
    """The methods that have several problems, on the problems that all of them have. It requires two such problems."""

    def __init__(self, groups: Sequence[Group]) -> None:
        methods: dict[str, dict[str, Group]] = defaultdict(dict)
        for group in groups:
            if len(group.get_scores("final_return", -1)):
                methods[group.method][group.problem] = group
        methods = {method: by_problem for method, by_problem in methods.items() if len(by_problem) > 1}
        problems = sorted(set.intersection(*map(set, methods.values()))) if methods else []
        self._methods, problems = (methods, problems) if len(problems) > 1 else ({}, [])
        self._scales = {problem: get_return_scale([g for g in groups if g.problem == problem]) for problem in problems}
        self.is_comparable = 0 < len(self._methods) <= MAX_COMPARED_METHODS

    def make_tables(self) -> dict[str, list[Row]]:
        iqm_rows = [
            {"method": method, "problems": len(self._scales), "n": sum(map(len, self._get_scores(method)))}
            | {
                f"iqm_{name}": estimate_interquartile_mean(self._get_scores(method, name))
                for name in ("final_return", "mean_return")
            }
            for method in self._methods
        ]
        improvement_rows = [
            {"method": method, "other": other}
            | {"probability": estimate_improvement_probability(self._get_scores(method), self._get_scores(other))}
            for method, other in combinations(self._methods if self.is_comparable else (), 2)
        ]
        scale_rows = [{"problem": problem} | scale._asdict() for problem, scale in self._scales.items()]
        return {"iqm": iqm_rows, "iqm_scales": scale_rows, "improvement": improvement_rows}

    def plot(self) -> Figure:
        """Plot each method's interquartile mean over the last task, and its final returns' performance profile."""
        figure = Figure((7, 2.7 + 0.2 * len(self._methods)), layout="constrained")
        curve_axes, profile_axes = figure.subplots(1, 2)
        pooled = np.concatenate([scores for method in self._methods for scores in self._get_scores(method)])
        thresholds = np.linspace(min(0, pooled.min()), max(1, pooled.max()), 400)
        for index, method in enumerate(self._methods):
            style: dict[str, Any] = {"color": get_color(index), "linestyle": get_line_style(index)}
            profile = compute_performance_profile(self._get_scores(method), thresholds)
            profile_axes.plot(thresholds, profile, **style)
            if curves := self._get_curves(method):
                estimates = [estimate_interquartile_mean([c[:, i] for c in curves]) for i in range(BIN_COUNT)]
                (value, low, high), x = np.transpose(estimates), (np.arange(BIN_COUNT) + 0.5) / BIN_COUNT
                curve_axes.plot(x, value, **style)
                curve_axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
        curve_axes.set(xlim=(0, 1), xlabel="Fraction of the last task", ylabel="IQM of normalised return")
        profile_axes.set(xlabel="Normalised final return", ylabel="Fraction of runs above it")
        figure.legend(list(profile_axes.lines), list(self._methods), loc="outside lower center")
        return figure

    def _get_scores(self, method: str, name: str = "final_return") -> list[Array]:
        return [self._normalize(p, self._methods[method][p].get_scores(name, -1)) for p in self._scales]

    def _get_curves(self, method: str) -> list[Array]:
        """Return [runs, BIN_COUNT] for each problem, or nothing if some problem's curves are episode lengths."""
        curves = []
        for problem in self._scales:
            if (group := self._methods[method][problem]).first.plots_length:
                return []
            rows = np.concatenate([run.curves["return"][:, -1] for run in group.runs])
            filled = [interpolate_gaps(row) for row in rows if not np.isnan(row).all()]
            curves.append(self._normalize(problem, np.array(filled)))
        return curves

    def _normalize(self, problem: str, returns: Array) -> Array:
        low, high, _ = self._scales[problem]
        return (returns - low) / (high - low)
