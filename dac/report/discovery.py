"""Finds the run directories that a report includes."""

import os
from collections.abc import Iterable
from pathlib import Path

from dac.errors import UsageError, get_first_line
from dac.report.monitor import MONITOR_SUFFIX, read_monitor_results
from dac.report.results import RunResults, read_results
from dac.run.directory import Run

RUN_FILE_NAMES = {"config.yaml", "summary.json", "episodes.csv"}


def find_runs(directories: Iterable[Path]) -> tuple[list[RunResults], dict[Path, str]]:
    """Return the distinct finished runs under `directories`, and the reason why each other run is excluded."""
    exclusions: dict[Path, str] = {}
    readable = []
    for path in _find_run_directories(directories, exclusions):
        try:
            is_own_run = any((path / name).exists() for name in RUN_FILE_NAMES)
            readable.append(read_results(Run(path)) if is_own_run else read_monitor_results(path))
        except UsageError as error:
            exclusions[path] = str(error)
        except (OSError, ValueError, LookupError, TypeError) as error:
            exclusions[path] = f"unreadable ({get_first_line(error)})"
    distinct: dict[str, RunResults] = {}
    # A linear job's runs are a prefix of those of any job with the same seed and more runs.
    for results in sorted(readable, key=lambda results: -len(results.curves["return"])):
        identity = results.record.get_identity() if results.record else {"directory": results.directory}
        identity.pop("runs", None)
        if (first := distinct.setdefault(repr(sorted(identity.items())), results)) is not results:
            exclusions[results.directory] = f"the same settings and seed as {first.directory}"
    return list(distinct.values()), exclusions


def _find_run_directories(roots: Iterable[Path], exclusions: dict[Path, str]) -> list[Path]:
    paths_by_target: dict[Path, Path] = {}

    def exclude_directory(error: OSError) -> None:
        exclusions[Path(error.filename)] = "unreadable"

    for root in roots:
        if not root.is_dir():
            raise UsageError(f"{root} is not a directory")
        for directory, subdirectories, file_names in os.walk(root, followlinks=True, onerror=exclude_directory):
            target = Path(directory).resolve()
            subdirectories[:] = sorted(  # except hidden directories, and links to an ancestor
                name
                for name in subdirectories
                if name[0] != "." and not target.is_relative_to((target / name).resolve())
            )
            if any(name in RUN_FILE_NAMES or name.endswith(MONITOR_SUFFIX) for name in file_names):
                paths_by_target.setdefault(target, Path(directory))
    return list(paths_by_target.values())
