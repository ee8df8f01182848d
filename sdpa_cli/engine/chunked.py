"""Run one long text in chunks, on all cores, without ever holding a [tokens, tokens] array.

Each chunk is a forward pass of its own. All pause at each layer's attention, where their keys and
values are joined. Each block of attention rows is reduced as soon as it is computed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from sdpa_cli.cores import ThreadPool
from sdpa_cli.engine import run as runner
from sdpa_cli.engine.loading import LoadedModel
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.batch import (
    NOTHING,
    Cache,
    Chunk,
    HookPoint,
    InputSequence,
    PackedBatch,
    Reuse,
)
from sdpa_cli.types import (
    Array,
    AttentionActivations,
    AttentionSpec,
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
    """One long text. `reuse` and `keep` are as in `InputSequence`, but it reuses no layers.

    The tokens that are reused end before the first whose attention or final state is asked for.
    """

    def __init__(
        self,
        model: LoadedModel,
        ids: Sequence[int],
        segments: Sequence[int] = (),
        reuse: Reuse = NOTHING,
        keep: Cache | None = None,
    ) -> None:
        self._model, self._sequence = model, InputSequence(ids, segments, reuse=reuse, keep=keep)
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
        sizes, reuse = self._model.sizes, self._sequence.reuse
        cached = min([reuse.tokens, *rows, *read])
        sequence = self._sequence = self._sequence._replace(reuse=Reuse(reuse.cache, cached))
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
        model, ids, cached = self._model, self._sequence.ids, self._sequence.reuse.tokens
        wanted = np.zeros(len(ids), bool)
        wanted[list(rows)] = True
        with model.running():
            x = model.network.embed(model.weights, PackedBatch([self._sequence], "self"))
        # At least two chunks for each core, so that all finish a layer at about the same time.
        size = min(max(math.ceil(len(x) / (2 * cores)), 64), runner.CHUNK_TOKENS)
        margin, chunks = model.network.margin, []
        for start in range(0, len(x), size):
            stop = min(start + size, len(x))
            margins = x[max(start - margin, 0) : start].copy(), x[stop : stop + margin].copy()
            forward = runner.run(
                model,
                [
                    InputSequence(
                        ids[: cached + stop], reuse=Reuse(self._layer_cache, cached + start)
                    )
                ],
                chunk=Chunk(layers, wanted, margins),
                embeddings=x[start:stop],
            )
            chunks.append(_ChunkPass(model, forward, range(cached + start, cached + stop)))
        return chunks

    def _join_keys_and_values(self, chunks: list[AttentionActivations]) -> AttentionSpec:
        spec, cached = chunks[0].spec, self._sequence.reuse.tokens
        k, v = HookPoint("k", spec.index, spec.kind), HookPoint("v", spec.index, spec.kind)
        keys, values = [chunk.k[0] for chunk in chunks], [chunk.v[0] for chunk in chunks]
        if cached:
            keys.insert(0, self._sequence.reuse.cache[k][:, :cached])
            values.insert(0, self._sequence.reuse.cache[v][:, :cached])
        self._layer_cache.clear()
        # Kᵀ and V are each made contiguous for a head, which is the fast layout for their products.
        self._layer_cache[k] = _concatenate_contiguous([own.mT for own in keys], axis=2).mT
        self._layer_cache[v] = _concatenate_contiguous(values, axis=1)
        if self._sequence.keep is not None:
            self._sequence.keep.update(self._layer_cache)
        return spec


def _concatenate_contiguous(pieces: list[Array], axis: int) -> Array:
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return np.concatenate(pieces, axis, out=np.empty(shape, pieces[0].dtype))
