"""The disk cache of compiled libraries: their keys, their checksums and the cache's size limit."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from dac.files import compute_file_digest, write_atomically
from dac.system import get_cache_directory

MAX_CACHE_BYTES = 1_000_000_000
MIN_UNUSED_SECONDS = 3600  # a more recently used entry may be about to be loaded, or may still be being built
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(so|sha256|lock)|numba-[0-9a-f]{16}|dac-build-\w+")


def find_compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "g++"))


def get_library_path(graph_description: object) -> Path:
    """Return the path of a graph's library. A cluster's nodes share one cache, so it also depends on the machine."""
    features = sorted(name for name, is_present in torch.cpu.get_capabilities().items() if is_present is True)
    toolchain = _get_compiler_version(find_compiler()), platform.libc_ver()
    key = graph_description, torch.__version__, torch.get_num_threads(), features, toolchain
    return get_cache_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.so"


def store_library(built_path: Path, path: Path) -> None:
    write_atomically(path, built_path.read_bytes())
    write_atomically(path.with_suffix(".sha256"), compute_file_digest(built_path).encode())


def is_library_valid(path: Path) -> bool:
    """Return whether the library matches its checksum, and mark it as used. Loading a truncated one raises SIGBUS."""
    try:
        is_valid = compute_file_digest(path).encode() == path.with_suffix(".sha256").read_bytes()
    except OSError:
        return False
    with suppress(OSError):  # the cache may be read-only
        os.utime(path)
    return is_valid


def prune_cache() -> None:
    """Delete the least recently used entries until the cache is within MAX_CACHE_BYTES. Other files are kept."""
    entries: dict[str, list[Path]] = {}
    for path in get_cache_directory().iterdir():
        if _ENTRY_NAME.fullmatch(path.name):
            entries.setdefault(path.stem, []).append(path)
    usage = []
    for paths in entries.values():
        with suppress(OSError):  # another job may be pruning
            statuses = [file.stat() for path in paths for file in (path, *path.rglob("*"))]
            usage.append((max(s.st_mtime for s in statuses), sum(s.st_size for s in statuses), paths))
    total_bytes = 0
    for used_time, size, paths in sorted(usage, reverse=True):
        total_bytes += size
        if total_bytes > MAX_CACHE_BYTES and time.time() - used_time > MIN_UNUSED_SECONDS:
            for path in paths:
                with suppress(OSError):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


@cache
def _get_compiler_version(compiler: str | None) -> bytes:
    if compiler is None:
        raise FileNotFoundError("no C++ compiler was found: install g++")
    return subprocess.run([compiler, "--version"], capture_output=True, check=True).stdout
