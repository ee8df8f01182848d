"""A thread for each core. BLAS spreads only its matrix products, and this spreads all the work."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache
from typing import Self, TypeVar

from threadpoolctl import ThreadpoolController

from sdpa_cli import cores

Given = TypeVar("Given")
Made = TypeVar("Made")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class ThreadPool:
    """NumPy lets go of Python's lock while it computes, so threads do run side by side."""

    def __init__(self) -> None:
        self._blas = _blas()
        # Where BLAS was held to fewer threads, as in a worker of `batch`, so is the crew.
        allowed = [library["num_threads"] for library in self._blas.info()]
        self.size: int = min([cores.available(), *allowed])
        self._pool = ThreadPoolExecutor(self.size)
        self._dismissed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *ending: object) -> None:
        """After an error or Ctrl-C, nobody waits for the threads: they stop at their next check."""
        self._dismissed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def check(self) -> None:
        if self._dismissed:
            raise CancelledError

    def map(
        self, work: Callable[[Given], Made], shares: Sequence[Given], meanwhile: Callable[[], None]
    ) -> list[Made]:
        """`meanwhile` is called ten times a second."""
        with self._blas.limit(limits=1 if len(shares) > 1 else None):
            futures = [self._pool.submit(work, share) for share in shares]
            while wait(futures, timeout=0.1).not_done:
                meanwhile()
        return [future.result() for future in futures]
