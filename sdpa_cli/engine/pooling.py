"""Pool attention between tokens into attention between words, sentences or longer units.

`group_by_level` decides which tokens make up each word, `Pooling` does the arithmetic, and
`map_axes` sets up both for an input before the model runs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from sdpa_cli.errors import InputError, Notice
from sdpa_cli.options import Level, Rows, Special
from sdpa_cli.text.captions import NO_START_TOKEN
from sdpa_cli.text.limits import Strings
from sdpa_cli.text.words import find_words
from sdpa_cli.types import (
    SPECIAL,
    Array,
    Axis,
    Kind,
    Map,
    MapAxes,
    Mask,
    Part,
    Span,
    TokenizedInput,
    Tokens,
)
from sdpa_cli.types.maps import LEARNED_SINK, REPLY

if TYPE_CHECKING:
    from sdpa_cli.engine.inputs import Plan
    from sdpa_cli.engine.loading import LoadedModel

SINK_NOTICE = Notice("sink", NO_START_TOKEN, general=True)

AxesT = TypeVar("AxesT", bound=MapAxes)

Groups = list[list[int]]
"""[start, end, number of tokens] for each group in one string. The ends are character offsets."""


# Which tokens make up each word


class Grouping(NamedTuple):
    """A partition of tokens into labelled, consecutive groups. A special token is its own group."""

    axis: Axis
    sizes: list[int]

    @property
    def starts(self) -> list[int]:
        """The index of each group's first token."""
        return [0, *accumulate(self.sizes[:-1])]

    def units(self) -> "list[TextUnit]":
        """The groups that aren't special tokens."""
        axis = self.axis
        columns = zip(axis.parts, axis.spans, self.starts, self.sizes, axis.labels, strict=True)
        return [
            TextUnit(part, span, range(start, start + size), label)
            for part, span, start, size, label in columns
            if span
        ]


class TextUnit(NamedTuple):
    """A word, a longer unit or a phrase of an input."""

    part: Part
    span: Span
    tokens: Sequence[int]  # their positions
    label: str

    @property
    def location(self) -> tuple[Part, Span]:
        return self.part, self.span


def text_units(text: TokenizedInput, level: Level = "word") -> list[TextUnit]:
    """The words or longer units of an input, in order, without its special tokens."""
    return group_by_level(text.strings, text.tokens, level).units()


def group_by_level(strings: Strings, tokens: Tokens, level: Level) -> Grouping:
    if level == "token":
        return group_by_token(strings, tokens)
    if level == "word":
        return group_by_word(strings, tokens)
    return _group(strings, tokens, lambda text, spans: _long_unit_groups(text, spans, level))


def group_by_word(
    strings: Strings, tokens: Tokens, find: Callable[[str], Sequence[Span]] = find_words
) -> Grouping:
    return _group(strings, tokens, lambda text, spans: _word_groups(text, spans, find(text)))


def group_by_token(strings: Strings, tokens: Tokens) -> Grouping:
    labels, spans = [], []
    for part, span, name in zip(tokens.parts, tokens.spans, tokens.names, strict=True):
        span = span and _strip_leading_space(strings[part], span)
        labels.append(strings[part][span[0] : span[1]] if span else name)
        spans.append(span)
    return Grouping(Axis(labels, spans, tokens.parts), [1] * len(tokens))


def _strip_leading_space(text: str, span: Span) -> Span:
    """Drop the space that many tokens start with, unless the token has nothing else."""
    piece = text[span[0] : span[1]]
    if not piece:  # some tokenizers give a space an empty span, just after it
        return (span[0] - 1, span[0]) if text[: span[0]].endswith(" ") else span
    return (span[1] - len(piece.lstrip(" ")), span[1]) if piece.strip(" ") else span


