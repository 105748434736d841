"""Writes episodes.csv and evaluations.csv, and computes the returns in summary.json."""

import csv
import io
import logging
import math
import os
import shutil
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from dac.data.progress import LINEAR_COLUMNS, NEURAL_COLUMNS, SUCCESS_COLUMN, EpisodeRow, EpisodeTable, Trainer
from dac.errors import UsageError
from dac.files import get_backup_path, write_atomically
from dac.run.episode_table import read_episode_table

INTEGER_COLUMNS = set(LINEAR_COLUMNS) - {"env", "return"}


def write_evaluations(path: Path, rows: Sequence[EpisodeRow]) -> None:
    """Write `Trainer.evaluations`, without the success column if no episode has a value for it."""
    has_success = not all(math.isnan(row[-1]) for row in rows)
    columns = (*NEURAL_COLUMNS, SUCCESS_COLUMN) if has_success else NEURAL_COLUMNS
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(row[: len(columns)] for row in (columns, *rows))
    write_atomically(path, buffer.getvalue().encode())


def is_last_evaluation_best(rows: Sequence[EpisodeRow]) -> bool:
    """Return whether no earlier evaluation of the same task, in `Trainer.evaluations`, has a higher mean return."""
    task_rows = (row for row in rows if row[1] == rows[-1][1])
    means = [fmean(row[3] for row in episodes) for _, episodes in groupby(task_rows, itemgetter(0))]
    return means[-1] == max(means)


class EpisodeLog:
    """Appends the episodes of `trainer` to `path`, after removing any rows that are newer than its checkpoint.

    Args:
        path: The file.
        trainer: A new trainer, or one whose state has been loaded.
        saved_count: The number of rows when the checkpoint was saved, or None for format 1.
        saved_bytes: The file's size at that time, which format 1 stored instead.
    """

    def __init__(self, path: Path, trainer: Trainer, saved_count: int | None, saved_bytes: int = 0) -> None:
        self._path, self._trainer = path, trainer
        self._rewrite_file(self._read_saved_rows(path, saved_count) if trainer.position else [], saved_bytes)

    def add_rows(self, rows: Sequence[EpisodeRow]) -> None:
        if self._trainer.columns != self._columns:
            self._file.close()
            self._rewrite_file(self._to_rows(read_episode_table(self._path, self._trainer.columns)[0]))
        self._append_rows(rows)

    def sync(self) -> int:
        """Write every row to the disk, and return their number."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return int(self._counts[0].sum())

    def summarize_tasks(self) -> list[dict[str, Any]]:
        """Where lengths vary, the final return selects episodes by their start, which their outcome cannot affect."""
        summaries = []
        for task, name in enumerate(self._trainer.task_names):
            kinds = {"final": 1 if self._min_lengths[task] < self._max_lengths[task] else 2, "mean": 0}
            sums = {"return": self._returns} | ({"success": self._successes} if self._reports_success[task] else {})
            means = {
                f"{prefix}_{column}": float(values[kind, task] / count) if (count := self._counts[kind, task]) else None
                for column, values in sums.items()
                for prefix, kind in kinds.items()
            }
            summaries.append({"env": name, **means, "episodes": int(self._counts[0, task])})
        return summaries

    def close(self) -> None:
        self._file.close()

    def _rewrite_file(self, rows: Sequence[EpisodeRow], min_bytes: int = 0) -> None:
        path, self._columns, task_count = self._path, self._trainer.columns, len(self._trainer.task_names)
        # For each task, the number and the sums of: all episodes, and both kinds of `select_final`.
        self._counts, self._returns, self._successes = np.zeros((3, 3, task_count))
        self._reports_success = np.zeros(task_count, bool)
        self._min_lengths, self._max_lengths = np.full(task_count, np.inf), np.zeros(task_count)
        buffer = io.StringIO()
        self._writer = csv.writer(buffer, lineterminator="\n")
        self._writer.writerow(self._columns)
        self._append_rows(rows)
        if len(content := buffer.getvalue().encode()) < min_bytes:
            raise UsageError(f"{path} is shorter than when the checkpoint was saved, so the run cannot continue")
        write_atomically(path, content)
        self._file = path.open("a", newline="", encoding="utf-8")
        self._writer = csv.writer(self._file, lineterminator="\n")

    def _append_rows(self, rows: Sequence[EpisodeRow]) -> None:
        if not rows:
            return
        self._writer.writerows(rows)
        columns = zip(self._trainer.columns, zip(*rows, strict=True), strict=True)
        table = {name: np.array(values) for name, values in columns if name != "env"}
        tasks, successes = table["task"], table.get(SUCCESS_COLUMN, np.full(len(rows), np.nan))
        self._reports_success[tasks[~np.isnan(successes)]] = True
        for kind, mask in enumerate((np.ones(len(rows), bool), *self._trainer.select_final(table))):
            np.add.at(self._counts[kind], tasks[mask], 1)
            np.add.at(self._returns[kind], tasks[mask], table["return"][mask])
            np.add.at(self._successes[kind], tasks[mask], successes[mask] > 0)
        np.minimum.at(self._min_lengths, tasks, table["length"])
        np.maximum.at(self._max_lengths, tasks, table["length"])

    def _read_saved_rows(self, path: Path, saved_count: int | None) -> list[EpisodeRow]:
        table, has_other_content = read_episode_table(path, self._trainer.columns, allow_partial_row=True)
        row_count, unsaved_indices = len(table["step"]), np.flatnonzero(self._trainer.select_unsaved(table))
        excess_count = len(unsaved_indices) if saved_count is None else row_count - saved_count
        if not 0 <= excess_count <= len(unsaved_indices):
            raise UsageError(f"{path} has {row_count} episodes, but the checkpoint was saved with {saved_count}")
        if not np.isin(table["task"], range(len(self._trainer.task_names))).all():
            raise UsageError(f"{path} has a task index that this run does not have")
        if has_other_content:
            backup_path = shutil.copy2(path, get_backup_path(path))
            logging.getLogger("dac").warning("%s has added columns or lines, which are kept in %s", path, backup_path)
        excess_indices = unsaved_indices[len(unsaved_indices) - excess_count :]
        return self._to_rows({name: np.delete(values, excess_indices) for name, values in table.items()})

    def _to_rows(self, table: EpisodeTable) -> list[EpisodeRow]:
        columns = {
            name: values.astype(int if name in INTEGER_COLUMNS else float).tolist() for name, values in table.items()
        }
        columns["env"] = [self._trainer.task_names[task] for task in columns["task"]]
        return list(zip(*(columns[name] for name in self._trainer.columns), strict=True))
