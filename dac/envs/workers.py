"""A process that runs one shard of a vector environment."""

import ctypes
import multiprocessing
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any, Self

from dac.envs.shard import EnvFactory, Shard
from dac.errors import EnvError, get_first_line

CLOSE_TIMEOUT_SECONDS = 3.0
PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>


class Worker:
    """A forked process. The first `receive` reports whether its environments were created."""

    def __init__(self, make_env: EnvFactory, indices: range) -> None:
        context = multiprocessing.get_context("fork")
        self._connection, child_connection = context.Pipe()
        # The parent-death signal is sent when the forking thread ends, so only the main thread can use it.
        dies_with_parent = threading.current_thread() is threading.main_thread()
        arguments = child_connection, self._connection, partial(Shard, make_env, indices), dies_with_parent
        self.process = context.Process(target=_serve_requests, args=arguments, daemon=True)
        self.process.start()
        child_connection.close()
        self._pending_count = 1
        # The worker ignores SIGTERM, so multiprocessing's exit handler would wait for it indefinitely.
        self.close = Finalize(self, _stop_process, (self._connection, self.process), exitpriority=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, method: str, arguments: Sequence[Any]) -> None:
        """Request `Shard.method(*arguments)`."""
        while self._pending_count:  # another shard raised an exception before this result was read
            self._receive_message()
        with suppress(ConnectionError):  # `receive` reports it
            self._connection.send((method, arguments))
        self._pending_count += 1

    def receive(self) -> Any:
        """Return the result of the last request, or raise its exception."""
        if isinstance(message := self._receive_message(), Exception):
            raise message
        return message

    def _receive_message(self) -> Any:
        try:
            message = self._connection.recv()
        except EOFError, ConnectionError:
            self.process.join(CLOSE_TIMEOUT_SECONDS)
            raise EnvError(f"an environment worker process died with status {self.process.exitcode}") from None
        self._pending_count -= 1
        return message


def _stop_process(connection: Connection, process: Any) -> None:
    try:
        with suppress(OSError), connection:
            connection.send(None)
        process.join(CLOSE_TIMEOUT_SECONDS)
    finally:
        process.kill()
        process.join()


def _serve_requests(
    connection: Connection, parent_connection: Connection, make_shard: Callable[[], Shard], dies_with_parent: bool
) -> None:
    parent_connection.close()  # so that `recv` raises EOFError when the parent has exited
    if dies_with_parent:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # A terminal and SLURM signal every process, and the trainer requires its environments until it has saved.
    for number in signal.SIGINT, signal.SIGUSR2, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's thread pool deadlocks after a fork
    shard = _capture_exception(make_shard)
    with suppress(EOFError, ConnectionError):
        if isinstance(shard, Exception):
            connection.send(shard)
            return
        connection.send(None)
        while request := connection.recv():
            method, arguments = request
            result = _capture_exception(partial(getattr(shard, method), *arguments))
            try:
                message = pickle.dumps(result)
            except Exception:
                message = pickle.dumps(_make_picklable(result))
            connection.send_bytes(message)
    shard.close()


def _capture_exception(function: Callable[[], Any]) -> Any:
    """Return the result of `function`, or its exception in a form that the parent can unpickle."""
    try:
        return function()
    except Exception as error:
        captured = error if _is_picklable(error) else EnvError(f"{type(error).__name__}: {get_first_line(error)}")
        captured.add_note(f"In an environment worker process:\n{traceback.format_exc()}")
        return captured


def _is_picklable(value: Any) -> bool:
    try:
        return str(pickle.loads(pickle.dumps(value))) == str(value) or not isinstance(value, Exception)
    except Exception:
        return False


def _make_picklable(value: Any) -> Any:
    """Replace what cannot be pickled, such as a simulator handle in `info`, with its repr."""
    if type(value) is dict:
        return {key: _make_picklable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_make_picklable, value))
    return value if _is_picklable(value) else repr(value)
