"""Sliding-window layer types, and relative position biases."""

from collections.abc import Callable

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.types import Array, Ints
from sdpa_cli.types.activations import TO_CONTENT, TO_POSITION, RelativeEmbeddings

FULL, SLIDING = "full_attention", "sliding_attention"


def layer_types(
    config: Config, layers: int, is_other: Callable[[int], bool], other: str = SLIDING
) -> list[str]:
    """Each layer's type, full or the `other`: from the config's `layer_types`, or else by rule."""
    types = config.get("layer_types") or [other if is_other(n) else FULL for n in range(layers)]
    if not isinstance(types, list):
        config.refuse("layer_types that aren't a list")
    for kind in types:
        if kind not in (FULL, other):
            config.refuse(f"layers of type {kind}")
    if len(types) < layers:
        config.refuse(f"{layers} layers with {len(types)} layer_types")
    return list(types)


def relative_position_bias(
    table: Array, max_distance: int, bidirectional: bool
) -> Callable[[int, int], Array]:
    """T5's and MPNet's bias, from a table of [buckets, heads]."""

    def bias(queries: int, keys: int) -> Array:
        offsets = np.arange(1 - keys, queries)
        by_offset = table.T[
            :, ops.relative_position_buckets(offsets, len(table), max_distance, bidirectional)
        ]
        # Each row is the row above shifted by one, so a strided view of one list gives them all.
        return np.lib.stride_tricks.sliding_window_view(by_offset.copy(), keys, axis=1)[:, ::-1]

    return bias


def relative_terms(
    relative: RelativeEmbeddings,
    q: Array,
    k: Array,
    head: int | slice = slice(None),
    first_query: int = 0,
) -> dict[str, Array]:
    """DeBERTa's content-to-position and position-to-content scores, each [..., queries, keys].

    q and k are [..., heads, tokens, d], or [tokens, d] for one `head`.
    """
    queries, keys = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    rows = relative.rows[len(relative.rows) // 2 + first_query + queries - keys]

    def gather(vectors: Array, embeddings: Array, tokens: Ints) -> Array:
        """Multiply each token by every embedding, then pick each pair's own product."""
        products = vectors @ embeddings[head].mT  # [..., tokens, embeddings]
        flat = products.reshape(*products.shape[:-2], -1)
        term: Array = flat.take(tokens * products.shape[-1] + rows, axis=-1)
        return term

    terms = {}
    if relative.keys is not None:
        terms[TO_POSITION] = gather(q, relative.keys, queries)
    if relative.queries is not None:
        terms[TO_CONTENT] = gather(k, relative.queries, keys)
    return terms


def relative_bias(
    relative: RelativeEmbeddings,
    q: Array,
    k: Array,
    head: int | slice = slice(None),
    first_query: int = 0,
) -> Array:
    """The sum of `relative_terms`."""
    total, *others = relative_terms(relative, q, k, head, first_query).values()
    for term in others:
        total += term
    return total
