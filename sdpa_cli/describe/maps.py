"""A map as blocks, for every medium: lists of its links, and its weights on the text itself.

`--style text` prints a copy of the text for each query, shaded by that query's row of weights.
Passages (sentences, lines, paragraphs or turns) are shaded once, and also listed in a table.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdpa_cli.formatting import printable, shorten
from sdpa_cli.options import RenderOptions, Style
from sdpa_cli.text import captions
from sdpa_cli.types import Array, Ints, Link, Map, MapSet, Mask
from sdpa_cli.types import blocks as b

MAX_MATRIX_WORDS = 48
MAX_COPIES = 24
MAX_COPY_WORDS = 100
NO_LINKS = "There are no links to show: all are masked or negligible."


class ShadedRow(NamedTuple):
    """The weights that shade one copy of the text."""

    query: int | None  # None if all rows were merged into this one
    weights: Array  # [keys]
    masked: Mask  # [keys]


def figure_style(result: MapSet, options: RenderOptions) -> Style:
    """Without --style, a long text is shaded, since a slide has no room for its matrix's labels."""
    is_plain = len(result.maps) == 1 and not (result.signed or result.has_long_units)
    is_long = len(result.keys) > MAX_MATRIX_WORDS and result.attention != "cross"
    return options.style or ("text" if is_plain and is_long and result.strings else "heatmap")


def with_figure_title(document: b.Document, options: RenderOptions) -> b.Document:
    """A title that quotes the text is replaced, where the picture is that text itself."""
    maps = document.blocks[0]
    if not isinstance(maps, MapSet) or options.style or figure_style(maps, options) != "text":
        return document
    is_one_row = len(maps.queries) == 1 or maps.rows
    subject = captions.query_name(maps) if is_one_row else "the text"
    return document._replace(title=f"Which words does {subject} attend to?")


def merges_rows(result: MapSet) -> bool:
    """Whether a copy of the text for each query would be too many copies, or too long ones."""
    # With --rows, the mean over that part is meaningful by itself, so merge sooner.
    max_words = MAX_COPY_WORDS // 2 if result.rows else MAX_COPY_WORDS
    is_long = result.has_long_units or len(result.keys) > max_words
    return len(result.queries) > (1 if is_long else MAX_COPIES)


def is_relative(result: MapSet) -> bool:
    """Whether the merged row is divided by the attention expected at each position."""
    is_plain = not (result.rows or result.has_long_units or result.signed)
    return result.causal and merges_rows(result) and is_plain


def shaded_rows(result: MapSet, map_: Map) -> list[ShadedRow]:
    """A row for each query, or a single row of the attention that each key receives."""
    masked = map_.mask
    if not merges_rows(result):
        return [ShadedRow(query, row, masked[query]) for query, row in enumerate(map_.weights)]
    if result.rows:  # the mean over tokens, taken before any rescaling for --special drop
        received = np.average(map_.unscaled().weights, axis=0, weights=result.query_tokens)
        if map_.kept is not None:
            received = received / (received.sum() or 1)
    else:
        received = map_.weights.sum(axis=0) / np.maximum((~masked).sum(axis=0), 1)
    if is_relative(result):
        words = np.flatnonzero(~result.sink_mask)
        distances = np.abs(np.arange(len(masked))[:, None] - words)
        received[words] = _over_expected(map_.weights[:, words], ~masked[:, words], distances)
    return [ShadedRow(None, received, np.asarray(masked.all(axis=0)))]


def _over_expected(weights: Array, visible: Mask, distances: Ints) -> Array:
    """Each key's total attention, divided by what any word would get there: [q, k] → [k].

    Under a causal mask, a column's mean favours the last words, whose few queries are all close
    by, and its sum favours the first. So the expected weight is modelled as a factor for the row
    times a factor for the distance, and found by iterative proportional fitting.
    """

    def ratio(actual: Array | Ints, fitted: Array | Ints) -> Array:
        return np.asarray(actual / np.where(fitted > 0, fitted, 1))

    expected: Array = visible.astype(float)
    by_distance = np.bincount(distances.ravel(), weights.ravel())
    for _ in range(5):
        expected *= ratio(weights.sum(axis=1), expected.sum(axis=1))[:, None]
        expected *= ratio(by_distance, np.bincount(distances.ravel(), expected.ravel()))[distances]
    return ratio(weights.sum(axis=0), expected.sum(axis=0))


