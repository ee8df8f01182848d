"""A thread for each core. BLAS parallelises only matrix products; this covers the other steps."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache
from typing import Self, TypeVar

from threadpoolctl import ThreadpoolController

from sdpa_cli import cores

Item = TypeVar("Item")
Output = TypeVar("Output")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class ThreadPool:
    """NumPy releases the GIL while it computes, so the threads do run in parallel."""

    def __init__(self) -> None:
        # Where BLAS was limited to fewer threads, as in a worker of `batch`, so is the pool.
        limits = [library["num_threads"] for library in _blas().info()]
        self.size: int = min([cores.available(), *limits])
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
        self, work: Callable[[Item], Output], items: Sequence[Item], on_wait: Callable[[], None]
    ) -> list[Output]:
        """Run `work` on each item, and call `on_wait` ten times a second until all are done."""
        with _blas().limit(limits=1 if len(items) > 1 else None):
            futures = [self._executor.submit(work, item) for item in items]
            while wait(futures, timeout=0.1).not_done:
                on_wait()
        return [future.result() for future in futures]