def _group(
    strings: Strings, tokens: Tokens, find_groups: Callable[[str, list[Span]], Groups]
) -> Grouping:
    """Apply `find_groups` to the text and token spans of each part."""
    axis, sizes = Axis([], [], []), []
    for part, run in groupby(range(len(tokens)), tokens.parts.__getitem__):
        groups: list[tuple[str, Span | None, int]]
        if part == "special":
            groups = [(tokens.names[index], None, 1) for index in run]
        else:
            text, spans = strings[part], [tokens.spans[index] or (0, 0) for index in run]
            groups = [(text[a:b], (a, b), size) for a, b, size in find_groups(text, spans)]
        for label, span, size in groups:
            axis.labels.append(label)
            axis.spans.append(span)
            axis.parts.append(part)
            sizes.append(size)
    return Grouping(axis, sizes)


def _word_groups(text: str, tokens: list[Span], words: Sequence[Span]) -> Groups:
    """Put each token in the word that it overlaps. A token that straddles words merges them."""
    starts, ends = [word[0] for word in words], [word[1] for word in words]
    groups: Groups = []
    spaces = 0  # white space tokens join the next word, but a newline is its own group
    for start, end in tokens:
        first, last = bisect_right(ends, start), bisect_left(starts, end) - 1
        if start < end and first <= last:
            start, end = starts[first], ends[last]
        elif "\n" not in text[start:end]:
            spaces += 1
            continue
        if groups and start < groups[-1][1]:
            groups[-1][1] = max(groups[-1][1], end)
            groups[-1][2] += spaces + 1
        else:
            groups.append([start, end, spaces + 1])
        spaces = 0
    if not groups:
        return [[tokens[0][0], tokens[-1][1], spaces]]
    groups[-1][2] += spaces
    return groups


def _long_unit_groups(text: str, tokens: list[Span], level: Level) -> Groups:
    """Put each token in the unit where it starts. White space joins the unit before it."""
    from sdpa_cli.text.sentences import SPLITTERS

    # Split only what these tokens cover, since a special token typed into a text ends a unit.
    low, high = tokens[0][0], tokens[-1][1]
    units = [(low + a, low + b) for a, b in SPLITTERS[level](text[low:high])] or [(low, high)]
    starts = [start for start, _ in units]
    groups: Groups = []
    for start, end in tokens:
        piece = text[start:end]
        offset = end - len(piece.lstrip()) if piece.strip() else start
        first, last = units[max(bisect_right(starts, offset) - 1, 0)]
        if groups and first <= groups[-1][0]:
            groups[-1][2] += 1
        else:
            groups.append([first, last, 1])
    return groups


# The arithmetic


