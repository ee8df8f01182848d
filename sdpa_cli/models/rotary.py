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
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.models.positions import FULL, SLIDING
from sdpa_cli.types import Array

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
        if scaling_of(rope) != "default":
            config.refuse(f"{key} = {share:g} together with rotary scaling")
        config.caution(f"{key} has no effect on this type of model, here or in transformers.")
    return rotary_of(config, rope, size)


def rotary_of(config: Config, rope: Config, size: int) -> "Rotary":
    """`size` is how many of a head's dimensions turn."""
    kinds = {"dynamic": DynamicRotary, "longrope": LongRotary}
    return kinds.get(scaling_of(rope), FixedRotary)(config, rope, size)


def scaling_of(rope: Config) -> str:
    return str(rope.get("rope_type", rope.get("type", "default")))


def _speeds(base: float, size: int) -> Array:
    """In radians per position, for each pair of dimensions."""
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    speeds: Array = 1 / (base ** exponents.astype(float)).astype(np.float32)
    return speeds


class Rotary:
    """Each pair of dimensions turns at its own speed, so that q·k depends on the distance."""

    has_limit = True  # a text may not be longer than max_position_embeddings

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        self.base = rope.number("rope_theta", above=1)
        self.longest = config.count("max_position_embeddings", 2048)
        self.speeds = _speeds(self.base, size)
        self.size = 2 * len(self.speeds)
        self.gain = 1.0

    def speeds_for(self, length: int) -> Array:
        """For every token of a text that has this many."""
        return self.speeds

    def at(self, pack: PackedBatch) -> Callable[[Array], Array]:
        """The function that rotates [tokens, heads, d] for the tokens of a pack."""
        by_text = [self.speeds_for(length) for length in pack.whole_lengths]
        speeds = np.repeat(by_text, pack.lengths, axis=0)
        angles = (pack.positions.astype(np.float32)[:, None] * speeds)[:, None]
        cos, sin = np.cos(angles) * self.gain, np.sin(angles) * self.gain
        return lambda x: ops.rotate(x, cos, sin)


class FixedRotary(Rotary):
    """The speeds are the same for texts of any length."""

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        base, longest, speeds = self.base, self.longest, self.speeds

        # To reach past the trained length, slow pairs are slowed further. `kept` is the share of
        # its own speed that each pair keeps.
        scaling = scaling_of(rope)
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
        self.speeds = (speeds * kept + speeds / factor * (1 - kept)).astype(np.float32)

    def _yarn(self, rope: Config, base: float, trained: float, factor: float) -> Array:
        """YaRN (Peng et al. 2023) ramps between two pairs, and sharpens the attention."""
        growth = 0.1 * math.log(max(factor, 1))
        above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
        gain = (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth
        self.gain = rope.number("attention_factor", gain)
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


class DynamicRotary(Rotary):
    """Past the trained length, the base grows with the text. So every further token slows all."""

    has_limit = False

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        self._factor, self._turning = rope.number("factor", above=0), size

    def speeds_for(self, length: int) -> Array:
        size = self._turning
        if length <= self.longest or size <= 2:  # the first pair's speed is 1 for any base
            return self.speeds
        slowing = 1 + self._factor * (length / self.longest - 1)  # of the slowest pair
        return _speeds(self.base * slowing ** (size / (size - 2)), size)


class LongRotary(Rotary):
    """LongRoPE (Ding et al. 2024) lists how much each pair is slowed, in short texts and long."""

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        self._trained = rope.number(TRAINED, self.longest, above=1)
        self._short, self._long = (self._slowed(rope, f"{k}_factor") for k in ("short", "long"))
        factor = rope.number("factor", self.longest / self._trained, above=0)
        gain = math.sqrt(1 + math.log(max(factor, 1), self._trained))
        self.gain = rope.number("attention_factor", gain)

    def _slowed(self, rope: Config, key: str) -> Array:
        listed, pairs = rope.get(key), len(self.speeds)
        if not isinstance(listed, list) or len(listed) != pairs:
            rope.refuse(f"longrope without a list of {pairs} numbers for {key}")
        factors = [rope.with_settings(**{key: one}).number(key, above=0) for one in listed]
        return (self.speeds / np.array(factors, np.float32)).astype(np.float32)

    def speeds_for(self, length: int) -> Array:
        return self._long if length > self._trained else self._short
