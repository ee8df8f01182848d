"""Run one long text in chunks, on all cores, without ever holding a [tokens, tokens] array.

Each chunk is a forward pass of its own. All pause at each layer's attention, where their keys and
values are joined. Each block of attention rows is reduced as soon as it is computed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from sdpa_cli import ops
from sdpa_cli.cores import ThreadPool
from sdpa_cli.engine import run as runner
from sdpa_cli.engine.inputs import Plan
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.engine.maps import GramCache, LayerView
from sdpa_cli.engine.pooling import Pooling
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import Cache, Chunk, HookPoint, InputSequence, PackedBatch
from sdpa_cli.text.limits import MAX_TOKENS
from sdpa_cli.types import (
    Array,
    AttentionActivations,
    AttentionSpec,
    Ints,
    Map,
    Mask,
    TokenizedInput,
)

Reduced = TypeVar("Reduced")


class _ChunkPass:
    """The forward pass of one chunk."""

    def __init__(self, model: LoadedModel, forward: Forward, positions: range) -> None:
        self._model, self._forward, self.positions = model, forward, positions
        self.paused_at: AttentionActivations  # its own keys and values in the current layer
        self.final_states: Array

    def advance(self, reduce: Callable[[AttentionActivations], Reduced]) -> list[Reduced]:
        """Run to the next layer's attention, or to the end. Returns the blocks on the way."""
        blocks = []
        with self._model.running():
            try:
                while (attention := next(self._forward)).weights.size:
                    self._model.check_finite(attention.output)
                    blocks.append(reduce(attention))
                    del attention
                self.paused_at = attention
            except StopIteration as end:
                self.final_states = end.value
        return blocks


