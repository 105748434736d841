"""Reads the learning curve and the scores of one finished run directory."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.config.record import RunRecord
from dac.data.boundaries import TaskBoundaries
from dac.data.progress import LINEAR_COLUMNS, NEURAL_COLUMNS, SUCCESS_COLUMN, EpisodeTable
from dac.envs.names import get_short_name
from dac.errors import UsageError
from dac.report.statistics import Array
from dac.run.directory import Run
from dac.run.episode_table import read_episode_table

BIN_COUNT = 40  # the points of a learning curve in each task
MEAN_TOLERANCE = 1e-6  # relative; a spreadsheet keeps about ten digits


@dataclass(frozen=True)
class RunResults:
    """One run, or all runs of a linear agent's job. NaN marks a value that no episode measured."""

    directory: Path
    record: RunRecord | None  # None for another library's run
    tasks: tuple[str, ...]
    budgets: NDArray[np.int64]  # of each task: steps, or episodes for a linear agent
    is_linear: bool
    # Each [runs, tasks, BIN_COUNT]. "return" is the mean length if `plots_length`.
    curves: dict[str, Array]  # "return", "success", "eval_return" and "eval_success"
    scores: dict[str, Array]  # each [runs, tasks]
    return_range: tuple[float, float]  # of the last task's episodes
    options: list[dict[str, Any] | None] | None
    seconds: float
    diverged_count: int
    notes: list[str]

    @property
    def plots_length(self) -> bool:
        return _has_constant_return(self.tasks)


