"""GPT-NeoX and Pythia: partial rotary embeddings, with attention and the MLP in parallel."""

import numpy as np

from sdpa_cli.checkpoint.config import Config
from sdpa_cli.checkpoint.weights import Weights
from sdpa_cli.models.attend import Forward, attend
from sdpa_cli.models.batch import PackedBatch
from sdpa_cli.models.layers import Linear, feed_forward, layer_norm, split_heads
from sdpa_cli.models.network import Network, Sizes, activation, is_causal, standard_sizes
from sdpa_cli.models.positions import FULL
from sdpa_cli.models.rotary import Rotary, make_rotary, shared_rope
from sdpa_cli.types import Array, AttentionSpec


class NeoX(Network):
    position_scheme = "rotary"
    table = "embed_in"

    def __init__(self, config: Config) -> None:
        self.sizes = Sizes("decoder", *standard_sizes(config))
        self.causal = is_causal(config)
        self.eps = config.number("layer_norm_eps", 1e-5)
        self.activate = activation(config, config.get("hidden_act", "gelu"))
        self.is_gguf = config.get("gguf", False)
        self.parallel = config.get("use_parallel_residual", True)
        self.tied = config.get("tie_word_embeddings", False)
        if not config.get("attention_bias", True):
            self.unused_tensors = ("query_key_value.bias", "attention.dense.bias")
        self.rotaries = {FULL: _rotary(config, self.sizes.width // self.sizes.heads)}

    def block(self, w: Weights, batch: PackedBatch, index: int, x: Array) -> Forward:
        layer = w / f"layers.{index}"
        normed = layer_norm(layer / "input_layernorm", x, self.eps)
        qkv = Linear(layer / "attention.query_key_value")(normed)
        if self.is_gguf:
            q, k, v = np.split(split_heads(qkv, 3 * self.sizes.heads), 3, axis=1)
        else:  # interleaved by head
            q, k, v = np.split(split_heads(qkv, self.sizes.heads), 3, axis=2)
        out, rotary = Linear(layer / "attention.dense"), self.rotaries[FULL]
        rotate = rotary.at(batch)
        spec = AttentionSpec(
            "self", index, out, causal=self.causal, rotated=rotary.size, gain=rotary.gain
        )
        # Pythia's scores grow so large that float32 would blur the differences between them.
        q, k = rotate(q.astype(np.float64)), rotate(k.astype(np.float64))
        attn_out = yield from attend(batch, spec, normed, q, k, v)
        attended = batch.drop_unread(x + attn_out)

        norm = layer / "post_attention_layernorm"
        normed = layer_norm(norm, batch.drop_unread(x) if self.parallel else attended, self.eps)
        up, down = Linear(layer / "mlp.dense_h_to_4h"), Linear(layer / "mlp.dense_4h_to_h")
        mlp_out = feed_forward(normed, up, self.activate, down)
        return attended + batch.hook("mlp_out", index, mlp_out)

    def final_norm(self, w: Weights, batch: PackedBatch, x: Array) -> Array:
        return layer_norm(w / "final_layer_norm", x, self.eps)


def _rotary(config: Config, head_size: int) -> Rotary:
    config.expect("head_dim", head_size)
    rope = shared_rope(config, "rotary_emb_base")
    rope = rope.with_defaults(partial_rotary_factor=config.get("rotary_pct", 0.25))
    for key, own_key in (
        ("rope_theta", "rotary_emb_base"),
        ("partial_rotary_factor", "rotary_pct"),
    ):
        if config.get(key, rope.get(key)) != rope.get(key):
            config.caution(
                f"{key} is {config.get(key)}, which only transformers 4 reads. sdpa uses "
                f"{rope.get(key)}, as version 5 does. Give it and {own_key} the same value."
            )
    share = min(rope.number("partial_rotary_factor"), 1)
    return make_rotary(config, rope, int(head_size * share))
