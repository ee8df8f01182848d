"""Choose among layers and heads, and average them. Live and saved maps both come through here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Protocol

import numpy as np

from sdpa_cli.records import Map
from sdpa_cli.settings import Each


class LayerMaps(Protocol):
    """One layer, of a forward pass or of a saved file."""

    index: int

    def map_of(self, heads: list[int]) -> Map:
        """These heads together."""


class Reducer:
    """Takes the layers in order, and gives out each map as soon as it is whole."""

    def __init__(
        self, layers: list[int], heads: list[int], each: Each | None, rolls_out: bool
    ) -> None:
        self._layers, self._heads, self._each, self._rolls_out = layers, heads, each, rolls_out
        self._so_far: Map | None = None

    def head_sets(self, index: int) -> list[list[int]]:
        """The heads of which `add` will ask this layer for a map."""
        if index not in self._layers:
            return []
        return [[head] for head in self._heads] if self._each == "head" else [self._heads]

    def add(self, layer: LayerMaps) -> Iterator[Map]:
        if layer.index not in self._layers:
            return
        if self._each == "head":
            for head in self._heads:
                yield layer.map_of([head])
            return

        shown, is_last = layer.map_of(self._heads), layer.index == self._layers[-1]
        if self._rolls_out:
            self._so_far = _rolled(self._so_far, shown)
            if is_last or self._each == "layer":
                yield self._so_far
        elif self._each == "layer":
            yield shown
        else:
            self._so_far = shown if self._so_far is None else _added(self._so_far, shown)
            if is_last:
                yield _divided(self._so_far, len(self._layers))

    def of_all(self, layers: Iterable[LayerMaps]) -> list[Map]:
        return [shown for layer in layers for shown in self.add(layer)]


def mean(maps: list[Map]) -> Map:
    return _divided(reduce(_added, maps), len(maps))


def _added(one: Map, other: Map) -> Map:
    """A cell stays masked only if it is in both."""
    masked = None if one.masked is None or other.masked is None else one.masked & other.masked
    layers, heads = sorted({*one.layers, *other.layers}), sorted({*one.heads, *other.heads})
    return Map(layers, heads, one.weights + other.weights, masked, one.signed)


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
