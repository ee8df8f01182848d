"""Attention for a stretch of one long text: a block of query rows and a head at a time.

No array of tokens × tokens is ever made, so memory grows with the length and not its square.
"""

import math
from collections.abc import Generator

import numpy as np

from sdpa_cli import ops
from sdpa_cli.attention import scaled_dot_product_attention
from sdpa_cli.models.pack import Pack
from sdpa_cli.records import Array, Layer, Site

ROWS = 128  # enough for matrix products at full speed, and few enough to waste little on a mask
MOST_KEPT = 2**24  # weights of one block, in all heads together


def attend_in_blocks(
    pack: Pack, site: Site, x: Array, q: Array, k: Array, v: Array
) -> Generator[Layer, None, Array]:
    """Like `attend`, but a query needs the keys of the other stretches too.

    So first it yields its own keys and values, in a layer with no rows. When it is resumed,
    `pack.past` has those of the whole text. It then yields the wanted rows, block by block.
    """
    assert pack.stretch
    start, heads = int(pack.positions[0]), q.shape[1]
    mixed = np.empty((len(q), heads, v.shape[-1]), np.float32)

    def layer_of(rows: list[int], keys: Array, values: Array, weights: Array) -> Layer:
        queries, output = q[rows].swapaxes(0, 1)[None], mixed[rows].swapaxes(0, 1)[None]
        arrays = x[rows][None], queries, keys[None], values[None], None, weights[None], output
        return Layer(site, range(1), *arrays, positions=pack.positions[rows])

    yield layer_of([], k.swapaxes(0, 1), v.swapaxes(0, 1), np.empty((heads, 0, 0), np.float32))
    keys, values = pack.past[site.kind, site.index]
    length, group = keys.shape[1], heads // len(keys)
    wanted = pack.stretch.rows[pack.positions] & (site.index in pack.stretch.layers)
    step = min(ROWS, max(MOST_KEPT // (heads * length), 16)) if wanted.any() else ROWS
    scale = 1 / math.sqrt(q.shape[-1]) if site.scale is None else site.scale
    bias = site.bias(length, length) if site.bias else None  # a view on one row of numbers

    for first in range(0, len(q), step):
        block = slice(first, min(first + step, len(q)))
        rows = slice(start + block.start, start + block.stop)
        seen = _within_sight(site, rows, length)
        visible = ops.visible_between(rows, seen, site.causal, site.reach)
        kept = np.flatnonzero(wanted[block])
        weights = np.zeros((heads, len(kept), length), np.float32)
        for head in range(heads):
            mixed[block, head], of_head = scaled_dot_product_attention(
                q[block, head] * scale,  # far fewer numbers to scale than the scores
                keys[head // group, seen],
                values[head // group, seen],
                scale=1,
                mask=visible,
                bias=None if bias is None else bias[head, rows, seen],
                softcap=site.softcap,
            )
            weights[head, :, seen] = of_head[kept]
            del of_head
        if len(kept):
            yield layer_of((first + kept).tolist(), keys, values, weights)
    return mixed.reshape(len(mixed), -1)


def _within_sight(site: Site, rows: slice, length: int) -> slice:
    """The keys that at least one of these rows can see. The others are skipped."""
    reach = length if site.reach is None else site.reach
    stop = rows.stop if site.causal else min(rows.stop + reach, length)
    return slice(max(rows.start - reach, 0), stop)
