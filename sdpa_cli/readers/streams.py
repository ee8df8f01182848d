"""The bytes of a file or of standard input, unpacked if they are gzipped."""

import gzip
import io
import os
import select
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.formatting import file_size

CHUNK = 65_536
MOST_UNPACKED = 64_000_000
"""Bytes of a gzipped file that is needed whole. A small one can unpack to any size."""

_GZIP = b"\x1f\x8b"


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD else path


def suffix_of(path: str) -> str:
    """The suffix that tells a file's format: .csv for Reviews.CSV.gz."""
    return Path(path.lower().removesuffix(".gz")).suffix


def unreadable(path: str, problem: OSError) -> InputError:
    cause = (problem.strerror or str(problem)).lower()
    return InputError(f"Can't read {display_name(path)}: {cause}. Check the path.")


def read_chunks(path: str, before_waiting: Callable[[], None]) -> Iterator[bytes]:
    """Bytes as soon as they have arrived. `before_waiting` is called when a pipe has run dry."""
    with _opened(path, before_waiting) as stream:
        while chunk := stream.read1(CHUNK):
            yield chunk


def read_all(path: str, limit_for: Callable[[bytes], int], advice: str) -> bytes:
    """A whole file, unless it is over the limit that `limit_for` sets from its first bytes."""
    with _opened(path, lambda: None) as stream:
        chunk = stream.read(CHUNK)
        limit = limit_for(chunk)
        if isinstance(stream, gzip.GzipFile) and limit > MOST_UNPACKED:
            limit, advice = MOST_UNPACKED, "Unpack it first, with gunzip."
        too_large = InputError(f"{display_name(path)} holds over {file_size(limit)}. {advice}")
        if os.fstat(stream.fileno()).st_size > limit:
            raise too_large
        content = io.BytesIO()
        while chunk:
            content.write(chunk)
            if content.tell() > limit:
                raise too_large
            chunk = stream.read(CHUNK)
        return content.getvalue()


@contextmanager
def _opened(path: str, before_waiting: Callable[[], None]) -> Iterator[io.BufferedIOBase]:
    if path == STANDARD and (sys.stdin is None or sys.stdin.closed):
        raise InputError("Standard input is closed. Pipe something in, or name a file.")
    try:
        file = io.FileIO(os.dup(sys.stdin.fileno()) if path == STANDARD else path)
    except OSError as problem:
        raise unreadable(path, problem) from problem
    with file:
        stream = io.BufferedReader(_Watched(path, file, before_waiting))
        if not stream.peek().startswith(_GZIP):
            yield stream
            return
        try:
            yield gzip.GzipFile(fileobj=stream)
        except (gzip.BadGzipFile, EOFError, zlib.error) as problem:
            raise InputError(
                f"{display_name(path)} is a gzip file that is cut off or damaged. Get a new copy."
            ) from problem


class _Watched(io.RawIOBase):
    """A file that says when it is about to wait for more."""

    def __init__(self, path: str, file: io.FileIO, before_waiting: Callable[[], None]) -> None:
        self._path, self._file, self._before_waiting = path, file, before_waiting
        self._ended = False  # a terminal would wait again after Ctrl-D

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any) -> int:
        if self._ended:
            return 0
        # Windows can't ask a pipe whether it has more, so there every read counts as a wait.
        if os.name == "nt" or not select.select([self._file], [], [], 0)[0]:
            self._before_waiting()
        try:
            chunk = os.read(self.fileno(), len(buffer))
        except OSError as problem:
            raise unreadable(self._path, problem) from problem
        buffer[: len(chunk)] = chunk
        self._ended = not chunk
        return len(chunk)
