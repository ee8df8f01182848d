"""What the `text` style shows: copies of the running text, each shaded by one row of weights."""

from typing import NamedTuple

import numpy as np

from sdpa_cli.records import Array, Axis, Ints, Map, MapSet, Mask
from sdpa_cli.records.blocks import Extent

MOST_COPIES = 24


class Shading(NamedTuple):
    query: int | None  # None for the mean of all rows
    weights: Array
    masked: Mask


def shadings(result: MapSet, shown: Map) -> list[Shading]:
    """A copy for each query. A long text gets one, of the attention that each word receives."""
    masked = np.zeros(shown.weights.shape, bool) if shown.masked is None else shown.masked
    if len(masked) <= MOST_COPIES:
        return [Shading(query, row, masked[query]) for query, row in enumerate(shown.weights)]
    received = shown.weights.sum(axis=0) / np.maximum((~masked).sum(axis=0), 1)
    if is_relative(result):
        words = np.flatnonzero(~result.idle)
        distances = np.abs(np.arange(len(masked))[:, None] - words)
        received[words] = _against_usual(shown.weights[:, words], ~masked[:, words], distances)
    return [Shading(None, received, np.asarray(masked.all(axis=0)))]


def is_relative(result: MapSet) -> bool:
    return result.causal and len(result.queries) > MOST_COPIES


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
    largest = max(float(row[~result.idle].max(initial=0)) for row in rows)
    return Extent(largest, "amount" if is_relative(result) else "share")


def explanation(result: MapSet) -> str:
    if is_relative(result):
        return (
            "Each word is shaded by the attention that it gets, over what any word would get in "
            "its place: 1 is usual. --focus WORD shows one word's."
        )
    if len(result.queries) > MOST_COPIES:
        return (
            "Each word is shaded by the mean attention that it gets. --focus WORD shows one word's."
        )
    return "Each line shades the text by how much the word on its left attends to each word."


def touches(axis: Axis, index: int) -> bool:
    """Whether a word follows the one before it with no space between."""
    before, this = axis.spans[index - 1], axis.spans[index]
    same = index > 0 and axis.parts[index - 1] == axis.parts[index]
    return bool(same and before and this and this[0] <= before[1])
