"""The maps of a long text. Each block of rows is pooled into units as soon as it is made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from sdpa_cli import ops
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.long_pass import LONG, LongPass, Watch
from sdpa_cli.engine.plan import Plan
from sdpa_cli.engine.pooling import Pooling, rescaled
from sdpa_cli.engine.views import Grams, LiveLayer
from sdpa_cli.types import Array, AttentionActivations, AttentionSpec, Ints, Map, Mask, Tokens


class _Sums(NamedTuple):
    """What one block adds to some rows of a layer's maps."""

    rows: Ints
    weights: list[Array]  # for each set of heads


class _PooledLayer:
    def __init__(self, index: int) -> None:
        self.index = index
        self.maps: dict[tuple[int, ...], Map] = {}

    def map_of(self, heads: list[int]) -> Map:
        return self.maps[tuple(heads)]


class _Gatherer:
    """Makes the maps of one plan."""

    def __init__(self, plan: Plan, pooling: Pooling, length: int) -> None:
        self._reducer, self._pooling = plan.reducer(), pooling
        self._rolls_out = plan.selection.view == "rollout"  # which multiplies maps over tokens
        rows = [pooling.tokens_of(row) for row in range(len(pooling.queries))]
        if self._rolls_out:
            rows = [slice(token, token + 1) for token in range(length)]
        self._shape = len(rows), length if self._rolls_out else len(pooling.keys)
        self._sizes = np.array([row.stop - row.start for row in rows], np.float32)[:, None]
        self.row_of = np.full(length, -1)  # for each token; −1 if it isn't shown
        for number, row in enumerate(rows):
            self.row_of[row] = number
        self._masks: dict[int | None, Mask | None] = {}  # by the reach of a layer

    def see(self, block: LiveLayer, positions: Ints) -> _Sums:
        sets = self._reducer.head_sets(block.index)
        return self._summed(positions, [block.map_of(heads).weights[0] for heads in sets])

    def add(self, spec: AttentionSpec, blocks: Sequence[_Sums]) -> list[Map]:
        """The maps that this layer completes."""
        layer = _PooledLayer(spec.index)
        for place, heads in enumerate(self._reducer.head_sets(spec.index)):
            weights = self._total(blocks, place)
            weights /= self._sizes
            layer.maps[tuple(heads)] = Map([spec.index], heads, weights, self._masked(spec))
        return [self._finished(shown) for shown in self._reducer.add(layer)]

    def _summed(self, positions: Ints, maps: list[Array]) -> _Sums:
        shown = np.flatnonzero(self.row_of[positions] >= 0)
        rows, starts = np.unique(self.row_of[positions[shown]], return_index=True)
        sums = [np.add.reduceat(weights[shown], starts) for weights in maps]
        return _Sums(rows, sums if self._rolls_out else list(map(self._pooling.columns_of, sums)))

    def _total(self, blocks: Sequence[_Sums], place: int) -> Array:
        total = np.zeros(self._shape, np.float32)
        for block in blocks:
            total[block.rows] += block.weights[place]
        return total

    def _masked(self, spec: AttentionSpec) -> Mask | None:
        """A cell is masked when none of its tokens can see any of the others."""
        if spec.window not in self._masks:
            length, masked = len(self.row_of), np.ones(self._shape, bool)
            for start in range(0, length, LONG):
                rows = slice(start, min(start + LONG, length))
                if self.row_of[rows].max() < 0:
                    continue
                visible = ops.visible_between(rows, slice(0, length), spec.causal, spec.window)
                sums = self._summed(np.arange(length)[rows], [visible.astype(np.float32)])
                masked[sums.rows] &= sums.weights[0] == 0
            self._masks[spec.window] = masked if masked.any() else None
        return self._masks[spec.window]

    def _finished(self, shown: Map) -> Map:
        if self._rolls_out:
            return self._pooling.map_of(replace(shown, weights=shown.weights[None]))
        return rescaled(shown) if self._pooling.rescales else shown


def long_maps(
    model: LoadedModel, tokens: Tokens, plans: Sequence[Plan], poolings: Sequence[Pooling]
) -> list[list[Map]]:
    """The maps of each plan. All plans are of the same layers and view."""
    layers = list(by_layer(model, tokens, plans, poolings))
    return [list(chain.from_iterable(own)) for own in zip(*layers, strict=True)]


def by_layer(
    model: LoadedModel, tokens: Tokens, plans: Sequence[Plan], poolings: Sequence[Pooling]
) -> Iterator[list[list[Map]]]:
    """For each layer in turn, the maps of each plan that it completes."""
    gatherers = [_Gatherer(*pair, len(tokens)) for pair in zip(plans, poolings, strict=True)]
    rows = np.flatnonzero(np.max([gatherer.row_of for gatherer in gatherers], axis=0) >= 0)
    grams: Grams = {}  # the same for all blocks of a layer

    def see(layer: AttentionActivations) -> list[_Sums]:
        assert layer.positions is not None
        block = LiveLayer(layer, plans[0].selection.view, grams)
        return [gatherer.see(block, layer.positions) for gatherer in gatherers]

    watch = Watch(plans[0].layers, rows.tolist(), see)
    for spec, blocks in LongPass(model, tokens.ids, tokens.segments).layers(watch):
        yield [
            gatherer.add(spec, [block[place] for block in blocks])
            for place, gatherer in enumerate(gatherers)
        ]
        grams.clear()
        blocks.clear()
