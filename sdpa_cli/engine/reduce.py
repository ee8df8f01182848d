"""Select layers and heads, and reduce their maps by a mean or by attention rollout.

Maps from a forward pass and from a saved file both go through here.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Protocol

import numpy as np

from sdpa_cli.errors import InputError
from sdpa_cli.formatting import plural, quote
from sdpa_cli.options import Each, Indices, View
from sdpa_cli.types import Map

Heads = dict[int, list[int]]
"""The selected heads of each selected layer, in order."""


def select_heads(
    layer: Indices, head: Indices, grid: tuple[int, int], model: str, mapless: Collection[int] = ()
) -> Heads:
    """Parse --layer and --head, for a `grid` of (layers, heads). `mapless` layers have no heads."""
    layer_count, head_count = grid
    if not has_head_pairs(head):
        layers = parse_indices(layer, layer_count, "layer", model, mapless)
        return dict.fromkeys(layers, parse_indices(head, head_count, "head", model))
    head = _as_text(head)
    if _as_text(layer).strip().lower() != "all":
        raise InputError(f"--head {quote(head)} already names its layers. Leave out --layer.")
    pairs: list[tuple[int, int]] = []
    for piece in head.split(","):
        found = re.fullmatch(r"\s*(-?[0-9]{1,9})\.(-?[0-9]{1,9})\s*", piece)
        if not found:
            raise InputError(
                f"--head takes layer.head for every head or for none, as in 9.9,10.7 or 7,9, "
                f"not {quote(head)}."
            )
        (layer_index,) = parse_indices(found[1], layer_count, "layer", model, mapless)
        (head_index,) = parse_indices(found[2], head_count, "head", model)
        pairs.append((layer_index, head_index))
    return group_by_layer(pairs)


def group_by_layer(pairs: Iterable[tuple[int, int]]) -> Heads:
    heads: Heads = {}
    for layer, head in sorted(set(pairs)):
        heads.setdefault(layer, []).append(head)
    return heads


def has_head_pairs(head: Indices) -> bool:
    """Whether --head is in the form layer.head, as in 9.9,10.7."""
    return "." in _as_text(head)


def parse_indices(
    value: Indices, count: int, noun: str, model: str, mapless: Collection[int] = ()
) -> list[int]:
    """The sorted layers or heads that `3`, `0,2`, `4-7`, `-1` or `all` stands for."""
    text, usable = _as_text(value), [n for n in range(count) if n not in mapless]
    if text.strip().lower() == "all":
        return usable
    selected: set[int] = set()
    for piece in text.split(","):
        found = re.fullmatch(r"\s*(-?[0-9]{1,9})(?:\s*[-–]\s*(-?[0-9]{1,9}))?\s*", piece)
        if not found:
            hint = " To name one head of a layer, use -H 9.9." if "." in text else ""
            raise InputError(f"--{noun} takes 3, 0,2, 4-7, -1 or all, not {quote(text)}.{hint}")
        ends = int(found[1]), int(found[2] or found[1])
        for end in ends:
            if not -len(usable) <= end < count:
                raise InputError(
                    f"There is no {noun} {end}: {model} has {plural(count, noun)}, "
                    f"numbered 0 to {count - 1}."
                )
        first, last = (usable[end] if end < 0 else end for end in ends)
        if first > last:
            raise InputError(f"--{noun} {piece} runs backwards. Write {last}-{first}.")
        if not (named := [n for n in usable if first <= n <= last]):
            raise InputError(
                f"Layer {first} of {model} is linear attention, which has no map. The layers with "
                f"maps are {', '.join(map(str, usable))}."
            )
        selected.update(named)
    return sorted(selected)


def _as_text(value: Indices) -> str:
    """Convert a Python argument to its command-line form: [(9, 9), (10, 7)] → "9.9,10.7"."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(value)
    items: list[object] = list(value)
    if any(isinstance(item, float) for item in items):
        raise InputError('As numbers, 9.1 and 9.10 are the same. Write heads as "9.1,9.10".')
    return ",".join(
        ".".join(map(str, item)) if isinstance(item, tuple | list) else str(item) for item in items
    )


class LayerMaps(Protocol):
    """One layer's attention, from a forward pass or a saved file."""

    index: int

    def map_of(self, heads: list[int]) -> Map:
        """One map for these heads together."""


class Reducer:
    """Takes layers in order, and yields each output map as soon as it is complete."""

    def __init__(self, heads: Heads, each: Each | None, view: View) -> None:
        self._heads, self._each, self._view = heads, each, view
        self._last_layer = max(heads)
        self._total: Map | None = None
        # A mean of weights counts every head equally; a mean of contributions, every layer.
        is_uneven = view == "weights" and len(set(map(len, heads.values()))) > 1
        self._counts = {layer: len(heads[layer]) if is_uneven else 1 for layer in heads}

    def head_sets(self, layer: int) -> list[list[int]]:
        """The sets of heads for which `add` will ask this layer for a map."""
        if layer not in self._heads:
            return []
        heads = self._heads[layer]
        return [[head] for head in heads] if self._each == "head" else [heads]

    def add(self, layer: LayerMaps) -> Iterator[Map]:
        is_last = layer.index == self._last_layer
        for heads in self.head_sets(layer.index):
            current = layer.map_of(heads)
            if self._view == "rollout":
                self._total = _rollout_step(self._total, current)
                if is_last or self._each == "layer":
                    yield self._total
            elif self._each:
                yield current
            else:
                if (count := self._counts[layer.index]) > 1:
                    current = replace(current, weights=current.weights * count)
                self._total = current if self._total is None else _add(self._total, current)
                if is_last:
                    yield _divide(self._total, sum(self._counts.values()))

    def of_all(self, layers: Iterable[LayerMaps]) -> list[Map]:
        return [output for layer in layers for output in self.add(layer)]


def mean_map(maps: list[Map]) -> Map:
    return _divide(reduce(_add, maps), len(maps))


def _add(a: Map, b: Map) -> Map:
    """The sum of two maps. A cell is masked only if it is masked in both."""
    masked = None if a.masked is None or b.masked is None else a.masked & b.masked
    layers, heads = sorted({*a.layers, *b.layers}), sorted({*a.heads, *b.heads})
    pairs = None
    if a.pairs or b.pairs or a.heads != b.heads:
        pairs = sorted({*a.every_head(), *b.every_head()})
        pairs = pairs if len(pairs) < len(layers) * len(heads) else None
    return Map(layers, heads, a.weights + b.weights, masked, a.signed, pairs=pairs)


def _divide(total: Map, count: int) -> Map:
    return total if count == 1 else replace(total, weights=total.weights / count)


def _rollout_step(below: Map | None, layer: Map) -> Map:
    """Attention rollout (Abnar and Zuidema 2020): (A + I) / 2 @ the rollout of the layers below."""
    rows, columns = layer.weights.shape[-2:]
    step = (layer.weights + np.eye(rows, columns, dtype=layer.weights.dtype)) / 2
    if below is None:
        return replace(layer, weights=step)
    weights, masked = step[..., :rows] @ below.weights, None
    weights[..., rows:] += step[..., rows:]  # the column of a learned sink, in a saved map
    if below.masked is not None and layer.masked is not None:
        # Over several layers, attention reaches beyond the sliding window.
        reached = (weights > 0).reshape(-1, rows, columns).any(axis=0)
        masked = below.masked & layer.masked & ~reached
    return Map(below.layers + layer.layers, layer.heads, weights, masked)
