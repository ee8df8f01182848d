"""Ministral 3: Mistral with YaRN, and queries that are scaled up at large positions."""

from typing import ClassVar

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.llama import Mistral
from sdpa_cli.models.positions import SLIDING
from sdpa_cli.models.rotary import ORIGINAL_LENGTH, shared_rope
from sdpa_cli.types import Array


class Ministral3(Mistral):
    defaults: ClassVar = {
        "num_key_value_heads": 8,
        "head_dim": 128,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 262_144,
    }

    def __init__(self, config: Config) -> None:
        if config.get("model_type") == "mistral3":  # it also takes images
            config.expect("is_causal", True)
            tied = config.get("tie_word_embeddings", True)
            config = config.section("text_config").with_settings(tie_word_embeddings=tied)
            if (inner := config.get("model_type", "mistral")) != "ministral3":
                config.refuse(f"mistral3 around a text model of type {inner}")
        super().__init__(config)
        rope = shared_rope(config)
        self.beta, self.trained = rope.number("llama_4_scaling_beta"), rope.count(ORIGINAL_LENGTH)

    def read_layer_types(self, config: Config) -> list[str]:
        return [SLIDING] * self.sizes.layers

    def project(self, w: Weights, batch: PackedBatch, x: Array) -> tuple[Array, Array, Array]:
        """Scale Q by 1 + β·ln(1 + ⌊position / trained length⌋), to keep attention sharp."""
        q, k, v = super().project(w, batch, x)
        q *= 1 + self.beta * np.log1p(batch.positions // self.trained)[:, None, None]
        return q, k, v
