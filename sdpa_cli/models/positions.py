"""Two ways to tell attention where tokens are: rotating Q and K, and a learnt bias by distance."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.records import Array, Ints

FULL, SLIDING = "full_attention", "sliding_attention"


def layer_types(config: Config, layers: int, slides: Callable[[int], bool]) -> list[str]:
    """Which layers have a window. transformers 5 lists them; before, each family had its rule."""
    types = config.get("layer_types") or [SLIDING if slides(n) else FULL for n in range(layers)]
    for kind in types:
        if kind not in (FULL, SLIDING):
            config.refuse(f"layers of type {kind}")
    if len(types) < layers:
        config.refuse(f"{layers} layers with {len(types)} layer_types")
    return list(types)


class Rotary:
    """Each pair of dimensions turns at its own speed, so that q·k depends on the distance."""

    def __init__(self, config: Config, size: int, kind: str = FULL, **older: Any) -> None:
        """transformers 5 saves `rope_parameters`. `older` has what 4 kept under other names."""
        saved = config.get("rope_parameters", {})
        saved = (saved.get(kind) or {}) if FULL in saved or SLIDING in saved else saved
        rope = Config(config.model, (older.pop("rope_scaling", None) or {}) | saved)
        rope = rope.with_defaults(**older)

        self.size = int(size * rope.number("partial_rotary_factor", 1)) // 2 * 2
        self.gain = 1.0
        base = rope.number("rope_theta", 10_000)
        exponents = np.arange(0, self.size, 2, dtype=np.float32) / np.float32(self.size)
        speeds = 1 / (base ** exponents.astype(float)).astype(np.float32)

        # To reach past the trained length, slow pairs are slowed further. `kept` is the share of
        # its own speed that each pair keeps.
        scaling = rope.get("rope_type", rope.get("type", "default"))
        longest = config.count("max_position_embeddings", 2048)
        trained = rope.number("original_max_position_embeddings", longest)
        kept: Any
        if scaling == "default":
            kept = 1
        elif scaling == "linear":
            kept = 0
        elif scaling == "llama3":
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            kept = np.clip((trained * speeds / math.tau - low) / (high - low), 0, 1)
        elif scaling == "yarn":
            kept = self._yarn(rope, base, trained, rope.number("factor", longest / trained))
        else:
            config.refuse(f"rotary scaling of type {scaling}")
        slowed = speeds / rope.number("factor", longest / trained)
        self.speeds: Array = (speeds * kept + slowed * (1 - kept)).astype(np.float32)

    def _yarn(self, rope: Config, base: float, trained: float, factor: float) -> Array:
        """YaRN (Peng et al. 2023) ramps between two pairs, and sharpens the attention."""
        if rope.get("mscale") and rope.get("mscale_all_dim"):
            rope.refuse("YaRN with mscale_all_dim")
        self.gain = rope.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        first, last = (
            self.size / 2 * math.log(trained / (turns * math.tau), base)
            for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
        )
        if rope.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, self.size - 1)
        kept: Array = np.interp(
            np.arange(self.size // 2), [first, max(last, first + 0.001)], [1, 0]
        )
        return kept

    def at(self, positions: Ints) -> Callable[[Array], Array]:
        """The function that rotates [tokens, heads, d] for tokens at these positions."""
        angles = positions.astype(np.float32)[:, None, None] * self.speeds
        cos, sin = np.cos(angles) * self.gain, np.sin(angles) * self.gain
        return lambda x: ops.rotate(x, cos, sin)


def distance_bias(w: Weights, longest: int, both_ways: bool) -> Callable[[int, int], Array]:
    """T5's and MPNet's bias: a learnt number per head for each bucket of distances."""
    table = w["relative_attention_bias.weight"]  # [buckets, heads]

    def bias(queries: int, keys: int) -> Array:
        offsets = np.arange(1 - keys, queries)
        by_offset = table.T[:, ops.distance_buckets(offsets, len(table), longest, both_ways)]
        # Each row is the one above it shifted by a place, so windows on one list give them all.
        return np.lib.stride_tricks.sliding_window_view(by_offset.copy(), keys, axis=1)[:, ::-1]

    return bias
