"""Rotary positions, and the places where a config may keep their settings.

transformers 5 saves them all in `rope_parameters`. Version 4 had `rope_scaling`, and other keys
beside it. A config can have both, and is then read as version 5 reads it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.models.positions import FULL, SLIDING
from sdpa_cli.records import Array, Ints

USUAL_BASE = 10_000
TRAINED = "original_max_position_embeddings"


def shared_rope(config: Config, base_key: str = "rope_theta") -> Config:
    """The settings of a model whose layers all rotate alike."""
    saved, scaling = config.section("rope_parameters"), config.section("rope_scaling")
    if FULL in saved.values or SLIDING in saved.values:
        config.refuse("rope_parameters for each type of layer")
    rope = scaling if scaling.values else saved
    rope = rope.with_defaults(rope_theta=config.get(base_key, USUAL_BASE))
    base = rope.get("rope_theta")
    if saved.get("rope_theta", base) != base:
        config.caution(
            f"rope_scaling replaces all of rope_parameters, so rope_theta is {base} and not "
            f"{saved.get('rope_theta')}, as in transformers 5. To keep that value, move the "
            "scaling into rope_parameters."
        )
    return rope.with_settings(**{TRAINED: config.get(TRAINED, rope.get(TRAINED))})


def layer_rope(config: Config, kind: str, base: float, scaled: bool) -> Config:
    """The settings for one type of layer. `scaled` says whether `rope_scaling` is meant for it."""
    saved = config.section("rope_parameters")
    if saved.get("rope_type") or saved.get("rope_theta"):
        config.refuse("one set of rope_parameters for both types of layer")
    rope = saved.section(kind).with_defaults(rope_theta=base)
    if scaled:
        scaling = config.section("rope_scaling")
        rope = rope.with_settings(**scaling.values)
        if scaling.get("type") and not scaling.get("rope_type"):
            rope = rope.with_settings(rope_type=scaling.get("type"))
            config.caution(
                "rope_scaling has a type and no rope_type. sdpa applies it, as transformers 4 "
                "does; version 5 doesn't. Rename the key to rope_type, and all agree."
            )
    rope.expect("truncate", True)
    return rope


def whole_head(config: Config, rope: Config, size: int) -> "Rotary":
    """For the lineages that always rotate all of a head, whatever their config says."""
    key = "partial_rotary_factor"
    if (share := rope.number(key, config.get(key, 1))) != 1:
        if _scaling(rope) != "default":
            config.refuse(f"{key} = {share:g} together with rotary scaling")
        config.caution(f"{key} has no effect on this type of model, here or in transformers.")
    return Rotary(config, rope, size)


def _scaling(rope: Config) -> str:
    return str(rope.get("rope_type", rope.get("type", "default")))


class Rotary:
    """Each pair of dimensions turns at its own speed, so that q·k depends on the distance."""

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        """`size` is how many of a head's dimensions turn."""
        base = rope.number("rope_theta", above=1)
        exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
        speeds = 1 / (base ** exponents.astype(float)).astype(np.float32)
        self.size = 2 * len(speeds)
        self.gain = 1.0

        # To reach past the trained length, slow pairs are slowed further. `kept` is the share of
        # its own speed that each pair keeps.
        scaling = _scaling(rope)
        longest = config.count("max_position_embeddings", 2048)
        trained = rope.number(TRAINED, longest, above=0)
        factor = rope.number("factor", longest / trained, above=0)
        kept: Any
        if scaling == "default":
            kept = 1
        elif scaling == "linear":
            kept = 0
        elif scaling == "llama3":
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            kept = np.interp(trained * speeds / math.tau, [low, high], [0, 1])
        elif scaling == "yarn":
            kept = self._yarn(rope, base, trained, factor)
        else:
            config.refuse(f"rotary scaling of type {scaling}")
        self.speeds: Array = (speeds * kept + speeds / factor * (1 - kept)).astype(np.float32)

    def _yarn(self, rope: Config, base: float, trained: float, factor: float) -> Array:
        """YaRN (Peng et al. 2023) ramps between two pairs, and sharpens the attention."""
        if rope.get("mscale") and rope.get("mscale_all_dim"):
            rope.refuse("YaRN with mscale_all_dim")
        self.gain = rope.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
        first, last = (
            self.size / 2 * math.log(trained / (turns * math.tau), base)
            for turns in (rope.number("beta_fast", 0) or 32, rope.number("beta_slow", 0) or 1)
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
