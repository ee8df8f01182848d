"""Choose among layers and heads, and average them. Live and saved maps both come through here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Protocol

import numpy as np

from sdpa_cli.engine.indices import Heads
from sdpa_cli.options import Each, View
from sdpa_cli.types import Map


class LayerMaps(Protocol):
    """One layer, of a forward pass or of a saved file."""

    index: int

    def map_of(self, heads: list[int]) -> Map:
        """These heads together."""


class Reducer:
    """Takes the layers in order, and gives out each map as soon as it is whole."""

    def __init__(self, heads: Heads, each: Each | None, view: View) -> None:
        self._heads, self._each, self._view = heads, each, view
        self._last = max(heads)
        self._so_far: Map | None = None
        # Each head has an equal say in a mean of weights. A contribution is a whole layer's.
        is_uneven = view == "weights" and len({len(own) for own in heads.values()}) > 1
        self._says = {layer: len(own) if is_uneven else 1 for layer, own in heads.items()}

    def head_sets(self, index: int) -> list[list[int]]:
        """The heads of which `add` will ask this layer for a map."""
        if index not in self._heads:
            return []
        heads = self._heads[index]
        return [[head] for head in heads] if self._each == "head" else [heads]

    def add(self, layer: LayerMaps) -> Iterator[Map]:
        is_last = layer.index == self._last
        for heads in self.head_sets(layer.index):
            shown = layer.map_of(heads)
            if self._view == "rollout":
                self._so_far = _rolled(self._so_far, shown)
                if is_last or self._each == "layer":
                    yield self._so_far
            elif self._each:
                yield shown
            else:
                if (say := self._says[layer.index]) > 1:
                    shown = replace(shown, weights=shown.weights * say)
                self._so_far = shown if self._so_far is None else _added(self._so_far, shown)
                if is_last:
                    yield _divided(self._so_far, sum(self._says.values()))

    def of_all(self, layers: Iterable[LayerMaps]) -> list[Map]:
        return [shown for layer in layers for shown in self.add(layer)]


def mean(maps: list[Map]) -> Map:
    return _divided(reduce(_added, maps), len(maps))


def _added(one: Map, other: Map) -> Map:
    """A cell stays masked only if it is in both."""
    masked = None if one.masked is None or other.masked is None else one.masked & other.masked
    layers, heads = sorted({*one.layers, *other.layers}), sorted({*one.heads, *other.heads})
    pairs = None
    if one.pairs or other.pairs or one.heads != other.heads:
        pairs = sorted({*one.every_head(), *other.every_head()})
        pairs = pairs if len(pairs) < len(layers) * len(heads) else None
    return Map(layers, heads, one.weights + other.weights, masked, one.signed, pairs=pairs)


def _divided(total: Map, count: int) -> Map:
    return total if count == 1 else replace(total, weights=total.weights / count)


def _rolled(so_far: Map | None, layer: Map) -> Map:
    """Abnar and Zuidema 2020: half of each token stays itself, and the layers mix in turn."""
    rows, columns = layer.weights.shape[-2:]
    step = (layer.weights + np.eye(columns, dtype=layer.weights.dtype)) / 2
    if so_far is None:
        return replace(layer, weights=step)
    weights, masked = step @ so_far.weights, None
    if so_far.masked is not None and layer.masked is not None:
        # Through several layers, a token reaches past its window.
        reached = (weights > 0).reshape(-1, rows, columns).any(axis=0)
        masked = so_far.masked & layer.masked & ~reached
    return Map(so_far.layers + layer.layers, layer.heads, weights, masked)
