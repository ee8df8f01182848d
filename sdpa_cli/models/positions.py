"""What depends on the distance between two tokens: sliding windows, and learnt biases."""

from collections.abc import Callable

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.types import Array, Ints
from sdpa_cli.types.activations import Distances

FULL, SLIDING = "full_attention", "sliding_attention"
TO_POSITION, TO_CONTENT = "content_to_position", "position_to_content"


def layer_types(config: Config, layers: int, slides: Callable[[int], bool]) -> list[str]:
    """Which layers have a window. transformers 5 lists them; before, each family had its rule."""
    types = config.get("layer_types") or [SLIDING if slides(n) else FULL for n in range(layers)]
    if not isinstance(types, list):
        config.refuse("layer_types that aren't a list")
    for kind in types:
        if kind not in (FULL, SLIDING):
            config.refuse(f"layers of type {kind}")
    if len(types) < layers:
        config.refuse(f"{layers} layers with {len(types)} layer_types")
    return list(types)


def distance_bias(table: Array, longest: int, both_ways: bool) -> Callable[[int, int], Array]:
    """T5's and MPNet's bias, from a table of [buckets of distances, heads]."""

    def bias(queries: int, keys: int) -> Array:
        offsets = np.arange(1 - keys, queries)
        by_offset = table.T[:, ops.distance_buckets(offsets, len(table), longest, both_ways)]
        # Each row is the one above it shifted by a place, so windows on one list give them all.
        return np.lib.stride_tricks.sliding_window_view(by_offset.copy(), keys, axis=1)[:, ::-1]

    return bias


def relative_terms(
    distances: Distances, q: Array, k: Array, head: int | slice = slice(None), first: int = 0
) -> dict[str, Array]:
    """The parts of DeBERTa's bias, each [..., queries, keys]. The queries begin at `first`.

    q and k are [..., heads, tokens, d], or [tokens, d] for one `head`.
    """
    rows, columns = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    places = distances.places[len(distances.places) // 2 + first + rows - columns]

    def picked(vectors: Array, table: Array, tokens: Ints) -> Array:
        """Each token meets every distance once, and each pair then takes its own product."""
        products = vectors @ table[head].mT  # [..., tokens, distances]
        flat = products.reshape(*products.shape[:-2], -1)
        term: Array = flat.take(tokens * products.shape[-1] + places, axis=-1)
        return term

    terms = {}
    if distances.keys is not None:
        terms[TO_POSITION] = picked(q, distances.keys, rows)
    if distances.queries is not None:
        terms[TO_CONTENT] = picked(k, distances.queries, columns)
    return terms


def summed(terms: dict[str, Array]) -> Array:
    """Add up the parts of a bias, in place of the first."""
    total, *others = terms.values()
    for term in others:
        total += term
    return total
