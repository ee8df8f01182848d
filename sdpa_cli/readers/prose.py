"""Cut a stream of lines into texts: lines, sentences, paragraphs or the whole."""

import re
from collections.abc import Iterable, Iterator

from sdpa_cli.options import Split
from sdpa_cli.readers.lines import LONGEST_TEXT, TextLine, whole_lines
from sdpa_cli.text.sentences import CONTEXT, sentence_ends

_UNSPACED = re.compile("[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_BULLET = re.compile(r"([-*•]|#+)\s")
_ITEM_NUMBER = re.compile(r"\d{1,2}[.)]\s")


def split(pieces: Iterable[TextLine], how: Split) -> Iterator[TextLine]:
    """The texts in order. One that is too long to hold comes `cut`."""
    if how == "sentence":
        return _sentences(pieces)
    lines = (
        TextLine(number, _without_page_breaks(text).strip(), cut)
        for number, text, cut in whole_lines(pieces, LONGEST_TEXT)
    )
    if how == "line":
        return (line for line in lines if line.text or line.cut)
    return _paragraphs(lines) if how == "paragraph" else _whole(lines)


def _without_page_breaks(text: str) -> str:
    return text.replace("\f", " ")


class _Gathering:
    """A text that is still growing. Past the limit, only its last characters are followed."""

    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self._parts: list[str] = []
        self._line = self._size = 0
        self.head = self.tail = ""  # its first and its last characters
        self.cut = False

    def add(self, line: int, text: str, cut: bool = False) -> None:
        if not self._parts:
            self._line, text = line, text.lstrip()
        if not text and not cut:
            return
        if not self.cut:
            self._parts.append(text)
        self._size += len(text)
        self.cut = self.cut or cut or self._size > LONGEST_TEXT
        self.head = (self.head + text)[:CONTEXT]
        last_space = " " if text[-1:].isspace() else ""
        self.tail = (self.tail + text).rstrip()[-CONTEXT:] + last_space

    def spaced(self, line: str) -> str:
        """A wrapped line as it continues this text. Some scripts have no spaces between words."""
        return line if _UNSPACED.match(self.tail[-1:] + line[:1]) else " " + line

    def finish(self) -> Iterator[TextLine]:
        """Give out the text, if there is one, and begin the next."""
        if self._parts:
            yield TextLine(self._line, "".join(self._parts).strip(), self.cut)
        self._begin()


def _whole(lines: Iterable[TextLine]) -> Iterator[TextLine]:
    whole = _Gathering()
    for line in lines:
        whole.add(line.number, "\n" + line.text, line.cut)
        if whole.cut:
            break
    yield from whole.finish()


def _paragraphs(lines: Iterable[TextLine]) -> Iterator[TextLine]:
    paragraph = _Gathering()
    for line in lines:
        if line.text or line.cut:
            paragraph.add(line.number, paragraph.spaced(line.text), line.cut)
        else:
            yield from paragraph.finish()
    yield from paragraph.finish()


def _sentences(pieces: Iterable[TextLine]) -> Iterator[TextLine]:
    """A sentence is given out as soon as the next one has begun. A line may be of any length."""
    sentence = _Gathering()
    starts_line = True
    for piece in pieces:
        text = _without_page_breaks(piece.text if piece.cut else piece.text.rstrip())
        if starts_line:
            text = text.lstrip()
            if not text or _is_new_item(text, sentence):
                yield from sentence.finish()
            text = sentence.spaced(text)
        starts_line = not piece.cut

        start, text = len(sentence.tail), sentence.tail + text
        if not sentence.tail:
            text = text.lstrip()
        for end in sentence_ends(text, start, sentence.head):
            sentence.add(piece.number, text[start:end])
            yield from sentence.finish()
            start = end
        sentence.add(piece.number, text[start:])
    yield from sentence.finish()


def _is_new_item(line: str, sentence: _Gathering) -> bool:
    """A list item or a heading starts a new sentence. A wrapped line may start with a number."""
    if _ITEM_NUMBER.match(line):
        is_in_list = _BULLET.match(sentence.head) or _ITEM_NUMBER.match(sentence.head)
        return bool(is_in_list) or sentence.tail.endswith((".", ":"))
    return bool(_BULLET.match(line))
