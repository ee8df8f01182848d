"""The processor cores and the memory that this process may use, and a thread for each core."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from threadpoolctl import ThreadpoolController

MAX_WINDOWS_WORKERS = 61  # the most processes that Windows can wait for

Item = TypeVar("Item")
Output = TypeVar("Output")


def available() -> int:
    """The number of usable cores. A scheduler or a container may allow fewer than there are.

    loky's `cpu_count` knows a container's quota too, but importing it adds 30 ms to each `why`.
    """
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
    """How many bytes this process could take without swapping, or passing a container's limit."""
    import psutil

    spare = int(psutil.virtual_memory().available)  # that of the whole machine
    with suppress(OSError, ValueError):
        most, used = (
            int(Path(f"/sys/fs/cgroup/memory.{n}").read_text()) for n in ("max", "current")
        )
        spare = min(spare, most - used)
    return spare


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class ThreadPool:
    """BLAS parallelises only matrix products. This covers the rest, since NumPy frees the GIL."""

    def __init__(self) -> None:
        # Where BLAS was limited to fewer threads, as in a worker of `batch`, so is the pool.
        limits = [library["num_threads"] for library in _blas().info()]
        self.size: int = min([available(), *limits])
        self._executor = ThreadPoolExecutor(self.size)
        self._cancelled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Don't wait after an error or Ctrl-C: each thread stops at `raise_if_cancelled`."""
        self._cancelled = True
        self._executor.shutdown(wait=False, cancel_futures=True)

    def raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError

    def map(
        self,
        work: Callable[[Item], Output],
        items: Sequence[Item],
        on_wait: Callable[[], None] = lambda: None,
    ) -> list[Output]:
        """Run `work` on each item, and call `on_wait` ten times a second until all are done."""
        with _blas().limit(limits=1 if len(items) > 1 else None):
            futures = [self._executor.submit(work, item) for item in items]
            while wait(futures, timeout=0.1).not_done:
                on_wait()
        return [future.result() for future in futures]


def share_out(work: Callable[[int], None], items: Sequence[int]) -> None:
    """Run brief `work` on each item, on this thread and on helpers that stay between calls."""
    waiting = iter(items)  # shared, so that a thread that is done takes the next

    def take_items() -> None:
        for item in waiting:
            work(item)

    count, helpers = _helpers(os.getpid())
    count = min([count, *(library["num_threads"] - 1 for library in _blas().info())])
    with _blas().limit(limits=1) if count else nullcontext():
        futures = [helpers.submit(copy_context().run, take_items) for _ in range(count)]
        take_items()
        for future in futures:
            future.result()


@cache
def _helpers(process: int) -> tuple[int, ThreadPoolExecutor]:
    """A forked process has none of its parent's threads, so each gets its own."""
    return available() - 1, ThreadPoolExecutor(available())
