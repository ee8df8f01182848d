"""The processor cores and the memory that this process may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

MAX_WINDOWS_WORKERS = 61  # the most processes that Windows can wait for


def available() -> int:
    """The number of usable cores. A scheduler or a container may allow fewer than there are."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def workers(asked: int | None) -> int:
    """How many processes may compute at once. More than there are cores would only cost memory."""
    most = min(available(), MAX_WINDOWS_WORKERS) if sys.platform == "win32" else available()
    return min(asked or most, most)


def spare_memory() -> int:
    """How many bytes this process could take without swapping; 2 GB if that isn't known."""
    try:
        lines = Path("/proc/meminfo").read_text().splitlines()
        spare = 1024 * next(int(n.split()[1]) for n in lines if n.startswith("MemAvailable"))
    except (OSError, ValueError, StopIteration):
        return 2 * 10**9
    with suppress(OSError, ValueError):
        most, used = (
            int(Path(f"/sys/fs/cgroup/memory.{n}").read_text()) for n in ("max", "current")
        )
        spare = min(spare, most - used)
    return spare
