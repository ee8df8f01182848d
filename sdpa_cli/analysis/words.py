"""From tokens to the rows and columns of a map. Every token lands in exactly one."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np

from sdpa_cli.records import SPECIAL, Array, Axis, Mask, Part, Span, Tokens
from sdpa_cli.settings import Special
from sdpa_cli.text.words import find_words, pick


@dataclass(frozen=True)
class Grouping:
    """Runs of neighbouring tokens, each with its label. A special token is a run of its own."""

    axis: Axis
    sizes: list[int]

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.sizes[:-1])]


def by_token(strings: dict[Part, str], tokens: Tokens) -> Grouping:
    spans = [
        span and _trim(strings[part], span)
        for part, span in zip(tokens.parts, tokens.spans, strict=True)
    ]
    labels = [
        strings[part][span[0] : span[1]] if span else name
        for part, span, name in zip(tokens.parts, spans, tokens.names, strict=True)
    ]
    return Grouping(Axis(labels, spans, tokens.parts), [1] * len(tokens))


def by_word(
    strings: dict[Part, str], tokens: Tokens, find: Callable[[str], list[Span]] = find_words
) -> Grouping:
    grouping = Grouping(Axis([], [], []), [])
    for part, run in groupby(range(len(tokens)), tokens.parts.__getitem__):
        rows: list[tuple[str, Span | None, int]]
        if part == "special":
            rows = [(tokens.names[token], None, 1) for token in run]
        else:
            text, spans = strings[part], [tokens.spans[token] or (0, 0) for token in run]
            rows = [(text[a:b], (a, b), size) for a, b, size in _words(text, spans, find(text))]
        for label, span, size in rows:
            grouping.axis.labels.append(label)
            grouping.axis.spans.append(span)
            grouping.axis.parts.append(part)
            grouping.sizes.append(size)
    return grouping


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


class Reduction:
    """Turns a matrix over tokens into the map that is shown.

    A word's tokens are summed as keys and averaged as queries (Clark et al. 2019), which keeps
    every row summing to 1.
    """

    def __init__(
        self, queries: Grouping, keys: Grouping, special: Special, focus: str | None = None
    ) -> None:
        self._query_starts, self._key_starts = queries.starts, keys.starts
        self._sizes = np.array(queries.sizes, np.float32)[:, None]
        self._rows, self._columns = (
            [i for i, part in enumerate(axis.parts) if special == "keep" or part != "special"]
            for axis in (queries.axis, keys.axis)
        )
        self._pooled = np.flatnonzero(keys.axis.special & (special == "column"))
        self._rescale = special == "drop" and len(self._columns) < len(keys.axis)

        self.queries, self.keys = queries.axis.take(self._rows), keys.axis.take(self._columns)
        if self._pooled.size:
            keys_so_far = self.keys
            self.keys = Axis(
                [*keys_so_far.labels, SPECIAL],
                [*keys_so_far.spans, None],
                [*keys_so_far.parts, "special"],
            )
        self.focus = None if focus is None else pick(self.queries.labels, focus, "--focus")
        if self.focus is not None:
            self._rows, self.queries = [self._rows[self.focus]], self.queries.take([self.focus])

    def weights(self, tokens: Array, row: int | None = None) -> Array:
        """[..., query tokens, key tokens] → [..., rows, columns], of all rows or of just one."""
        words = self._pool(tokens, self._rows if row is None else [self._rows[row]])
        if self._rescale:
            words /= np.maximum(words.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
        return words

    def masked(self, visible: Mask | None) -> Mask | None:
        """A cell is masked when none of its tokens can see any of the others."""
        if visible is None:
            return None
        masked: Mask = self._pool(visible.astype(np.float32), self._rows) == 0
        return masked if masked.any() else None

    def _pool(self, x: Array, rows: list[int]) -> Array:
        if len(rows) == 1:
            start, size = self._query_starts[rows[0]], int(self._sizes[rows[0], 0])
            x = x[..., start : start + size, :].mean(axis=-2, keepdims=True)
        else:
            if len(self._query_starts) < x.shape[-2]:
                x = np.add.reduceat(x, self._query_starts, axis=-2) / self._sizes
            x = x[..., rows, :]
        if len(self._key_starts) < x.shape[-1]:
            x = np.add.reduceat(x, self._key_starts, axis=-1)
        words = x[..., self._columns]
        if not self._pooled.size:
            return words
        return np.concatenate([words, x[..., self._pooled].sum(-1, keepdims=True)], axis=-1)
