"""Ministral 3: Mistral with YaRN, and with queries that grow far into a text."""

from typing import ClassVar

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.llama import Mistral
from sdpa_cli.models.pack import PackedBatch
from sdpa_cli.models.positions import SLIDING
from sdpa_cli.models.rotary import TRAINED, shared_rope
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
        self.growth, self.trained = rope.number("llama_4_scaling_beta"), rope.count(TRAINED)

    def read_types(self, config: Config) -> list[str]:
        return [SLIDING] * self.sizes.layers

    def project(self, w: Weights, pack: PackedBatch, x: Array) -> tuple[Array, Array, Array]:
        """Q grows a step with each trained length, which keeps attention sharp among more keys."""
        q, k, v = super().project(w, pack, x)
        q *= 1 + self.growth * np.log1p(pack.positions // self.trained)[:, None, None]
        return q, k, v
