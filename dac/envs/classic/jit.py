"""Numba compilation, with a disk cache that any change to the compiled sources invalidates.

Numba's own cache checks only the file that defines a function, and not the files of the functions that it calls.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from dac.system import get_cache_directory

SOURCE_PATTERNS = ("envs/classic/*.py", "linear/*.py")  # relative to the package


def jit[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Return a decorator that is `numba.njit(cache=True, **options)`."""

    def decorate(function: F) -> F:
        user_cache_directory = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        numba.config.CACHE_DIR = str(get_cache_directory() / f"numba-{_compute_source_digest()}")  # type: ignore[attr-defined]
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = user_cache_directory  # type: ignore[attr-defined]

    return decorate


@cache
def _compute_source_digest() -> str:
    package = Path(__file__).parents[2]
    paths = sorted(path for pattern in SOURCE_PATTERNS for path in package.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
