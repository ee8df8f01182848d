"""Gemma 2 and 3: Llama with norms on both sides of each half, and windows in most layers."""

import math
from typing import Any

import numpy as np

from sdpa_cli import ops
from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward
from sdpa_cli.models.llama import Llama
from sdpa_cli.models.network import activation
from sdpa_cli.models.pack import Pack
from sdpa_cli.models.positions import FULL, SLIDING, Rotary, layer_types
from sdpa_cli.records import Array

# The Gemma 3 models that also take images leave out every setting that has its usual value.
DEFAULTS: dict[str, Any] = {
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "hidden_size": 2304,
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}


class Gemma(Llama):
    def __init__(self, config: Config) -> None:
        second = config.get("model_type") == "gemma2"
        config = Config(config.model, config.get("text_config", config.values))
        config = config.with_defaults(**DEFAULTS)
        if second:
            config = config.with_defaults(attn_logit_softcapping=50.0, final_logit_softcapping=30.0)
        config.expect("use_bidirectional_attention", False)
        self.read_sizes(config)
        self.activate = activation(config, config.get("hidden_activation", "gelu_pytorch_tanh"))
        self.tied = config.get("tie_word_embeddings", True)
        self.scale = config.number("query_pre_attn_scalar") ** -0.5
        self.softcap = config.optional("attn_logit_softcapping") if second else None
        self.final_softcap = config.optional("final_logit_softcapping")

        period = 2 if second else config.count("sliding_window_pattern", 6)
        self.types = layer_types(config, self.sizes.layers, lambda index: (index + 1) % period > 0)
        far = Rotary(
            config,
            self.head_size,
            rope_theta=config.get("rope_theta", 1e4 if second else 1e6),
            rope_scaling=config.get("rope_scaling"),
        )
        near = Rotary(
            config, self.head_size, SLIDING, rope_theta=config.get("rope_local_base_freq")
        )
        self.rotaries = {FULL: far, SLIDING: far if second else near}

    def embed(self, w: Weights, pack: Pack) -> Array:
        return self.look_up(w, pack.ids) * math.sqrt(self.sizes.width)

    def block(self, w: Weights, pack: Pack, index: int, x: Array) -> Forward:
        layer = w / f"layers.{index}"
        normed = self.norm(layer / "input_layernorm", x)
        attended = yield from self.attention(layer / "self_attn", pack, index, normed)
        x = x + self.norm(layer / "post_attention_layernorm", attended)
        fed = self.mlp(layer / "mlp", self.norm(layer / "pre_feedforward_layernorm", x))
        x += self.norm(layer / "post_feedforward_layernorm", fed)
        return x

    def logits(self, w: Weights, hidden: Array) -> Array:
        logits, cap = super().logits(w, hidden), self.final_softcap
        return logits if cap is None else cap * np.tanh(logits / cap)

    def norm(self, w: Weights, x: Array) -> Array:
        return ops.rms_norm(x, 1 + w["weight"], self.eps)  # the gain is stored less 1
