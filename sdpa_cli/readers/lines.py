"""From a file to numbered lines, in bounded memory. Every reader of text files starts here."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from sdpa_cli.errors import InputError
from sdpa_cli.readers.decoding import FileDecoder
from sdpa_cli.readers.streams import display_name, read_chunks
from sdpa_cli.text.encode import MAX_BYTES, too_long

LONGEST_TEXT = MAX_BYTES + 100_000
"""Characters held of one text: a little over what is accepted, since padding doesn't count."""

LONGEST_ROW = 16_000_000
"""Characters held of one row of a table, which may have more in it than one text."""

ROW_TOO_LONG = "This row is over 16 MB, the limit for one row. Save its text as a .txt file."
FENCE = "```"  # around what was pasted from a chat or a page

_EXCERPT = 10_000  # characters kept of what is too long, for messages
_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]|\x1b\(B")


class TextLine(NamedTuple):
    """A line, or a text with the number of the line on which it starts."""

    number: int
    text: str
    cut: bool = False  # there is more to it than `text`


def read_pieces(
    path: str,
    encoding: str | None,
    announce: Callable[[str], None],
    before_waiting: Callable[[], None] = lambda: None,
) -> Iterator[TextLine]:
    """The lines of a file or of `-`, without their endings, each as soon as it has arrived.

    A line longer than any text comes in several pieces, of which all but the last are `cut`.
    """
    decoder = FileDecoder(display_name(path), encoding, announce)
    return decoded_pieces(read_chunks(path, before_waiting), decoder)


def whole_lines(pieces: Iterable[TextLine], limit: int) -> Iterator[TextLine]:
    """Join pieces. Of a line over the limit, only the beginning is given, still `cut`."""
    pieces = iter(pieces)
    for piece in pieces:
        parts, size = [piece.text], len(piece.text)
        while piece.cut and size <= limit:
            piece = next(pieces)
            parts.append(piece.text)
            size += len(piece.text)
        if size <= limit:
            yield TextLine(piece.number, "".join(parts))
            continue
        yield TextLine(piece.number, parts[0][:_EXCERPT], cut=True)
        while piece.cut:
            piece = next(pieces)


def read_text(path: str, encoding: str | None, announce: Callable[[str], None]) -> str:
    """One whole text. Reading stops once it is too long to be accepted."""
    lines: list[str] = []
    size = 0
    for line in whole_lines(read_pieces(path, encoding, announce), LONGEST_TEXT):
        lines.append(line.text.rstrip())
        size += len(lines[-1]) + 1
        if line.cut or size > LONGEST_TEXT:
            raise InputError(too_long(display_name(path), "\n".join(lines)))
    return "\n".join(lines).strip()


def decode(name: str, content: bytes, announce: Callable[[str], None]) -> str:
    """The text of a file that is already in memory, for a command that has no --encoding."""
    decoder = FileDecoder(name, None, announce, remedy="save it as UTF-8")
    lines = whole_lines(decoded_pieces([content], decoder), limit=len(content))
    return "\n".join(line.text for line in lines)


def without_colours(name: str, text: str, announce: Callable[[str], None]) -> str:
    plain, found = _COLOUR.subn("", text)
    if found:
        announce(f"The colour codes in {name} are dropped.")
    return plain


def decoded_pieces(chunks: Iterable[bytes], decoder: FileDecoder) -> Iterator[TextLine]:
    announce_once = cache(decoder.announce)
    for number, text, cut in _split(decoder.characters(chunks)):
        text = decoder.mend(text.lstrip("\ufeff"))
        yield TextLine(number, without_colours(decoder.name, text, announce_once), cut)


def _split(texts: Iterable[str]) -> Iterator[TextLine]:
    number = 1
    pending = ""  # of the line that isn't complete yet
    after_return = False
    for text in filter(None, texts):
        if after_return:  # a read may end between the two halves of a Windows line ending
            text = text.removeprefix("\n")
        after_return = text.endswith("\r")
        *ends, rest = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for end in ends:
            yield TextLine(number, pending + end)
            number, pending = number + 1, ""
        if len(pending) > LONGEST_TEXT and rest:
            yield TextLine(number, pending, cut=True)
            pending = ""
        pending += rest
    if pending:
        yield TextLine(number, pending.removesuffix("\x1a"))  # DOS marks the end of a file


class Lookahead(Iterator[TextLine]):
    """Lines that can be looked at before they are taken. None is read before it is asked for."""

    def __init__(self, lines: Iterable[TextLine]) -> None:
        self._unread = iter(lines)
        self._held = deque[TextLine]()

    def __next__(self) -> TextLine:
        return self._held.popleft() if self._held else next(self._unread)

    def ahead(self, most: int) -> Iterator[TextLine]:
        for place in range(most):
            if place == len(self._held):
                line = next(self._unread, None)
                if line is None:
                    return
                self._held.append(line)
            yield self._held[place]

    def put_back(self, lines: Sequence[TextLine]) -> None:
        self._held.extendleft(reversed(lines))

    def skip_while(self, is_unwanted: Callable[[TextLine], bool]) -> TextLine | None:
        """Gives the first line that is wanted, which is still to be taken."""
        for line in self:
            if not is_unwanted(line):
                self.put_back([line])
                return line
        return None
