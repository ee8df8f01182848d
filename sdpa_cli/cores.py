"""The processor cores that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available() -> int:
    """Not all that the machine has: a scheduler or a container may allow fewer."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores
