"""Reads the episodes that Stable-Baselines3's `Monitor` and `VecMonitor` wrote, as the results of one run."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from dac.data.progress import SUCCESS_COLUMN
from dac.envs.names import get_short_name
from dac.errors import UsageError
from dac.report.results import EpisodeMeans, RunResults

MONITOR_SUFFIX = "monitor.csv"


def read_monitor_results(directory: Path) -> RunResults:
    """Merge the files of a run's parallel environments by time. A step count is the sum of the lengths so far."""
    rows, names, start_times = [], set(), []
    for path in sorted(directory.glob(f"*{MONITOR_SUFFIX}")):
        header, *lines = path.read_text(encoding="utf-8-sig").splitlines() or [""]
        if not header.startswith("#{"):
            raise UsageError(f"{path} does not start with Monitor's header")
        metadata = json.loads(header[1:])
        names.add(str(metadata.get("env_id")))
        start_times.append(metadata["t_start"])
        for row in csv.DictReader(lines):
            success = {"True": 1, "False": 0}.get(text := row.get("is_success") or "nan", text)
            rows.append([float(row["t"]) + metadata["t_start"], *map(float, (row["r"], row["l"], success))])
    if not rows or len(names) > 1:
        raise UsageError("its monitor files have several environments" if rows else "it has no episode")
    if names == {"None"}:  # such runs could be of any environment, so none may be pooled
        raise UsageError('its monitor files name no environment: set "env_id" in their first line')
    times, returns, lengths, successes = np.array(rows)[np.argsort([row[0] for row in rows], stable=True)].T
    steps, task = lengths.cumsum(), get_short_name(re.sub(r"^dm_control/(.*)-v0$", r"\1", names.pop()))
    table = {"task": np.zeros(len(steps)), "return": returns, "length": lengths, SUCCESS_COLUMN: successes}
    budgets = np.array([int(steps[-1])])
    means = EpisodeMeans(table, (1, 1), steps, budgets)
    scores, curves = means.summarize(10 * steps > 9 * steps[-1], (task,))
    scores |= {name: np.full((1, 1), np.nan) for name in ("eval_return", "eval_success")}
    curves |= {name: np.full_like(curves["return"], np.nan) for name in ("eval_return", "eval_success")}
    details: Any = (returns.min(), returns.max()), None, times[-1] - min(start_times), 0, []
    return RunResults(directory, None, (task,), budgets, False, curves, scores, *details)
