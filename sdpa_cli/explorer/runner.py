"""Runs an edited text beside the screen, so that keys keep working."""

import threading
import time
from collections.abc import Callable

from sdpa_cli.explorer.session import Session


class Superseded(Exception):
    """Nobody waits for this text any more."""


class TextRun:
    """One edit. Its thread is a daemon, so quitting doesn't wait for it."""

    def __init__(self, text: str, shown: Session, earlier: "TextRun | None") -> None:
        self.text, self.began = text, time.monotonic()
        self.outcome: Session | Exception | None = None
        self.is_wanted = True
        if earlier:
            earlier.is_wanted = False
        make = shown.maker_of(text, self._go_on)
        self._thread: threading.Thread = threading.Thread(
            target=self._run, args=(make, earlier and earlier._thread), daemon=True
        )
        self._thread.start()

    def _run(self, make: Callable[[], Session], earlier: threading.Thread | None) -> None:
        if earlier:  # it ends after its present layer. Two passes would take twice the memory.
            earlier.join()
        try:
            self._go_on()
            self.outcome = make()
        except Superseded:
            pass
        except Exception as problem:
            self.outcome = problem

    def _go_on(self) -> None:
        if not self.is_wanted:
            raise Superseded
