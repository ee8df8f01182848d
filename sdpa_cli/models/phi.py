"""Phi-3 and Phi-4: Llama with fused projections, and rotary embeddings that may be partial."""

from typing import ClassVar

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, split_heads
from sdpa_cli.models.llama import Llama
from sdpa_cli.models.positions import SLIDING
from sdpa_cli.models.rotary import ORIGINAL_LENGTH, Rotary, make_rotary, rope_type, shared_rope
from sdpa_cli.types import Array


class Phi3(Llama):
    defaults: ClassVar = {
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        ORIGINAL_LENGTH: 4096,
    }

    def read_layer_types(self, config: Config) -> list[str]:
        return [SLIDING] * self.sizes.layers

    def read_rotaries(self, config: Config) -> dict[str, Rotary]:
        rope = shared_rope(config)
        if rope_type(rope) in ("su", "yarn"):  # what its first configs called LongRoPE
            rope = rope.with_settings(rope_type="longrope")
        if rope_type(rope) not in ("default", "longrope"):
            config.refuse(f"rotary scaling of type {rope_type(rope)} in Phi-3")
        key = "partial_rotary_factor"
        share = min(rope.number(key, config.get(key, 1)), 1)
        return {SLIDING: make_rotary(config, rope, int(self.head_size * share))}

    def read_biases(self, config: Config) -> tuple[str, ...]:
        return ()

    def project(self, w: Weights, batch: PackedBatch, x: Array) -> tuple[Array, Array, Array]:
        heads, key_heads = self.sizes.heads, self.key_heads
        qkv = split_heads(Linear(w / "qkv_proj")(x), heads + 2 * key_heads)
        q, k, v = np.split(qkv, [heads, heads + key_heads], axis=1)
        return q, k, v

    def mlp(self, w: Weights, x: Array) -> Array:
        gate, up = np.split(Linear(w / "gate_up_proj")(x), 2, axis=1)
        return Linear(w / "down_proj")(self.activate(gate) * up)
