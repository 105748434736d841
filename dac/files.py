"""Atomic writes and inter-process locks."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

lazy import filelock

from dac.errors import UsageError

LEASE_SECONDS = 30.0
NO_FLOCK_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that `path` holds its complete old or new content, even after a full disk or SIGKILL."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_backup_path(path: Path) -> Path:
    """Return the first of `path`.bak, `path`.bak2, ... that does not exist."""
    backup_path, number = path.with_name(f"{path.name}.bak"), 1
    while os.path.lexists(backup_path):
        number += 1
        backup_path = path.with_name(f"{path.name}.bak{number}")
    return backup_path


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def prepare_output_file(path: Path) -> None:
    """Create the directory of `path`. Raises UsageError if the file cannot be written."""
    if path.is_dir():
        raise UsageError(f"cannot write to {path}: it is a directory")
    check_writable(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)


def check_writable(directory: Path) -> None:
    """Raise UsageError if `directory` can be neither written nor created."""
    existing = next(path for path in (directory.absolute(), *directory.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise UsageError(f"cannot write to {directory}: {existing} is not a directory")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write to {directory}: {existing} is read-only")


@contextmanager
def hold_lock(path: Path, blocking: bool) -> Iterator[Callable[[], bool]]:
    """Hold an exclusive lock, and yield a function that returns whether another process has taken it over.

    The kernel releases a `flock` when its holder dies. On a file system without `flock`, the holder renews a lease
    file, which any host may take over after LEASE_SECONDS without a renewal.

    Raises:
        TimeoutError: if `blocking` is false and another process holds the lock.
    """
    lost = Event()
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, blocking=blocking, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_FLOCK_ERRORS:
                raise
            lease = filelock.SoftFileLease(
                f"{path}.lease",
                lease_duration=LEASE_SECONDS,
                on_compromise=lambda _: lost.set(),
                timeout=-1 if blocking else 1.5 * LEASE_SECONDS,
            )
            stack.enter_context(lease)
        yield lost.is_set
