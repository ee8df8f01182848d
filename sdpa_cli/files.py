"""Write output files atomically: a file appears whole or not at all."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from sdpa_cli.errors import OutputError

STDIO = "-"  # as a path, standard input or standard output


class ClosedPipe(Exception):
    """The program that was reading standard output has closed it, as `head` does."""


def is_terminal(output: TextIO) -> bool:
    """Windows calls NUL a terminal too, but it has no size."""
    try:
        return output.isatty() and os.get_terminal_size(output.fileno()) is not None
    except OSError:
        return False


def check_writable(output: str) -> None:
    """Raise OutputError if `output` can't be written. Call it before the slow work."""
    if output == STDIO:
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
            _temporary(path).touch()
            _temporary(path).unlink()
    except OSError as error:
        raise write_error(output, error) from error


def check_not_input(output: str, inputs: Iterable[str]) -> None:
    """Raise OutputError if `output` is one of the input files, under any name."""
    if output == STDIO or not os.path.isfile(output):
        return
    for path in inputs:
        with suppress(OSError, ValueError):  # this input isn't a file
            if os.path.samestat(os.stat(output), os.fstat(0) if path == STDIO else os.stat(path)):
                raise OutputError(
                    f"{output} is also an input, and would be lost. Choose another -o."
                )


def write(output: str, content: bytes | Iterable[bytes]) -> None:
    """Write to a file, a device or standard output. Raises OutputError or ClosedPipe."""
    pieces = [content] if isinstance(content, bytes) else content
    try:
        if output == STDIO:
            for piece in pieces:
                rest = memoryview(piece)
                while rest:  # an unbuffered stream may take only a part
                    rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()
        elif _is_stream(output):
            with open(output, "wb") as device:
                device.writelines(pieces)
        else:
            path = Path(os.path.realpath(output))
            replace(path, pieces, _temporary(path))
    except OSError as error:
        is_closed_on_windows = os.name == "nt" and output == STDIO and error.errno == errno.EINVAL
        if isinstance(error, BrokenPipeError) or is_closed_on_windows:
            raise ClosedPipe from None
        raise write_error("to standard output" if output == STDIO else output, error) from error


def replace(path: Path, pieces: Iterable[bytes], temporary: Path) -> None:
    """Write `temporary`, then rename it to `path` atomically."""
    try:
        with temporary.open("wb") as file:
            file.writelines(pieces)
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_error(name: str | Path, error: OSError) -> OutputError:
    """The user's message for a failed write."""
    cause = "it is closed" if error.errno == errno.EBADF else (error.strerror or str(error))
    cause = cause.lower()
    advice = "Free some space, or choose" if "space" in cause or "quota" in cause else "Choose"
    return OutputError(f"Can't write {name}: {cause}. {advice} another place with -o.")


def temporary_error(error: Exception) -> OutputError:
    return OutputError(f"Can't write a temporary file: {error}. Free some space, or set TMPDIR.")


def _temporary(path: Path) -> Path:
    return path.with_name(f".sdpa-{os.getpid()}.part")


def _is_stream(output: str) -> bool:
    """Whether `output` is a device or a named pipe, which must not be replaced."""
    return output == "/dev/stdout" or (os.path.exists(output) and not os.path.isfile(output))