def text_extent(result: MapSet) -> b.Extent:
    """The colour range of all the shaded rows, leaving out the grey columns."""
    coloured = ~grey_columns(result)
    rows = (row.weights for map_ in result.maps for row in shaded_rows(result, map_))
    largest = max(float(abs(row[coloured]).max(initial=0)) for row in rows)
    if is_relative(result):
        return b.Extent(largest, "amount")
    if result.top and result.top > result.largest:  # the result asks for a paler scale
        largest = result.top
    return b.Extent(largest, "signed" if result.signed else "share")


def text_caption(result: MapSet) -> str:
    """A sentence that says what the shading means."""
    if result.signed and merges_rows(result):
        return f"Each is shaded by the mean {result.measure} of its column, where signs can cancel."
    if result.signed:
        return f"Each line shades the text by the {result.measure}s in the row named on its left."
    if is_relative(result):
        return (
            "Each word is shaded by the attention that it gets, divided by what is expected at "
            "its position: 1 is usual. --focus WORD shows one word's."
        )
    unit = result.level if result.has_long_units else "word"
    if merges_rows(result) and not result.rows:
        return (
            f"Each {unit} is shaded by the mean attention that it gets. "
            f"{captions.focus_option(result)} shows one {unit}'s."
        )
    if merges_rows(result) or result.has_long_units:
        return f"Each {unit} is shaded by how much {captions.query_name(result)} attends to it."
    return "Each line shades the text by how much the word on its left attends to each word."


def ranks_passages(result: MapSet) -> bool:
    """Whether the keys are passages, and the rows are a single query or a reply."""
    is_one_query = len(result.queries) == 1 or result.rows == "reply"
    return result.has_long_units and is_one_query and not result.signed


def grey_columns(result: MapSet) -> Mask:
    """The keys left off the colour scale: attention sinks, and the query's own passages."""
    grey = result.sink_mask.copy()
    if ranks_passages(result):
        grey[[key for row in range(len(result.queries)) for key in result.own_keys(row)]] = True
    return grey


def is_right_to_left(text: str) -> bool:
    """Whether the first letter is of a script such as Arabic or Hebrew."""
    directions = map(unicodedata.bidirectional, text)
    return next((one for one in directions if one in ("L", "R", "AL")), "L") != "L"


def gap_before(result: MapSet, key: int) -> str:
    """The white space before a key in the text. A new part starts a new paragraph."""
    keys = result.keys
    previous, span = keys.spans[key - 1], keys.spans[key]
    if not (key and previous and span) or keys.parts[key - 1] != keys.parts[key]:
        return "\n\n"
    return result.strings.get(keys.parts[key], "")[previous[1] : span[0]]


def shaded_copy(result: MapSet, row: ShadedRow) -> list[b.TextSpan]:
    """Each key, shaded by its weight in one row."""
    own_keys = [] if row.query is None else result.own_keys(row.query)
    is_sink, spans = result.sink_mask, []
    for key, label in enumerate(captions.labels(result, result.keys)):
        gap = (
            gap_before(result, key) if result.keys.parts[key - 1] == result.keys.parts[key] else " "
        )
        span = b.TextSpan(label, float(row.weights[key]), gap and " ")
        if row.masked[key]:
            span = span._replace(value=None, mark="masked")
        elif is_sink[key] or key in own_keys:
            span = span._replace(mark="sink" if is_sink[key] else "own")
        spans.append(span)
    return spans


