"""What depends on the distance between two tokens: sliding windows, and a learnt bias."""

from collections.abc import Callable

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.records import Array

FULL, SLIDING = "full_attention", "sliding_attention"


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
