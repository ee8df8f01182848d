"""The units of a text that are longer than a word. Each finder gives their spans, trimmed."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise

from sdpa_cli.text.sentences import sentence_ends
from sdpa_cli.types import Span

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_NEW_ITEM = re.compile(r"\n[^\S\n]*(?=([-*•]|#+|\d{1,2}[.)])\s)")


def find_lines(text: str) -> list[Span]:
    return _between(text, (found.end() for found in re.finditer("\n", text)))


def find_paragraphs(text: str) -> list[Span]:
    return _between(text, (found.end() for found in _BLANK_LINE.finditer(text)))


def find_sentences(text: str) -> list[Span]:
    """A sentence may run over a line break, but not into a paragraph or a list item."""
    breaks = [found.end() for mark in (_BLANK_LINE, _NEW_ITEM) for found in mark.finditer(text)]
    spans = []
    for start, end in _between(text, sorted(breaks)):
        piece = text[start:end]
        spans += [(start + a, start + b) for a, b in _between(piece, sentence_ends(piece, 0, ""))]
    return spans


def find_turns(text: str) -> list[Span]:
    """Each message of a conversation is a part of its own, so a turn is the whole of it."""
    return _between(text, ())


def _between(text: str, cuts: Iterable[int]) -> list[Span]:
    spans = []
    for start, end in pairwise([0, *cuts, len(text)]):
        piece = text[start:end]
        if piece.strip():
            first = end - len(piece.lstrip())
            spans.append((first, first + len(piece.strip())))
    return spans


FINDERS: dict[str, Callable[[str], list[Span]]] = {
    "sentence": find_sentences,
    "line": find_lines,
    "paragraph": find_paragraphs,
    "turn": find_turns,
}
