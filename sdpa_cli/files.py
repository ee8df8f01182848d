"""The one writer: a file appears whole or not at all, and `-` is standard output."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sdpa_cli.errors import OutputError

STANDARD = "-"


class ClosedPipe(Exception):
    """Whoever was reading standard output has seen enough."""


def check_writable(output: str) -> None:
    """Refuse a destination before the slow work, not after it."""
    if output == STANDARD:
        return
    path = Path(os.path.realpath(output))
    try:
        if path.is_dir() or output.endswith(("/", os.sep)):
            raise OutputError(
                f"{output} is a folder. Name a file, such as {Path(output, 'a.png')}."
            )
        if not path.parent.is_dir():
            raise OutputError(
                f"Can't write {output}: there is no folder {Path(output).parent}. Create it first."
            )
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(0, "The file is read-only")
        if not _is_stream(output):
            _draft(path).touch()
            _draft(path).unlink()
    except OSError as problem:
        raise refusal(output, problem) from problem


def check_spares(output: str, inputs: Iterable[str]) -> None:
    """Refuse to write over a file that is being read, under whatever name."""
    if output == STANDARD or not os.path.isfile(output):
        return
    for path in inputs:
        with suppress(OSError, ValueError):  # not a file, then
            if os.path.samestat(
                os.stat(output), os.fstat(0) if path == STANDARD else os.stat(path)
            ):
                raise OutputError(
                    f"{output} is also an input, and would be lost. Choose another -o."
                )


def write(output: str, content: bytes) -> None:
    try:
        if output == STANDARD:
            rest = memoryview(content)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()
        elif _is_stream(output):
            Path(output).write_bytes(content)
        else:
            path = Path(os.path.realpath(output))
            replace(path, [content], _draft(path))
    except BrokenPipeError:
        raise ClosedPipe from None
    except OSError as problem:
        raise refusal("to standard output" if output == STANDARD else output, problem) from problem


def replace(path: Path, pieces: Iterable[bytes], draft: Path) -> None:
    """Write `draft`, then move it over `path` in one step."""
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def refusal(name: str | Path, problem: OSError) -> OutputError:
    cause = "it is closed" if problem.errno == errno.EBADF else (problem.strerror or str(problem))
    cause = cause.lower()
    advice = "Free some space, or choose" if "space" in cause or "quota" in cause else "Choose"
    return OutputError(f"Can't write {name}: {cause}. {advice} another place with -o.")


def _draft(path: Path) -> Path:
    return path.with_name(f".sdpa-{os.getpid()}.part")


def _is_stream(output: str) -> bool:
    """A device or a named pipe is written to, never replaced."""
    return output == "/dev/stdout" or (os.path.exists(output) and not os.path.isfile(output))
