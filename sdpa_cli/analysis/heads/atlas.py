"""What each head does, summed up over any number of texts in constant memory."""

import numpy as np

from sdpa_cli import ops
from sdpa_cli.options import SCORES
from sdpa_cli.types import Array, Mask

LABELS = {
    "induction": (0.6, "induction"),
    "previous": (0.5, "previous token"),
    "next": (0.5, "next token"),
    "duplicate": (0.4, "duplicate token"),
    "self": (0.5, "same token"),
    "punctuation": (0.4, "punctuation"),
    "special": (0.7, "mostly idle"),
    "evenness": (0.9, "broad"),
}
"""For a score: how high it must be, and the label that it then earns. A head gets the first."""


class Atlas:
    """Each score is a mean over the text's own tokens as queries."""

    def __init__(self, layers: int, heads: int) -> None:
        names = (*SCORES, "evenness")
        self._sums = {name: np.zeros((layers, heads)) for name in names}
        self._counts = {name: np.zeros((layers, heads)) for name in names}

    def add_text(
        self, layer: int, weights: Array, own: Mask, punctuation: Mask, masked: Mask | None
    ) -> None:
        """`weights` is [heads, tokens, tokens]; `own` marks the tokens that aren't special."""
        rows, tokens = np.flatnonzero(own), len(own)
        for name, step in (("previous", -1), ("self", 0), ("next", 1)):
            inside = rows[np.isin(rows + step, rows)]
            self._add(name, layer, weights[:, inside, inside + step].sum(axis=1), len(inside))

        asked = weights[:, rows]
        received = asked.sum(axis=1)  # [heads, keys]
        self._add("special", layer, received[:, ~own].sum(axis=1), len(rows))
        self._add("punctuation", layer, received[:, punctuation].sum(axis=1), len(rows))
        spread = ops.entropy(asked).sum(axis=1)
        choices = np.full(len(rows), tokens) if masked is None else (~masked[rows]).sum(axis=1)
        self._add("entropy", layer, spread, len(rows))
        self._add("evenness", layer, spread, np.log(choices).sum())
        # How far away a special token sits says nothing, so those are left out.
        places = np.arange(tokens, dtype=np.int32)
        distances = (np.abs(np.subtract.outer(places, places))[rows] * own).astype(np.float32)
        travelled = np.vecdot(asked, distances).sum(axis=1)
        self._add("distance", layer, travelled, received[:, own].sum(axis=1))

    def add_repeat(self, layer: int, weights: Array, start: int, period: int) -> None:
        """From random tokens said twice: a duplicate head looks at a token's first occurrence,
        and an induction head at what followed it then (Olsson et al. 2022)."""
        second = np.arange(start + period, start + 2 * period)
        for name, back in (("duplicate", period), ("induction", period - 1)):
            self._add(name, layer, weights[:, second, second - back].sum(axis=1), period)

    def scores(self) -> dict[str, Array]:
        return {
            name: total / np.maximum(self._counts[name], 1e-30)
            for name, total in self._sums.items()
        }

    def _add(self, name: str, layer: int, total: Array, count: Array | float) -> None:
        self._sums[name][layer] += total
        self._counts[name][layer] += count


def label(scores: dict[str, float]) -> str | None:
    earned = (name for score, (least, name) in LABELS.items() if scores[score] >= least)
    return next(earned, None)
