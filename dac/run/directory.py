"""The files of a run directory."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from dac.config.record import RunRecord
from dac.errors import UsageError, get_first_line
from dac.files import hold_lock, write_atomically


def to_file_name(text: str) -> str:
    return re.sub(r"[^\w.=+,-]+", "_", text).strip("_.").encode()[:100].decode(errors="ignore")


def make_run_path(label: str) -> Path:
    """Return an unused path under runs/."""
    return Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}_{to_file_name(label)}_{secrets.token_hex(3)}"


def dump_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


class Run:
    """What `dac.train` returns: a run directory, which can be passed wherever a path is expected.

    Attributes:
        directory: Its path.
        settings: The content of config.yaml, in the current schema.
        summary: The content of summary.json.
        status: "running", "finished", "interrupted", "failed" or "not started".
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).expanduser()
        self.config_file = self.directory / "config.yaml"
        self.summary_file = self.directory / "summary.json"
        self.episodes_file = self.directory / "episodes.csv"
        self.evaluations_file = self.directory / "evaluations.csv"
        self.checkpoint_file = self.directory / "checkpoint.pt"
        self.best_file = self.directory / "best.pt"
        self.snapshot_directory = self.directory / "snapshots"
        self.replay_directory = self.directory / "replay"
        self.log_file = self.directory / "run.log"

    def __fspath__(self) -> str:
        return str(self.directory)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.directory == other.directory

    def __hash__(self) -> int:
        return hash(self.directory)

    def __repr__(self) -> str:
        return f"Run({str(self.directory)!r})"

    @property
    def settings(self) -> dict[str, Any]:
        return self.read_record().settings

    @property
    def summary(self) -> dict[str, Any]:
        summary = _parse_file(self.summary_file, json.loads)
        if not isinstance(summary, dict) or "status" not in summary:
            raise UsageError(f"{self.summary_file} was not written by dac")
        return summary

    @property
    def status(self) -> str:
        return self.summary["status"] if self.summary_file.exists() else "not started"

    def read_record(self) -> RunRecord:
        stored = _parse_file(self.config_file, lambda content: yaml.load(content, yaml.CSafeLoader))
        return RunRecord.from_dict(stored, self.config_file)

    def write_record(self, record: RunRecord) -> None:
        write_atomically(self.config_file, dump_yaml(record.to_dict()).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary_file, json.dumps(summary, indent=2).encode() + b"\n")

    def has_results(self) -> bool:
        """Return whether starting from step 0 here would discard anything."""
        if self.summary_file.exists():
            return self.summary.get("steps") != 0
        return self.episodes_file.exists() and self.episodes_file.read_bytes().strip().count(b"\n") > 0

    def has_failed_at_start(self) -> bool:
        """Return whether the run failed before its first update, so that corrected settings may replace it."""
        return self.status == "failed" and not self.has_results()

    @contextmanager
    def lock(self) -> Iterator[Callable[[], bool]]:
        """Create the directory and be its only writer. Yields the function of `hold_lock`."""
        with ExitStack() as stack:
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                is_lock_lost = stack.enter_context(hold_lock(self.directory / ".lock", blocking=False))
            except TimeoutError:
                raise UsageError(f"another process is writing to {self.directory}") from None
            except OSError as error:
                raise UsageError(f"cannot write to {self.directory}: {error.strerror}") from None
            yield is_lock_lost


def _parse_file(path: Path, parse: Callable[[bytes], Any]) -> Any:
    try:
        return parse(path.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or get_first_line(error)}") from None
