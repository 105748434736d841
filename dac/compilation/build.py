"""Builds programs into shared libraries, in parallel worker processes.

Inductor's memory, and the patches to it, end with those processes.
"""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import torch

from dac.compilation import torch_private
from dac.compilation.cache import is_library_valid, store_library
from dac.compilation.program import HEADER, Program
from dac.errors import get_first_line
from dac.files import hold_lock


def build_libraries(programs: Sequence[Program], core_count: int) -> None:
    """Build each library once, in whichever worker of whichever job acquires its lock first."""
    programs = sorted(programs, key=lambda program: -len(program.graph_module.code))
    programs[0].path.parent.mkdir(parents=True, exist_ok=True)
    parent_pid = os.getpid()
    with TemporaryFile("w+") as error_file:
        worker_pids = []
        for _ in range(min(core_count, len(programs))):
            worker_pids.append(os.fork())
            if not worker_pids[-1]:
                try:
                    _detach_from_parent(kept_descriptor=error_file.fileno())
                    _run_worker(programs, parent_pid)
                except BaseException as error:
                    print(get_first_line(error), file=error_file, flush=True)
                finally:
                    os._exit(0)
        for pid in worker_pids:
            os.waitpid(pid, 0)
        if not all(is_library_valid(program.path) for program in programs):
            error_file.seek(0)
            raise RuntimeError(error_file.readline().strip() or "the compiler was terminated")


def _detach_from_parent(kept_descriptor: int) -> None:
    """A worker that outlives its run must not hold the run's lock, and has no state to save on a signal."""
    with Path(os.devnull).open() as null_file:
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, kept_descriptor}:  # noqa: PTH208
            os.dup2(null_file.fileno(), descriptor)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)


def _run_worker(programs: Sequence[Program], parent_pid: int) -> None:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP's thread pool deadlocks after a fork
    torch_private.patch_inductor()
    for blocking in False, True:  # first the programs that no other worker is building
        with ExitStack() as locks:
            sources = {}
            for program in programs:
                with suppress(TimeoutError):
                    locks.enter_context(hold_lock(program.path.with_suffix(".lock"), blocking))
                    if not is_library_valid(program.path) and os.getppid() == parent_pid:
                        sources[program.path] = program.generate_source(thread_count)
            if sources:
                _build_library(sources)


def _build_library(sources: Mapping[Path, str]) -> None:
    """Store one library of all `sources` under each of their paths, so that the headers are parsed only once."""
    with TemporaryDirectory(prefix="dac-build-", dir=next(iter(sources)).parent) as directory:
        source_path = Path(directory, "library.cpp")
        source_path.write_text(HEADER + "".join(sources.values()))
        built_path = torch_private.compile_source(source_path)
        for path in sources:
            store_library(built_path, path)
