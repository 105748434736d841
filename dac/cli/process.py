"""The set-up and the error handling of every command-line process."""

import atexit
import gc
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dac.envs.mujoco.rendering import disable_gl_imports
from dac.errors import DacError, Interrupted, UsageError

START_TIME = time.time()  # before the slow imports


@contextmanager
def command_context() -> Iterator[None]:
    """Configure the process, and convert a DacError to a message and an exit status."""
    disable_gl_imports()
    gc.set_threshold(100_000)  # collections would add a second to importing torch
    atexit.register(_skip_final_collection)
    sys.path.append(str(Path.cwd()))  # for `my_module:MyEnv-v0`
    log = logging.getLogger("dac")
    log.setLevel(logging.INFO)
    log.propagate = False
    log.handlers = [logging.StreamHandler()]
    try:
        yield
    except DacError as error:
        print(f"dac: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(128 + error.signal if isinstance(error, Interrupted) else 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def print_result(text: str) -> None:
    """Print to standard output. A closed pipe, as in `dac report runs | head`, is not an error."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the interpreter flushes again at exit


def _skip_final_collection() -> None:
    """Saves half a second at exit. Triton, which tracing imports, would report its uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