class Pooling:
    """Sums a word's tokens as keys and averages them as queries (Clark et al. 2019).

    Every row then still sums to 1. `queries` and `keys` are the axes of the pooled map.
    """

    def __init__(
        self, queries: Grouping, keys: Grouping, special: Special, learned_sink: bool = False
    ) -> None:
        self._query_starts, self._key_starts = queries.starts, keys.starts
        self._sizes = queries.sizes
        # The groups that get a row or a column, and those summed into the [special] column.
        self._rows, self._columns = (
            [i for i, part in enumerate(axis.parts) if special == "keep" or part != "special"]
            for axis in (queries.axis, keys.axis)
        )
        self._special = np.flatnonzero(keys.axis.special).tolist() if special == "column" else []
        self._phrase_end: int | None = None  # the last group of the only row, if it is a phrase
        self.rescales = special == "drop"

        self.queries, self.keys = queries.axis.take(self._rows), keys.axis.take(self._columns)
        if self._special:
            self.keys = self.keys.with_special(SPECIAL)
        self.token_columns = len(self.keys)  # those that `columns_of` gives
        self._adds_sink = learned_sink and not self.rescales
        if self._adds_sink:
            self.keys = self.keys.with_special(LEARNED_SINK)

    def weights(self, x: Array) -> Array:
        """[..., query tokens, key tokens] → [..., rows, columns]"""
        return self.finished(self.columns_of(self.pool_queries(x)))

    def pool_queries(self, x: Array) -> Array:
        """Average each word's rows: [..., query tokens, n] → [..., rows, n]."""
        if len(self._rows) == 1:
            mean: Array = x[..., self.tokens_of(0), :].mean(axis=-2, keepdims=True)
            return mean
        if len(self._query_starts) < x.shape[-2]:
            sizes = np.array(self._sizes, np.float32)[:, None]
            x = np.add.reduceat(x, self._query_starts, axis=-2) / sizes
        return x[..., self._rows, :]

    def columns_of(self, x: Array) -> Array:
        """Sum each word's columns: [..., key tokens] → [..., columns]."""
        if len(self._key_starts) < x.shape[-1]:
            x = np.add.reduceat(x, self._key_starts, axis=-1)
        words = x[..., self._columns]
        if not self._special:
            return words
        return np.concatenate([words, x[..., self._special].sum(-1, keepdims=True)], axis=-1)

    def finished(self, rows: Array) -> Array:
        """Make rows sum to 1, after all averaging: rescale them, or add a learned sink's share."""
        if self._adds_sink:
            rest: Array = np.maximum(1 - rows.sum(axis=-1, keepdims=True), 0)
            return np.concatenate([rows, rest], axis=-1)
        return _normalize(rows) if self.rescales else rows

    def finished_map(self, pooled: Map) -> Map:
        if self._adds_sink:
            masked = None if pooled.masked is None else np.pad(pooled.masked, ((0, 0), (0, 1)))
            return replace(pooled, weights=self.finished(pooled.weights), masked=masked)
        return renormalize_map(pooled) if self.rescales else pooled

    def masked(self, mask: Mask | None) -> Mask | None:
        """Pool a mask. A cell is masked if all of its token pairs are."""
        if mask is None:
            return None
        pooled: Mask = self.columns_of(self.pool_queries((~mask).astype(np.float32))) == 0
        return pooled if pooled.any() else None

    def map_of(self, batch: Map, text: int = 0) -> Map:
        """Pool one text's map, out of weights [texts, query tokens, key tokens]."""
        weights = self.columns_of(self.pool_queries(batch.weights[text]))
        return self.finished_map(replace(batch, weights=weights, masked=self.masked(batch.masked)))

    def tokens_of(self, row: int) -> slice:
        """The query tokens of a row."""
        first = self._rows[row]
        last = first if self._phrase_end is None else self._phrase_end
        return slice(self._query_starts[first], self._query_starts[last] + self._sizes[last])

    @property
    def query_tokens(self) -> list[int]:
        """The number of tokens in each row."""
        if self._phrase_end is not None:
            return [sum(self._sizes[self._rows[0] : self._phrase_end + 1])]
        return [self._sizes[row] for row in self._rows]

    def narrow(self, axes: MapAxes) -> None:
        """Keep only the rows that `select_rows` left in `axes`."""
        if axes.places is None:
            return
        self._rows, self.queries = [self._rows[index] for index in axes.places], axes.queries
        if axes.is_phrase:
            if self._rows[-1] - self._rows[0] >= len(self._rows):
                raise InputError("A special token lies inside that phrase. Choose one side of it.")
            self._rows, self._phrase_end = self._rows[:1], self._rows[-1]

    def keep_around(self, row: int, distance: int) -> int:
        """Keep only the rows within `distance` of `row`. Returns the old index of the first."""
        kept = range(max(row - distance, 0), min(row + distance + 1, len(self._rows)))
        self._rows, self.queries = [self._rows[index] for index in kept], self.queries.take(kept)
        return kept.start


def renormalize_map(pooled: Map) -> Map:
    """Rescale each row to sum to 1, and record its old sum in `kept`."""
    return replace(pooled, weights=_normalize(pooled.weights), kept=pooled.weights.sum(axis=-1))


