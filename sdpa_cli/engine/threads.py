"""A thread for each core. BLAS spreads only its matrix products, and this spreads all the work."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Self, TypeVar

from threadpoolctl import threadpool_limits

from sdpa_cli import cores

Given = TypeVar("Given")
Made = TypeVar("Made")


class Crew:
    """NumPy lets go of Python's lock while it computes, so threads do run side by side."""

    def __init__(self) -> None:
        self.size = cores.available()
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
        with threadpool_limits(1 if len(shares) > 1 else None):
            futures = [self._pool.submit(work, share) for share in shares]
            while wait(futures, timeout=0.1).not_done:
                meanwhile()
        return [future.result() for future in futures]
