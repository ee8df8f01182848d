"""Rotary position embeddings (RoPE, Su et al. 2021), their scaling, and their config keys.

transformers 5 saves them all in `rope_parameters`. Version 4 had `rope_scaling`, and other keys
beside it. A config can have both, and is then read as version 5 reads it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.positions import FULL, SLIDING
from sdpa_cli.types import Array

DEFAULT_THETA = 10_000
ORIGINAL_LENGTH = "original_max_position_embeddings"


def shared_rope(config: Config, base_key: str = "rope_theta") -> Config:
    """The RoPE settings of a model that has the same ones in every layer."""
    saved, scaling = config.section("rope_parameters"), config.section("rope_scaling")
    if FULL in saved.values or SLIDING in saved.values:
        config.refuse("rope_parameters for each type of layer")
    rope = scaling if scaling.values else saved
    rope = rope.with_defaults(rope_theta=config.get(base_key, DEFAULT_THETA))
    base = rope.get("rope_theta")
    if saved.get("rope_theta", base) != base:
        config.caution(
            f"rope_scaling replaces all of rope_parameters, so rope_theta is {base} and not "
            f"{saved.get('rope_theta')}, as in transformers 5. To keep that value, move the "
            "scaling into rope_parameters."
        )
    return rope.with_settings(
        **{ORIGINAL_LENGTH: config.get(ORIGINAL_LENGTH, rope.get(ORIGINAL_LENGTH))}
    )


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


def full_head_rotary(config: Config, rope: Config, size: int) -> "Rotary":
    """For architectures that rotate every dimension of a head, whatever their config says."""
    key = "partial_rotary_factor"
    if (share := rope.number(key, config.get(key, 1))) != 1:
        if rope_type(rope) != "default":
            config.refuse(f"{key} = {share:g} together with rotary scaling")
        config.caution(f"{key} has no effect on this type of model, here or in transformers.")
    return make_rotary(config, rope, size)


def make_rotary(config: Config, rope: Config, size: int) -> "Rotary":
    """`size` is how many of a head's dimensions are rotated."""
    kinds = {"dynamic": DynamicRotary, "longrope": LongRotary}
    return kinds.get(rope_type(rope), FixedRotary)(config, rope, size)


def rope_type(rope: Config) -> str:
    name = str(rope.get("rope_type", rope.get("type", "default")))
    return "default" if name == "mrope" else name  # whose three axes agree on text


def _inverse_frequencies(base: float, size: int) -> Array:
    """The angle per position, in radians, for each pair of dimensions."""
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    frequencies: Array = 1 / (base ** exponents.astype(float)).astype(np.float32)
    return frequencies


class Rotary:
    """Each pair of dimensions rotates at its own frequency, so that q·k depends on the distance."""

    has_limit = True  # a text may not be longer than max_position_embeddings

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        self.base = rope.number("rope_theta", above=1)
        self.max_length = config.count("max_position_embeddings", 2048)
        self.frequencies = _inverse_frequencies(self.base, size)
        self.size = 2 * len(self.frequencies)
        self.gain = 1.0

    def frequencies_for(self, length: int) -> Array:
        """The frequencies for a text of this many tokens."""
        return self.frequencies

    def at(self, batch: PackedBatch) -> Callable[[Array], Array]:
        """The function that rotates [tokens, heads, d] for the tokens of a batch."""
        by_text = [self.frequencies_for(length) for length in batch.full_lengths]
        frequencies = np.repeat(by_text, batch.lengths, axis=0)
        angles = (batch.positions.astype(np.float32)[:, None] * frequencies)[:, None]
        cos, sin = np.cos(angles) * self.gain, np.sin(angles) * self.gain
        return lambda x: ops.rotate(x, cos, sin)


class FixedRotary(Rotary):
    """The frequencies are the same for texts of any length."""

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        base, max_length, frequencies = self.base, self.max_length, self.frequencies

        # To extend the context, low frequencies are divided by `factor`. `kept` blends, for each
        # pair, between the divided frequency (0) and the original one (1).
        scaling = rope_type(rope)
        trained = rope.number(ORIGINAL_LENGTH, max_length, above=0)
        factor = rope.number("factor", max_length / trained, above=0)
        kept: Any
        if scaling == "default":
            kept = 1
        elif scaling == "linear":
            kept = 0
        elif scaling == "llama3":
            low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
            kept = np.interp(trained * frequencies / math.tau, [low, high], [0, 1])
        elif scaling == "yarn":
            kept = self._yarn(rope, base, trained, factor)
        elif scaling == "proportional":  # the slower pairs don't rotate at all
            kept, factor = 0, rope.number("factor", 1, above=0)
            pairs = int(rope.number("partial_rotary_factor", 1) * size // 2)
            frequencies, self.size = frequencies * (np.arange(len(frequencies)) < pairs), 2 * pairs
        else:
            config.refuse(f"rotary scaling of type {scaling}")
        self.frequencies = (frequencies * kept + frequencies / factor * (1 - kept)).astype(
            np.float32
        )

    def _yarn(self, rope: Config, base: float, trained: float, factor: float) -> Array:
        """YaRN (Peng et al. 2023) ramps `kept` from 1 to 0 over some pairs, and sets `gain`."""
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
    """Dynamic NTK scaling: past the trained length, the base grows with the text's length."""

    has_limit = False

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        self._factor, self._rotated_size = rope.number("factor", above=0), size

    def frequencies_for(self, length: int) -> Array:
        size = self._rotated_size
        if length <= self.max_length or size <= 2:  # the first pair's frequency is 1 for any base
            return self.frequencies
        divisor = 1 + self._factor * (length / self.max_length - 1)  # of the lowest frequency
        return _inverse_frequencies(self.base * divisor ** (size / (size - 2)), size)


class LongRotary(Rotary):
    """LongRoPE (Ding et al. 2024) lists a divisor for each frequency, for short and long texts."""

    def __init__(self, config: Config, rope: Config, size: int) -> None:
        super().__init__(config, rope, size)
        self._trained = rope.number(ORIGINAL_LENGTH, self.max_length, above=1)
        self._short, self._long = (self._divided(rope, f"{k}_factor") for k in ("short", "long"))
        factor = rope.number("factor", self.max_length / self._trained, above=0)
        gain = math.sqrt(1 + math.log(max(factor, 1), self._trained))
        self.gain = rope.number("attention_factor", gain)

    def _divided(self, rope: Config, key: str) -> Array:
        listed, pairs = rope.get(key), len(self.frequencies)
        if not isinstance(listed, list) or len(listed) != pairs:
            rope.refuse(f"longrope without a list of {pairs} numbers for {key}")
        factors = [rope.with_settings(**{key: one}).number(key, above=0) for one in listed]
        return (self.frequencies / np.array(factors, np.float32)).astype(np.float32)

    def frequencies_for(self, length: int) -> Array:
        return self._long if length > self._trained else self._short
