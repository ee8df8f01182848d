"""GPT-2: learned position embeddings, a causal mask, and pre-norm layers."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import (
    Network,
    Sizes,
    activation,
    is_causal,
    read_layers_and_heads,
    read_width,
)
from sdpa_cli.types import Array, AttentionSpec


class Gpt2(Network):
    position_scheme = "learned"
    table = "wte"

    def __init__(self, config: Config) -> None:
        config = config.with_aliases(
            n_layer="num_hidden_layers",
            n_head="num_attention_heads",
            n_embd="hidden_size",
            n_positions="max_position_embeddings",
        )
        layers, heads = read_layers_and_heads(config, "n_layer", "n_head")
        width = read_width(config, "n_embd", heads)
        self.sizes = Sizes("decoder", layers, heads, width, config.count("n_positions", 1024))
        self.causal = is_causal(config)
        self.eps = config.number("layer_norm_epsilon", 1e-5)
        self.activate = activation(config, config.get("activation_function", "gelu_new"))
        self.tied = config.get("tie_word_embeddings", True)
        self.scale = (width // heads) ** -0.5 if config.get("scale_attn_weights", True) else 1.0
        self.transposed = not config.get("gguf")
        self.scales_by_depth = config.get("scale_attn_by_inverse_layer_idx", False)

    def layer_counts(self) -> dict[str, int]:
        return {"h": self.sizes.layers}

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        return self.embedded(w, batch) + w.rows("wpe", batch.positions)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = w / f"h.{index}"
        qkv, out, up, down = (
            Linear(layer / name, self.transposed)
            for name in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        )
        normed = layer_norm(layer / "ln_1", x, self.eps)
        q, k, v = np.split(split_heads(qkv(normed), 3 * self.sizes.heads), 3, axis=1)
        scale = self.scale / (index + 1) if self.scales_by_depth else self.scale
        spec = AttentionSpec("self", index, out, scale, causal=self.causal)
        attn_out = yield from attend(batch, spec, normed, q, k, v)
        x = batch.drop_unread(x + attn_out)

        mlp_out = feed_forward(layer_norm(layer / "ln_2", x, self.eps), up, self.activate, down)
        x += batch.hook("mlp_out", index, mlp_out)
        return x

    def final_norm(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        return layer_norm(w / "ln_f", x, self.eps)
