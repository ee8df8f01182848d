"""The links that single heads make sharply, which a mean over all heads hides."""

from typing import NamedTuple

import numpy as np

from sdpa_cli.engine.indices import Heads
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.text import captions
from sdpa_cli.text.words import is_filler
from sdpa_cli.types import AttentionActivations, Axis, MapAxes, Mask
from sdpa_cli.types import blocks as b

LISTED = 3
SHARP = 0.15  # the least by which a link must stand out


class SharpLink(NamedTuple):
    layer: int
    head: int
    query: int
    key: int
    weight: float


class Lookout:
    """Ranks a link by its weight, less the mean that the other words give to the same key.

    That passes over the heads that pour everything on one word. Links between neighbours, and
    those of punctuation and idle tokens, aren't ranked: every text has them.
    """

    def __init__(self, frame: MapAxes, pooling: Pooling, chosen: Heads) -> None:
        self._pooling, self._chosen = pooling, chosen
        self._words = _words(frame.queries)[:, None]
        self._ranked = self._words & _words(frame.keys) & ~frame.idle
        if frame.attention != "cross":
            rows, columns = np.indices(self._ranked.shape)
            self._ranked &= np.abs(rows - columns) > 1
        self._found: list[tuple[float, SharpLink]] = []

    def see(self, layer: AttentionActivations) -> None:
        """Note each word's best link in this layer."""
        if not (heads := self._chosen.get(layer.spec.index)):
            return
        weights = self._pooling.weights(layer.weights[0, heads])  # [heads, queries, keys]
        masked = self._pooling.masked(layer.masked)
        givers = self._words if masked is None else self._words & ~masked
        given = (weights * givers).sum(axis=1, keepdims=True)
        usual = (given - weights) / np.maximum(givers.sum(axis=0) - 1, 1)
        excess = np.where(self._ranked, weights - usual, 0)
        for query in np.flatnonzero(excess.max(axis=(0, 2)) >= SHARP).tolist():
            head, key = divmod(int(excess[:, query].argmax()), excess.shape[2])
            weight = float(weights[head, query, key])
            link = SharpLink(layer.spec.index, heads[head], query, key, weight)
            self._found.append((float(excess[head, query, key]), link))

    def links(self) -> list[SharpLink]:
        """The sharpest first; one for each word, and no pair of words twice."""
        links: list[SharpLink] = []
        for _, link in sorted(self._found, key=lambda found: -found[0]):
            if not any(_repeats(link, earlier) for earlier in links):
                links.append(link)
            if len(links) == LISTED:
                break
        return links


def _words(axis: Axis) -> Mask:
    pairs = zip(axis.labels, axis.parts, strict=True)
    return np.array([part != "special" and not is_filler(label) for label, part in pairs])


def _repeats(link: SharpLink, earlier: SharpLink) -> bool:
    return link.query == earlier.query or (link.query, link.key) == (earlier.key, earlier.query)


def described(frame: MapAxes, links: list[SharpLink], heads: int) -> list[b.Block]:
    queries, keys = (captions.labels(frame, axis, True) for axis in (frame.queries, frame.keys))
    names = [f"in layer {link.layer}, head {link.head}" for link in links]
    table = b.Table(
        [
            b.Words("", [f"  {queries[link.query]}" for link in links], tone="strong"),
            b.Words("", [f"→ {keys[link.key]}" for link in links], "<", "strong"),
            b.Words("", [f"{link.weight:.2f}" for link in links]),  # off the table's colour scale
            b.Words("", names, "<"),
        ]
    )
    lead = (
        f"That was the mean of {heads} heads. A head is one copy of the formula, with its own "
        "learnt idea of what to look for. Single heads link words more sharply:"
    )
    return [b.Prose(lead), table]
