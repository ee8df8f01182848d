"""Everything that goes to standard error: warnings, errors and progress bars."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sdpa_cli.printable import printable


def _tell(kind: str, colour: int, message: str) -> None:
    is_plain = (
        not sys.stderr.isatty() or sys.stderr is not sys.__stderr__
    )  # or under a progress bar
    if not (is_plain or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"):
        kind = f"\x1b[1;{colour}m{kind}\x1b[0m"
    lines = "\n".join(printable(line) for line in message.split("\n"))
    print(f"{kind} {lines}", file=sys.stderr)


def note(message: str) -> None:
    _tell("sdpa:", 36, message)


def warn(message: str) -> None:
    _tell("warning:", 33, message)


_warned: set[str] = set()
_holders: list[list[str]] = []


def warn_once(message: str) -> None:
    """For a warning about the machine, which would otherwise come with every picture."""
    if _holders:
        _holders[-1].append(message)
    elif message not in _warned:
        _warned.add(message)
        warn(message)


@contextmanager
def held() -> Iterator[list[str]]:
    """Collect what `warn_once` would print, where standard error isn't ours to write to."""
    _holders.append([])
    try:
        yield _holders[-1]
    finally:
        _holders.pop()


def error(message: str) -> None:
    _tell("error:", 31, message)


@contextmanager
def progress(
    label: str, total: Callable[[], int | None], unit: str = "texts"
) -> Iterator[Callable[[int], None]]:
    """Show a bar if standard error is a terminal, and give the function that moves it to a count.

    `total` is called only when there is a bar to draw, since counting can take time.
    """
    if not sys.stderr.isatty():
        yield lambda done: None
        return

    from rich import progress as bars
    from rich.console import Console

    counts: list[bars.ProgressColumn | str] = (
        [bars.DownloadColumn(), bars.TransferSpeedColumn()]
        if unit == "bytes"
        else [bars.MofNCompleteColumn(), unit]
    )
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

        def move(done: int) -> None:
            nonlocal drawn_at, drawn
            # Results come in bursts, so a large step is drawn however soon it comes.
            if time.monotonic() > drawn_at + 0.1 or done - drawn > (count or 5000) / 50:
                bar.update(task, completed=done, refresh=True)
                drawn_at, drawn = time.monotonic(), done

        move(0)
        yield move