def shaded_text(result: MapSet, map_: Map) -> b.ShadedText:
    """--style text: a copy of the text for each query, which is named as its speaker."""
    queries, spans = captions.labels(result, result.queries), list[b.TextSpan]()
    for row in shaded_rows(result, map_):
        first, *others = shaded_copy(result, row)
        speaker = "" if row.query is None else queries[row.query]
        spans += [first._replace(gap="\n" if spans else "", speaker=speaker), *others]
    ends = result.ends if result.signed else ("", "× usual" if is_relative(result) else "weight")
    return b.ShadedText(spans, text_extent(result), ends)


def ranked_links(result: MapSet, map_: Map, top: int) -> list[Link]:
    """Each query's `top` links, all in one list, the largest first."""
    return sorted(result.shown_links(map_, top), key=lambda link: -abs(link.weight))


def link_table(result: MapSet, links: Sequence[Link], full: float = 0) -> b.Table | b.Paragraph:
    """A bar for each link. A whole bar stands for `full`, or for the largest weight."""
    if not links:
        return b.Paragraph(NO_LINKS)
    queries, keys = (captions.labels(result, axis, True) for axis in (result.queries, result.keys))
    values = [link.weight for link in links]
    extent = b.Extent(max(full, *map(abs, values)) or 1, "signed" if result.signed else "amount")
    texts = [extent.cell_text(value) if result.signed else f"{value:.3f}" for value in values]
    columns: list[b.Column] = [
        b.TextColumn("", [queries[link.query] for link in links], tone="strong"),
        b.TextColumn("", [f"→ {keys[link.key]}" for link in links], "<", "strong"),
        b.BarColumn(result.measure if result.signed else "", texts, values, extent),
    ]
    return b.Table(columns)


def passage_text(
    result: MapSet, map_: Map, max_length: int | None = None, *, numbers: bool = True
) -> b.ShadedText:
    """The passages, cut to `max_length` characters. `numbers` adds their weights and lengths."""
    _, weights, masked = shaded_rows(result, map_)[0]
    keys, grey, lengths = result.keys, grey_columns(result), captions.word_counts(result.keys)
    spans: list[b.TextSpan] = []
    for key in np.flatnonzero(~keys.special).tolist():
        text = " ".join(keys.labels[key].split())
        text = f"@{key} {printable(shorten(text, max_length or len(text)))}"
        if numbers and not masked[key]:
            text += f" ({weights[key]:.3f}, {captions.word_count_phrase(lengths[key])})"
        value = None if grey[key] or masked[key] else float(weights[key])
        starts_turn = result.roles and (not key or keys.parts[key - 1] != keys.parts[key])
        speaker = captions.role_name(result, keys.parts[key]) if starts_turn else ""
        spans.append(b.TextSpan(text, value, gap_before(result, key) if spans else "", speaker))
    return b.ShadedText(spans, text_extent(result), ("", "attention"))


def passage_table(result: MapSet, map_: Map, count: int, max_length: int) -> b.Table:
    """The `count` strongest passages in text order, each cut to `max_length` characters."""
    _, weights, masked = shaded_rows(result, map_)[0]
    visible, grey = np.flatnonzero(~masked), grey_columns(result)
    keys = sorted(visible[np.argsort(-weights[visible], kind="stable")][:count].tolist())
    names = captions.long_unit_labels(result, result.keys, max_length)
    shares = weights[keys].tolist()
    columns: list[b.Column] = [
        b.TextColumn(result.level, [names[key] for key in keys], "<", "strong"),
        b.TextColumn("words", captions.word_counts(result.keys.take(keys)), tone="faint"),
        b.BarColumn("attention", [f"{share:.3f}" for share in shares], shares, text_extent(result)),
    ]
    if result.roles:
        speakers = [captions.role_name(result, result.keys.parts[key]) for key in keys]
        columns.insert(1, b.TextColumn("from", speakers, "<", "faint"))
    title = f"The {count} strongest of {len(weights):,}" if len(visible) > count else ""
    return b.Table(columns, [row for row, key in enumerate(keys) if grey[key]], title)
