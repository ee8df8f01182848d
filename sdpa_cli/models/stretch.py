"""Attention for a stretch of one long text: a block of query rows and a head at a time.

No array of tokens × tokens is ever made, so memory grows with the length and not its square.

These are the formula's own steps, in an order that touches each score less often: Q is scaled
before the product, and softmax divides after the one with V. A pass takes about a sixth less.
"""

import math
from collections.abc import Generator

import numpy as np

from sdpa_cli import ops
from sdpa_cli.attention import exponentials, hide, score
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.models.positions import relative_terms, summed
from sdpa_cli.types import Array, AttentionActivations, AttentionSpec

ROWS = 128  # enough for matrix products at full speed, and few enough to waste little on a mask
MOST_KEPT = 2**24  # weights of one block, in all heads together
HARMLESS = 40  # e to this power is far from the ends of float32, even summed over all keys


def attend_in_blocks(
    pack: PackedBatch, spec: AttentionSpec, x: Array, q: Array, k: Array, v: Array
) -> Generator[AttentionActivations, None, Array]:
    """Like `attend`, but a query needs the keys of the other stretches too.

    So first it yields its own keys and values, in a layer with no rows. When it is resumed,
    `pack.past` has those of the whole text. It then yields the wanted rows, block by block.
    """
    assert pack.stretch
    start, heads = int(pack.positions[0]), q.shape[1]
    mixed = np.empty((len(q), heads, v.shape[-1]), np.float32)

    def layer_of(
        rows: list[int], keys: Array, values: Array, weights: Array
    ) -> AttentionActivations:
        queries, output = q[rows].swapaxes(0, 1)[None], mixed[rows].swapaxes(0, 1)[None]
        arrays = x[rows][None], queries, keys[None], values[None], None, weights[None], output
        return AttentionActivations(spec, range(1), *arrays, positions=pack.positions[rows])

    yield layer_of([], k.swapaxes(0, 1), v.swapaxes(0, 1), np.empty((heads, 0, 0), np.float32))
    keys, values = pack.past[spec.kind, spec.index]
    length, group = keys.shape[1], heads // len(keys)
    wanted = pack.stretch.rows[pack.positions] & (spec.index in pack.stretch.layers)
    step = min(ROWS, max(MOST_KEPT // (heads * length), 16)) if wanted.any() else ROWS
    scale = 1 / math.sqrt(q.shape[-1]) if spec.scale is None else spec.scale
    scaled, ones = q.swapaxes(0, 1) * scale, np.ones((length, 1), np.float32)
    bias = spec.bias(length, length) if spec.bias else None  # a view on one row of numbers

    for first in range(0, len(q), step):
        block = slice(first, min(first + step, len(q)))
        rows = slice(start + block.start, start + block.stop)
        seen = _within_sight(spec, rows, length)
        # With no window, only the keys among the rows themselves can be hidden.
        edge = slice(rows.start if spec.window is None else seen.start, seen.stop)
        is_masked = spec.causal or spec.window is not None
        visible = ops.visible_between(rows, edge, spec.causal, spec.window).copy()
        kept = np.flatnonzero(wanted[block])
        weights = np.zeros((heads, len(kept), length), np.float32)
        for head in range(heads):
            scores = score(
                scaled[head, block],
                keys[head // group, seen],
                scale=1,
                bias=None if bias is None else bias[head, rows, seen],
                softcap=spec.softcap,
            )
            if spec.distances:  # such a model sees every key
                own = q[block, head], keys[head]
                scores += summed(relative_terms(spec.distances, *own, head, rows.start))
            if is_masked:
                hide(scores[:, edge.start - seen.start :], visible)
            terms = exponentials(scores, HARMLESS)
            totals = terms @ ones[seen]
            mixed[block, head] = terms @ values[head // group, seen] / totals
            if len(kept):
                weights[head, :, seen] = terms[kept] / totals[kept]
            del scores, terms
        if len(kept):
            yield layer_of((first + kept).tolist(), keys, values, weights)
    return mixed.reshape(len(mixed), -1)


def _within_sight(spec: AttentionSpec, rows: slice, length: int) -> slice:
    """The keys that at least one of these rows can see. The others are skipped."""
    window = length if spec.window is None else spec.window
    stop = rows.stop if spec.causal else min(rows.stop + window, length)
    return slice(max(rows.start - window, 0), stop)
