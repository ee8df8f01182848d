"""Give up on a silent Hub in seconds. Left alone, huggingface_hub retries for minutes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from huggingface_hub import constants

from sdpa_cli.errors import InputError

T = TypeVar("T")


class Watchdog:
    """Runs one request in a thread, and abandons it when it stops getting further."""

    def __init__(self) -> None:
        self._furthest = 0
        self._deadline = time.monotonic() + self.patience()
        self._abandoned = False

    @staticmethod
    def patience() -> float:
        seconds = os.environ.get("SDPA_HUB_TIMEOUT") or "6"
        if not seconds.replace(".", "", 1).isdecimal():
            raise InputError(f"SDPA_HUB_TIMEOUT is a number of seconds, not {seconds!r}.")
        return float(seconds)

    def reached(self, received: int) -> None:
        """Called by the download. Receiving the same bytes again isn't progress."""
        if self._abandoned:
            raise TimeoutError
        if received > self._furthest:
            self._furthest, self._deadline = received, time.monotonic() + self.patience()

    def run(self, request: Callable[[], T]) -> T:
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(request())
            except BaseException as problem:
                outcome.set_exception(problem)

        threading.Thread(target=work, daemon=True).start()
        try:
            while not wait([outcome], timeout=0.1).done:
                if time.monotonic() > self._deadline:
                    raise TimeoutError
        finally:
            self._abandoned = True
        return outcome.result()


@contextmanager
def watchable() -> Iterator[None]:
    """Make downloads report often, over plain HTTP, and keep their retries out of the terminal."""
    logger = logging.getLogger("huggingface_hub")
    usual = constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET, logger.level
    constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET = 32_768, True
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        constants.DOWNLOAD_CHUNK_SIZE, constants.HF_HUB_DISABLE_XET, level = usual
        logger.setLevel(level)
