"""ModernBERT: an encoder with rotary embeddings, and a sliding window in two layers of three."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, layer_norm, split_heads
from sdpa_cli.models.network import Network, Sizes, activation, standard_sizes
from sdpa_cli.models.positions import FULL, SLIDING, layer_types
from sdpa_cli.models.rotary import full_head_rotary, layer_rope
from sdpa_cli.types import Array, AttentionSpec

BIASES = {
    "attention_bias": ("attn.Wqkv.bias", "attn.Wo.bias"),
    "mlp_bias": ("mlp.Wi.bias", "mlp.Wo.bias"),
    "norm_bias": ("norm.bias",),
}


class ModernBert(Network):
    position_scheme = "rotary"
    table = "embeddings.tok_embeddings"
    takes_pairs = True

    def __init__(self, config: Config) -> None:
        config.expect("is_causal", False)
        config = config.with_defaults(max_position_embeddings=8192)
        self.sizes = Sizes("encoder", *standard_sizes(config))
        self.head_size = self.sizes.width // self.sizes.heads
        self.eps = config.number("norm_eps", 1e-5)
        self.activate = activation(config, config.get("hidden_activation", "gelu"))
        period = config.count("global_attn_every_n_layers", 3)
        self.types = layer_types(config, self.sizes.layers, lambda index: index % period > 0)
        window = config.count("sliding_window", config.count("local_attention", 128) // 2, least=0)
        self.window = {FULL: None, SLIDING: window}
        full = config.get("global_rope_theta", 160_000)
        local = config.with_defaults(local_rope_theta=10_000).get("local_rope_theta", full)
        self.rotaries = {
            kind: full_head_rotary(
                config, layer_rope(config, kind, base, scaled=True), self.head_size
            )
            for kind, base in ((FULL, full), (SLIDING, local))
        }
        self.unused_tensors = tuple(
            name for key, names in BIASES.items() if not config.get(key) for name in names
        )

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        return layer_norm(w / "embeddings.norm", self.embedded(w, batch), self.eps)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer, kind = w / f"layers.{index}", self.types[index]
        # The first layer has no norm of its own: the embeddings have just had one.
        normed = layer_norm(layer / "attn_norm", x, self.eps) if index else x
        qkv = split_heads(Linear(layer / "attn.Wqkv")(normed), 3 * self.sizes.heads)
        q, k, v = np.split(qkv, 3, axis=1)
        out, rotary = Linear(layer / "attn.Wo"), self.rotaries[kind]
        rotate, window = rotary.at(batch), self.window[kind]
        spec = AttentionSpec(
            "self", index, out, window=window, rotated=rotary.size, gain=rotary.gain
        )
        attn_out = yield from attend(batch, spec, normed, rotate(q), rotate(k), v)
        x = batch.drop_unread(x + attn_out)

        fused = Linear(layer / "mlp.Wi")(layer_norm(layer / "mlp_norm", x, self.eps))
        gate, up = np.split(fused, 2, axis=1)
        x += batch.hook("mlp_out", index, Linear(layer / "mlp.Wo")(self.activate(gate) * up))
        return x

    def final_norm(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        return layer_norm(w / "final_norm", x, self.eps)
