"""What the `text` style shows: copies of the running text, each shaded by one row of weights."""

from typing import NamedTuple

import numpy as np

from sdpa_cli.records import Array, Axis, Map, MapSet, Mask

MOST_COPIES = 24


class Shading(NamedTuple):
    query: int | None  # None for the mean of all rows
    weights: Array
    masked: Mask


def shadings(shown: Map) -> list[Shading]:
    """A copy for each query. A long text gets one: the mean of the rows that see each word."""
    masked = np.zeros(shown.weights.shape, bool) if shown.masked is None else shown.masked
    if len(masked) <= MOST_COPIES:
        return [Shading(query, row, masked[query]) for query, row in enumerate(shown.weights)]
    viewers = np.maximum((~masked).sum(axis=0), 1)
    return [Shading(None, shown.weights.sum(axis=0) / viewers, np.asarray(masked.all(axis=0)))]


def largest(result: MapSet) -> float:
    rows = (shading.weights for shown in result.maps for shading in shadings(shown))
    return max(float(row[~result.idle].max(initial=0)) for row in rows)


def explanation(result: MapSet) -> str:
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
