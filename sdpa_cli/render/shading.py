"""What the `text` style shows: copies of the running text, each shaded by one row of weights."""

from typing import NamedTuple

import numpy as np

from sdpa_cli.text import captions
from sdpa_cli.types import Array, Axis, Ints, Map, MapSet, Mask
from sdpa_cli.types.blocks import Extent

MOST_COPIES = 24
LONGEST_COPY = 100  # words


class Shading(NamedTuple):
    query: int | None  # None for the mean of all rows
    weights: Array
    masked: Mask


def shadings(result: MapSet, shown: Map) -> list[Shading]:
    """A copy for each query. A long text gets one, of the attention that each word receives."""
    masked = np.zeros(shown.weights.shape, bool) if shown.masked is None else shown.masked
    if not is_merged(result):
        return [Shading(query, row, masked[query]) for query, row in enumerate(shown.weights)]
    if result.rows:
        return [Shading(None, mean_row(result, shown), np.asarray(masked.all(axis=0)))]
    received = shown.weights.sum(axis=0) / np.maximum((~masked).sum(axis=0), 1)
    if is_relative(result):
        words = np.flatnonzero(~result.idle)
        distances = np.abs(np.arange(len(masked))[:, None] - words)
        received[words] = _against_usual(shown.weights[:, words], ~masked[:, words], distances)
    return [Shading(None, received, np.asarray(masked.all(axis=0)))]


def is_merged(result: MapSet) -> bool:
    """Whether copies of the text would be too many, or too long."""
    longest = LONGEST_COPY // 2 if result.rows else LONGEST_COPY  # a part reads well as a whole
    is_long = result.has_long_units or len(result.keys) > longest
    return len(result.queries) > (1 if is_long else MOST_COPIES)


def mean_row(result: MapSet, shown: Map) -> Array:
    """All rows as one, in which each token has an equal say."""
    row: Array = np.average(shown.unscaled().weights, axis=0, weights=result.query_tokens)
    return row if shown.kept is None else row / (row.sum() or 1)


def is_relative(result: MapSet) -> bool:
    is_plain = not (result.rows or result.has_long_units or result.signed)
    return result.causal and is_merged(result) and is_plain


def _against_usual(weights: Array, visible: Mask, distances: Ints) -> Array:
    """What each column gets, over what any word would get in its place.

    In a decoder, a mean favours the last words, whose few viewers are all close by, and a sum
    favours the first. So the usual weight is fitted as a factor for the row times one for the
    distance, by scaling to the true totals of each in turn.
    """

    def ratio(actual: Array | Ints, fitted: Array | Ints) -> Array:
        return np.asarray(actual / np.where(fitted > 0, fitted, 1))

    usual: Array = visible.astype(float)
    by_distance = np.bincount(distances.ravel(), weights.ravel())
    for _ in range(5):
        usual *= ratio(weights.sum(axis=1), usual.sum(axis=1))[:, None]
        usual *= ratio(by_distance, np.bincount(distances.ravel(), usual.ravel()))[distances]
    return ratio(weights.sum(axis=0), usual.sum(axis=0))


def extent(result: MapSet) -> Extent:
    rows = (shading.weights for shown in result.maps for shading in shadings(result, shown))
    largest = max(float(abs(row[~result.idle]).max(initial=0)) for row in rows)
    if result.signed:
        return Extent(largest, "signed")
    return Extent(largest, "amount" if is_relative(result) else "share")


def explanation(result: MapSet) -> str:
    if result.signed and is_merged(result):
        return f"Each is shaded by the mean {result.measure} of its column, where signs can cancel."
    if result.signed:
        return f"Each line shades the text by the {result.measure}s in the row named on its left."
    if is_relative(result):
        return (
            "Each word is shaded by the attention that it gets, over what any word would get in "
            "its place: 1 is usual. --focus WORD shows one word's."
        )
    unit = result.level if result.has_long_units else "word"
    if is_merged(result) and not result.rows:
        return (
            f"Each {unit} is shaded by the mean attention that it gets. "
            f"{captions.focus_option(result)} shows one {unit}'s."
        )
    if is_merged(result) or result.has_long_units:
        return f"Each {unit} is shaded by how much {captions.asker(result)} attends to it."
    return "Each line shades the text by how much the word on its left attends to each word."


def touches(axis: Axis, index: int) -> bool:
    """Whether a word follows the one before it with no space between."""
    before, this = axis.spans[index - 1], axis.spans[index]
    same = index > 0 and axis.parts[index - 1] == axis.parts[index]
    return bool(same and before and this and this[0] <= before[1])
