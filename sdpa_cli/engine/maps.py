"""The pooled maps of one text, layer by layer. A long text is pooled in blocks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdpa_cli import ops
from sdpa_cli.engine import run as runner
from sdpa_cli.engine.chunked import ChunkedRun
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.engine.run import attention_layers, is_long
from sdpa_cli.engine.views import GramCache, LayerView
from sdpa_cli.models.batch import Reuse
from sdpa_cli.types import (
    Array,
    AttentionActivations,
    AttentionSpec,
    Ints,
    Map,
    Mask,
    TokenizedInput,
)


def maps_by_layer(
    model: LoadedModel, text: TokenizedInput, plans: Sequence[Plan], poolings: Sequence[Pooling]
) -> Iterator[list[list[Map]]]:
    """For each chosen layer, yield the pooled maps that it completes, as a list for each plan.

    The plans must have the same layers and view. The text may be of any length.
    """
    if is_long(model, len(text.tokens)):
        yield from chunked_maps(model, text, plans, poolings)
        return
    first, reducers = plans[0], [plan.reducer() for plan in plans]
    for _, attention in attention_layers(model, [text], first.kind, first.layers[-1]):
        if attention.spec.index in first.layers:
            layer = LayerView(attention, first.selection.view)
            yield [
                [pooling.map_of(token_map) for token_map in reducer.add(layer)]
                for reducer, pooling in zip(reducers, poolings, strict=True)
            ]


def chunked_maps(
    model: LoadedModel, text: TokenizedInput, plans: Sequence[Plan], poolings: Sequence[Pooling]
) -> Iterator[list[list[Map]]]:
    """`maps_by_layer` for a long text."""
    poolers = [_BlockPooler(*pair, len(text.tokens)) for pair in zip(plans, poolings, strict=True)]
    rows = np.flatnonzero(np.max([pooler.row_of for pooler in poolers], axis=0) >= 0)
    grams: GramCache = {}  # the same for all blocks of a layer

    def pool_block(attention: AttentionActivations) -> list[_BlockSums]:
        assert attention.positions is not None
        block = LayerView(attention, plans[0].selection.view, grams)
        return [pooler.pool_block(block, attention.positions) for pooler in poolers]

    chunked = ChunkedRun(
        model, text.tokens.ids, text.tokens.segments, Reuse.all_tokens(text.kv_cache)
    )
    for spec, blocks in chunked.attention(plans[0].layers, rows.tolist(), pool_block):
        yield [
            pooler.finish_layer(spec, [block[number] for block in blocks])
            for number, pooler in enumerate(poolers)
        ]
        grams.clear()
        blocks.clear()


class _BlockSums(NamedTuple):
    """What one block of token rows adds to a layer's pooled maps."""

    rows: Ints
    weights: list[Array]  # [rows, columns] for each set of heads


class _PooledLayer:
    """One layer's pooled maps, in the form that a `Reducer` takes."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.maps: dict[tuple[int, ...], Map] = {}

    def map_of(self, heads: list[int]) -> Map:
        return self.maps[tuple(heads)]


class _BlockPooler:
    """Pools blocks of token rows into the maps of one plan."""

    def __init__(self, plan: Plan, pooling: Pooling, length: int) -> None:
        self._reducer, self._pooling = plan.reducer(), pooling
        # Rollout multiplies token maps, so it can only be pooled after the last layer.
        self._is_rollout = plan.selection.view == "rollout"
        rows = [pooling.tokens_of(row) for row in range(len(pooling.queries))]
        if self._is_rollout:
            rows = [slice(token, token + 1) for token in range(length)]
        self._shape = len(rows), length if self._is_rollout else pooling.token_columns
        self._row_sizes = np.array([row.stop - row.start for row in rows], np.float32)[:, None]
        self.row_of = np.full(length, -1)  # each token's row in the map; −1 if it isn't shown
        for number, row in enumerate(rows):
            self.row_of[row] = number
        self._masks: dict[int | None, Mask | None] = {}  # by sliding window

    def pool_block(self, block: LayerView, positions: Ints) -> _BlockSums:
        head_sets = self._reducer.head_sets(block.index)
        return self._sum(positions, [block.map_of(heads).weights[0] for heads in head_sets])

    def finish_layer(self, spec: AttentionSpec, blocks: Sequence[_BlockSums]) -> list[Map]:
        """Add up a layer's blocks, and return the maps that the layer completes."""
        layer = _PooledLayer(spec.index)
        for number, heads in enumerate(self._reducer.head_sets(spec.index)):
            weights = np.zeros(self._shape, np.float32)
            for block in blocks:
                weights[block.rows] += block.weights[number]
            weights /= self._row_sizes
            layer.maps[tuple(heads)] = Map([spec.index], heads, weights, self._masked(spec))
        maps = self._reducer.add(layer)
        if self._is_rollout:
            return [self._pooling.map_of(replace(one, weights=one.weights[None])) for one in maps]
        return list(map(self._pooling.finished_map, maps))

    def _sum(self, positions: Ints, maps: list[Array]) -> _BlockSums:
        shown = np.flatnonzero(self.row_of[positions] >= 0)
        rows, starts = np.unique(self.row_of[positions[shown]], return_index=True)
        sums = [np.add.reduceat(weights[shown], starts) for weights in maps]
        if not self._is_rollout:
            sums = [self._pooling.columns_of(one) for one in sums]
        return _BlockSums(rows, sums)

    def _masked(self, spec: AttentionSpec) -> Mask | None:
        """A cell is masked when no token of its row can attend to any token of its column."""
        if spec.window not in self._masks:
            length, masked = len(self.row_of), np.ones(self._shape, bool)
            for start in range(0, length, runner.CHUNK_TOKENS):
                rows = slice(start, min(start + runner.CHUNK_TOKENS, length))
                if self.row_of[rows].max() < 0:
                    continue
                visible = ops.mask_between(rows, slice(0, length), spec.causal, spec.window)
                sums = self._sum(np.arange(length)[rows], [visible.astype(np.float32)])
                masked[sums.rows] &= sums.weights[0] == 0
            self._masks[spec.window] = masked if masked.any() else None
        return self._masks[spec.window]
