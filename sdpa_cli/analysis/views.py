"""Three ways to read the attention of layers and heads, still token by token."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdpa_cli.records import Array, Layer, Mask
from sdpa_cli.settings import Each, View


class TokenMap(NamedTuple):
    layers: list[int]
    heads: list[int]
    weights: Array  # [texts, queries, keys]
    visible: Mask | None


@dataclass
class Viewer:
    """Takes the layers of a pass in order, and gives out each map as soon as it is whole."""

    view: View
    each: Each | None
    layers: list[int]
    heads: list[int]
    _total: Array | None = None
    _visible: Mask | None = None

    def add(self, layer: Layer) -> Iterator[TokenMap]:
        index = layer.site.index
        if index not in self.layers:
            return
        if self.each == "head":
            maps = head_maps(layer, self.view, self.heads)
            for place, head in enumerate(self.heads):
                yield TokenMap([index], [head], maps[:, place], layer.mask)
        elif self.view == "rollout":
            self._roll(layer)
            if self.each or index == self.layers[-1]:
                assert self._total is not None
                yield TokenMap(list(range(index + 1)), self.heads, self._total, self._visible)
        elif self.each == "layer":
            yield TokenMap([index], self.heads, self._of(layer), layer.mask)
        else:
            self._include(layer.mask)
            self._total = self._of(layer) if self._total is None else self._total + self._of(layer)
            if index == self.layers[-1]:
                yield TokenMap(
                    self.layers, self.heads, self._total / len(self.layers), self._visible
                )

    def _of(self, layer: Layer) -> Array:
        if self.view == "contribution":
            return contribution(layer, self.heads, layer.site.projection())
        mean: Array = _pick(layer.weights, self.heads).mean(axis=1)
        return mean

    def _roll(self, layer: Layer) -> None:
        self._include(layer.mask)
        self._total = roll(self._total, self._of(layer))
        if self._visible is not None:  # through several layers, a token reaches past its window
            self._visible = self._visible | (self._total > 0).any(axis=0)

    def _include(self, mask: Mask | None) -> None:
        """A cell is visible if it is in any layer so far. None means that all cells are."""
        if self._total is None:
            self._visible = mask
        elif self._visible is not None:
            self._visible = None if mask is None else self._visible | mask


def roll(so_far: Array | None, layer: Array) -> Array:
    """Abnar and Zuidema 2020: half of each token stays itself, and the layers mix in turn."""
    step = (layer + np.eye(layer.shape[-1], dtype=layer.dtype)) / 2
    return step if so_far is None else step @ so_far


def head_maps(layer: Layer, view: View, heads: list[int]) -> Array:
    """[texts, heads, queries, keys], each head on its own."""
    if view != "contribution":
        return _pick(layer.weights, heads)
    projection = layer.site.projection()
    return np.stack([contribution(layer, [head], projection) for head in heads], axis=1)


def contribution(layer: Layer, heads: list[int], projection: Array) -> Array:
    """Kobayashi et al. 2020: the length of what key j adds to query i, ‖Σₕ αₕᵢⱼ vₕⱼ W_Oₕ‖.

    Its square is αᵀGα, for the heads × heads matrix G of dot products between what the heads
    would bring from that key. So no array of queries × keys × width is ever made.
    """
    texts, all_heads, queries, keys = layer.weights.shape
    group = all_heads // layer.v.shape[1]
    by_head = projection.T.reshape(all_heads, -1, len(projection))  # [heads, dᵥ, width]
    lengths = np.empty((texts, queries, keys), np.float32)
    for start in range(0, keys, 128):
        some = slice(start, start + 128)
        brought = np.stack([layer.v[:, h // group, some] @ by_head[h] for h in heads], axis=2)
        gram = brought @ brought.mT  # [texts, keys, heads, heads]
        alpha = np.ascontiguousarray(_pick(layer.weights[..., some], heads).transpose(0, 3, 2, 1))
        lengths[..., some] = np.sqrt(np.maximum(np.vecdot(alpha @ gram, alpha), 0)).mT
    lengths /= np.maximum(lengths.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
    return lengths


def _pick(weights: Array, heads: list[int]) -> Array:
    return weights if len(heads) == weights.shape[1] else weights[:, heads]
