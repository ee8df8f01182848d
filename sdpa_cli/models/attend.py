"""Between the models and the formula: many texts in one pass, each attending only to itself."""

from collections.abc import Generator, Sequence
from itertools import groupby

import numpy as np

from sdpa_cli import ops
from sdpa_cli.attention import scaled_dot_product_attention
from sdpa_cli.models.layers import Linear, split_heads
from sdpa_cli.records import Array, Kind, Layer, Site

Forward = Generator[Layer, None, Array]
"""A forward pass yields each layer's attention as it goes. Stop asking, and the work stops."""

Cache = dict[tuple[Kind, int], tuple[Array, Array]]
"""The keys and values of earlier tokens, kept while generating."""


class Pack:
    """Texts laid end to end, with no padding. Dense layers see one long list of tokens."""

    def __init__(
        self,
        texts: Sequence[Sequence[int]],
        segments: Sequence[Sequence[int]] = (),
        cache: Cache | None = None,
        seen: int = 0,
    ) -> None:
        self.ids = np.concatenate(texts)
        self.segments = np.concatenate(segments) if segments else np.zeros_like(self.ids)
        self.positions = np.concatenate([np.arange(seen, seen + len(text)) for text in texts])
        self.cache = cache
        self.runs: list[tuple[range, slice]] = []  # neighbours of equal length, and their tokens
        text = token = 0
        for length, run in groupby(map(len, texts)):
            count = len(list(run))
            self.runs.append((range(text, text + count), slice(token, token + count * length)))
            text, token = text + count, token + count * length


def attend(pack: Pack, site: Site, x: Array, q: Array, k: Array, v: Array) -> Forward:
    """Run attention on [tokens, heads, d] arrays, and return the heads' outputs side by side."""
    if pack.cache is not None:
        if site.kind != "cross" and (earlier := pack.cache.get((site.kind, site.index))):
            k, v = np.concatenate([earlier[0], k]), np.concatenate([earlier[1], v])
        pack.cache[site.kind, site.index] = k, v

    mixed = np.empty((*q.shape[:2], v.shape[-1]), np.float32)
    for texts, tokens in pack.runs:
        # Only a single text has keys other than its own tokens: from the cache, or the encoder.
        keys = tokens if len(pack.runs) > 1 else slice(None)
        queries, key_vectors, values = (_by_head(a, texts) for a in (q[tokens], k[keys], v[keys]))
        size = queries.shape[2], key_vectors.shape[2]
        mask = ops.visibility(*size, site.causal, site.reach)
        output, weights = scaled_dot_product_attention(
            queries,
            key_vectors,
            values,
            scale=site.scale,
            mask=mask,
            bias=site.bias(*size) if site.bias else None,
            softcap=site.softcap,
        )
        _by_head(mixed[tokens], texts)[...] = output
        weights = weights.astype(np.float32, copy=False)
        inputs = x[tokens].reshape(len(texts), size[0], -1)
        yield Layer(site, texts, inputs, queries, key_vectors, values, mask, weights)
        del weights
    return mixed.reshape(len(mixed), -1)


def _by_head(x: Array, texts: range) -> Array:
    """[texts × tokens, heads, d] → [texts, heads, tokens, d], as a view."""
    return x.reshape(len(texts), -1, *x.shape[1:]).swapaxes(1, 2)


def finish(forward: Forward) -> Array:
    """Run a pass to its end for the hidden states alone."""
    while True:
        try:
            next(forward)
        except StopIteration as end:
            hidden: Array = end.value
            return hidden


def project_and_attend(
    pack: Pack, site: Site, heads: int, qkv: Sequence[Linear], x: Array, memory: Array | None
) -> Forward:
    """An encoder-decoder's attention. In cross-attention, K and V come from the encoder, once."""
    source = memory if site.kind == "cross" and memory is not None else x
    if site.kind == "cross" and pack.cache and (site.kind, site.index) in pack.cache:
        k, v = pack.cache[site.kind, site.index]
    else:
        k, v = (split_heads(project(source), heads) for project in qkv[1:])
    return (yield from attend(pack, site, x, split_heads(qkv[0](x), heads), k, v))
