"""The processor cores that this process may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

MOST_ON_WINDOWS = 61  # it can wait for no more processes than that


def available() -> int:
    """Not all that the machine has: a scheduler or a container may allow fewer."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def workers(asked: int | None) -> int:
    """How many processes may compute at once. More than there are cores would only cost memory."""
    most = min(available(), MOST_ON_WINDOWS) if sys.platform == "win32" else available()
    return min(asked or most, most)
