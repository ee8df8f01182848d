"""Which tokens make up each word. Every token lands in exactly one."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate, groupby
from typing import NamedTuple

from sdpa_cli.options import Level
from sdpa_cli.text.words import find_words
from sdpa_cli.types import Axis, Part, Span, Tokens


class Grouping(NamedTuple):
    """Runs of neighbouring tokens, each with its label. A special token is a run of its own."""

    axis: Axis
    sizes: list[int]

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.sizes[:-1])]


def by_token(strings: dict[Part, str], tokens: Tokens) -> Grouping:
    labels, spans = [], []
    for part, whole, name in zip(tokens.parts, tokens.spans, tokens.names, strict=True):
        span = whole and _trim(strings[part], whole)
        labels.append(strings[part][span[0] : span[1]] if span else name)
        spans.append(span)
    return Grouping(Axis(labels, spans, tokens.parts), [1] * len(tokens))


def by_word(
    strings: dict[Part, str], tokens: Tokens, find: Callable[[str], list[Span]] = find_words
) -> Grouping:
    return _grouped(strings, tokens, lambda text, spans: _words(text, spans, find(text)))


def _grouped(
    strings: dict[Part, str], tokens: Tokens, rows_of: Callable[[str, list[Span]], list[list[int]]]
) -> Grouping:
    """`rows_of` groups the tokens of one string."""
    grouping = Grouping(Axis([], [], []), [])
    for part, run in groupby(range(len(tokens)), tokens.parts.__getitem__):
        rows: list[tuple[str, Span | None, int]]
        if part == "special":
            rows = [(tokens.names[token], None, 1) for token in run]
        else:
            text, spans = strings[part], [tokens.spans[token] or (0, 0) for token in run]
            rows = [(text[a:b], (a, b), size) for a, b, size in rows_of(text, spans)]
        for label, span, size in rows:
            grouping.axis.labels.append(label)
            grouping.axis.spans.append(span)
            grouping.axis.parts.append(part)
            grouping.sizes.append(size)
    return grouping


def by_level(strings: dict[Part, str], tokens: Tokens, level: Level) -> Grouping:
    if level == "token":
        return by_token(strings, tokens)
    if level == "word":
        return by_word(strings, tokens)
    from sdpa_cli.text.units import FINDERS

    def rows_of(text: str, spans: list[Span]) -> list[list[int]]:
        start, end = spans[0][0], spans[-1][1]  # markup that was typed into a text ends a unit
        found = [(start + a, start + b) for a, b in FINDERS[level](text[start:end])]
        return _units(text, spans, found or [(start, end)])

    return _grouped(strings, tokens, rows_of)


def _units(text: str, tokens: list[Span], units: list[Span]) -> list[list[int]]:
    """Each row's start, end and number of tokens. White space goes with the unit before it."""
    starts = [start for start, _ in units]
    rows: list[list[int]] = []
    for start, end in tokens:
        piece = text[start:end]
        place = end - len(piece.lstrip()) if piece.strip() else start
        first, last = units[max(bisect_right(starts, place) - 1, 0)]
        if rows and first <= rows[-1][0]:
            rows[-1][2] += 1
        else:
            rows.append([first, last, 1])
    return rows


def _words(text: str, tokens: list[Span], words: list[Span]) -> list[list[int]]:
    """Each row's start, end and number of tokens."""
    starts, ends = [word[0] for word in words], [word[1] for word in words]
    rows: list[list[int]] = []
    spaces = 0  # tokens of white space, which join the next word
    for start, end in tokens:
        first, last = bisect_right(ends, start), bisect_left(starts, end) - 1
        if start < end and first <= last:
            start, end = starts[first], ends[last]
        elif "\n" not in text[start:end]:
            spaces += 1
            continue
        if rows and start < rows[-1][1]:  # the same word, or a token that straddles two
            rows[-1][1] = max(rows[-1][1], end)
            rows[-1][2] += spaces + 1
        else:
            rows.append([start, end, spaces + 1])
        spaces = 0
    if not rows:
        return [[tokens[0][0], tokens[-1][1], spaces]]
    rows[-1][2] += spaces
    return rows


def _trim(text: str, span: Span) -> Span:
    """Leave out the space that many tokens start with, unless there is nothing else."""
    piece = text[span[0] : span[1]]
    if not piece:  # some tokenizers give a space an empty span, just after it
        return (span[0] - 1, span[0]) if text[: span[0]].endswith(" ") else span
    return (span[1] - len(piece.lstrip(" ")), span[1]) if piece.strip(" ") else span
