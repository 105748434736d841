"""The report's tables, as rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dac.report.groups import Group, get_natural_key
from dac.report.statistics import estimate_mean

type Row = dict[str, Any]

TRAINING_SCORES = "final_return", "mean_return", "final_length", "mean_length"


def make_return_rows(groups: Sequence[Group]) -> list[Row]:
    """n counts the runs that have an episode of the task."""
    return [
        _get_row_labels(group, task)
        | {"n": len(group.get_scores("final_return", task))}
        | {name: estimate_mean(group.get_scores(name, task)) for name in group.first.scores if name in TRAINING_SCORES}
        for group, task in _get_group_tasks(groups)
    ]


def make_score_rows(groups: Sequence[Group], names: Sequence[str]) -> list[Row]:
    """Return a row for each group and task that has any of the scores `names`, which only some runs have."""
    rows = []
    for group, task in _get_group_tasks(groups):
        if scores := {name: values for name in names if len(values := group.get_scores(name, task))}:
            estimates = {name: estimate_mean(values) for name, values in scores.items()}
            rows.append(_get_row_labels(group, task) | {"n": max(map(len, scores.values()))} | estimates)
    return rows


def make_option_rows(groups: Sequence[Group]) -> list[Row]:
    """Option indices are not comparable across runs, so each run's shares are sorted before they are averaged."""
    rows = []
    for group, task in _get_group_tasks(groups):
        if summaries := [summary for run in group.runs if run.options and (summary := run.options[task])]:
            shares = np.sort([summary["share"] for summary in summaries])[:, ::-1]
            rows.append(
                _get_row_labels(group, task)
                | {
                    "n": len(summaries),
                    "duration": estimate_mean([summary["duration"] for summary in summaries]),
                    "largest_share": estimate_mean(shares[:, 0]),
                    "ranked_shares": shares.mean(0).tolist(),
                }
            )
    return rows


def make_time_rows(groups: Sequence[Group]) -> list[Row]:
    return [
        {"problem": group.problem, "method": group.method, "n": len(group.runs)}
        | {"seconds": estimate_mean([run.seconds for run in group.runs])}
        for group in groups
    ]


def make_divergence_rows(groups: Sequence[Group]) -> list[Row]:
    return [
        {"problem": group.problem, "method": group.method, "n": len(counts)}
        | {"affected_runs": np.count_nonzero(counts), "diverged_episodes": sum(counts)}
        for group in groups
        if any(counts := [run.diverged_count for run in group.runs])
    ]


def make_overview(return_rows: Sequence[Row], time_rows: Sequence[Row]) -> list[list[Any]]:
    """Return a header, and those tables transposed so that each problem is a column, scored on its last task."""
    problems = list(dict.fromkeys(row["problem"] for row in time_rows))
    table = [["measure", "method", "n", *problems]]
    for measure, rows in ("final_return", return_rows), ("mean_return", return_rows), ("seconds", time_rows):
        methods: dict[str, dict[str, Row]] = defaultdict(dict)
        for row in rows:
            methods[row["method"]][row["problem"]] = row  # a later task replaces an earlier one
        for method in sorted(methods, key=get_natural_key):
            by_problem = methods[method]
            cells = [by_problem[problem][measure] if problem in by_problem else "" for problem in problems]
            run_counts = format_range(row["n"] for row in by_problem.values())
            table.append([measure.replace("_", " "), method, run_counts, *cells])
    return table


def format_range(counts: Iterable[int]) -> str:
    """Return "5" or "3 to 5"."""
    minimum, *larger = sorted(set(counts))
    return f"{minimum} to {larger[-1]}" if larger else str(minimum)


def _get_group_tasks(groups: Sequence[Group]) -> list[tuple[Group, int]]:
    problem_indices = {problem: index for index, problem in enumerate(dict.fromkeys(g.problem for g in groups))}
    pairs = [(group, task) for group in groups for task in range(len(group.first.tasks))]
    return sorted(pairs, key=lambda pair: (problem_indices[pair[0].problem], pair[1]))


def _get_row_labels(group: Group, task: int) -> Row:
    return {"problem": group.problem, "task": task, "env": group.first.tasks[task], "method": group.method}
