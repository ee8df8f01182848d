"""Rule-based splitting of a text into sentences, lines and paragraphs."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from sdpa_cli.types import Span

CONTEXT = 40
"""The rules look at this many characters before a stop, and at the start of a sentence."""

_WIDE_STOPS, _WIDE_CLOSERS = "。！？", "」』”’）"  # Chinese and Japanese put no space after them

# This can't fail after its first character, so a run of stops is scanned only once.
# <br> counts as white space, since scraped text often has it in place of a line break.
_ENDING = re.compile(
    r"""(?P<stop>[.!?…؟।]+)(?P<closers>["'”’»)\]]*)(?P<space>(?:\s|(?i:<br ?/?>))*)"""
    rf"|[{_WIDE_STOPS}]+[{_WIDE_CLOSERS}]*\s*"
)
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LIST_ITEM = re.compile(r"\n[^\S\n]*(?=([-*•]|#+|\d{1,2}[.)])\s)")

# Abbreviations, by what must follow for the sentence to go on.
_BEFORE_ANYTHING = (
    "mr mrs ms mx dr prof st sr jr mt gen col lt sgt capt rev gov sen vs cf e.g i.e".split()
)
_BEFORE_NUMBER = (
    "no nos p pp fig figs eq vol ch sec art approx ca al "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
).split()
_BEFORE_LOWERCASE = (
    "etc al approx ca incl excl esp resp viz inc ltd co corp dept govt univ ave rd "
    "min max avg est misc hr hrs ft lb lbs oz tsp tbsp pct sp spp var "
    "jan feb apr jun jul aug sep sept oct nov dec"
).split()
_INITIALS = re.compile(r"[A-HJ-Z]|([A-Z]\.)+[A-Z]")  # J., U.S.
_LOWERCASE_INITIALS = re.compile(r"[a-hj-z]|([a-z]{1,2}\.)+[a-z]")  # j., p.m., ph.d.
_LETTERS = re.compile(r"[^\W\d_]+")


def find_lines(text: str) -> list[Span]:
    return _split_at(text, (found.end() for found in re.finditer("\n", text)))


def find_paragraphs(text: str) -> list[Span]:
    return _split_at(text, (found.end() for found in _BLANK_LINE.finditer(text)))


def find_sentences(text: str) -> list[Span]:
    """A sentence may cross a line break, but not a blank line or the start of a list item."""
    breaks = [found.end() for mark in (_BLANK_LINE, _LIST_ITEM) for found in mark.finditer(text)]
    cuts = []
    for start, end in _split_at(text, sorted(breaks)):
        cuts += [start, *(start + cut for cut in sentence_ends(text[start:end], 0, ""))]
    return _split_at(text, cuts)


def _split_at(text: str, cuts: Iterable[int]) -> list[Span]:
    """The spans between these offsets, stripped of white space. Blank ones are left out."""
    spans = []
    for start, end in pairwise([0, *cuts, len(text)]):
        piece = text[start:end]
        if piece.strip():
            first = end - len(piece.lstrip())
            spans.append((first, first + len(piece.strip())))
    return spans


SPLITTERS: dict[str, Callable[[str], list[Span]]] = {
    "sentence": find_sentences,
    "line": find_lines,
    "paragraph": find_paragraphs,
    "turn": lambda text: _split_at(text, ()),  # each message is a separate string already
}


def sentence_ends(text: str, seen: int, opening: str) -> Iterator[int]:
    """Each offset in `text` at which a new sentence begins.

    For text that arrives in chunks, the first `seen` characters are only context: the end of an
    unfinished sentence that began with `opening`.
    """
    start = seen
    for ending in _ENDING.finditer(text):
        if seen <= ending.end() < len(text):
            beginning = opening + text[start : min(start + CONTEXT, ending.end())]
            if _is_end(text, ending, beginning):
                yield ending.end()
                start, opening = ending.end(), ""


def _is_end(text: str, ending: re.Match[str], beginning: str) -> bool:
    if not ending["stop"]:
        return text[ending.end()] not in _WIDE_STOPS + _WIDE_CLOSERS
    if not ending["space"]:
        return False
    before = text[max(ending.start() - CONTEXT, 0) : ending.start()]
    word = re.split(r"[\s(\[\"“]", before)[-1]
    following = text[ending.end() : ending.end() + 4].lstrip("\"'“‘«([")[:1]
    if following.islower():
        # No end in `"Why?" she asked` or `wait... what`, unless the writer uses no capitals.
        is_plain_stop = not ending["closers"] and not ending["stop"].endswith(("..", "…"))
        if not (is_plain_stop and _starts_lowercase(beginning)):
            return False
    if ending["stop"] != ".":
        return True
    is_item_number = word == before and word.isdigit() and len(word) < 3
    return not is_item_number and not _is_abbreviation(word, following)


def _starts_lowercase(sentence: str) -> bool:
    first_word = _LETTERS.search(sentence)
    return first_word is not None and first_word[0].islower()


def _is_abbreviation(word: str, following: str) -> bool:
    if word.lower() in _BEFORE_ANYTHING or _INITIALS.fullmatch(word):
        return True
    if following.isdigit():
        return word.lower() in _BEFORE_NUMBER
    if following.islower():
        return word.lower() in _BEFORE_LOWERCASE or bool(_LOWERCASE_INITIALS.fullmatch(word))
    return False