class ChunkedRun:
    """One long text. Its keys and values are written to `save_kv_to`.

    `cache` is a KV cache that is valid for the first `cached` tokens, by default all. Those are
    skipped, up to the first position whose attention or final state is asked for.
    """

    def __init__(
        self,
        model: LoadedModel,
        ids: Sequence[int],
        segments: Sequence[int] = (),
        cache: Cache | None = None,
        cached: int = MAX_TOKENS,
        save_kv_to: Cache | None = None,
    ) -> None:
        self._model = model
        self._sequence = InputSequence(ids, segments, cached=cached if cache else 0)
        self._prefix_cache, self._save_kv_to = cache or {}, save_kv_to
        self._layer_cache: Cache = {}  # the current layer's keys and values, for all chunks
        self.final_states: Array  # [positions read, width], once `attention` is exhausted

    def states(self, read: Sequence[int]) -> Array:
        """Run to the end, and return the final states at these positions."""
        for _ in self.attention((), (), lambda block: None, read):
            pass
        return self.final_states

    def attention(
        self,
        layers: Sequence[int],
        rows: Sequence[int],
        reduce: Callable[[AttentionActivations], Reduced],
        read: Sequence[int] = (),
    ) -> Iterator[tuple[AttentionSpec, list[Reduced]]]:
        """For each of `layers`, yield what `reduce` makes of each block of the attention `rows`.

        `reduce` runs on the worker threads. With nothing to `read`, later layers don't run.
        """
        sizes, cached = self._model.sizes, min([self._sequence.cached, *rows, *read])
        sequence = self._sequence = self._sequence._replace(cached=cached)
        last = sizes.layers - 1 if read else max(layers)
        is_slow = (len(sequence.ids) - cached) * sizes.layers * sizes.width**2 > 2e9
        progress = self._model.progress("Attending", last + 1, "layers", is_slow)
        with ThreadPool() as pool, progress as show_progress:

            def advance(chunks: list[_ChunkPass], done: int) -> list[Reduced]:
                # In a decoder the last chunk has the most keys, so it starts first.
                results = pool.map(
                    lambda chunk: chunk.advance(reduce), chunks[::-1], lambda: show_progress(done)
                )
                return [block for blocks in results[::-1] for block in blocks]

            chunks = self._start_chunks(layers, rows, pool.size)
            advance(chunks, 0)
            for layer in range(last + 1):
                spec = self._join_keys_and_values([chunk.paused_at for chunk in chunks])
                if layer == last:  # no later layer needs the other chunks
                    needed = {*read, *rows}
                    chunks = [one for one in chunks if not needed.isdisjoint(one.positions)]
                blocks = advance(chunks, layer)
                if layer in layers:
                    yield spec, blocks
        if read:
            positions = np.concatenate([chunk.positions for chunk in chunks])
            states = np.concatenate([chunk.final_states for chunk in chunks])
            self.final_states = states[np.searchsorted(positions, read)]
            self._model.check_finite(self.final_states)

    def _start_chunks(
        self, layers: Sequence[int], rows: Sequence[int], cores: int
    ) -> list[_ChunkPass]:
        model, ids, cached = self._model, self._sequence.ids, self._sequence.cached
        wanted = np.zeros(len(ids), bool)
        wanted[list(rows)] = True
        with model.running():
            x = model.network.embed(model.weights, PackedBatch([self._sequence], "self", {}))
        # At least two chunks for each core, so that all finish a layer at about the same time.
        size = min(max(math.ceil(len(x) / (2 * cores)), 64), runner.CHUNK_TOKENS)
        margin, chunks = model.network.margin, []
        for start in range(0, len(x), size):
            stop = min(start + size, len(x))
            margins = x[max(start - margin, 0) : start].copy(), x[stop : stop + margin].copy()
            forward = runner.run(
                model,
                [InputSequence(ids[: cached + stop], cached=cached + start)],
                cache=self._layer_cache,
                chunk=Chunk(layers, wanted, margins),
                embeddings=x[start:stop],
            )
            chunks.append(_ChunkPass(model, forward, range(cached + start, cached + stop)))
        return chunks

    def _join_keys_and_values(self, chunks: list[AttentionActivations]) -> AttentionSpec:
        spec, cached = chunks[0].spec, self._sequence.cached
        k, v = HookPoint("k", spec.index, spec.kind), HookPoint("v", spec.index, spec.kind)
        keys, values = [chunk.k[0] for chunk in chunks], [chunk.v[0] for chunk in chunks]
        if cached:
            keys.insert(0, self._prefix_cache[k][:, :cached])
            values.insert(0, self._prefix_cache[v][:, :cached])
        self._layer_cache.clear()
        # Kᵀ and V are each made contiguous for a head, which is the fast layout for their products.
        self._layer_cache[k] = _concatenate_contiguous([own.mT for own in keys], axis=2).mT
        self._layer_cache[v] = _concatenate_contiguous(values, axis=1)
        if self._save_kv_to is not None:
            self._save_kv_to.update(self._layer_cache)
        return spec


def _concatenate_contiguous(pieces: list[Array], axis: int) -> Array:
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return np.concatenate(pieces, axis, out=np.empty(shape, pieces[0].dtype))


def chunked_maps(
    model: LoadedModel, text: TokenizedInput, plans: Sequence[Plan], poolings: Sequence[Pooling]
) -> Iterator[list[list[Map]]]:
    """`engine.maps.maps_by_layer` for a long text."""
    poolers = [_BlockPooler(*pair, len(text.tokens)) for pair in zip(plans, poolings, strict=True)]
    rows = np.flatnonzero(np.max([pooler.row_of for pooler in poolers], axis=0) >= 0)
    grams: GramCache = {}  # the same for all blocks of a layer

    def pool_block(attention: AttentionActivations) -> list[_BlockSums]:
        assert attention.positions is not None
        block = LayerView(attention, plans[0].selection.view, grams)
        return [pooler.pool_block(block, attention.positions) for pooler in poolers]

    chunked = ChunkedRun(model, text.tokens.ids, text.tokens.segments, text.kv_cache)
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