def read_results(run: Run) -> RunResults:
    """Raises UsageError if the run is unfinished, or if its files disagree."""
    if (status := run.status) != "finished":
        raise UsageError(f"its status is '{status}'")
    summary, record = run.summary, run.read_record()
    tasks, is_linear = tuple(task["env"] for task in summary["tasks"]), "runs" in summary
    table, _ = read_episode_table(
        run.episodes_file, (*(LINEAR_COLUMNS if is_linear else NEURAL_COLUMNS), SUCCESS_COLUMN)
    )
    _check_complete(run, table, summary)
    if is_linear:
        budgets = np.full(len(tasks), (int(table["episode"].max()) + 1) // len(tasks))
        positions = table["episode"] + 1
        is_final = 10 * (positions - table["task"] * budgets[0]) > 9 * budgets[0]
    else:
        budgets = np.array([task.steps for task in record.tasks])
        positions, is_final = _locate_neural_episodes(table, record.settings, budgets.tolist(), summary["tasks"])
    shape = summary.get("runs", 1), len(tasks)
    notes = [] if is_linear else _fill_empty_final_windows(table, positions, is_final, tasks)
    scores, curves = EpisodeMeans(table, shape, positions, budgets).summarize(is_final, tasks, has_lengths=is_linear)
    evaluations = _read_evaluations(run, len(tasks))
    evaluation = EpisodeMeans(evaluations, shape, evaluations["step"], budgets)
    last_steps = [evaluations["step"][evaluations["task"] == task].max(initial=0) for task in range(len(tasks))]
    for column in "return", "success":
        scores[f"eval_{column}"] = evaluation.compute_scores(column, np.isin(evaluations["step"], last_steps))
        curves[f"eval_{column}"] = evaluation.compute_curve(column)
    last_returns = table["return"][table["task"] == len(tasks) - 1]
    return_range = last_returns.min(initial=np.inf), last_returns.max(initial=-np.inf)
    details = summary.get("options"), summary["seconds"], summary.get("diverged", 0), notes
    return RunResults(run.directory, record, tasks, budgets, is_linear, curves, scores, return_range, *details)


class EpisodeMeans:
    """Averages the episodes of `table` by run and task, given their `positions` in the run and each task's budget."""

    def __init__(self, table: EpisodeTable, shape: tuple[int, int], positions: Array, budgets: Any) -> None:
        tasks = table["task"].astype(int)
        self._shape, self._cells = shape, (table.get("run", 0) * shape[1] + table["task"]).astype(int)
        self._bins = (
            ((positions - 1 - (budgets.cumsum() - budgets)[tasks]) * BIN_COUNT // budgets[tasks])
            .clip(0, BIN_COUNT - 1)
            .astype(int)
        )
        # In a task that reports success at all, an episode without a value has failed.
        is_reported = np.isin(self._cells, self._cells[~np.isnan(table[SUCCESS_COLUMN])])
        self._table = table | {SUCCESS_COLUMN: np.where(is_reported, table[SUCCESS_COLUMN] > 0, np.nan)}

    def summarize(self, is_final: Any, tasks: tuple[str, ...], has_lengths: bool = False) -> tuple[Any, Any]:
        """Return the scores and the curves of training episodes."""
        scores, plots_length = {}, _has_constant_return(tasks)
        for column in "return", "success", *(["length"] if has_lengths or plots_length else []):
            scores[f"final_{column}"] = self.compute_scores(column, is_final)
            scores[f"mean_{column}"] = self.compute_scores(column)
        curves = {"return": "length" if plots_length else "return", "success": "success"}
        return scores, {name: self.compute_curve(column) for name, column in curves.items()}

    def compute_scores(self, column: str, mask: Any = slice(None)) -> Array:
        return self._compute_means(self._cells[mask], self._table[column][mask], self._shape)

    def compute_curve(self, column: str) -> Array:
        return self._compute_means(self._cells * BIN_COUNT + self._bins, self._table[column], (*self._shape, BIN_COUNT))

    @staticmethod
    def _compute_means(indices: Any, values: Array, shape: tuple[int, ...]) -> Array:
        with np.errstate(invalid="ignore"):
            sums, counts = (np.bincount(indices, weights, math.prod(shape)) for weights in (values, None))
            return (sums / counts).reshape(shape)


def _read_evaluations(run: Run, task_count: int) -> EpisodeTable:
    columns = (*NEURAL_COLUMNS, SUCCESS_COLUMN)
    if not run.evaluations_file.exists():
        return dict.fromkeys(columns, np.empty(0))
    table, _ = read_episode_table(run.evaluations_file, columns)
    if not np.isin(table["task"], range(task_count)).all():
        raise UsageError(f"{run.evaluations_file} has a task index that this run does not have")
    return table


def _has_constant_return(tasks: tuple[str, ...]) -> bool:
    """In four-rooms nearly every episode returns 1, so agents differ only in its length."""
    return get_short_name(tasks[0]) == "four_rooms"


def _check_complete(run: Run, table: EpisodeTable, summary: dict[str, Any]) -> None:
    """Compare episodes.csv with summary.json, which in format 1 has means but no counts."""
    if "runs" in summary and table["length"].sum() != summary["steps"]:
        raise UsageError(f"{run.episodes_file} has {table['length'].sum():,.0f} steps, not {summary['steps']:,}")
    for index, task in enumerate(summary["tasks"]):
        returns = table["return"][table["task"] == index]
        if len(returns) != task.get("episodes", len(returns)):
            raise UsageError(f"{run.episodes_file} has {len(returns)} episodes of task {index}, not {task['episodes']}")
        expected = task["mean_return"]
        if (expected is None) != (len(returns) == 0) or (
            len(returns) and not abs(returns.mean() - expected) <= MEAN_TOLERANCE * np.abs(returns).max()
        ):
            raise UsageError(
                f"{run.episodes_file} is truncated or edited: task {index}'s mean differs from the summary"
            )


def _locate_neural_episodes(
    table: EpisodeTable, settings: dict[str, Any], budgets: list[int], task_summaries: list[dict[str, Any]]
) -> tuple[Array, Any]:
    """Return the step that locates each episode, and whether it is final, by the rule of `EpisodeLog`."""
    steps_per_env = settings["algo"].get("train_freq", settings["algo"]["n_steps"]) * settings["action_repeat"]
    boundaries = TaskBoundaries(budgets, settings["num_envs"], steps_per_env)
    is_located_by_start = np.zeros(len(table["step"]), bool)
    for index, task in enumerate(task_summaries):
        lengths = table["length"][is_in_task := table["task"] == index]
        # Format 1 did not finish a task's last episodes, and selected final ones by their end.
        is_located_by_start[is_in_task] = "episodes" in task and len(lengths) and np.ptp(lengths) > 0
    steps = np.where(is_located_by_start, boundaries.get_start_steps(table) + 1, table["step"])
    is_final = np.where(is_located_by_start, *boundaries.select_final(table))
    for index, task in enumerate(task_summaries):
        if task["final_return"] is not None and not is_final[table["task"] == index].any():
            raise UsageError(f"its episodes.csv is truncated: it lacks the last tenth of task {index}")
    return steps, is_final


def _fill_empty_final_windows(
    table: EpisodeTable, positions: Array, is_final: Any, tasks: tuple[str, ...]
) -> list[str]:
    """Mark a task's last episode as final if no other is, since omitting the run would favour short episodes."""
    notes = []
    for index, name in enumerate(tasks):
        if not len(rows := np.flatnonzero(table["task"] == index)):
            notes.append(f"it has no counted episode of {name}, so that task's returns omit it")
        elif not is_final[rows].any():
            is_final[rows[positions[rows] == positions[rows].max()]] = True
            notes.append(f"it has no episode in the last tenth of {name}, so its final return is its last episode's")
    return notes
