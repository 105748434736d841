"""The resources that this process may use: cores, memory and the cache directory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from dac.errors import UsageError

CGROUP_MEMBERSHIP, CGROUP_MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_core_count() -> int:
    """Return the number of cores in the CPU affinity mask, or the cgroup's CPU quota if that is lower."""
    quotas = _read_cgroup_values("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([os.process_cpu_count() or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def get_memory_limit() -> int:
    """Return the physical memory in bytes, or the cgroup's limit if that is lower."""
    limits = _read_cgroup_values("memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def check_memory(required_bytes: float, settings: str) -> None:
    """Raise UsageError if `required_bytes` exceeds the memory limit. `settings` names the values that require it."""
    if required_bytes > (limit := get_memory_limit()):
        raise UsageError(
            f"{settings} requires {required_bytes / 1e9:,.1f} GB; the memory limit is {limit / 1e9:,.1f} GB"
        )


def get_cache_directory() -> Path:
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DAC_CACHE") or cache_home / "dac")


def _read_cgroup_values(controller: str, v2_files: list[str], v1_files: list[str]) -> Iterator[list[int]]:
    """Yield the integers in these files, for this process's cgroup and each ancestor that sets a limit."""
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        relative_path = Path(group.lstrip("/"))
        for ancestor in relative_path, *relative_path.parents:
            paths = [CGROUP_MOUNT / controllers / ancestor / name for name in (v1_files if controllers else v2_files)]
            with suppress(OSError, ValueError):  # "no limit" is a missing file, "max" in v2, or -1 in v1
                values = [int(word) for path in paths for word in path.read_text().split()]
                if min(values) > 0:
                    yield values
