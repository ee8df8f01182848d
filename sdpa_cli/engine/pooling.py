"""From a map over tokens to the map that is shown."""

from dataclasses import replace

import numpy as np

from sdpa_cli.engine.grouping import Grouping
from sdpa_cli.engine.narrowing import rows_in
from sdpa_cli.records import SPECIAL, Array, Axis, Map, Mask
from sdpa_cli.settings import Rows, Special
from sdpa_cli.text.words import pick


class Pooling:
    """A word's tokens are summed as keys and averaged as queries (Clark et al. 2019).

    That keeps every row summing to 1.
    """

    def __init__(
        self,
        queries: Grouping,
        keys: Grouping,
        special: Special,
        focus: str | None = None,
        rows: Rows | None = None,
    ) -> None:
        self._query_starts, self._key_starts = queries.starts, keys.starts
        self._sizes = queries.sizes
        self._rows, self._columns = _shown(queries.axis, special), _shown(keys.axis, special)
        self._lumped = np.flatnonzero(keys.axis.special).tolist() if special == "column" else []
        self.rescales = special == "drop"

        self.queries, self.keys = queries.axis.take(self._rows), keys.axis.take(self._columns)
        if self._lumped:
            words = self.keys
            self.keys = Axis(
                [*words.labels, SPECIAL], [*words.spans, None], [*words.parts, "special"]
            )
        self.places = None if rows is None else rows_in(self.queries, rows)
        self.focus = None if focus is None else pick(self.queries.labels, focus, "--focus")
        if self.focus is not None:
            self.places = [self.focus]
        if self.places is not None:
            self._rows = [self._rows[place] for place in self.places]
            self.queries = self.queries.take(self.places)

    def map_of(self, tokens: Map, text: int = 0) -> Map:
        """The map of one of the texts that ran together."""
        weights = self.columns_of(self.rows_of(tokens.weights[text]))
        shown = Map(tokens.layers, tokens.heads, weights, self.masked(tokens.masked))
        return rescaled(shown) if self.rescales else shown

    def weights(self, tokens: Array) -> Array:
        """[..., query tokens, key tokens] → [..., rows, columns]"""
        return self.finished(self.columns_of(self.rows_of(tokens)))

    def masked(self, tokens: Mask | None) -> Mask | None:
        """A cell is masked when none of its tokens can see any of the others."""
        if tokens is None:
            return None
        visible = (~tokens).astype(np.float32)
        masked: Mask = self.columns_of(self.rows_of(visible)) == 0
        return masked if masked.any() else None

    def tokens_of(self, row: int) -> slice:
        start = self._query_starts[self._rows[row]]
        return slice(start, start + self._sizes[self._rows[row]])

    def rows_of(self, x: Array) -> Array:
        if len(self._rows) == 1:
            mean: Array = x[..., self.tokens_of(0), :].mean(axis=-2, keepdims=True)
            return mean
        if len(self._query_starts) < x.shape[-2]:
            sizes = np.array(self._sizes, np.float32)[:, None]
            x = np.add.reduceat(x, self._query_starts, axis=-2) / sizes
        return x[..., self._rows, :]

    def columns_of(self, x: Array) -> Array:
        if len(self._key_starts) < x.shape[-1]:
            x = np.add.reduceat(x, self._key_starts, axis=-1)
        words = x[..., self._columns]
        if not self._lumped:
            return words
        return np.concatenate([words, x[..., self._lumped].sum(-1, keepdims=True)], axis=-1)

    def finished(self, rows: Array) -> Array:
        """The last step, after all averaging: rows that lost special tokens sum to 1 again."""
        return _to_one(rows) if self.rescales else rows


def _shown(axis: Axis, special: Special) -> list[int]:
    """The entries that get a row or a column of their own."""
    return [i for i, part in enumerate(axis.parts) if special == "keep" or part != "special"]


def _to_one(rows: Array) -> Array:
    shares: Array = rows / np.maximum(rows.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
    return shares


def rescaled(shown: Map) -> Map:
    """With rows that sum to 1, and a note of what they summed to before."""
    return replace(shown, weights=_to_one(shown.weights), kept=shown.weights.sum(axis=-1))