def _normalize(rows: Array) -> Array:
    shares: Array = rows / np.maximum(rows.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
    return shares


# The rows and columns of an input's maps


def group_sides(tokenized: TokenizedInput, kind: Kind, level: Level) -> tuple[Grouping, Grouping]:
    """Group the query tokens and the key tokens."""
    rows, columns = tokenized.sides(kind)
    keys = group_by_level(tokenized.strings, columns, level)
    return keys if rows is columns else group_by_level(tokenized.strings, rows, level), keys


def map_axes(
    model: "LoadedModel",
    plan: "Plan",
    tokenized: TokenizedInput,
    groupings: tuple[Grouping, Grouping] | None = None,
) -> tuple[MapAxes, Pooling]:
    """The axes of an input's maps, and the pooling onto them. `groupings` overrides --level."""
    selection = plan.selection
    queries, keys = groupings or group_sides(tokenized, plan.kind, selection.level)
    learned_sink = model.network.has_learned_sinks
    pooling = Pooling(queries, keys, selection.special, learned_sink)
    sink = model.network.causal and tokenized.tokens.parts[0] != "special" and not learned_sink
    axes = MapAxes(
        model=model.name,
        revision=model.revision,
        strings=tokenized.strings,
        roles=tokenized.roles,
        view=selection.view,
        level=selection.level,
        attention=plan.kind,
        causal=model.network.causal or plan.kind == "decoder",
        queries=pooling.queries,
        keys=pooling.keys,
        special=selection.special,
        query_tokens=pooling.query_tokens,
        sink=sink,
        notices=[*plan.notices, *tokenized.notices, *([SINK_NOTICE] if sink else [])],
    )
    axes = select_rows(axes, selection.rows, selection.focus)
    pooling.narrow(axes)
    return axes, pooling


def select_rows(
    axes: AxesT, rows: Rows | None, focus: str | None, option: str = "--focus"
) -> AxesT:
    """Apply --rows and --focus. The result's `places` are the old indices of the rows it keeps."""
    if rows == "reply" and axes.reply == "":
        raise InputError("--rows reply: the model ended its reply at once. Try another prompt.")
    if rows is not None:
        kept = rows_of_part(axes.queries, rows)
        if axes.focus is None:
            axes = replace(_take_rows(axes, kept), rows=rows)
    if focus is None:
        return axes
    from sdpa_cli.text.selection import merge_entries, select_range

    if axes.focus is not None:  # a saved result with one row: only check that it is this one
        select_range(axes.queries, axes.level, focus, option)
        return axes

    # Names and indices refer to the whole text, as printed, also after --rows.
    if axes.places and axes.attention != "cross":
        selected = select_range(axes.keys, axes.level, focus, option, axes.places)
        kept = [row for row, position in enumerate(axes.places) if position in selected]
    else:
        kept = list(select_range(axes.queries, axes.level, focus, option))
    axes = _take_rows(axes, kept)
    return replace(
        axes,
        queries=merge_entries(axes.queries, axes.strings),
        query_tokens=axes.query_tokens and [sum(axes.query_tokens)],
        focus=axes.places_of(0)[0],
    )


def rows_of_part(axis: Axis, rows: Rows) -> list[int]:
    """The indices of the rows that belong to the text, the pair or the reply."""
    parts = REPLY if rows == "reply" else (rows,)
    if found := [index for index, part in enumerate(axis.parts) if part in parts]:
        return found
    advice = {
        "text": "Leave out --rows, or with an encoder-decoder add --attention encoder.",
        "pair": "Give a second text with --pair, or leave out --rows.",
        "reply": "A generative model has one with --generate 20 or --target TEXT.",
    }
    raise InputError(f"--rows {rows}: no row here belongs to the {rows}. {advice[rows]}")


def _take_rows(axes: AxesT, rows: list[int]) -> AxesT:
    return replace(
        axes,
        queries=axes.queries.take(rows),
        query_tokens=axes.query_tokens and [axes.query_tokens[row] for row in rows],
        places=[axes.places_of(row)[0] for row in rows],
    )
