"""From bytes to lines, however a file was saved. Every reader of text files starts here."""

import codecs
import io
import os
import re
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

from sdpa_cli.errors import InputError
from sdpa_cli.files import STANDARD
from sdpa_cli.text.encode import too_long

LONGEST = 1_100_000
"""Characters kept of one text: just over the 1 MB that is refused later, with a message."""

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAVE = "Save its text as .txt or .csv"
_NOT_TEXT = (
    (rb"%PDF-", "a PDF. Extract its text first, for example with pdftotext"),
    (rb"PK\x03\x04.*(xl/|spreadsheet)", "a workbook. Save the sheet as CSV"),
    (rb"PK\x03\x04.*(word/|opendocument\.text)", f"a word-processor document. {_SAVE}"),
    (rb"PK\x03\x04", f"a binary file: a workbook, a document or another zip archive. {_SAVE}"),
    (rb"\xd0\xcf\x11\xe0", f"a workbook or document in an old Office format. {_SAVE}"),
    (rb"{\\rtf", f"a rich-text document. {_SAVE}"),
    (rb"\x1f\x8b", "a binary file, compressed with gzip. Pipe it in: zcat FILE | sdpa batch -"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "a binary file: a picture, not text"),
)
_STRAY = re.compile("[\udc80-\udcff]")  # bytes that weren't valid, as surrogateescape keeps them
_NOT_WESTERN = re.compile(
    rb"[\x81\x8d\x8f\x90\x9d]|[\xc0-\xff]{3}|[\x80-\xff]{5}|\xff\xfe|\xfe\xff"
)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD else path


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f"--encoding {encoding} is unknown. Try utf-8, cp1252, cp1251, shift_jis or utf-16."
        ) from None


def read_lines(
    path: str,
    encoding: str | None,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None] = lambda: None,
) -> Iterator[str]:
    """The lines of a file or of `-`, without their endings, each as soon as it has arrived.

    Bytes that can't be decoded stay in a line as lone surrogates, so that only that text fails.
    `before_waiting` is called whenever a pipe has run dry.
    """
    check_encoding(encoding)
    with _chunks(path, before_waiting) as chunks:
        yield from _lines(display_name(path), chunks, encoding, announce)


def decode(name: str, content: bytes, announce: Callable[[str], None]) -> str:
    """The text of a file that is already in memory."""
    return "\n".join(_lines(name, iter([content]), None, announce))


def _lines(
    name: str, chunks: Iterator[bytes], encoding: str | None, announce: Callable[[str], None]
) -> Iterator[str]:
    head = b""
    while len(head) < 4 and b"\n" not in head and (more := next(chunks, b"")):
        head += more
    _refuse_known_formats(name, head)
    known = encoding or _wide_encoding(name, head, announce)
    lines = _split(name, chain([head], chunks), known or "utf-8")
    return lines if known else _or_western(name, lines, announce)


@contextmanager
def _chunks(path: str, before_waiting: Callable[[], None]) -> Iterator[Iterator[bytes]]:
    def read(descriptor: int) -> Iterator[bytes]:
        while True:
            # Windows can't ask a pipe whether it has more, so there every read counts as a wait.
            if os.name == "nt" or not select.select([descriptor], [], [], 0)[0]:
                before_waiting()
            try:
                chunk = os.read(descriptor, 65_536)
            except OSError as problem:
                raise unreadable(path, problem) from problem
            if not chunk:
                return
            yield chunk

    try:
        file = io.FileIO(os.dup(sys.stdin.fileno()) if path == STANDARD else path)
    except OSError as problem:
        raise unreadable(path, problem) from problem
    with file:
        yield read(file.fileno())


def unreadable(path: str, problem: OSError) -> InputError:
    cause = (problem.strerror or str(problem)).lower()
    return InputError(f"Can't read {display_name(path)}: {cause}. Check the path.")


def _refuse_known_formats(name: str, head: bytes) -> None:
    for signature, what in _NOT_TEXT:
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{name} is {what}.")


def _wide_encoding(name: str, head: bytes, announce: Callable[[str], None]) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:4096]
    odd, even = sample[1::2].count(0), sample[::2].count(0)
    if max(odd, even) > max(len(sample) / 20, 1, 8 * min(odd, even)):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
        text = sample[: len(sample) // 2 * 2].decode(encoding, "replace")[:-1]
        if "".join(text.split()).isprintable() and "\ufffd" not in text:
            announce(
                f"{name} looks like {encoding.upper()}, and is read so. --encoding overrides it."
            )
            return encoding
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]", sample))
    if controls > max(len(sample) / 25, 2):
        raise InputError(f"{name} is a binary file, not text. If it is text, name its --encoding.")
    return None


def _split(name: str, chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    pieces: list[str] = []  # of the line that isn't complete yet
    after_return = False
    try:
        for chunk in chain(filter(None, chunks), [b""]):
            text = decoder.decode(chunk, final=not chunk)
            if not text:
                continue
            # A chunk may end between the two halves of a Windows line ending.
            if after_return:
                text = text.removeprefix("\n")
            after_return = text.endswith("\r")
            *ends, rest = re.split(r"\r\n|\r|\n", text)
            for end in ends:
                yield "".join([*pieces, end]).lstrip("\ufeff")
                pieces = []
            pieces.append(rest)
    except UnicodeError as problem:
        raise InputError(
            f"{name} isn't valid {encoding.upper()}. Name its real encoding with --encoding."
        ) from problem
    if rest := "".join(pieces).lstrip("\ufeff").removesuffix("\x1a"):  # DOS marks the end of a file
        yield rest


def _or_western(name: str, lines: Iterator[str], announce: Callable[[str], None]) -> Iterator[str]:
    """A line that isn't UTF-8 is read as Windows-1252, if that gives likely text."""
    proven = announced = False
    for line in lines:
        if not line.isascii() and not proven:
            raw = line.encode(errors="surrogateescape")
            if not _STRAY.search(line):
                proven = not announced
            elif not _NOT_WESTERN.search(raw) and _STRAY.sub("", line).isascii():
                if not announced:
                    announce(
                        f"{name} isn't UTF-8, so it is read as Windows-1252. --encoding overrides "
                        "it."
                    )
                line, announced = raw.decode("cp1252"), True
        yield line


def read_text(path: str, encoding: str | None, announce: Callable[[str], None]) -> str:
    """One whole text. Reading stops once it is too long to be accepted."""
    check_encoding(encoding)
    content = bytearray()
    with _chunks(path, lambda: None) as chunks:
        for chunk in chunks:
            content += chunk
            if len(content) > 4 * LONGEST:  # a character has four bytes at most
                raise InputError(too_long(display_name(path)))
    lines = _lines(display_name(path), iter([bytes(content)]), encoding, announce)
    return "\n".join(line.rstrip() for line in lines).strip()
