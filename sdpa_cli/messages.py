"""Print notes, warnings, errors and progress bars to standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sdpa_cli.errors import Listener
from sdpa_cli.files import is_terminal
from sdpa_cli.formatting import printable

CYAN, YELLOW, RED = 36, 33, 31


class StderrListener(Listener):
    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._has_bar = False

    def note(self, text: str) -> None:
        _print("sdpa:", CYAN, text)

    def warn(self, text: str) -> None:
        _print("warning:", YELLOW, text)

    def warn_once(self, text: str) -> None:
        """Warn, unless the same warning has already been printed."""
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def error(self, text: str) -> None:
        _print("error:", RED, text)

    @contextmanager
    def progress(
        self, label: str, total: Callable[[], int | None], unit: str = "texts"
    ) -> Iterator[Callable[[int], None]]:
        """Show a bar, if standard error is a terminal and has none yet."""
        if self._has_bar or not is_terminal(sys.stderr):
            yield lambda done: None
            return
        self._has_bar = True
        try:
            with self._bar(label, total, unit) as update:
                yield update
        finally:
            self._has_bar = False

    @contextmanager
    def _bar(
        self, label: str, total: Callable[[], int | None], unit: str
    ) -> Iterator[Callable[[int], None]]:
        from rich import progress as bars
        from rich.console import Console

        counts: list[bars.ProgressColumn | str] = [bars.MofNCompleteColumn(), unit]
        if unit == "bytes":
            counts = [bars.DownloadColumn(), bars.TransferSpeedColumn()]
        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            *counts,
            bars.TimeRemainingColumn(),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            auto_refresh=False,  # no thread, since workers are forked while the bar is up
            transient=True,
            redirect_stdout=False,
        ) as bar:
            count = total()
            task = bar.add_task(printable(label), total=count)
            drawn_at, drawn = 0.0, 0

            def update(done: int) -> None:
                nonlocal drawn_at, drawn
                # Results come in bursts, so a large step is drawn however soon it comes.
                if time.monotonic() > drawn_at + 0.1 or done - drawn > (count or 5000) / 50:
                    bar.update(task, completed=done, refresh=True)
                    drawn_at, drawn = time.monotonic(), done

            update(0)
            yield update


STDERR = StderrListener()


def _print(kind: str, colour: int, message: str) -> None:
    under_a_bar = sys.stderr is not sys.__stderr__
    unwanted = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if is_terminal(sys.stderr) and not under_a_bar and not unwanted:
        kind = f"\x1b[1;{colour}m{kind}\x1b[0m"
    lines = "\n".join(printable(line) for line in message.split("\n"))
    with suppress(OSError):  # a reader that has gone, such as `head`, mustn't stop the work
        print(f"{kind} {lines}", file=sys.stderr)
