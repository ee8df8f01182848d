"""Each word's clearest link in a single head, which the mean of all heads hides."""

import numpy as np

from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.reduce import Heads
from sdpa_cli.text.words import fold, is_space_or_punctuation
from sdpa_cli.types import Array, AttentionActivations, Axis, MapAxes, Mask
from sdpa_cli.types.maps import HeadLink

MIN_SCORE = 0.15


class HeadLinkFinder:
    """Scores every link of every chosen head, and keeps the best head for each pair of words.

    A link's score is its weight, minus the mean weight that the head gives at the same offset from
    the other words. So a head that only follows position scores about 0, while a link between
    neighbours can still win. Links to a repeat of the same word, to punctuation and to an
    attention sink don't count.
    """

    def __init__(self, axes: MapAxes, pooling: Pooling, chosen: Heads) -> None:
        self._pooling, self._chosen, self._is_cross = pooling, chosen, axes.attention == "cross"
        self._is_pair = is_word(axes.queries)[:, None] & is_word(axes.keys) & ~axes.sink_mask
        queries, keys = (np.array([*map(fold, axis.labels)]) for axis in (axes.queries, axes.keys))
        self._candidates = self._is_pair & (self._is_cross | (queries[:, None] != keys))
        shape = self._candidates.shape
        self._scores, self._weights = np.zeros(shape), np.zeros(shape)
        self._layers, self._heads = np.zeros(shape, int), np.zeros(shape, int)

    def add(self, layer: AttentionActivations, text: int = 0) -> None:
        if not (heads := self._chosen.get(layer.spec.index)):
            return
        weights = self._pooling.weights(layer.weights[text, heads])  # [heads, queries, keys]
        usual = 0 if self._is_cross else self._mean_by_offset(weights)
        scores = (weights - usual) * self._candidates
        best, highest = scores.argmax(axis=0), scores.max(axis=0)
        improves = highest > self._scores
        self._scores[improves] = highest[improves]
        self._weights[improves] = np.take_along_axis(weights, best[None], 0)[0][improves]
        self._layers[improves] = layer.spec.index
        self._heads[improves] = np.take(heads, best[improves])

    def _mean_by_offset(self, weights: Array) -> Array:
        """For each cell, the mean of the other pairs of words on its diagonal."""
        heads, rows, columns = weights.shape
        diagonal = np.arange(columns) - np.arange(rows)[:, None] + rows
        counted, size = weights * self._is_pair, rows + columns
        bins = diagonal + size * np.arange(heads)[:, None, None]
        totals = np.bincount(bins.ravel(), counted.ravel(), size * heads)[bins]
        counts = np.bincount(diagonal[self._is_pair], minlength=size)[diagonal]
        usual: Array = (totals - counted) / np.maximum(counts - 1, 1)
        return usual

    def links_of(self, query: int, count: int = 1) -> list[HeadLink]:
        """A word's clearest links, each to another word, the best first."""
        keys = np.argsort(-self._scores[query], kind="stable")[:count].tolist()
        return [
            HeadLink(
                int(self._layers[query, key]),
                int(self._heads[query, key]),
                query,
                key,
                float(self._weights[query, key]),
            )
            for key in keys
            if self._scores[query, key] >= MIN_SCORE
        ]

    def links(self) -> list[HeadLink]:
        """Each word's clearest link. A strong link over a long distance comes first."""

        def interest(link: HeadLink) -> float:
            distance = 1 if self._is_cross else abs(link.key - link.query)
            return float(self._scores[link.query, link.key] ** 2 * distance)

        links = [link for query in range(len(self._scores)) for link in self.links_of(query)]
        return sorted(links, key=interest, reverse=True)


def is_word(axis: Axis) -> Mask:
    """False for special tokens, punctuation and white space."""
    return ~axis.special & [not is_space_or_punctuation(label) for label in axis.labels]
