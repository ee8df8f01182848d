"""Between the models and the formula: each text of a pack attends only to itself."""

from collections.abc import Generator, Sequence

import numpy as np

from sdpa_cli import ops
from sdpa_cli.attention import scaled_dot_product_attention
from sdpa_cli.models.layers import Linear, split_heads
from sdpa_cli.models.pack import Pack
from sdpa_cli.records import Array, Layer, Site

Forward = Generator[Layer, None, Array]
"""A forward pass yields each layer's attention as it goes. Stop asking, and the work stops."""


def attend(pack: Pack, site: Site, x: Array, q: Array, k: Array, v: Array) -> Forward:
    """Run attention on [tokens, heads, d] arrays, and return the heads' outputs side by side."""
    if pack.cache is not None:
        if site.kind != "cross" and (earlier := pack.cache.get((site.kind, site.index))):
            k, v = np.concatenate([earlier[0], k]), np.concatenate([earlier[1], v])
        pack.cache[site.kind, site.index] = k, v

    mixed = np.empty((*q.shape[:2], v.shape[-1]), np.float32)
    for texts, tokens, sources in pack.runs:
        if pack.cache is not None:
            seen = slice(None)
        else:
            seen = sources if site.kind == "cross" else tokens
        queries = _by_head(q[tokens], texts)
        keys, values = _by_head(k[seen], texts), _by_head(v[seen], texts)
        rows, columns = queries.shape[2], keys.shape[2]
        visible = ops.visibility(rows, columns, site.causal, site.reach)
        output, weights = scaled_dot_product_attention(
            queries,
            keys,
            values,
            scale=site.scale,
            mask=visible,
            bias=site.bias(rows, columns) if site.bias else None,
            softcap=site.softcap,
        )
        _by_head(mixed[tokens], texts)[...] = output
        yield Layer(
            site,
            texts,
            x=x[tokens].reshape(len(texts), rows, -1),
            q=queries,
            k=keys,
            v=values,
            masked=None if visible is None else ~visible,
            weights=weights.astype(np.float32, copy=False),
        )
        del weights  # before the next are made
    return mixed.reshape(len(mixed), -1)


def _by_head(x: Array, texts: range) -> Array:
    """[texts × tokens, heads, d] → [texts, heads, tokens, d], as a view."""
    return x.reshape(len(texts), -1, *x.shape[1:]).swapaxes(1, 2)


def project_and_attend(
    pack: Pack, site: Site, heads: int, qkv: Sequence[Linear], x: Array
) -> Forward:
    """An encoder-decoder's attention. In cross-attention, K and V come from the encoder, once."""
    to_q, to_k, to_v = qkv
    source = pack.memory.states if pack.memory and site.kind == "cross" else x
    if site.kind == "cross" and pack.cache and (site.kind, site.index) in pack.cache:
        k, v = pack.cache[site.kind, site.index]
    else:
        k, v = split_heads(to_k(source), heads), split_heads(to_v(source), heads)
    return (yield from attend(pack, site, x, split_heads(to_q(x), heads), k, v))


def states_after(forward: Forward) -> Array:
    """Run a pass to its end for the hidden states alone."""
    while True:
        try:
            next(forward)
        except StopIteration as end:
            hidden: Array = end.value
            return hidden
