"""From a map over tokens to the map that is shown."""

from dataclasses import replace

import numpy as np

from sdpa_cli.engine.grouping import Grouping
from sdpa_cli.errors import InputError
from sdpa_cli.options import Special
from sdpa_cli.types import SPECIAL, Array, Axis, Map, MapAxes, Mask


class Pooling:
    """A word's tokens are summed as keys and averaged as queries (Clark et al. 2019).

    That keeps every row summing to 1.
    """

    def __init__(self, queries: Grouping, keys: Grouping, special: Special) -> None:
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
        self._last: int | None = None  # where the only row ends, if it is a phrase's

    def narrow(self, frame: MapAxes) -> None:
        """Keep only the rows that this frame has."""
        if frame.places is None:
            return
        self._rows, self.queries = [self._rows[place] for place in frame.places], frame.queries
        if frame.is_phrase:
            if self._rows[-1] - self._rows[0] >= len(self._rows):
                raise InputError("A special token lies inside that phrase. Choose one side of it.")
            self._rows, self._last = self._rows[:1], self._rows[-1]

    def keep_around(self, row: int, reach: int) -> int:
        """Keep only the rows near this one. Returns where the first of them was."""
        kept = range(max(row - reach, 0), min(row + reach + 1, len(self._rows)))
        self._rows, self.queries = [self._rows[n] for n in kept], self.queries.take(kept)
        return kept.start

    @property
    def query_tokens(self) -> list[int]:
        """How many tokens each row has."""
        if self._last is not None:
            return [sum(self._sizes[self._rows[0] : self._last + 1])]
        return [self._sizes[row] for row in self._rows]

    def map_of(self, tokens: Map, text: int = 0) -> Map:
        """The map of one of the texts that ran together."""
        weights = self.columns_of(self.rows_of(tokens.weights[text]))
        shown = replace(tokens, weights=weights, masked=self.masked(tokens.masked))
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
        first = self._rows[row]
        last = first if self._last is None else self._last
        return slice(self._query_starts[first], self._query_starts[last] + self._sizes[last])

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
