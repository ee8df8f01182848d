"""How a layer of a forward pass is read as a map: by its weights, or by what they carry."""

from functools import cached_property

import numpy as np

from sdpa_cli.options import View
from sdpa_cli.types import Array, AttentionActivations, Map

Grams = dict[tuple[int, ...], Array]
"""What `gram_of` gave for some heads of one layer."""


class LiveLayer:
    """Its maps are over tokens, with a first axis for the texts that ran together."""

    def __init__(self, layer: AttentionActivations, view: View, grams: Grams | None = None) -> None:
        self.index, self._layer, self._view = layer.spec.index, layer, view
        self._grams = {} if grams is None else grams

    def map_of(self, heads: list[int]) -> Map:
        """These heads together."""
        layer = self._layer
        if self._view == "contribution":
            if tuple(heads) not in self._grams:
                self._grams[tuple(heads)] = gram_of(layer, heads, self._projection)
            weights = contribution(layer, heads, self._grams[tuple(heads)])
        elif len(heads) == 1:
            weights = layer.weights[:, heads[0]]
        else:
            weights = _pick(layer.weights, heads).mean(axis=1)
        return Map([self.index], heads, weights, layer.masked)

    @cached_property
    def _projection(self) -> Array:
        return self._layer.spec.projection.matrix()


def gram_of(layer: AttentionActivations, heads: list[int], projection: Array) -> Array:
    """[texts, keys, heads, heads]: the dot products between what the heads bring from each key."""
    texts, all_heads, _, keys = layer.weights.shape
    group = all_heads // layer.v.shape[1]
    by_head = projection.T.reshape(all_heads, -1, len(projection))  # [heads, dᵥ, width]
    gram = np.empty((texts, keys, len(heads), len(heads)), np.float32)
    for some in _few_at_a_time(keys):
        brought = np.stack([layer.v[:, h // group, some] @ by_head[h] for h in heads], axis=2)
        gram[:, some] = brought @ brought.mT
    return gram


def contribution(layer: AttentionActivations, heads: list[int], gram: Array) -> Array:
    """Kobayashi et al. 2020: the length of what key j adds to query i, ‖Σₕ αₕᵢⱼ vₕⱼ W_Oₕ‖.

    Its square is αᵀGα, for that key's `gram` G. So no array of queries × keys × width is made.
    """
    texts, _, queries, keys = layer.weights.shape
    lengths = np.empty((texts, queries, keys), np.float32)
    for some in _few_at_a_time(keys):
        alpha = np.ascontiguousarray(_pick(layer.weights[..., some], heads).transpose(0, 3, 2, 1))
        lengths[..., some] = np.sqrt(np.maximum(np.vecdot(alpha @ gram[:, some], alpha), 0)).mT
    lengths /= np.maximum(lengths.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
    return lengths


def _few_at_a_time(keys: int) -> list[slice]:
    return [slice(start, start + 128) for start in range(0, keys, 128)]


def _pick(weights: Array, heads: list[int]) -> Array:
    return weights if len(heads) == weights.shape[1] else weights[:, heads]
