"""Read a file or standard input as bytes, or as numbered lines, in bounded memory.

Every other reader starts here. Gzip is unpacked and the encoding is detected on the way, and each
line is yielded as soon as it has arrived, so a pipe is answered while it is still open.
"""

import codecs
import gzip
import io
import os
import re
import select
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.files import STDIO
from sdpa_cli.formatting import as_argument, file_size
from sdpa_cli.text.limits import MAX_BYTES, too_long_message

Note = Callable[[str], None]
"""Tells the user what was guessed about a file."""

MAX_TEXT = MAX_BYTES + 100_000  # characters held of one text: the limit, and room for white space
MAX_ROW = 16_000_000  # characters held of one row of a table, which may have several texts
MAX_UNPACKED = 64_000_000  # bytes of a gzipped file that is read whole: it could unpack to any size
FENCE = "```"  # Markdown's code fence, around data pasted from a chat or a web page

_CHUNK = 65_536
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*[mK]|\x1b\(B")

# The encodings that are read without --encoding, and their names in a notice.
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_GUESSED = {"cp1252": "Windows-1252", "utf-16-le": "UTF-16-LE", "utf-16-be": "UTF-16-BE"}
# Candidates only so that Russian, Japanese or Chinese isn't taken for Windows-1252.
_NOT_GUESSED = ("cp1251", "cp932", "gb18030")

_FILE_KINDS = {
    "pdf": "a PDF. Convert it: pdftotext {file} - | sdpa batch - --split sentence",
    "xls xlsx ods": "a workbook. Give `sdpa batch` its .xlsx or .ods path, or save it as CSV",
    "docx odt rtf epub": "a word-processor document or a book. Convert it: "
    "pandoc {file} -t plain | sdpa batch - --split sentence",
    "doc": "a Word document. Convert it: antiword {file} | sdpa batch - --split sentence",
    "zip": "a zip archive, a workbook or a document. Unpack it, or save it as .txt or .csv",
    "tar gz bz2 xz zst 7z rar": "a compressed file or an archive. Unpack it first",
}


class Line(NamedTuple):
    """A line, or a text with the number of the line on which it starts."""

    number: int
    text: str
    partial: bool = False  # it is longer than `text`


def display_name(path: str) -> str:
    return "standard input" if path == STDIO else path


def suffix_of(path: str) -> str:
    """The suffix that gives a file's format: .csv for Reviews.CSV.gz."""
    return Path(path.lower().removesuffix(".gz")).suffix


def read_error(path: str, error: OSError) -> InputError:
    cause = (error.strerror or str(error)).lower()
    return InputError(f"Can't read {display_name(path)}: {cause}. Check the path.")


def read_bytes(path: str, limit_for: Callable[[bytes], tuple[int, str]]) -> bytes:
    """Read a whole file. `limit_for(first bytes)` gives its size limit, and advice if over it."""
    with _open(path, lambda: None) as stream:
        chunk = stream.read(_CHUNK)
        limit, advice = limit_for(chunk)
        if isinstance(stream, gzip.GzipFile) and limit > MAX_UNPACKED:
            limit, advice = MAX_UNPACKED, "Unpack it first, with gunzip."
        size, content = os.fstat(stream.fileno()).st_size, io.BytesIO()
        while chunk:
            content.write(chunk)
            if max(size, content.tell()) > limit:
                raise InputError(f"{display_name(path)} is over {file_size(limit)}. {advice}")
            chunk = stream.read(_CHUNK)
        return content.getvalue()


def read_lines(
    path: str, encoding: str | None, note: Note, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[Line]:
    """Yield a file's lines without their endings. `before_waiting` is called when a pipe is empty.

    A line over MAX_TEXT comes in several pieces, all but the last `partial`: see `join_pieces`.
    """
    name = display_name(path)
    with _open(path, before_waiting) as stream:
        chunks = iter(lambda: stream.read1(_CHUNK), b"")
        yield from _split_lines(name, _decode_chunks(name, chunks, encoding, note), note)


_REPLY_HEADERS = ("|>assistant", "<|assistant|>", "<start_of_turn>model", "<|end_header_id|>")


def read_text(path: str, encoding: str | None, note: Note) -> str:
    """Read a file as one text, and stop with an error as soon as it is too long."""
    lines: list[str] = []
    size = 0
    for line in join_pieces(read_lines(path, encoding, note), MAX_TEXT):
        lines.append(line.text.rstrip())
        size += len(lines[-1]) + 1
        if line.partial or size > MAX_TEXT:
            raise InputError(too_long_message(display_name(path), "\n".join(lines)))
    text = "\n".join(lines).strip()
    if text.endswith(_REPLY_HEADERS):  # the line breaks after one belong to it
        return "\n".join(lines).lstrip() + "\n"
    return text


def decode(name: str, content: bytes, note: Note) -> str:
    """The text of a file that is already in memory."""
    pieces = _split_lines(name, _decode_chunks(name, iter([content]), None, note), note)
    return "\n".join(line.text for line in pieces)


def join_pieces(pieces: Iterable[Line], limit: int) -> Iterator[Line]:
    """Yield whole lines. One over `limit` characters yields only its start, marked `partial`."""
    pieces = iter(pieces)
    for piece in pieces:
        parts, size = [piece.text], len(piece.text)
        while piece.partial and size <= limit:
            piece = next(pieces)
            parts.append(piece.text)
            size += len(piece.text)
        if size <= limit:
            yield Line(piece.number, "".join(parts))
            continue
        yield Line(piece.number, parts[0][:10_000], partial=True)
        while piece.partial:
            piece = next(pieces)


def strip_colours(name: str, text: str, note: Note) -> str:
    plain, count = _COLOUR_CODE.subn("", text)
    if count:
        note(f"The colour codes in {name} are dropped.")
    return plain


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, cp1252, cp1251, shift_jis or utf-16."
        ) from None


class Lookahead(Iterator[Line]):
    """An iterator of lines with `peek`. It reads no line before it is needed."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._unread = iter(lines)
        self._buffer = deque[Line]()

    def __next__(self) -> Line:
        return self._buffer.popleft() if self._buffer else next(self._unread)

    def peek(self, count: int) -> Iterator[Line]:
        for index in range(count):
            if index == len(self._buffer):
                if (line := next(self._unread, None)) is None:
                    return
                self._buffer.append(line)
            yield self._buffer[index]


def _split_lines(name: str, texts: Iterable[str], note: Note) -> Iterator[Line]:
    note = cache(note)  # so that each message is given once

    def line(text: str, partial: bool = False) -> Line:
        return Line(number, strip_colours(name, text.lstrip("\ufeff"), note), partial)

    number, pending, after_return = 1, "", False
    for text in filter(None, texts):
        if after_return:  # a read may end between the \r and the \n of a Windows line ending
            text = text.removeprefix("\n")
        after_return = text.endswith("\r")
        *complete, rest = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for end in complete:
            yield line(pending + end)
            number, pending = number + 1, ""
        if len(pending) > MAX_TEXT and rest:
            yield line(pending, partial=True)
            pending = ""
        pending += rest
    if pending:
        yield line(pending.removesuffix("\x1a"))  # DOS's end-of-file mark


def _decode_chunks(
    name: str, chunks: Iterator[bytes], encoding: str | None, note: Note
) -> Iterator[str]:
    """Decode a stream. Invalid bytes become lone surrogates, so that only their own text fails.

    Plain ASCII needs no decision, so the first other byte decides the encoding, however late it is.
    """
    check_encoding(encoding)
    for index, chunk in enumerate(chunks):
        if index == 0 and chunk.startswith((b"%PDF-", b"{\\rtf", b"PK\x03\x04")):
            raise _not_text(name, chunk)  # the first two are ASCII, and would pass for text
        if not encoding:
            has_zeros = index == 0 and b"\0" in chunk[:4096]
            if chunk.isascii() and not has_zeros:
                yield chunk.decode()
                continue
            start = 0 if has_zeros else len(chunk) - len(chunk.lstrip(bytes(range(128))))
            if b"\n" not in chunk[start:]:  # the read may have ended inside a character
                chunk += next(chunks, b"")
            first = chunk[start : start + 4].decode(errors="surrogateescape")[0]
            encoding = "utf-8"
            if has_zeros or "\udc80" <= first <= "\udcff":
                sample = chunk[max(start - 4096, 0) : start + _CHUNK]
                encoding = _detect_encoding(name, sample, note)
        try:
            yield from codecs.iterdecode(chain([chunk], chunks), encoding, "surrogateescape")
        except UnicodeError as error:
            raise InputError(
                f"{name} isn't valid {encoding.upper()}. Save it as UTF-8, or name its --encoding."
            ) from error


def _detect_encoding(name: str, sample: bytes, note: Note) -> str:
    import chardet  # takes about as long as a whole `show`, so UTF-8 never gets here

    candidates = ["utf-8", *_MARKED, *_GUESSED, *_NOT_GUESSED]
    found = chardet.detect(
        sample, include_encodings=candidates, no_match_encoding="utf-8", compat_names=False
    )["encoding"]
    if found is None:
        raise _not_text(name, sample)
    if found == "cp1252" and b"\0" in sample:  # only a stray zero byte brought it here
        return "utf-8"
    if found in _GUESSED:
        advice = "If that is wrong, save it as UTF-8, or name its --encoding."
        note(f"{name} isn't UTF-8, and is read as {_GUESSED[found]}. {advice}")
    return found if found in (*_MARKED, *_GUESSED) else "utf-8"


def _not_text(name: str, head: bytes) -> InputError:
    import filetype

    extension = filetype.guess_extension(head)
    if extension == "zip" and suffix_of(name) in (".docx", ".odt", ".epub"):
        extension = suffix_of(name)[1:]
    file = (os.path.isfile(name) and as_argument(name)) or "FILE"
    for extensions, kind in _FILE_KINDS.items():
        if extension in extensions.split():
            return InputError(f"{name} is {kind.format(file=file)}{'' if '{' in kind else '.'}")
    if extension:
        return InputError(f"{name} is a binary file (.{extension}), not text.")
    return InputError(
        f"{name} is a binary file, not text. Save a workbook or a document as .csv or .txt. "
        "If it is text, name its --encoding."
    )


@contextmanager
def _open(path: str, before_waiting: Callable[[], None]) -> Iterator[io.BufferedIOBase]:
    if path == STDIO and (sys.stdin is None or sys.stdin.closed):
        raise InputError("Standard input is closed. Pipe something in, or name a file.")
    try:
        file = io.FileIO(os.dup(sys.stdin.fileno()) if path == STDIO else path)
    except OSError as error:
        raise read_error(path, error) from error
    with file:
        stream = io.BufferedReader(_RawInput(path, file.fileno(), before_waiting))
        try:
            yield gzip.GzipFile(fileobj=stream) if stream.peek()[:2] == b"\x1f\x8b" else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                f"{display_name(path)} is a gzip file that is cut off or damaged. Get a new copy."
            ) from error


class _RawInput(io.RawIOBase):
    """Reads a file descriptor, and calls `before_waiting` before a read that would block."""

    def __init__(self, path: str, descriptor: int, before_waiting: Callable[[], None]) -> None:
        self._path, self._descriptor, self._before_waiting = path, descriptor, before_waiting
        self._ended = False  # a terminal would block again after Ctrl-D

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def readinto(self, buffer: Any) -> int:
        if self._ended:
            return 0
        if not _has_input(self._descriptor):
            self._before_waiting()
        try:
            chunk = os.read(self._descriptor, len(buffer))
        except OSError as error:
            raise read_error(self._path, error) from error
        buffer[: len(chunk)] = chunk
        self._ended = not chunk
        return len(chunk)


def _has_input(descriptor: int) -> bool:
    """Whether a read would return at once."""
    if sys.platform == "win32":  # whose select() takes only sockets
        import _winapi
        import msvcrt

        try:
            return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
        except OSError:  # a file, a console, or a pipe that has ended
            return not os.isatty(descriptor)
    return bool(select.select([descriptor], [], [], 0)[0])
