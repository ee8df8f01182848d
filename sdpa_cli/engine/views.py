"""From a layer's activations to maps: the attention weights, or each key's contribution."""

from functools import cached_property

import numpy as np

from sdpa_cli.options import View
from sdpa_cli.types import Array, AttentionActivations, Map

GramCache = dict[tuple[int, ...], Array]
"""The results of `_gram_matrices` for one layer, by set of heads."""

KEYS_AT_ONCE = 128  # bounds the temporary arrays of the contribution view


class LayerView:
    """One layer's token maps in the chosen view. Their weights are [texts, queries, keys]."""

    def __init__(
        self, attention: AttentionActivations, view: View, grams: GramCache | None = None
    ) -> None:
        self.index, self._attention, self._view = attention.spec.index, attention, view
        self._grams = {} if grams is None else grams

    def map_of(self, heads: list[int]) -> Map:
        """The mean weights of these heads, or their joint contribution."""
        attention = self._attention
        if self._view == "contribution":
            if tuple(heads) not in self._grams:
                self._grams[tuple(heads)] = _gram_matrices(attention, heads, self._w_o)
            weights = _contribution(attention, heads, self._grams[tuple(heads)])
        elif len(heads) == 1:
            weights = attention.weights[:, heads[0]]
        else:
            weights = _select_heads(attention.weights, heads).mean(axis=1)
        return Map([self.index], heads, weights, attention.masked)

    @cached_property
    def _w_o(self) -> Array:
        return self._attention.spec.projection.matrix()


def _contribution(attention: AttentionActivations, heads: list[int], gram: Array) -> Array:
    """‖Σₕ αₕᵢⱼ vₕⱼ W_Oₕ‖, the norm of what key j adds to query i (Kobayashi et al. 2020).

    Its square is αᵀGα for key j's Gram matrix G, so no [queries, keys, width] array is needed.
    Each row is normalised to sum to 1.
    """
    texts, _, queries, keys = attention.weights.shape
    norms = np.empty((texts, queries, keys), np.float32)
    for start in range(0, keys, KEYS_AT_ONCE):
        some = slice(start, start + KEYS_AT_ONCE)
        alpha = _select_heads(attention.weights[..., some], heads).transpose(0, 3, 2, 1)
        alpha = np.ascontiguousarray(alpha)  # [texts, keys, queries, heads]
        norms[..., some] = np.sqrt(np.maximum(np.vecdot(alpha @ gram[:, some], alpha), 0)).mT
    norms /= np.maximum(norms.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
    return norms


def _gram_matrices(attention: AttentionActivations, heads: list[int], w_o: Array) -> Array:
    """[texts, keys, heads, heads]: for each key, the dot products between the heads' v W_O."""
    texts, all_heads, _, keys = attention.weights.shape
    heads_per_key = all_heads // attention.v.shape[1]
    by_head = w_o.T.reshape(all_heads, -1, len(w_o))  # [heads, dᵥ, width]
    gram = np.empty((texts, keys, len(heads), len(heads)), np.float32)
    for start in range(0, keys, KEYS_AT_ONCE):
        some = slice(start, start + KEYS_AT_ONCE)
        projected = [attention.v[:, head // heads_per_key, some] @ by_head[head] for head in heads]
        stacked = np.stack(projected, axis=2)  # [texts, keys, heads, width]
        gram[:, some] = stacked @ stacked.mT
    return gram


def _select_heads(weights: Array, heads: list[int]) -> Array:
    return weights if len(heads) == weights.shape[1] else weights[:, heads]
