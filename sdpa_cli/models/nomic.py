"""Nomic's embedding models: BERT with rotary embeddings and a gated MLP."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import Network, Sizes, activation, standard_sizes
from sdpa_cli.models.positions import FULL
from sdpa_cli.models.rotary import full_head_rotary, shared_rope
from sdpa_cli.types import Array, AttentionSpec

# The names in Nomic's own configs, and the values that its published models have.
_ALIASES = {
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "hidden_size": "n_embd",
    "layer_norm_eps": "layer_norm_epsilon",
    "rope_theta": "rotary_emb_base",
    "max_position_embeddings": "max_trained_positions",
}
_EXPECTED = {
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1,
    **dict.fromkeys(("prenorm", "causal", "parallel_block", "use_rms_norm"), False),
    **dict.fromkeys(("rotary_emb_interleaved", "rotary_emb_scale_base", "moe_every_n_layers"), 0),
}


class NomicBert(Network):
    position_scheme = "rotary"
    table = "embeddings.word_embeddings"
    takes_pairs = True

    def __init__(self, config: Config) -> None:
        for key, value in _EXPECTED.items():
            config.expect(key, value)
        config = config.with_defaults(rope_theta=1000).with_aliases(**_ALIASES)
        self.sizes = Sizes("encoder", *standard_sizes(config))
        self.eps = config.number("layer_norm_eps", 1e-12)
        self.activate = activation(config, config.get("hidden_act", "silu"))
        size = config.count("head_dim", self.sizes.width // self.sizes.heads)
        self.rotaries = {FULL: full_head_rotary(config, shared_rope(config), size)}

    def layer_counts(self) -> dict[str, int]:
        return {"encoder.layers": self.sizes.layers}

    def embed(self, w: Weights, batch: PackedBatch) -> Array:
        segments = w.rows("embeddings.token_type_embeddings", batch.segments)
        return layer_norm(w / "emb_ln", self.embedded(w, batch) + segments, self.eps)

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer, rotary = w / f"encoder.layers.{index}", self.rotaries[FULL]
        qkv = split_heads(Linear(layer / "attn.Wqkv")(x), 3 * self.sizes.heads)
        q, k, v = np.split(qkv, 3, axis=1)
        out, rotate = Linear(layer / "attn.out_proj"), rotary.at(batch)
        spec = AttentionSpec("self", index, out, rotated=rotary.size, gain=rotary.gain)
        attn_out = yield from attend(batch, spec, x, rotate(q), rotate(k), v)
        x = layer_norm(layer / "norm1", batch.drop_unread(x + attn_out), self.eps)
        up, gate, down = (Linear(layer / f"mlp.{name}") for name in ("fc11", "fc12", "fc2"))
        mlp_out = batch.hook("mlp_out", index, feed_forward(x, up, self.activate, down, gate))
        return layer_norm(layer / "norm2", x + mlp_out, self.eps)
