"""`train`: starts a run, or continues the one in its directory."""

import errno
import logging
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import torch

from dac.api.components import Components, build_components
from dac.api.identity import describe_run, embed_layouts, log_former_defaults, reconcile_run
from dac.api.session import RESUME_ADVICE, Callback, Progress, Session
from dac.api.stored_tasks import encode_task_arguments
from dac.config.record import RunRecord
from dac.config.run import Config
from dac.errors import CompileError, DacError, UsageError
from dac.files import check_writable
from dac.run.checkpoint import load_checkpoint
from dac.run.directory import Run, make_run_path
from dac.run.tensorboard import ATTEMPT_FILE_PATTERN

__all__ = ["Progress", "train"]

log = logging.getLogger("dac")
WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def train(config: Config, callback: Callback | None = None, *, start_time: float | None = None) -> Run:
    """Train, or continue the unfinished run in `config.out`, and return its directory.

    Args:
        config: The run's settings.
        callback: Called with a `Progress` after each update. If it returns False, the run saves and stops.
        start_time: The `time.time()` from which the run's `seconds` are counted; by default now.

    Raises:
        Interrupted: after saving, if the process receives SIGINT, SIGTERM or SIGUSR2.
        DacError: for an invalid setting, file or environment, or a number that is not finite.
    """
    if not isinstance(config, Config):
        raise UsageError(f"train takes a dac.Config, not a {type(config).__name__}")
    start_time, config = start_time or time.time(), config.resolve()
    run = Run(config.out or make_run_path(f"{config.agent.get_name()}_{config.env_names[0]}"))
    config.out = run.directory
    requested, thread_count = describe_run(config), torch.get_num_threads()
    try:
        try:
            _run_attempt(config, requested, run, callback, start_time)
        except CompileError as error:
            if config.compile is True:
                raise
            log.warning("Training eagerly, since %s", error)
            config.compile = False
            _run_attempt(config, requested, run, callback, time.time())
    except OSError as error:
        if error.errno not in WRITE_ERRORS:
            raise
        raise DacError(f"cannot write to {run.directory}: {error.strerror}; {RESUME_ADVICE}") from error
    finally:
        torch.set_num_threads(thread_count)
    return run


def _run_attempt(config: Config, requested: RunRecord, run: Run, callback: Callback | None, start_time: float) -> None:
    if _is_complete(run, config, requested):
        log.info("%s is already finished", run.directory)
        return
    check_writable(run.directory)
    with ExitStack() as stack:

        def build(config: Config, checkpoint: dict[str, Any] | None) -> tuple[Components, dict[str, Any]]:
            embedded = embed_layouts(config, checkpoint)
            components = build_components(embedded, checkpoint)
            stack.enter_context(closing(components.trainer))
            return components, encode_task_arguments(embedded)

        # A new run's directory is created only after its components, so that invalid input leaves no files.
        built = None if run.config_file.exists() else build(config, None)
        is_lock_lost = stack.enter_context(run.lock())
        if _is_complete(run, config, requested):
            return
        checkpoint, record = _load_resumable_checkpoint(run), requested
        if checkpoint is not None:
            config, record = reconcile_run(checkpoint["record"], config, requested, run.checkpoint_file)
            log_former_defaults(requested, record)
            record = _add_extension(record, checkpoint)
        components, task_arguments = built if built and checkpoint is None else build(config, checkpoint)
        if checkpoint is None:
            for path in run.checkpoint_file, *run.directory.glob(ATTEMPT_FILE_PATTERN):
                if run.config_file.exists():  # otherwise the file is not this run's
                    path.unlink(missing_ok=True)
        with closing(Session(run, record, components, task_arguments, checkpoint, start_time, is_lock_lost)) as session:
            session.train(config.log, config.checkpoint, callback)


def _is_complete(run: Run, config: Config, requested: RunRecord) -> bool:
    """Return whether the directory holds the finished run. Raises UsageError if it holds another run."""
    if not run.config_file.exists():
        for path in run.summary_file, run.episodes_file, run.checkpoint_file:
            if path.exists():
                raise UsageError(f"{run.directory} contains {path.name} but no config.yaml: choose another out")
        return False
    stored = run.read_record()
    if run.has_failed_at_start():
        return False
    config, _ = reconcile_run(stored, config, requested, run.directory)
    return run.status == "finished" and config.steps == stored.settings["steps"]


def _load_resumable_checkpoint(run: Run) -> dict[str, Any] | None:
    """Return None if the run must start from step 0."""
    if run.has_failed_at_start():
        return None
    if run.checkpoint_file.exists():
        return load_checkpoint(run.checkpoint_file)
    if run.has_results():
        raise UsageError(
            f"{run.checkpoint_file} is missing, so the run cannot continue: restore it, or choose another out"
        )
    return None


def _add_extension(record: RunRecord, checkpoint: dict[str, Any]) -> RunRecord:
    """Record a raised `steps`. The run then differs from a new one, since its learning rate has already decayed."""
    reached_steps, previous_budget = checkpoint["trainer"]["steps"], checkpoint["record"].settings["steps"]
    if not reached_steps or record.settings["steps"] == previous_budget:
        return record
    extensions = [*record.provenance.extensions, [reached_steps, previous_budget]]
    return replace(record, provenance=replace(record.provenance, extensions=extensions))
